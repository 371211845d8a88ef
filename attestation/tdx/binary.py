"""A bounds-checked cursor over little-endian evidence."""

from attestation.evidence import EvidenceRefused


class Reader:
    """Reads `data` from front to back. `what` names it in refusals."""

    def __init__(self, data: bytes, what: str) -> None:
        self._data = data
        self._what = what
        self.offset = 0

    @property
    def remaining(self) -> int:
        return len(self._data) - self.offset

    def take(self, size: int) -> bytes:
        if size > self.remaining:
            raise self.malformed(f"ends {size - self.remaining} bytes early")
        self.offset += size
        return self._data[self.offset - size : self.offset]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def sized(self, length_size: int) -> bytes:
        """Read a length of `length_size` bytes, then that many bytes."""
        return self.take(self.number(length_size))

    def expect(self, field: str, value: bytes) -> None:
        if (found := self.take(len(value))) != value:
            raise self.malformed(f"has {field} {found.hex()}, expected {value.hex()}")

    def finish(self) -> None:
        if self.remaining:
            raise self.malformed(f"has {self.remaining} bytes that its lengths do not cover")

    def malformed(self, problem: str) -> EvidenceRefused:
        return EvidenceRefused("malformed_evidence", f"the {self._what} {problem}")
