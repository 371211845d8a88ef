"""The settings that a plan can give `stock:lm-eval`."""

from collections.abc import Iterator, Mapping

from pydantic import NonNegativeInt

from evaluator_client.harness.adapter import HarnessSettings
from orchestrator.confined.program import Setting


class Settings(HarnessSettings):
    program = "stock:lm-eval"

    num_fewshot: NonNegativeInt | None = None
    apply_chat_template: bool = False
    fewshot_as_multiturn: bool = True
    system_instruction: str | None = None
    reveal_answers: bool = False


def waivers(given: Mapping[str, Setting]) -> Iterator[str]:
    if given.get("reveal_answers"):
        yield "reveal_answers lets the model see gold answers"
