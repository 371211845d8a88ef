"""Makes the stand-in for each hidden line, with syft-restrict's obfuscator.

Given the real source, that obfuscator shows too much: after a string of several lines it blanks the
wrong lines; it keeps `True`, `False`, `None` and some names; and it numbers attributes in the order
of their real names. So it gets a source with those removed, and what it writes is audited.
"""

import ast
import keyword
import re
import tokenize

import syft_restrict
from syft_restrict.astutil import scan_file
from syft_restrict.policy import SAFE_BUILTIN_CALLS

from orchestrator.confined.redaction.findings import Unfit
from orchestrator.confined.redaction.regions import MarkedFile, lines_in
from orchestrator.protocol.slots import AllowList

_CONSTANTS = {"True", "False", "None", "..."}
_WOULD_BE_KEPT = {"Module", "nn", "setup", "type", "str", "bytes", *keyword.softkwlist}
_ALWAYS_SHOWN = {*keyword.kwlist, *SAFE_BUILTIN_CALLS, "self", "cls", "__call__"} - _CONSTANTS
_BLANKED_LINE = re.compile(r"(\s*■{8})?")
_STAND_IN = re.compile(r"░(Cls|fn|v|a)\d+|\"■\"|■|# THIS COMMENT WAS OBFUSCATED$")
_PUNCTUATION = re.compile(r"[-+*/%@&|^~<>=!()\[\]{},:;.\\\s]+")


def stand_ins(file: MarkedFile, allow: AllowList) -> dict[int, str]:
    public = scan_file(file.tree, file.ranges)
    visible_names = {*public.import_bindings, *public.public_defs}
    source = _scrubbed(file, visible_names)
    scan = scan_file(ast.parse(source), file.ranges)
    lines = syft_restrict.obfuscate(source, file.obfuscated, file.blanked, scan).split("\n")
    if len(lines) != file.text.count("\n") + 1:
        raise _leak(0)
    shown = _ALWAYS_SHOWN | visible_names
    shown |= {part for name in allow.functions for part in name.split(".")}
    found = {}
    for number in lines_in(file.blanked):
        found[number] = lines[number - 1].partition("#")[0].rstrip()
        if not _BLANKED_LINE.fullmatch(found[number]):
            raise _leak(number)
    for number in lines_in(file.obfuscated):
        found[number] = lines[number - 1].rstrip()
        if not set(_PUNCTUATION.split(_STAND_IN.sub(" ", found[number]))) <= {"", *shown}:
            raise _leak(number)
    return found


def _scrubbed(file: MarkedFile, visible_names: set[str]) -> str:
    """The same statements on the same lines."""
    starts = [0, *(end.end() for end in re.finditer("\n", file.text))]
    attributes: dict[str, str] = {}
    pieces, copied_to = [], 0
    before = ("", "")
    for token in file.tokens:
        if token.type in (tokenize.NL, tokenize.COMMENT):
            continue
        word, (first, column), (last, end) = token.string, token.start, token.end
        new = None
        if token.type == tokenize.STRING:
            indent = re.split(r"\S", token.line, maxsplit=1)[0]
            # Two that touch would open a triple quote.
            gap = " " if starts[first - 1] + column == copied_to > 0 else ""
            new = f'{gap}""' + f' \\\n{indent}""' * (last - first)
        elif word in _CONSTANTS:
            new = '""' if word == "..." else "0"
        elif token.type == tokenize.NAME and before[1] == ".":
            if before[0] in ("self", "cls"):
                new = attributes.setdefault(word, f"attribute_{len(attributes):07}")
        elif word in _WOULD_BE_KEPT - visible_names:
            new = f"{word}_hidden"
        if new and first in file.hidden_lines:
            pieces += [file.text[copied_to : starts[first - 1] + column], new]
            copied_to = starts[last - 1] + end
        before = (before[1], word)
    return "".join(pieces) + file.text[copied_to:]


def _leak(line: int) -> Unfit:
    return Unfit(line, "copy-would-leak", "the obfuscator left part of this readable; use `hide`")
