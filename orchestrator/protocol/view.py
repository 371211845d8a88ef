"""What one party is told: grid symbols at a length that the plan alone fixes."""

import contextlib
import json
import struct
from dataclasses import dataclass, field
from typing import Self

from orchestrator.protocol.encoding import canonical_json, digest
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.parties import Party
from orchestrator.protocol.release import Release, Value

SALT_BYTES = 32
_CAUSE_BYTES = 32
_LAST_LINE_BYTES = 32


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
        cause = b"" if self.cause is None else self.cause.encode().ljust(_CAUSE_BYTES, b"\0")
        return self.salt + symbols + padded + cause

    @classmethod
    def decode(cls, release: Release, party: Party, data: bytes) -> Self:
        count = len(release.metrics_for(party))
        end = SALT_BYTES + 4 * count
        last = end + release.responses_bytes_for(party)
        if len(data) not in (last, last + _CAUSE_BYTES):
            raise Refused("malformed", "the view does not have the length that the plan fixes")
        symbols = struct.unpack(f">{count}I", data[SALT_BYTES:end])
        cause = data[last:].rstrip(b"\0").decode(errors="replace") if data[last:] else None
        return cls(release, party, data[:SALT_BYTES], symbols, data[end:last].rstrip(b"\0"), cause)

    role = property(lambda self: self.party.role)  # SHIM

    @property
    def commitment(self) -> str:
        return digest("view", self.party.id.encode(), self.encode()).hex()

    @property
    def metrics(self) -> dict[str, Value | None]:
        """Each metric's value, or None where the program gave none that fits the grid."""
        pairs = zip(self.release.metrics_for(self.party), self.symbols, strict=True)
        return {metric.name: metric.value_of(symbol) for metric, symbol in pairs}

    @property
    def responses(self) -> list[str]:
        return [reply.text for reply in self.replies]

    @property
    def replies(self) -> list[Reply]:
        lines = self.response_lines.split(b"\n")[:-1]
        return [_reply(line) for line in (lines if self.replies_omitted is None else lines[:-1])]

    @property
    def replies_omitted(self) -> int | None:
        """None where the view does not say."""
        last = self.response_lines[-_LAST_LINE_BYTES:].rstrip(b"\n").rpartition(b"\n")[2]
        return int(last) if last.isdigit() else None


def _reply(line: bytes) -> Reply:
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(line):
            case str(text):
                return Reply("", text)
            case [str(item), str(text), str(stop_reason), str(thinking)]:
                return Reply(item, text, stop_reason, thinking)
    raise Refused("malformed", "the view's responses are not lines of JSON")
