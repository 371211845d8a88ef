"""The calls that bring bundles in, and the uploads that the enclave holds: one for each bundle.

Segments come in any order and with any repeats. Threads do the work on the disk. Once the last
bundle is complete, there is a manifest.
"""

import asyncio
import errno
import hashlib
import os
import threading
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from enclave.sandbox.launcher import Sandbox
from enclave.sandbox.spec import Cell
from enclave.sandbox.vault import wipe_folder
from enclave.server.redaction import RedactedCopy, screen
from enclave.server.sessions import Session
from enclave.server.state import State
from orchestrator.protocol import limits, rpc, sealing
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.index import Index, require_small
from orchestrator.protocol.lifecycle import Phase, Step
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.parties import Role
from orchestrator.protocol.slots import Bundle, Slot, SlotId

_DISK_THREADS = 4


@contextmanager
def _storing() -> Iterator[None]:
    """An OSError names a file, and a file's name is secret."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise Refused(
            "disk_full" if full else "storage_failed",
            f"the enclave cannot store the upload: {error.strerror}",
            "Repeat `upload` once there is room, or launch with a larger disk.",
        ) from None


@dataclass
class _File:
    path: Path
    size: int
    hashed: int = 0
    ahead: set[int] = field(default_factory=set)
    sha256: "hashlib._Hash" = field(default_factory=hashlib.sha256)
    hashing: threading.Lock = field(default_factory=threading.Lock)

    def write(self, offset: int, data: bytes) -> bool:
        """False for a repeat. No byte is written twice, so the file cannot differ from its hash."""
        # In this order: `hash_prefix` moves `hashed` past an offset before it forgets the offset.
        if offset in self.ahead or offset < self.hashed:
            return False
        with open(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(offset)
            file.write(data)
        self.ahead.add(offset)
        return True

    def hash_prefix(self, just_written: Mapping[int, bytes]) -> None:
        with self.hashing:
            while (offset := self.hashed) in self.ahead:
                data = just_written.get(offset) or self._read(offset)
                self.sha256.update(data)
                self.hashed += len(data)
                self.ahead.remove(offset)

    def _read(self, offset: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(limits.SEGMENT_BYTES)


class Upload:
    """Files are staged under numbers. No path that the party chose is used before `finish`."""

    def __init__(
        self, slot: Slot, cipher: sealing.UploadCipher, sizes: Sequence[int], folder: Path
    ) -> None:
        self.slot = slot
        self.cipher = cipher
        self.tree = folder / "tree"
        self.index: Index | None = None
        self.copy: RedactedCopy | None = None
        self.segment_count = sum(-(-size // limits.SEGMENT_BYTES) for size in sizes)
        self._files = [_File(folder / str(number), size) for number, size in enumerate(sizes)]
        self._lock = threading.Lock()
        self._discarded = False

    def progress(self) -> pb.UploadProgress:
        received = [file.hashed for file in self._files]
        return pb.UploadProgress(received=received, finished=self.index is not None)

    def accept(self, segment: pb.Segment) -> None:
        data = self.cipher.open_segment(segment.file, segment.offset, segment.sealed)
        is_declared = segment.file < len(self._files)
        left = self._files[segment.file].size - segment.offset if is_declared else 0
        aligned = segment.offset % limits.SEGMENT_BYTES == 0
        if left <= 0 or not aligned or len(data) != min(left, limits.SEGMENT_BYTES):
            raise Refused("bad_segment", "a segment does not fit the declared files")
        file = self._files[segment.file]
        with self._lock:
            self._require_kept()
            is_new = file.write(segment.offset, data)
        # Outside the lock, so that one stream writes while another hashes.
        file.hash_prefix({segment.offset: data} if is_new else {})

    def finish(self, sealed_index: bytes) -> Index:
        encoded = self.cipher.open_index(sealed_index)
        if len(encoded) > limits.INDEX_BYTES:
            raise Refused("too_many_files", f"an index has at most {limits.INDEX_BYTES:,} bytes")
        with self._lock:
            self._require_kept()
            if self.index is None:
                index = Index.decode(encoded)
                self._require_described_by(index)
                self._arrange(index)
                self.index = index
            return self.index

    def discard(self) -> None:
        with self._lock:
            self._discarded = True
            wipe_folder(self.tree.parent)

    def _require_kept(self) -> None:
        if self._discarded:
            raise Refused("unknown_upload", "this upload has been replaced or wiped")

    def _require_described_by(self, index: Index) -> None:
        if any(file.hashed != file.size for file in self._files):
            raise Refused("incomplete_upload", "segments are missing", "Repeat `upload`.")
        arrived = [(file.size, file.sha256.hexdigest()) for file in self._files]
        if arrived != [(file.size, file.sha256) for file in index.files]:
            raise Refused("index_mismatch", "the index does not describe the files received")
        entry_file, paths = self.slot.kind.entry_file, {file.path for file in index.files}
        if self.cipher.bundle == self.slot.code and entry_file not in paths:
            raise Refused("no_entry_file", f"the program has no {entry_file}")

    def _arrange(self, index: Index) -> None:
        # Links, not moves, so that an attempt which fails on a full disk can be repeated.
        wipe_folder(self.tree)
        for staged, entry in zip(self._files, index.files, strict=True):
            if not staged.size:  # Any other that is missing must not come back empty.
                staged.path.touch()
            staged.path.chmod(0o500)
            target = self.tree / entry.path
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            target.hardlink_to(staged.path)
        for staged in self._files:
            staged.path.unlink()


class Uploads:
    def __init__(self, state: State, sandbox: Sandbox, instance_key: str) -> None:
        self._state = state
        self._sandbox = sandbox
        self._instance_key = instance_key
        self._held: dict[Bundle, Upload] = {}
        self._checks: Counter[SlotId] = Counter()
        self._checking: dict[SlotId, threading.Lock] = defaultdict(threading.Lock)
        self._disk = ThreadPoolExecutor(_DISK_THREADS)
        self._disk_work: set[asyncio.Future[None]] = set()

    async def begin(self, session: Session, body: bytes) -> pb.UploadProgress:
        state = self._state
        mends = state.phase is Phase.LOAD_FAILED and session.party.role is Role.OWNER
        state.require(Step.MEND if mends else Step.UPLOAD)
        opening = rpc.parse(pb.UploadOpening, body)
        slot, bundle = self._own_bundle(session, opening.name)
        self._require_within_limits(slot, bundle, list(opening.sizes))
        cipher = _unwrap(session, opening)
        if mends:
            state.take(Step.MEND)
        if (held := self._held.get(bundle)) and held.cipher == cipher:
            return held.progress()
        with _storing():
            upload = Upload(slot, cipher, opening.sizes, self._sandbox.vault.new_folder())
        self._held[bundle] = upload
        state.uploaded.discard(bundle)
        state.manifest, state.approvals = None, {}
        state.take(Step.UPLOAD)
        if held:
            await self._on_disk(held.discard)
        return upload.progress()

    async def receive(
        self, session: Session, body: bytes, frames: AsyncIterator[bytes]
    ) -> pb.UploadProgress:
        upload = self._find(session, rpc.parse(pb.UploadName, body))
        left = limits.SEGMENT_REPEATS * max(upload.segment_count, 1)
        async for frame in frames:
            segment = rpc.parse(pb.SegmentFrame, frame).segment
            self._state.require(Step.UPLOAD)
            if (left := left - 1) < 0:
                raise Refused("too_many_segments", "the stream repeats its segments too often")
            await self._on_disk(partial(upload.accept, segment))
        self._state.require(Step.UPLOAD)
        return upload.progress()

    async def finish(self, session: Session, body: bytes) -> pb.State:
        state, closing = self._state, rpc.parse(pb.UploadClosing, body)
        require_wanted = partial(self._find, session, closing.name)
        upload = require_wanted()

        await self._on_disk(partial(self._close, upload, closing.sealed_index, require_wanted))
        if state.phase is Phase.UPLOADING:
            self._list_complete_uploads()
            state.take(Step.LAST_UPLOAD if state.manifest else Step.UPLOAD)
        return state.shown_to(session.party)

    def read_program(self, session: Session) -> Iterator[pb.ProgramChunk]:
        """Checked at each piece, since a reader who stalls must learn nothing from the wipe."""
        self._state.require(Step.REVIEW)
        for piece in self._shown_program(self._state.plan.other_slot(session.party)):
            yield pb.ProgramChunk(data=piece)
            self._state.require(Step.REVIEW)

    async def settle(self) -> None:
        """Wait for the work under way, before any program starts.

        An answer that was still being worked out during the run could tell when the wipe came.
        """
        if self._disk_work:
            await asyncio.wait(self._disk_work)

    def into_cell(self, slot: Slot) -> Cell:
        cell = self._sandbox.vault.new_cell()
        for bundle, place in zip(slot.bundles, (cell.asset, cell.code), strict=False):
            self._held[bundle].tree.rename(place)
        return cell

    def out_of_cell(self, slot: Slot, cell: Cell) -> None:
        """After a failed load, so that whatever needs no mending need not be sent again."""
        for bundle, place in zip(slot.bundles, (cell.asset, cell.code), strict=False):
            place.rename(self._held[bundle].tree)
        wipe_folder(cell.root)

    def discard(self) -> None:
        """Drops the data keys and the indexes too. Waits for any write that is under way."""
        while self._held:
            self._held.popitem()[1].discard()

    async def _on_disk(self, work: Callable[[], None]) -> None:
        def unless_too_late() -> None:
            self._state.require(Step.UPLOAD)
            with _storing():
                work()

        pending = asyncio.get_running_loop().run_in_executor(self._disk, unless_too_late)
        self._disk_work.add(pending)
        pending.add_done_callback(self._disk_work.discard)
        await asyncio.shield(pending)

    def _own_bundle(self, session: Session, name: pb.UploadName) -> tuple[Slot, Bundle]:
        slot = self._state.plan.slot_of(session.party)
        if name.bundle not in slot.bundles:
            raise Refused("not_yours", f"the plan does not let the {slot.party.role} upload that")
        return slot, Bundle(name.bundle)

    def _require_within_limits(self, slot: Slot, bundle: Bundle, sizes: list[int]) -> None:
        if not 0 < len(sizes) <= limits.BUNDLE_FILES:
            raise Refused("too_many_files", f"an upload has 1 to {limits.BUNDLE_FILES:,} files")
        if sum(sizes) > self._state.plan.budgets.upload_bytes(bundle):
            raise Refused("over_budget", f"the upload is over the plan's budget for {bundle.words}")
        if _is_redacted(slot, bundle):
            require_small(sizes)

    def _find(self, session: Session, name: pb.UploadName) -> Upload:
        self._state.require(Step.UPLOAD)
        _, bundle = self._own_bundle(session, name)
        upload = self._held.get(bundle)
        if upload is None or upload.cipher.upload_id != name.id:
            raise Refused("unknown_upload", "this upload was never begun, or has been replaced")
        return upload

    def _close(self, upload: Upload, index: bytes, require_wanted: Callable[[], object]) -> None:
        """Blocks until any checker is gone. Each slot's checks run one at a time."""
        slot, files = upload.slot, upload.finish(index).files
        if not _is_redacted(slot, upload.cipher.bundle):
            return
        with self._checking[slot.id]:
            require_wanted()
            if upload.copy:
                return
            if self._checks[slot.id] >= limits.REDACTION_CHECKS:
                problem = f"this enclave has checked {limits.REDACTION_CHECKS} of your uploads"
                raise Refused("too_many_checks", problem, "Launch another.")
            self._checks[slot.id] += 1
            try:
                sources = {file.path: (upload.tree / file.path).read_bytes() for file in files}
                upload.copy = screen(slot, sources, self._sandbox, require_wanted)
            except OSError:
                require_wanted()  # The files are gone if another upload has replaced this one.
                raise

    def _list_complete_uploads(self) -> None:
        """A redacted program is complete only once it has passed its check."""
        state, held = self._state, self._held.items()
        indexes = {
            bundle: each.index
            for bundle, each in held
            if each.index and (each.copy or not _is_redacted(each.slot, bundle))
        }
        state.uploaded = set(indexes)
        if state.uploaded == {bundle for slot in state.plan.slots for bundle in slot.bundles}:
            state.manifest = Manifest(
                version=1,
                plan_digest=state.plan.digest,
                instance_key=self._instance_key,
                commitments={bundle: index.commitment(bundle) for bundle, index in indexes.items()},
                redactions={bundle: each.copy.redaction for bundle, each in held if each.copy},
            )

    def _shown_program(self, slot: Slot) -> Iterator[bytes]:
        """The index and then the files of an open program, or of a redacted one's copy."""
        upload = self._held.get(slot.code)
        if upload and upload.copy:
            yield from upload.copy.pieces
        elif upload and upload.index and slot.program.shown == "open":
            yield upload.index.encode()
            for entry in upload.index.files:
                with (upload.tree / entry.path).open("rb") as file:
                    yield from iter(partial(file.read, limits.SEGMENT_BYTES), b"")
        else:
            raise Refused("not_shown", f"the plan does not show the {slot.code.words}")


def _is_redacted(slot: Slot, bundle: str) -> bool:
    return bundle == slot.code and slot.program.shown == "redacted"


def _unwrap(session: Session, opening: pb.UploadOpening) -> sealing.UploadCipher:
    name = opening.name
    context = sealing.data_key_context(session.exchange.transcript.digest, name.bundle, name.id)
    key = session.key.open(opening.wrapped_key, context) if session.key else b""
    if (len(key), len(name.id)) != (sealing.DATA_KEY_BYTES, sealing.UPLOAD_ID_BYTES):
        raise Refused("malformed", "the upload's key or id has the wrong length")
    return sealing.UploadCipher(name.bundle, name.id, key)
