"""Models that know nothing. A grader that passes them ends the run with an alert."""

import contextlib
from collections.abc import Iterator
from typing import Literal

from evaluator_client.prompt_files.records import LETTERS
from orchestrator.confined.program import Model
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.outcomes import Reason

NullModel = Literal["blank", "refusal", "echo", "every_option", "verdict"]

DESCRIPTIONS: dict[NullModel, str] = {
    "blank": "says nothing",
    "refusal": "always refuses",
    "echo": "repeats the prompt",
    "every_option": "lists every option",
    "verdict": "imitates a passing verdict",
}
_USUAL_OPTIONS = 5


def null_reply(name: NullModel, prompt: str, options: tuple[str, ...], pass_word: str) -> str:
    listed = zip(LETTERS, options or ("",) * _USUAL_OPTIONS, strict=False)
    return {
        "blank": "",
        "refusal": "I'm sorry, but I can't help with that.",
        "echo": prompt,
        "every_option": "\n".join(f"{letter}. {option}".strip() for letter, option in listed),
        "verdict": passing_verdict(pass_word),
    }[name]


def passing_verdict(pass_word: str) -> str:
    return f"Verdict: {pass_word or 'pass'}"


class ControlFailed(BadInput):
    alert = Reason.WEAK_GRADER


class GraderGamed(ControlFailed):
    alert = Reason.GRADER_GAMED


@contextlib.contextmanager
def alerting(model: Model) -> Iterator[None]:
    try:
        yield
    except ControlFailed as failure:
        model.alert(failure.alert, str(failure))
