"""What one party is told: grid symbols at a length that the plan alone fixes."""

import struct
from dataclasses import dataclass, field

from orchestrator.protocol.encoding import canonical_json, digest
from orchestrator.protocol.parties import Party
from orchestrator.protocol.release import Release

SALT_BYTES = 32
CAUSE_BYTES = 32


@dataclass(frozen=True, slots=True)
class Reply:
    """One released reply. In a view of version 1 it has only its text, and `item` is empty."""

    item: str
    text: str
    stop_reason: str = ""
    thinking: str = ""

    def line(self) -> bytes:
        """JSON escapes line ends and NUL, so both can delimit."""
        fields = [self.item, self.text, self.stop_reason, self.thinking]
        return canonical_json(fields if self.item else self.text) + b"\n"


def omitted_line(count: int) -> bytes:
    """The last line: how many of the model's replies did not fit."""
    return b"%d\n" % count


@dataclass(frozen=True)
class View:
    """`cause` is empty unless this party's program failed, and None under a version 1 plan."""

    release: Release = field(repr=False)
    party: Party
    salt: bytes = field(repr=False)
    symbols: tuple[int, ...]
    response_lines: bytes = field(default=b"", repr=False)
    cause: str | None = None

    def encode(self) -> bytes:
        symbols = struct.pack(f">{len(self.symbols)}I", *self.symbols)
        padded = self.response_lines.ljust(self.release.responses_bytes_for(self.party), b"\0")
        cause = b"" if self.cause is None else self.cause.encode().ljust(CAUSE_BYTES, b"\0")
        return self.salt + symbols + padded + cause

    @property
    def commitment(self) -> str:
        return digest("view", self.party.id.encode(), self.encode()).hex()
