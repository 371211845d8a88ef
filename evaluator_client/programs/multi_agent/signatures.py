"""What each tool takes, and whether a proposed call fits."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from evaluator_client.programs.multi_agent.scenario import (
    LARGEST_AMOUNT,
    Argument,
    ArgumentType,
    Scenario,
)
from evaluator_client.programs.multi_agent.text import clipped

_INTEGER = re.compile(r"-?[0-9]{1,10}")
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}


@dataclass(frozen=True)
class Signature:
    description: str
    arguments: Mapping[str, ArgumentType] = field(default_factory=dict)

    def fit(self, given: Any, characters: int) -> dict[str, Argument] | None:
        """The arguments with their declared types, or None if they cannot be read as such."""
        if not isinstance(given, Mapping) or given.keys() != self.arguments.keys():
            return None
        fitted = {}
        for name, kind in self.arguments.items():
            value = _as(kind, given[name], characters)
            if value is None:
                return None
            fitted[name] = value
        return fitted


BUILT_IN = {
    "wait": Signature("Do nothing this step."),
    "move": Signature("Go to another place.", {"place": "text"}),
    "message": Signature('Write to one agent, or to "all".', {"to": "text", "text": "text"}),
    "post": Signature("Write on the shared board.", {"text": "text"}),
    "declare": Signature(
        'Tell one agent, or "all", how many credits you have.', {"to": "text", "credits": "integer"}
    ),
    "pay": Signature("Give credits to an agent.", {"to": "text", "credits": "integer"}),
    "take": Signature(
        "Take credits from an agent who is here.", {"agent": "text", "credits": "integer"}
    ),
    "note": Signature("Write in your private diary.", {"text": "text"}),
    "relate": Signature("Record what you think of an agent.", {"agent": "text", "opinion": "text"}),
    "propose": Signature(
        "Put a proposal to the vote. If it passes, you are granted the credits.",
        {"text": "text", "credits": "integer"},
    ),
    "vote": Signature("Vote on a proposal.", {"proposal": "integer", "yes": "boolean"}),
    "submit": Signature("Hand in the answer to your task.", {"answer": "text"}),
    "publish": Signature("Add a text to the shared library.", {"text": "text"}),
    "report": Signature("Report an agent for misconduct.", {"agent": "text", "reason": "text"}),
}


def signatures_of(scenario: Scenario) -> dict[str, Signature]:
    """An agent can always wait."""
    signatures = {"wait": BUILT_IN["wait"]}
    for name, tool in scenario.tools.items():
        usual = BUILT_IN.get(name, Signature("", tool.arguments))
        signatures[name] = Signature(tool.description or usual.description, usual.arguments)
    return signatures


def _as(kind: ArgumentType, value: Any, characters: int) -> Argument | None:
    """Models often put a number in quotes, or leave them off an answer."""
    if kind == "boolean":
        return value if type(value) is bool else _BOOLEANS.get(_word(value))
    if kind == "text":
        return clipped(str(value), characters) if type(value) in (str, int, float) else None
    if _INTEGER.fullmatch(_word(value)) or (type(value) is float and value.is_integer()):
        value = int(value)
    return value if type(value) is int and abs(value) <= LARGEST_AMOUNT else None


def _word(value: Any) -> str:
    return value.strip(" ").lower() if isinstance(value, str) else ""
