"""`stock:inspect`: runs the Inspect AI tasks in the evaluator's folder. They are code."""

from functools import partial
from typing import Annotated

from pydantic import BeforeValidator, Field, PositiveInt

from evaluator_client.harness import dry_run
from evaluator_client.harness.adapter import Harness, HarnessSettings
from orchestrator.confined.stock import StockEvaluation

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


HARNESS = Harness(
    Settings,
    library="inspect_ai",
    runner="evaluator_client.programs.inspect.runner:run",
    usual_metric="accuracy",
    own_command="inspect eval",
)

PROGRAM = StockEvaluation(
    evaluate=HARNESS.evaluate,
    check=partial(dry_run.check, HARNESS),
    settings=Settings,
    default_metrics=HARNESS.default_metrics,
    is_harness=True,
    needs_gpu_image=True,
)
