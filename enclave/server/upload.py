"""Receives one bundle, a segment at a time, in any order and with any repeats."""

import errno
import hashlib
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from enclave.sandbox.vault import wipe_folder
from orchestrator.protocol import limits
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.generated.enclave_pb2 import Segment
from orchestrator.protocol.index import Index
from orchestrator.protocol.sealing import UploadCipher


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

    def __init__(self, cipher: UploadCipher, sizes: Sequence[int], folder: Path) -> None:
        self.cipher = cipher
        self.tree = folder / "tree"
        self.index: Index | None = None
        self._folder = folder
        self._files = [_File(folder / str(number), size) for number, size in enumerate(sizes)]
        self._lock = threading.Lock()
        self._discarded = False

    @property
    def received(self) -> list[int]:
        return [file.hashed for file in self._files]

    @property
    def segment_count(self) -> int:
        return sum(-(-file.size // limits.SEGMENT_BYTES) for file in self._files)

    def accept(self, segment: Segment) -> None:
        data = self.cipher.open_segment(segment.file, segment.offset, segment.sealed)
        left = self._files[segment.file].size - segment.offset if self._has(segment.file) else 0
        aligned = segment.offset % limits.SEGMENT_BYTES == 0
        if left <= 0 or not aligned or len(data) != min(left, limits.SEGMENT_BYTES):
            raise Refused("bad_segment", "a segment does not fit the declared files")
        file = self._files[segment.file]
        try:
            with self._lock:
                self._require_kept()
                is_new = file.write(segment.offset, data)
            # Outside the lock, so that one stream writes while another hashes.
            file.hash_prefix({segment.offset: data} if is_new else {})
        except OSError as error:
            raise storage_refusal(error) from None

    def finish(self, sealed_index: bytes, required_file: str | None) -> None:
        encoded = self.cipher.open_index(sealed_index)
        if len(encoded) > limits.INDEX_BYTES:
            raise Refused("too_many_files", f"an index has at most {limits.INDEX_BYTES:,} bytes")
        with self._lock:
            self._require_kept()
            if self.index is not None:
                return
            index = Index.decode(encoded)
            if any(file.hashed != file.size for file in self._files):
                raise Refused("incomplete_upload", "segments are missing", "Repeat `upload`.")
            arrived = [(file.size, file.sha256.hexdigest()) for file in self._files]
            if arrived != [(file.size, file.sha256) for file in index.files]:
                raise Refused("index_mismatch", "the index does not describe the files received")
            if required_file and required_file not in {file.path for file in index.files}:
                raise Refused("no_entry_file", f"the program has no {required_file}")
            try:
                self._arrange(index)
            except OSError as error:
                raise storage_refusal(error) from None
            self.index = index

    def discard(self) -> None:
        with self._lock:
            self._discarded = True
            wipe_folder(self._folder)

    def _has(self, number: int) -> bool:
        return number < len(self._files)

    def _require_kept(self) -> None:
        if self._discarded:
            raise Refused("unknown_upload", "this upload has been replaced or wiped")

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


def storage_refusal(error: OSError) -> Refused:
    """An OSError names a file, and a file's name is secret."""
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return Refused(
        "disk_full" if full else "storage_failed",
        f"the enclave cannot store the upload: {error.strerror}",
        "Repeat `upload` once there is room, or launch with a larger disk.",
    )
