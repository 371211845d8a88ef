"""The settings that a plan can give `stock:inspect` and `stock:lm-eval`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from evaluator_client.benchmark.settings import HarnessControlSettings, split_words


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Names = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(split_words)]
Pairs = Annotated[list[Annotated[str, Field(pattern=r"^\w+=")]], BeforeValidator(_listed)]


def as_table(pairs: list[str]) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in pairs)


class HarnessSettings(HarnessControlSettings):
    tasks: Names = Field(default=[])
    limit: PositiveInt | None = None


class InspectSettings(HarnessSettings):
    task_args: Pairs = Field(default=[])
    epochs: PositiveInt | None = None
    model_roles: Pairs = Field(default=[])
    failed_score: int = 0


class LmEvalSettings(HarnessSettings):
    num_fewshot: NonNegativeInt | None = None
    apply_chat_template: bool = False
    fewshot_as_multiturn: bool = True
    system_instruction: str | None = None
    reveal_answers: bool = False
