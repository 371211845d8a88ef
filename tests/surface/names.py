"""Describes the names that scripts depend on: refusals, phases, variables and extras."""

import ast
import functools
import re

from attestation.refusals import ADVICE
from orchestrator.confined.program import CONTEXT_VARIABLE
from orchestrator.protocol.lifecycle import Phase
from orchestrator.protocol.outcomes import CHOSEN_REASONS
from tests.support import ROOT
from tests.surface.commands import PROJECT

_EXTRAS_FOR_DEVELOPERS = {"bench", "dev", "fuzz"}
# Refusals that a table names, and no call.
_IN_TABLES = set(
    """
    api_disabled artefact_quarantined case_open identity_suspended launch_failed no_capacity
    not_logged_in permission_denied quota_exceeded scorer_held
    """.split()
)
# The clients add only what a stock program finds wrong with an asset, which is for people to read.
_SHARED_PACKAGES = ("attestation", "orchestrator", "enclave")


@functools.cache
def source_nodes():
    files = (file for each in _SHARED_PACKAGES for file in sorted((ROOT / each).rglob("*.py")))
    return [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]


def describe():
    nodes = source_nodes()
    texts = {text for node in nodes for text in _texts(node)}
    variables = filter(re.compile("BLINDEVAL_[A-Z_]+|SYFTBOX_FOLDER").fullmatch, texts)
    extras = PROJECT["optional-dependencies"].keys() - _EXTRAS_FOR_DEVELOPERS
    refusals = {*ADVICE, *_given_as_a_reason(nodes), *(_IN_TABLES & texts)}
    return (
        {f"refusal {name}": "name" for name in refusals}
        | {f"environment {name}": "read" for name in variables if name != CONTEXT_VARIABLE}
        | {f"extra {name}": "installs" for name in extras}
        | {f"phase {name}": "name" for name in (*Phase, *({"not_attested", "collected"} & texts))}
        | {f"alert {reason}": "reason" for reason in CHOSEN_REASONS}
    )


def _given_as_a_reason(nodes):
    """Each text that is passed to an error, or as any function's parameter `reason`."""
    places = {"BlindevalError": 0}
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            parameters = [each.arg for each in node.args.args if each.arg not in ("self", "cls")]
            if "reason" in parameters:
                places[node.name] = parameters.index("reason")
    errors = {"BlindevalError"}
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    while more := {c.name for c in classes if errors & set(map(_name, c.bases))} - errors:
        errors |= more
    places |= dict.fromkeys(errors, 0)
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if (place := places.get(_name(call.func))) is not None and place < len(call.args):
            yield from filter(re.compile("[a-z][a-z0-9_]+").fullmatch, _texts(call.args[place]))


def _name(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def _texts(node):
    if isinstance(node, ast.IfExp):
        return _texts(node.body) + _texts(node.orelse)
    return [node.value] if isinstance(node, ast.Constant) and isinstance(node.value, str) else []
