"""Decides, for every file of a program, whether it is shown, redacted or refused."""

import ast
import warnings
from collections.abc import Mapping

import syft_restrict

from orchestrator.confined.redaction.files import text_of
from orchestrator.confined.redaction.findings import Finding, Unfit
from orchestrator.confined.redaction.gaps import gap_findings, names_bound
from orchestrator.confined.redaction.obfuscating import stand_ins
from orchestrator.confined.redaction.regions import MarkedFile, edge_findings, read_markers
from orchestrator.protocol.redaction import HiddenLines, Verdict, Violation
from orchestrator.protocol.slots import AllowList

_VIOLATIONS_KEPT = 200
_MESSAGE_CHARACTERS = 300
# `gaps` reports these too, in the plan's words.
_SAID_BETTER = {"call-not-allowed", "attr-not-allowed", "banned-name"}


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
            text = text_of(path, data, allow)
            file = read_markers(text) if path.endswith(".py") else None
            if file is None:
                return [], {}
            findings = _findings(file, allow)
            return findings, {} if findings else stand_ins(file, allow)
    except Unfit as unfit:
        return [unfit.finding], {}
    except (RecursionError, MemoryError):
        return [Finding(0, "too-deep", "this is nested too deeply to check")], {}


def _findings(file: MarkedFile, allow: AllowList) -> list[Finding]:
    ours = [*edge_findings(file), *gap_findings(file, allow)]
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
