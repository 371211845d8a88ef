"""`stock:inspect`: runs the Inspect AI tasks in the evaluator's folder. They are code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evaluator_client.programs.harnesses import dry_run
from evaluator_client.programs.harnesses.harness import INSPECT
from orchestrator.confined.program import Model, ProgramContext, Setting
from orchestrator.confined.stock import StockEvaluation


def evaluate(model: Model, data_dir: Path) -> dict[str, float]:
    """The entry point."""
    return INSPECT.evaluate(model, data_dir)


def check(path: Path, context: ProgramContext) -> dict[str, Any]:
    """Run the first samples of each task against a stand-in, offline, and describe the tasks."""
    return dry_run.check(INSPECT, path, context)


def default_metrics(settings: Mapping[str, Setting]) -> list[dict[str, Any]]:
    return INSPECT.default_metrics(settings)


PROGRAM = StockEvaluation(
    evaluate=evaluate,
    check=check,
    settings=INSPECT.settings_type,
    default_metrics=default_metrics,
    is_harness=True,
    needs_gpu_image=True,
)
