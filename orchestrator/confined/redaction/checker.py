"""Decides whether each file of a program is shown, redacted or refused, and hides its lines."""

import ast
import keyword
import re
import socket
import tokenize
import warnings
from collections.abc import Mapping
from pathlib import Path

import syft_restrict
from syft_restrict.astutil import scan_file
from syft_restrict.policy import SAFE_BUILTIN_CALLS

from orchestrator.confined.redaction.gaps import GapRules, names_bound
from orchestrator.confined.redaction.regions import Finding, MarkedFile, Unfit, lines_in, read_file
from orchestrator.protocol.index import HiddenLines, Verdict, Violation
from orchestrator.protocol.slots import AllowList

_VIOLATIONS_KEPT = 200
_MESSAGE_CHARACTERS = 300
# `gaps` reports these too, in the plan's words.
_SAID_BETTER = {"call-not-allowed", "attr-not-allowed", "banned-name"}

_CONSTANTS = {"True", "False", "None", "..."}
_WOULD_BE_KEPT = {"Module", "nn", "setup", "type", "str", "bytes", *keyword.softkwlist}
_ALWAYS_SHOWN = {*keyword.kwlist, *SAFE_BUILTIN_CALLS, "self", "cls", "__call__"} - _CONSTANTS
_BLANKED_LINE = re.compile(r"(\s*■{8})?")
_STAND_IN = re.compile(r"░(Cls|fn|v|a)\d+|\"■\"|■|# THIS COMMENT WAS OBFUSCATED$")
_PUNCTUATION = re.compile(r"[-+*/%@&|^~<>=!()\[\]{},:;.\\\s]+")


def run(channel: int, sources: str, allow: str) -> None:
    """The job in the enclave. A file in `sources` holds a path, a line feed and its content."""
    parts = (file.read_bytes().partition(b"\n") for file in Path(sources).iterdir())
    files = {path.decode(): data for path, _, data in parts}
    verdict = check_program(files, AllowList.decode(Path(allow).read_bytes()))
    socket.socket(fileno=channel).sendall(verdict.encode())


def check_program(files: Mapping[str, bytes], allow: AllowList) -> Verdict:
    """Reads the files, and never runs them."""
    violations, hidden = [], []
    for path in sorted(files):
        findings, lines = _check_file(path, files[path], allow)
        violations += [
            Violation(path=path, line=line, rule=rule, message=message[:_MESSAGE_CHARACTERS])
            for line, rule, message in sorted(set(findings))
        ]
        if lines:
            hidden.append(HiddenLines(path=path, lines=tuple(sorted(lines.items()))))
    if not (violations or hidden):
        problem = "no line is marked as hidden, so the other party would read all of the program"
        violations.append(Violation(path="", line=0, rule="nothing-hidden", message=problem))
    return Verdict(
        checker=f"syft-restrict {syft_restrict.__version__}",
        violations=tuple(violations[:_VIOLATIONS_KEPT]),
        hidden=() if violations else tuple(hidden),
    )


def hidden_definitions(files: Mapping[str, bytes], verdict: Verdict) -> set[str]:
    """The names that hidden lines give at the top level of a program that has passed."""
    names: set[str] = set()
    for each in verdict.hidden:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(files[each.path]).body
        hidden = dict(each.lines)
        for node in (node for node in statements if node.lineno in hidden):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                names.add(node.name)
            else:
                names.update(names_bound(node))
    return names


def _check_file(path: str, data: bytes, allow: AllowList) -> tuple[list[Finding], dict[int, str]]:
    try:
        # A warning from the parser would print the line that it is about.
        with warnings.catch_warnings(action="ignore"):
            file = read_file(path, data, allow)
            if file is None:
                return [], {}
            findings = _findings(file, allow)
            return findings, {} if findings else stand_ins(file, allow)
    except Unfit as unfit:
        return [unfit.finding], {}
    except (RecursionError, MemoryError):
        return [Finding(0, "too-deep", "this is nested too deeply to check")], {}


def _findings(file: MarkedFile, allow: AllowList) -> list[Finding]:
    ours = [*file.edge_findings(), *GapRules(file, allow).findings()]
    # syft-restrict admits `numpy.linalg.norm` only with `numpy.linalg`, which `gaps` refuses bare.
    with_parents = {
        name.rsplit(".", depth)[0] for name in allow.functions for depth in range(name.count("."))
    }
    policy = syft_restrict.Policy.parse(sorted(with_parents), list(allow.operators))
    said = {each.line for each in ours if each.rule in ("not-allowed", "banned-name")}
    return ours + [
        Finding(each.line, each.code, each.message)
        for each in syft_restrict.verify(file.text, file.ranges, policy).violations
        if not (each.code in _SAID_BETTER and each.line in said)
    ]


def stand_ins(file: MarkedFile, allow: AllowList) -> dict[int, str]:
    """The stand-in for each hidden line, from syft-restrict's obfuscator.

    Given the real source, that shows too much: after a string of several lines it blanks the wrong
    lines; it keeps `True`, `False`, `None` and some names; and it numbers attributes in the order
    of their real names. So it gets a source with those removed, and what it writes is audited.
    """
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
