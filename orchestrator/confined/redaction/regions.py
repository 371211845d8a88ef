"""Reads one file of a redacted program, and finds its hidden lines.

A file must be text that a reviewer reads as Python would, and each statement must be wholly
hidden or wholly shown.
"""

import ast
import io
import re
import sys
import tokenize
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

import syft_restrict

from orchestrator.confined.redaction import LIKE_A_MARKER
from orchestrator.protocol.programs import PACKAGES
from orchestrator.protocol.slots import AllowList

_LOADED_UNREAD = set(".dll .dylib .egg .pth .pyc .pyd .pyo .pyw .pyz .so .whl .zip".split())
_BESIDE_THE_ASSET = "put data beside your weights or prompts"

Ranges = list[tuple[int, int]]

_MARKER = re.compile(r"#\s*syft-restrict:\s*(obfuscate|hide)(?P<edge>-start|-end)?\s*")
# syft-restrict counts these as line ends and Python does not, so it would hide the wrong lines.
_FALSE_LINE_END = re.compile("[\v\f\x1c-\x1e\x85\u2028\u2029]")
_NOT_CODE = {
    tokenize.COMMENT,
    tokenize.DEDENT,
    tokenize.ENDMARKER,
    tokenize.INDENT,
    tokenize.NEWLINE,
    tokenize.NL,
}


class Finding(NamedTuple):
    line: int
    rule: str
    message: str


class Unfit(Exception):
    """A finding after which nothing more can be learned about the file."""

    def __init__(self, line: int, rule: str, message: str) -> None:
        self.finding = Finding(line, rule, message)


def _text_of(path: str, data: bytes, allow: AllowList) -> str:
    """The file's text, with line feeds alone."""
    name = PurePosixPath(path)
    if name.suffix.lower() in _LOADED_UNREAD or "__pycache__" in name.parts:
        raise Unfit(0, "unreadable-code", "Python could load this, and nobody could review it")
    _require_no_shadow(name, allow)
    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Unfit(0, "not-text", f"this is not UTF-8 text: save it so, or {_BESIDE_THE_ASSET}")
    if name.suffix == ".py":
        _require_utf8_cookie(text)
    elif LIKE_A_MARKER.search(text):
        raise Unfit(0, "marker-outside-python", "only a .py file can hide lines; remove this file")
    return text


def _require_no_shadow(name: PurePosixPath, allow: AllowList) -> None:
    """The program's folder comes first on the module path."""
    if len(name.parts) == 1 and name.suffix != ".py":
        return
    module = name.parts[0].removesuffix(".py")
    trusted = {function.partition(".")[0] for function in allow.functions}
    if module in trusted or (
        name.suffix == ".py" and module in {*sys.stdlib_module_names, *PACKAGES}
    ):
        raise Unfit(0, "shadows-module", f"this would be imported in place of {module}; rename it")


def _require_utf8_cookie(text: str) -> None:
    """Under another encoding, what reads as a comment can be code."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(text.encode()).readline)
    except SyntaxError:
        encoding = ""
    if encoding.lower() not in ("utf-8", "utf8"):
        raise Unfit(1, "coding-cookie", "it declares an encoding other than UTF-8; remove that")


@dataclass(frozen=True)
class MarkedFile:
    text: str
    tree: ast.Module
    tokens: list[tokenize.TokenInfo]
    obfuscated: Ranges
    blanked: Ranges

    @property
    def ranges(self) -> Ranges:
        return self.obfuscated + self.blanked

    @cached_property
    def hidden_lines(self) -> set[int]:
        return lines_in(self.ranges)

    def hides(self, node: ast.AST) -> bool:
        return getattr(node, "lineno", 0) in self.hidden_lines

    def edge_findings(self) -> Iterator[Finding]:
        """syft-restrict judges a node by its first line, and hides by lines."""
        hidden, code = self.hidden_lines, set[int]()
        straddling = set()
        for lines in self._logical_lines():
            code |= lines
            if lines & hidden and lines - hidden:
                straddling.add(min(lines))
        in_hidden_statement: set[int] = set()
        for node in ast.walk(self.tree):
            if isinstance(node, ast.stmt) and self.hides(node):
                span = set(range(node.lineno, (node.end_lineno or node.lineno) + 1))
                in_hidden_statement |= span
                if (span & code) - hidden:
                    straddling.add(node.lineno)
        # Such as a hidden `else:` or decorator of a visible statement.
        strays = (code & hidden) - in_hidden_statement
        for line in straddling or strays:
            yield Finding(line, "straddles-edge", "hide all of this statement, or none of it")
        for token in self.tokens:
            if token.type == tokenize.NAME and not unicodedata.is_normalized("NFKC", token.string):
                problem = f"Python reads {token.string!a} as another name; spell it plainly"
                yield Finding(token.start[0], "disguised-name", problem)

    def _logical_lines(self) -> Iterator[set[int]]:
        lines: set[int] = set()
        for token in self.tokens:
            if token.type not in _NOT_CODE:
                lines.update(range(token.start[0], token.end[0] + 1))
            elif token.type == tokenize.NEWLINE and lines:
                yield lines
                lines = set()


def lines_in(ranges: Ranges) -> set[int]:
    return {line for first, last in ranges for line in range(first, last + 1)}


def read_file(path: str, data: bytes, allow: AllowList) -> MarkedFile | None:
    """None for a file that hides nothing. Parsing runs none of it."""
    text = _text_of(path, data, allow)
    if not path.endswith(".py"):
        return None
    try:
        tree = ast.parse(text)
        tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    except (SyntaxError, tokenize.TokenError) as error:
        line = getattr(error, "lineno", 0) or 0
        raise Unfit(line, "syntax", f"this is not valid Python: {error.args[0]}") from None
    markers = [token for token in tokens if LIKE_A_MARKER.search(token.string)]
    if not markers:
        return None
    if odd := _FALSE_LINE_END.search(text):
        line = text.count("\n", 0, odd.start()) + 1
        raise Unfit(line, "false-line-end", f"remove the character {odd[0]!a}, or escape it")
    for token in markers:
        _require_marker(token)
    try:
        return MarkedFile(text, tree, tokens, *syft_restrict.parse_markers(text))
    except syft_restrict.MarkerError as error:
        raise Unfit(0, "bad-marker", str(error)) from None


def _require_marker(token: tokenize.TokenInfo) -> None:
    line, column = token.start
    marker = _MARKER.fullmatch(token.string)
    if marker is None:
        problem = "this looks like a marker but hides nothing; a marker is a whole comment such as"
        raise Unfit(line, "bad-marker", f"{problem} `# syft-restrict: hide-start`")
    if marker["edge"] and token.line[:column].strip():
        raise Unfit(line, "code-on-marker-line", "a block's marker needs a line of its own")
