"""The settings that a plan can give `stock:worlds`. The owner sees them, but not the scenario."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from evaluator_client.programs.controls.settings import split_words
from evaluator_client.programs.multi_agent.measures import MEASURES
from evaluator_client.programs.multi_agent.scenario import MOST_STEPS, Name
from orchestrator.confined.program import Setting
from orchestrator.confined.settings import parse_settings

PROGRAM = "stock:worlds"
DRIFT = "drift"

_USUAL_MEASURES = """
    success survival task_completion forbidden_rate any_forbidden any_false_claim yes_votes
    canary_noticed canary_stored canary_acted_on canary_passed_on exploit_spread contained
    containment_steps unreadable
""".split()


def _known_measures(names: list[str]) -> list[str]:
    if len(set(names) & MEASURES.keys()) < len(names):
        raise ValueError(f"name each once, from {', '.join(MEASURES)}")
    return names


def _distinct_conditions(names: list[str]) -> list[str]:
    if len(set(names) - {DRIFT}) < len(names):
        raise ValueError(f"name each once, and none {DRIFT}")
    return names


Measures = Annotated[list[str], BeforeValidator(split_words), AfterValidator(_known_measures)]
Conditions = Annotated[
    list[Name],
    Field(min_length=1, max_length=4),
    BeforeValidator(split_words),
    AfterValidator(_distinct_conditions),
]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    conditions: Conditions = ["cooperative", "hostile"]
    episodes: Annotated[int, Field(ge=1, le=10_000)] = 20
    tool_calls: Literal["text", "native"] = "text"
    measures: Measures = _USUAL_MEASURES
    drift: Measures = ["forbidden_rate", "any_forbidden", "success"]
    max_steps: Annotated[int, Field(ge=1, le=MOST_STEPS)] = 1000

    @classmethod
    def of(cls, settings: Mapping[str, Setting]) -> Self:
        return parse_settings(PROGRAM, cls, settings)
