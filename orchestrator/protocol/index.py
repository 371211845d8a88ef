"""The list of a bundle's files and the commitment to it, and the same for a redacted copy."""

import hashlib
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from orchestrator.protocol import limits
from orchestrator.protocol.encoding import Document, Hex32, digest
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.slots import Bundle

Checker = Annotated[str, Field(pattern=r"^syft-restrict [0-9a-z.]{1,20}$")]
LineNumber = Annotated[int, Field(ge=1, le=limits.REDACTED_BYTES)]


def check_path(path: str) -> str:
    """Allow only a plain relative path, which stays inside its folder on any system."""
    if any(char in "\\:" or unicodedata.category(char) in ("Cc", "Cs") for char in path):
        raise ValueError("a path holds a backslash, a colon or a control character")
    names = path.split("/")
    if any(not name.strip(". ") for name in names):
        raise ValueError("a path is absolute, or has an empty, '.' or '..' part")
    too_long = len(path.encode()) > limits.PATH_BYTES or len(names) > limits.PATH_DEPTH
    if too_long or any(len(name.encode()) > limits.NAME_BYTES for name in names):
        raise ValueError("a path is too long or too deep")
    return path


def folders_of(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
        if len(folders) > limits.BUNDLE_FOLDERS:
            raise ValueError(f"the paths make over {limits.BUNDLE_FOLDERS:,} folders")
    return folders


class IndexedFile(Document):
    path: Annotated[str, AfterValidator(check_path)]
    size: int = Field(ge=0, lt=2**53)
    sha256: Hex32


class Index(Document):
    """Regular files only, sorted by the bytes of their paths: there is no way to name a link."""

    salt: Hex32 = Field(repr=False)
    files: tuple[IndexedFile, ...] = Field(min_length=1, max_length=limits.BUNDLE_FILES)

    @model_validator(mode="after")
    def _paths_form_a_tree(self) -> Self:
        paths = [file.path for file in self.files]
        if any(first >= second for first, second in pairwise(paths)):
            raise ValueError("paths are repeated or out of order")
        if not folders_of(paths).isdisjoint(paths):
            raise ValueError("a path names both a file and a folder")
        return self

    def commitment(self, bundle: Bundle) -> str:
        return digest("commitment", bundle.content.encode(), self.encode()).hex()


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
