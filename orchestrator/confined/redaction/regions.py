"""Finds a file's hidden lines, and makes sure that each statement is on one side of their edge."""

import ast
import io
import re
import tokenize
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import syft_restrict

from orchestrator.confined.redaction.files import LIKE_A_MARKER
from orchestrator.confined.redaction.findings import Finding, Unfit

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


def lines_in(ranges: Ranges) -> set[int]:
    return {line for first, last in ranges for line in range(first, last + 1)}


def read_markers(text: str) -> MarkedFile | None:
    """None for a file that hides nothing. Parsing runs none of it."""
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


def edge_findings(file: MarkedFile) -> Iterator[Finding]:
    """syft-restrict judges a node by its first line, and hides by lines."""
    hidden, code = file.hidden_lines, set[int]()
    straddling = set()
    for lines in _logical_lines(file):
        code |= lines
        if lines & hidden and lines - hidden:
            straddling.add(min(lines))
    in_hidden_statement: set[int] = set()
    for node in ast.walk(file.tree):
        if isinstance(node, ast.stmt) and file.hides(node):
            span = set(range(node.lineno, (node.end_lineno or node.lineno) + 1))
            in_hidden_statement |= span
            if (span & code) - hidden:
                straddling.add(node.lineno)
    # Such as a hidden `else:` or decorator of a visible statement.
    strays = (code & hidden) - in_hidden_statement
    for line in straddling or strays:
        yield Finding(line, "straddles-edge", "hide all of this statement, or none of it")
    for token in file.tokens:
        if token.type == tokenize.NAME and not unicodedata.is_normalized("NFKC", token.string):
            problem = f"Python reads {token.string!a} as another name; spell it plainly"
            yield Finding(token.start[0], "disguised-name", problem)


def _logical_lines(file: MarkedFile) -> Iterator[set[int]]:
    lines: set[int] = set()
    for token in file.tokens:
        if token.type not in _NOT_CODE:
            lines.update(range(token.start[0], token.end[0] + 1))
        elif token.type == tokenize.NEWLINE and lines:
            yield lines
            lines = set()
