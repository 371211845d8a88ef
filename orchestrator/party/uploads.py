"""Steps 3 and 4: seal a bundle and send it, resuming wherever the enclave stopped."""

import contextlib
import os
import secrets
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, TypeVar

from orchestrator.party.connection import Connection, Segment, unless_refused
from orchestrator.party.sources import (
    Piece,
    Progress,
    Source,
    contents_of,
    differs_from_sent,
    pieces_of,
    spans,
)
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.exchange import Transcript
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.index import Index
from orchestrator.protocol.lifecycle import Phase
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.sealing import (
    DATA_KEY_BYTES,
    UPLOAD_ID_BYTES,
    UploadCipher,
    data_key_context,
    seal_to,
)
from orchestrator.protocol.slots import Bundle, Kind
from orchestrator.storage.stored import version_line, without_version_line
from orchestrator.storage.workspace import DataKey, Sampled, Sealed, Workspace

_LENGTH_BYTES = 4
_SUFFIX = ".segments"
_FIRST_LINE_BYTES = 64
# Each stream has a connection of its own, so neither one core nor one TCP window is the limit.
_STREAMS = 4
_BYTES_WORTH_A_STREAM = 16 * limits.MIB

_Item = TypeVar("_Item")


def discard_copies(workspace: Workspace) -> None:
    """Removes every sealed copy and data key. Call it once no upload can be needed again."""
    for bundle in workspace.bundles(Sealed) | workspace.bundles(DataKey):
        discard_copy(workspace, bundle)
        workspace.remove(DataKey, bundle)


def discard_copy(workspace: Workspace, bundle: Bundle) -> None:
    for path in _copies_unless_newer(workspace, bundle):
        path.unlink(missing_ok=True)


def _copies_unless_newer(workspace: Workspace, bundle: Bundle) -> list[Path]:
    """With any draft, which has a dot in front, that a killed `seal` has left."""
    paths = list(workspace.folder.glob(f"*{bundle}-*{_SUFFIX}*"))
    for path in paths:
        with contextlib.suppress(OSError), path.open("rb") as copy:
            _has_our_version(copy, path)
    return paths


def _has_our_version(copy: BinaryIO, path: Path) -> bool:
    line = copy.readline(_FIRST_LINE_BYTES).decode("latin-1")
    return not without_version_line(Format.SEALED_COPY, line, path)


class SealedCopy:
    """A bundle that was sealed before launch, so that its upload only has to carry bytes.

    The file holds a line with its version, then every segment in order, each after its length as
    four big-endian bytes. It opens only with the workspace's `DataKey` record.
    """

    def __init__(self, workspace: Workspace, source: Source, upload_id: str) -> None:
        # Refuse a newer release's copy now, before the record that holds its key is replaced.
        _copies_unless_newer(workspace, source.bundle)
        self._workspace = workspace
        self._source = source
        self.path = workspace.folder / f"{source.bundle}-{upload_id}{_SUFFIX}"

    def write(self, segments: Iterable[Segment]) -> None:
        def parts() -> Iterator[bytes]:
            yield version_line(Format.SEALED_COPY).encode()
            for segment in segments:
                yield len(segment.sealed).to_bytes(_LENGTH_BYTES)
                yield segment.sealed

        discard_copy(self._workspace, self._source.bundle)
        folder, needed = self._workspace.folder, self._source.size
        if (free := shutil.disk_usage(folder).free) < needed:
            problem = f"a sealed copy takes about {needed:,} bytes, and {folder} has {free:,} free"
            advice = "Use a --workspace on a larger disk, or skip `seal`: `upload` needs no copy."
            raise BadInput("no_room", problem, advice)
        self._workspace.write(self.path.name, parts())

    def segments(self, received: Sequence[int], progress: Progress) -> Iterator[Segment]:
        """Those that the enclave lacks. Damage is `bad_seal`, whether we or the enclave find it."""
        damaged = Refused("bad_seal", f"{self.path} is damaged")
        done, total = 0, self._source.size
        try:
            with self.path.open("rb", buffering=0) as copy:
                if not _has_our_version(copy, self.path):
                    raise damaged
                for number, file in enumerate(self._source.files):
                    for offset, length in spans(file.size):
                        stored = int.from_bytes(copy.read(_LENGTH_BYTES))
                        if not length < stored < 2 * limits.SEGMENT_BYTES:
                            raise damaged
                        done += length
                        if offset < received[number]:
                            # Not reported: it takes no time, and would pass for a huge rate.
                            copy.seek(stored, os.SEEK_CUR)
                        else:
                            yield Segment(number, offset, copy.read(stored))
                            progress(self._source.bundle, done, total)
        except OSError:
            raise damaged from None


class _Shared(Iterator[_Item]):
    """One sequence that several of gRPC's threads draw from.

    A failure ends it quietly and is kept, because gRPC would log its traceback.
    """

    def __init__(self, items: Iterator[_Item]) -> None:
        self._items = items
        self._lock = threading.Lock()
        self.failure: Exception | None = None

    def __next__(self) -> _Item:
        with self._lock:
            try:
                return next(self._items)
            except StopIteration:
                raise
            except Exception as failure:
                self.failure = failure
                raise StopIteration from None

    def close(self) -> None:
        """gRPC's threads outlive a failed call, and must read and report nothing after it."""
        with self._lock:
            self._items = iter(())


