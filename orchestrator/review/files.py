"""One file of a program under review: its lines, its imports and what to warn of."""

import ast
import hashlib
import io
import tokenize
import unicodedata
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from orchestrator.protocol.errors import Refused
from orchestrator.protocol.index import IndexedFile
from orchestrator.protocol.limits import MIB
from orchestrator.review.text import declared_encoding, lines_of, visible

LARGEST_READ = 1 * MIB
_RUN_TEXT = {"compile", "eval", "exec"}
_LOAD_BY_NAME = set(
    "__import__ import_module load_dataset_code run_path spec_from_file_location".split()
)
_STAND_INS = str.maketrans("■░", "__")
_LAYOUT = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT)


class Outline(NamedTuple):
    imports: list[str]
    loaders: list[str]


def indexed(name: str, place: Path) -> IndexedFile:
    with place.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        return IndexedFile(path=name, size=file.tell(), sha256=sha256)


@dataclass(frozen=True)
class ReviewedFile:
    """`name`, `lines` and `imports` are safe to print. `entry.path` and `raw_lines` are not."""

    entry: IndexedFile = field(repr=False)
    place: Path
    hidden_lines: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return visible(self.entry.path)

    @property
    def is_python(self) -> bool:
        return self.entry.path.endswith(".py")

    @cached_property
    def raw_lines(self) -> list[str] | None:
        """None for a file that is binary or too large to show."""
        return None if self._data is None else lines_of(self._data, self._encoding)

    @property
    def lines(self) -> list[str] | None:
        return None if self.raw_lines is None else [visible(line) for line in self.raw_lines]

    @property
    def imports(self) -> list[str]:
        return self._outline.imports if self._outline else []

    @property
    def has_unseen_characters(self) -> bool:
        return self.lines != self.raw_lines

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.raw_lines is None:
            kind = "too large" if self._data is None else "not text"
            found.append(f"is {kind}, so it is not shown here, and it could hold code")
        elif self.is_python and self._outline is None:
            found.append("does not parse as Python, so its imports are unknown")
        if self._outline and (loaders := ", ".join(self._outline.loaders)):
            found.append(f"can load code that its imports do not name: {loaders}")
        if self._encoding != "utf-8":
            found.append(f"declares the encoding {visible(self._encoding)}, and is shown decoded")
        if self.has_unseen_characters:
            found.append("holds control, direction or invisible characters, shown as <U+....>")
        if self.name != self.entry.path:
            found.append("has direction or invisible characters in its name")
        if "__pycache__" in self.entry.path.split("/"):
            found.append("is bytecode that Python may run in place of the source shown")
        return found

    @cached_property
    def _data(self) -> bytes | None:
        if self.entry.size > LARGEST_READ:
            return None
        data = self.place.read_bytes()
        if hashlib.sha256(data).hexdigest() != self.entry.sha256:
            raise Refused("file_changed", f"{self.place} has changed", "Run `review` again.")
        return data

    @cached_property
    def _encoding(self) -> str:
        return declared_encoding(self._data) if self.is_python and self._data else "utf-8"

    @cached_property
    def _outline(self) -> Outline | None:
        if not self.is_python or self.raw_lines is None:
            return None
        return outline("\n".join(self.raw_lines))


def outline(source: str) -> Outline | None:
    """None if it cannot be read as Python. It uses tokens, as a redacted copy does not parse."""
    modules: set[str] = set()
    loaders = set()
    try:
        with warnings.catch_warnings(action="ignore"):
            for words in _statements(source.translate(_STAND_INS)):
                if "import" in words:
                    modules.update(_modules(ast.parse(" ".join(words)).body[0]))
                for before, word in zip(["", *words], words, strict=False):
                    if word in _LOAD_BY_NAME or (word in _RUN_TEXT and before != "."):
                        loaders.add(word)
    except (SyntaxError, ValueError, tokenize.TokenError, RecursionError, MemoryError):
        return None
    return Outline(sorted(map(visible, modules)), sorted(loaders))


def _statements(source: str) -> Iterator[list[str]]:
    words: list[str] = []
    for token in tokenize.generate_tokens(io.StringIO(source + "\n").readline):
        if token.type == tokenize.NEWLINE or token.string in (";", ":"):
            yield words
            words = []
        elif token.type not in _LAYOUT:
            words.append(unicodedata.normalize("NFKC", token.string))


def _modules(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.ImportFrom):
        return ["." * statement.level + (statement.module or "")]
    return [alias.name for alias in statement.names] if isinstance(statement, ast.Import) else []
