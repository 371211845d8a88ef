"""A redacted program: the checker's verdict on it, and the copy that the other party reads."""

import hashlib
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, model_validator

from orchestrator.protocol import limits
from orchestrator.protocol.encoding import Document, Hex32, digest
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.index import Index, IndexedFile
from orchestrator.protocol.slots import Bundle

Checker = Annotated[str, Field(pattern=r"^syft-restrict [0-9a-z.]{1,20}$")]
LineNumber = Annotated[int, Field(ge=1, le=limits.REDACTED_BYTES)]


class Violation(Document):
    """It may quote a hidden name, so it is for the program's author alone."""

    path: str
    line: int = Field(ge=0)
    rule: str
    message: str

    def __str__(self) -> str:
        place = f"{self.path}:{self.line}" if self.line else self.path
        return f"{place}: {self.message} [{self.rule}]".removeprefix(": ")


class HiddenLines(Document):
    """What stands in for each hidden line of one file."""

    path: str
    lines: tuple[tuple[LineNumber, Annotated[str, Field(pattern=r"^[^\r\n]*$")]], ...]


class Verdict(Document):
    """The checker's whole answer. It has read hostile source, so it is not trusted either."""

    checker: Checker
    violations: tuple[Violation, ...]
    hidden: tuple[HiddenLines, ...]


class Redaction(Document):
    """In a manifest: the program passed this checker, and this commits to the copy shown."""

    checker: Checker
    shown: Hex32


class RedactedIndex(Document):
    """Lists the copy. It holds no size, digest or salt of the real source."""

    index: Index
    hidden_lines: tuple[tuple[LineNumber, ...], ...]

    @model_validator(mode="after")
    def _covers_each_file(self) -> Self:
        if len(self.hidden_lines) != len(self.index.files):
            raise ValueError("hidden_lines must have one entry for each file")
        return self

    def commitment(self, bundle: Bundle) -> str:
        return digest("redacted-copy", bundle.content.encode(), self.encode()).hex()


def require_small(sizes: list[int]) -> None:
    if len(sizes) > limits.REDACTED_FILES or sum(sizes) > limits.REDACTED_BYTES:
        raise Refused(
            "too_large_to_redact",
            f"a redacted program has at most {limits.REDACTED_FILES} files "
            f"and {limits.REDACTED_BYTES:,} bytes",
            "Move its data beside your weights or prompts.",
        )


def redacted_copy(
    sources: Mapping[str, bytes], verdict: Verdict, salt: str
) -> tuple[RedactedIndex, dict[str, bytes]]:
    """The checker supplies only stand-ins, so it can drop no file and forge no visible line."""
    stand_ins = {each.path: dict(each.lines) for each in verdict.hidden}
    if verdict.violations or not stand_ins or not stand_ins.keys() <= sources.keys():
        raise Refused("malformed", "the checker's verdict does not fit the program")
    copy = {path: _spliced(sources[path], stand_ins.get(path, {})) for path in sorted(sources)}
    files = tuple(
        IndexedFile(path=path, size=len(data), sha256=hashlib.sha256(data).hexdigest())
        for path, data in copy.items()
    )
    hidden_lines = tuple(tuple(sorted(stand_ins.get(path, ()))) for path in copy)
    return RedactedIndex(index=Index(salt=salt, files=files), hidden_lines=hidden_lines), copy


def _spliced(source: bytes, stand_ins: Mapping[int, str]) -> bytes:
    # Bytes split where Python's own reader does. Text would split in more places.
    lines = source.splitlines(keepends=True)
    if max(stand_ins, default=0) > len(lines):
        raise Refused("malformed", "the checker's verdict does not fit the program")
    for number, text in stand_ins.items():
        line = lines[number - 1]
        lines[number - 1] = text.encode() + line[len(line.rstrip(b"\r\n")) :]
    return b"".join(lines)
