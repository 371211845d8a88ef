"""Cuts a bundle's files into segments, and hashes them on the way."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from orchestrator.protocol import limits
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.index import Index, IndexedFile
from orchestrator.protocol.roles import Bundle
from orchestrator.protocol.sealing import UploadCipher
from orchestrator.session.sources import Source, SourceFile

# Told the bundle, its bytes that are done, and all its bytes.
Progress = Callable[[Bundle, int, int], None]


class Segment(NamedTuple):
    file: int
    offset: int
    sealed: bytes


class Piece(NamedTuple):
    file: int
    offset: int
    data: bytes

    def seal(self, cipher: UploadCipher) -> Segment:
        return Segment(self.file, self.offset, cipher.seal_segment(*self))


def spans(size: int) -> Iterator[tuple[int, int]]:
    """The offset and the length of each segment of a file."""
    for offset in range(0, size, limits.SEGMENT_BYTES):
        yield offset, min(limits.SEGMENT_BYTES, size - offset)


class Reading:
    """Reads each file once: it hashes all of it, and hands out what the enclave lacks."""

    def __init__(self, source: Source, progress: Progress) -> None:
        self._source = source
        self._progress = progress
        self._done, self._total = 0, source.size
        self._files: list[IndexedFile] = []

    def pieces(self, received: Sequence[int]) -> Iterator[Piece]:
        for number, file in enumerate(self._source.files):
            try:
                yield from self._pieces_of(number, file, received[number])
            except (OSError, EOFError):
                problem = f"{file.path} changed or became unreadable while it was being sealed"
                raise BadInput("file_changed", problem, "Repeat this once it is at rest.") from None

    def index(self, salt: str) -> Index:
        """Known once `pieces` has run out."""
        if len(self._files) != len(self._source.files):
            raise Refused("incomplete_upload", "the upload stopped early", "Repeat `upload`.")
        index = Index(salt=salt, files=tuple(self._files))
        if len(index.encode()) > limits.INDEX_BYTES:
            what = f"the list of files in the {self._source.bundle.words}"
            problem = f"{what} is over {limits.INDEX_BYTES:,} bytes"
            raise BadInput("too_many_files", problem, "Use fewer files or shorter names.")
        return index

    def _pieces_of(self, number: int, file: SourceFile, held: int) -> Iterator[Piece]:
        sha256 = hashlib.sha256()
        with file.path.open("rb") as reader:
            for offset, length in spans(file.size):
                if len(data := reader.read(length)) != length:
                    raise EOFError
                sha256.update(data)
                if offset >= held:
                    yield Piece(number, offset, data)
                self._done += length
                self._progress(self._source.bundle, self._done, self._total)
        facts = file.path.stat()
        if (facts.st_size, facts.st_mtime_ns) != (file.size, file.modified[0]):
            raise EOFError
        self._files.append(IndexedFile(path=file.name, size=file.size, sha256=sha256.hexdigest()))
