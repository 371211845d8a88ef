"""One file of a program under review: its lines, its imports and what to warn of.

Its text is made safe for a terminal, and its name safe for any disk.
"""

import ast
import contextlib
import hashlib
import io
import re
import tokenize
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from orchestrator.protocol.errors import Refused
from orchestrator.protocol.index import IndexedFile
from orchestrator.protocol.limits import MIB

LARGEST_READ = 1 * MIB
_RUN_TEXT = {"compile", "eval", "exec"}
_LOAD_BY_NAME = set(
    "__import__ import_module load_dataset_code run_path spec_from_file_location".split()
)
_STAND_INS = str.maketrans("■░", "__")
_LAYOUT = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT)
# Python calls these printable, and they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
# A leading dot too: git, direnv and editors obey `.git`, `.envrc` and `.vscode` unasked.
_UNSAFE = re.compile(
    r"""[%<>"|?*$`;&'~!]|^[-. ]|[. ]$|^(?=(con|prn|aux|nul|com\w|lpt\w) *(\.|$)).""", re.IGNORECASE
)
_LONGEST_BYTES = 200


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
        if self._data is None or b"\0" in self._data:
            return None
        try:
            text = self._data.decode(self._encoding).removeprefix("\ufeff")
        except (ValueError, LookupError):
            return None
        # Split as Python does, so that a lone CR cannot hide code in a comment.
        lines = re.split("\r\n|\r|\n", text)
        return lines if lines[-1] else lines[:-1]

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
        """The encoding in which Python would read it."""
        if self.is_python and self._data:
            lines = io.BytesIO(b"\n".join(self._data.splitlines()[:2]))
            with contextlib.suppress(SyntaxError):
                declared = tokenize.detect_encoding(lines.readline)[0]
                return "utf-8" if declared.lower() in ("utf8", "utf-8-sig") else declared
        return "utf-8"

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


def visible(text: str) -> str:
    """Spells out each control, direction or invisible character but the tab, as `<U+202E>`."""
    if text.isprintable() and not _BLANK.search(text):
        return text
    return "".join(
        char
        if char == "\t" or (char.isprintable() and not _BLANK.match(char))
        else f"<U+{ord(char):04X}>"
        for char in text
    )


def safe_paths(paths: Iterable[str]) -> dict[str, str]:
    """Names that no shell or editor acts on. No two collide, even where case is ignored.

    Ordinary paths stay as they are.
    """
    safe = {"": ""}
    taken: set[str] = set()
    paths = list(paths)
    for path in paths:
        parent = ""
        for name in path.split("/"):
            whole = f"{parent}/{name}"
            if whole not in safe:
                safe[whole] = f"{safe[parent]}/{_escaped(name)}"
                if _folded(safe[whole]) in taken:
                    safe[whole] = f"{safe[parent]}/{_tag(name)}{_escaped(name)}"
                taken.add(_folded(safe[whole]))
            parent = whole
    return {path: safe[f"/{path}"][1:] for path in paths}


def _escaped(name: str) -> str:
    plain = _UNSAFE.sub(lambda found: _percent(found[0]), name)
    plain = "".join(char if visible(char) == char else _percent(char) for char in plain)
    if len(plain.encode()) > _LONGEST_BYTES:
        return _tag(name) + plain.encode()[-_LONGEST_BYTES // 2 :].decode(errors="ignore")
    return plain


def _percent(char: str) -> str:
    return "".join(f"%{byte:02X}" for byte in char.encode())


def _tag(name: str) -> str:
    return f"%-{hashlib.sha256(name.encode()).hexdigest()[:32]}-"


def _folded(path: str) -> str:
    return unicodedata.normalize("NFKC", path).casefold()
