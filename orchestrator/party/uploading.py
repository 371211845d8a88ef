"""Steps 3 and 4: seal a bundle and send it, resuming wherever the enclave stopped."""

import contextlib
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

from orchestrator.party.connection import Connection
from orchestrator.party.contents import contents_of, pieces_of, unreported
from orchestrator.party.sealed_copy import DamagedCopy, SealedCopy, discard_copy
from orchestrator.party.segments import Piece, Progress, Segment
from orchestrator.party.sources import Source
from orchestrator.protocol import limits, rpc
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
from orchestrator.protocol.slots import Bundle
from orchestrator.storage.workspace import DataKey, Sampled, Sealed, Workspace

# Each stream has a connection of its own, so neither one core nor one TCP window is the limit.
_STREAMS = 4
_BYTES_WORTH_A_STREAM = 16 * limits.MIB

_Item = TypeVar("_Item")


class _Shared(Generic[_Item]):
    """One sequence that several of gRPC's threads draw from.

    A failure ends it quietly and is kept, because gRPC would log its traceback.
    """

    def __init__(self, items: Iterator[_Item]) -> None:
        self._items = items
        self._lock = threading.Lock()
        self.failure: Exception | None = None

    def __iter__(self) -> "_Shared[_Item]":
        return self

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
        self, workspace: Workspace, source: Source, salt: str | None, hashing: Progress = unreported
    ) -> None:
        self._workspace = workspace
        self.bundle = source.bundle
        self._source = source
        earlier = workspace.load(Sealed, source.bundle)
        known_salt = salt or (earlier.salt if earlier else None)
        self._index = _index_of(workspace, source, known_salt, hashing)
        self._is_as_before = earlier is not None and _is_of(earlier, source, self._index)
        key = workspace.load(DataKey, source.bundle)
        if not (earlier and self._is_as_before and key and key.upload_id == earlier.upload_id):
            upload_id = secrets.token_hex(UPLOAD_ID_BYTES)
            key = DataKey(upload_id=upload_id, key=secrets.token_hex(DATA_KEY_BYTES))
        self._key = key
        self._record = Sealed(
            fingerprint=source.fingerprint,
            upload_id=key.upload_id,
            salt=self._index.salt,
            index=self._index,
        )
        self._copy = SealedCopy(workspace, source, self._key.upload_id)
        self._name = pb.UploadName(bundle=source.bundle, id=bytes.fromhex(key.upload_id))
        self._cipher = UploadCipher(source.bundle, self._name.id, bytes.fromhex(key.key))
        rpc.keep_freed_memory()

    def seal(self, progress: Progress) -> str:
        """Needs no enclave. Returns the bundle's commitment."""
        self._replace_record()
        if not self._copy.exists():
            pieces = self._pieces([0] * len(self._source.files), progress)
            self._copy.write(piece.seal(self._cipher) for piece in pieces)
        return self._index.commitment(self.bundle)

    def upload(self, connection: Connection, transcript: Transcript, progress: Progress) -> str:
        """Returns the bundle's commitment."""
        commitment = self._already_held(connection) or connection.retrying(
            lambda: self._upload(connection, transcript, progress)
        )
        if not self._copy.exists():
            discard_copy(self._workspace, self.bundle)
            self._workspace.remove(DataKey, self.bundle)
        return commitment

    def _already_held(self, connection: Connection) -> str | None:
        """Sending the same files again under a new key would void both parties' approvals."""
        if not self._is_as_before or self._workspace.load(DataKey, self.bundle):
            return None
        state = connection.call("Status", pb.StatusQuery(), pb.State)
        ours = self._index.commitment(self.bundle)
        if state.phase == Phase.APPROVING:
            is_held = Manifest.decode(state.manifest).commitments[self.bundle] == ours
        else:  # No commitment shows yet. If it proves to be another, `review` says so.
            is_open = state.phase in (Phase.UPLOADING, Phase.LOAD_FAILED)
            is_held = is_open and self.bundle in state.uploaded
        return ours if is_held else None

    def _upload(self, connection: Connection, transcript: Transcript, progress: Progress) -> str:
        held = connection.call_once("BeginUpload", self._opening(transcript), pb.UploadProgress)
        # Only now: once it is too late to upload, the old record opens a receipt's commitment.
        self._replace_record()
        if not (held.finished or self._sent_copy(connection, held.received, progress)):
            pieces = self._pieces(held.received, progress)
            self._send(connection, pieces, lambda piece: piece.seal(self._cipher))
        sealed_index = self._cipher.seal_index(self._index.encode())
        closing = pb.UploadClosing(name=self._name, sealed_index=sealed_index)
        connection.call_once("FinishUpload", closing, pb.State)
        return self._index.commitment(self.bundle)

    def _pieces(self, received: Sequence[int], progress: Progress) -> Iterator[Piece]:
        return pieces_of(self._source, self._index.files, received, progress)

    def _replace_record(self) -> None:
        if (earlier := self._workspace.load(Sealed, self.bundle)) != self._record:
            self._workspace.save(self._key, self.bundle)
            if self.bundle is Bundle.WEIGHTS:
                self._workspace.save(Sampled(samples=self._source.samples()))
            self._workspace.save(self._record, self.bundle)
            if not (earlier and earlier.upload_id == self._record.upload_id):
                discard_copy(self._workspace, self.bundle)

    def _opening(self, transcript: Transcript) -> pb.UploadOpening:
        context = data_key_context(transcript.digest, self.bundle, self._name.id)
        return pb.UploadOpening(
            name=self._name,
            wrapped_key=seal_to(bytes.fromhex(transcript.exchange_key), self._cipher.key, context),
            sizes=[file.size for file in self._source.files],
        )

    def _sent_copy(self, connection: Connection, held: Sequence[int], progress: Progress) -> bool:
        """False if there is no sound copy. The party's own files then serve instead."""
        if not self._copy.exists():
            return False
        try:
            self._send(connection, self._copy.segments(held, progress), lambda segment: segment)
        except (DamagedCopy, Refused) as error:
            if isinstance(error, Refused) and error.reason != "bad_seal":
                raise
            discard_copy(self._workspace, self.bundle)
            return False
        return True

    def _send(
        self, connection: Connection, items: Iterator[_Item], prepare: Callable[[_Item], Segment]
    ) -> None:
        """`prepare` runs on all the streams' threads at once."""
        count = min(_STREAMS, 1 + self._source.size // _BYTES_WORTH_A_STREAM)
        with contextlib.closing(_Shared(items)) as shared:
            connection.send_segments(self._name, *(map(prepare, shared) for _ in range(count)))
        if shared.failure:
            raise shared.failure


def _index_of(workspace: Workspace, source: Source, salt: str | None, hashing: Progress) -> Index:
    index = Index(salt=salt or secrets.token_hex(32), files=contents_of(workspace, source, hashing))
    if len(index.encode()) > limits.INDEX_BYTES:
        what = f"the list of files in the {source.bundle.words}"
        problem = f"{what} is over {limits.INDEX_BYTES:,} bytes"
        raise BadInput("too_many_files", problem, "Use fewer files or shorter names.")
    return index


def _is_of(record: Sealed, source: Source, index: Index) -> bool:
    """An earlier release kept no index until an upload's end, so there only the times can tell."""
    if record.index:
        return record.index == index
    return (record.fingerprint, record.salt) == (source.fingerprint, index.salt)
