"""What a bundle's files hold. Their times only say when that must be read again.

An upload's key belongs to one content, as its nonces are the segments' places. So every file is
hashed before any of it is sealed, and nothing is sealed from a file that may have changed since.
"""

import hashlib
import os
import threading
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import BinaryIO

from pydantic import Field

from orchestrator.party.segments import Piece, Progress, spans
from orchestrator.party.sources import Source, SourceFile, Stamp, stamp_of
from orchestrator.protocol.encoding import Hex32
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.index import IndexedFile
from orchestrator.storage.workspace import Record, Sealed, Workspace

_THREADS = 4
_TRIES = 3


class Contents(Record):
    """Each file's SHA-256, by the file's fingerprint."""

    sha256: dict[Hex32, Hex32] = Field(repr=False)


def unreported(*_: object) -> None:
    pass


def contents_of(
    workspace: Workspace, source: Source, progress: Progress = unreported
) -> tuple[IndexedFile, ...]:
    """Reads only the files that may have changed since this workspace last did."""
    sealed = workspace.load(Sealed, source.bundle)
    if sealed and sealed.index and sealed.fingerprint == source.fingerprint:
        return sealed.index.files
    record = workspace.load(Contents, source.bundle)
    known = dict(record.sha256) if record else {}
    if unread := [file for file in source.files if file.fingerprint not in known]:
        known |= _hash_all(source, unread, progress)
        current = {file.fingerprint: known[file.fingerprint] for file in source.files}
        workspace.save(Contents(sha256=current), source.bundle)
    return tuple(
        IndexedFile(path=file.name, size=file.size, sha256=known[file.fingerprint])
        for file in source.files
    )


def differs_from_sent(workspace: Workspace, source: Source) -> bool:
    if (sent := workspace.load(Sealed, source.bundle)) is None:
        return False
    if sent.index is None:
        return sent.fingerprint != source.fingerprint
    sizes = [(file.name, file.size) for file in source.files]
    if sizes != [(file.path, file.size) for file in sent.index.files]:
        return True
    return contents_of(workspace, source) != sent.index.files


def pieces_of(
    source: Source, contents: Sequence[IndexedFile], received: Sequence[int], progress: Progress
) -> Iterator[Piece]:
    """Those that the enclave lacks. The rest are not reported, or would pass for a huge rate."""
    done, total = 0, source.size
    for number, (file, content) in enumerate(zip(source.files, contents, strict=True)):
        try:
            with file.path.open("rb") as reader:
                stamp = file.stamp
                for offset, length in spans(file.size):
                    done += length
                    if offset >= received[number]:
                        data, stamp = _read(reader, offset, length, stamp, file, content.sha256)
                        yield Piece(number, offset, data)
                        progress(source.bundle, done, total)
        except OSError:
            raise _changed(file) from None


def _read(
    reader: BinaryIO, offset: int, length: int, stamp: Stamp, file: SourceFile, sha256: str
) -> tuple[bytes, Stamp]:
    """`stamp` is the latest at which the file is known to have that digest."""
    for _ in range(_TRIES):
        reader.seek(offset)
        data = reader.read(length)
        if _stamp(reader) == stamp and len(data) == length:
            return data, stamp
        found, stamp = _hash(reader, file, unreported)
        if found != sha256:
            break
    raise _changed(file)


def _hash_all(source: Source, files: Sequence[SourceFile], progress: Progress) -> dict[str, str]:
    done, total = 0, sum(file.size for file in files)
    lock, is_over = threading.Lock(), threading.Event()

    def advance(count: int) -> None:
        nonlocal done
        with lock:
            if is_over.is_set():
                raise CancelledError
            done += count
            progress(source.bundle, min(done, total), total)

    def hash_one(file: SourceFile) -> str:
        try:
            with file.path.open("rb") as reader:
                return _hash(reader, file, advance)[0]
        except OSError:
            raise _changed(file) from None

    def hash_share(start: int) -> dict[str, str]:
        return {file.fingerprint: hash_one(file) for file in files[start::_THREADS]}

    with ThreadPoolExecutor(_THREADS) as pool:
        try:
            return dict(ChainMap(*pool.map(hash_share, range(_THREADS))))
        finally:
            is_over.set()  # Or Ctrl-C would wait for the files under way.


def _hash(reader: BinaryIO, file: SourceFile, advance: Callable[[int], None]) -> tuple[str, Stamp]:
    """The digest, from a reading during which nothing touched the file."""
    for _ in range(_TRIES):
        stamp, sha256 = _stamp(reader), hashlib.sha256()
        if stamp.size != file.size:
            break
        reader.seek(0)
        for _offset, length in spans(file.size):
            sha256.update(reader.read(length))
            advance(length)
        if _stamp(reader) == stamp:
            return sha256.hexdigest(), stamp
    raise _changed(file)


def _stamp(reader: BinaryIO) -> Stamp:
    return stamp_of(os.fstat(reader.fileno()))


def _changed(file: SourceFile) -> BadInput:
    problem = f"{file.path} changed or became unreadable while it was being sealed"
    return BadInput("file_changed", problem, "Repeat this once it is at rest.")