class Outgoing:
    """One bundle on its way. Its key is kept until it has arrived, or with its sealed copy."""

    def __init__(
        self, workspace: Workspace, source: Source, salt: str | None, hashing: Progress
    ) -> None:
        self._workspace = workspace
        self.bundle = source.bundle
        self._source = source
        earlier = workspace.load(Sealed, source.bundle)
        salt = salt or (earlier.salt if earlier else secrets.token_hex(32))
        self._index = Index(salt=salt, files=contents_of(workspace, source, hashing))
        if len(self._index.encode()) > limits.INDEX_BYTES:
            what = f"the list of files in the {source.bundle.words}"
            problem = f"{what} is over {limits.INDEX_BYTES:,} bytes"
            raise BadInput("too_many_files", problem, "Use fewer files or shorter names.")
        self.commitment = self._index.commitment(source.bundle)
        is_as_before = earlier and earlier.salt == salt and not differs_from_sent(workspace, source)
        key = workspace.load(DataKey, source.bundle)
        self._has_arrived_before = is_as_before and key is None
        if not (is_as_before and earlier and key and key.upload_id == earlier.upload_id):
            upload_id = secrets.token_hex(UPLOAD_ID_BYTES)
            key = DataKey(upload_id=upload_id, key=secrets.token_hex(DATA_KEY_BYTES))
        self._key = key
        self._record = Sealed(
            fingerprint=source.fingerprint, upload_id=key.upload_id, salt=salt, index=self._index
        )
        self._copy = SealedCopy(workspace, source, self._key.upload_id)
        self._name = pb.UploadName(bundle=source.bundle, id=bytes.fromhex(key.upload_id))
        self._cipher = UploadCipher(source.bundle, self._name.id, bytes.fromhex(key.key))
        rpc.keep_freed_memory()

    def seal(self, progress: Progress) -> None:
        """Writes the sealed copy, which needs no enclave."""
        self._replace_record()
        if not self._copy.path.exists():
            pieces = pieces_of(self._source, self._index.files, (), progress)
            self._copy.write(map(self._sealed, pieces))

    def upload(self, connection: Connection, transcript: Transcript, progress: Progress) -> None:
        if not (self._has_arrived_before and self._is_held(connection)):
            connection.retrying(lambda: self._upload(connection, transcript, progress))
        if not self._copy.path.exists():
            discard_copy(self._workspace, self.bundle)
            self._workspace.remove(DataKey, self.bundle)

    def _is_held(self, connection: Connection) -> bool:
        """Sending the same files again under a new key would void both parties' approvals."""
        state = connection.call("Status", pb.StatusQuery(), pb.State)
        if state.phase == Phase.APPROVING:
            return Manifest.decode(state.manifest).commitments[self.bundle] == self.commitment
        # No commitment shows yet. If it proves to be another, `review` says so.
        return state.phase in (Phase.UPLOADING, Phase.LOAD_FAILED) and self.bundle in state.uploaded

    def _upload(self, connection: Connection, transcript: Transcript, progress: Progress) -> None:
        context = data_key_context(transcript.digest, self.bundle, self._name.id)
        wrapped_key = seal_to(bytes.fromhex(transcript.exchange_key), self._cipher.key, context)
        sizes = [file.size for file in self._source.files]
        opening = pb.UploadOpening(name=self._name, wrapped_key=wrapped_key, sizes=sizes)
        held = connection.call_once("BeginUpload", opening, pb.UploadProgress)
        # Not sooner: if it is too late to upload, the old record is needed to open the receipt.
        self._replace_record()
        if not held.finished:
            self._send_the_rest(connection, held.received, progress)
        sealed_index = self._cipher.seal_index(self._index.encode())
        closing = pb.UploadClosing(name=self._name, sealed_index=sealed_index)
        connection.call_once("FinishUpload", closing, pb.State)

    def _sealed(self, piece: Piece) -> Segment:
        return Segment(piece.file, piece.offset, self._cipher.seal_segment(*piece))

    def _replace_record(self) -> None:
        if (earlier := self._workspace.load(Sealed, self.bundle)) != self._record:
            self._workspace.save(self._key, self.bundle)
            if self.bundle.kind is Kind.MODEL and not self.bundle.is_program:
                self._workspace.save(Sampled(samples=self._source.samples()))
            self._workspace.save(self._record, self.bundle)
            if not (earlier and earlier.upload_id == self._record.upload_id):
                discard_copy(self._workspace, self.bundle)

    def _send_the_rest(self, to: Connection, held: Sequence[int], progress: Progress) -> None:
        """From the sealed copy if there is a sound one, and otherwise from the party's files."""
        if self._copy.path.exists():
            with unless_refused("bad_seal"):
                self._send(to, self._copy.segments(held, progress), lambda segment: segment)
                return
            discard_copy(self._workspace, self.bundle)
        self._send(to, pieces_of(self._source, self._index.files, held, progress), self._sealed)

    def _send(
        self, connection: Connection, items: Iterator[_Item], prepare: Callable[[_Item], Segment]
    ) -> None:
        """`prepare` runs on all the streams' threads at once."""
        count = min(_STREAMS, 1 + self._source.size // _BYTES_WORTH_A_STREAM)
        with contextlib.closing(_Shared(items)) as shared:
            connection.send_segments(self._name, *(map(prepare, shared) for _ in range(count)))
        if shared.failure:
            raise shared.failure
