"""The settings that a plan can give `stock:inspect`."""

from typing import Annotated

from pydantic import BeforeValidator, Field, PositiveInt

from evaluator_client.harness.adapter import HarnessSettings

_Pairs = Annotated[
    list[Annotated[str, Field(pattern=r"^\w+=")]],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


class Settings(HarnessSettings):
    program = "stock:inspect"

    task_args: _Pairs = Field(default=[])
    epochs: PositiveInt | None = None
    model_roles: _Pairs = Field(default=[])
    failed_score: int = 0
