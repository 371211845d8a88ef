"""Cuts a bundle's files into segments."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from orchestrator.protocol import limits
from orchestrator.protocol.sealing import UploadCipher
from orchestrator.protocol.slots import Bundle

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
