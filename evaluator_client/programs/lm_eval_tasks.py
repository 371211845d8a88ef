"""`stock:lm-eval`: runs the lm-evaluation-harness tasks in the evaluator's folder, as code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evaluator_client.programs.harnesses import dry_run
from evaluator_client.programs.harnesses.harness import LM_EVAL
from orchestrator.confined.program import Model, ProgramContext, Setting

CALLS = ("generate", "loglikelihood")


def evaluate(model: Model, data_dir: Path) -> dict[str, float]:
    """The entry point."""
    return LM_EVAL.evaluate(model, data_dir)


def check(path: Path, context: ProgramContext) -> dict[str, Any]:
    """Run the first documents of each task against a stand-in, offline, and describe the tasks."""
    return dry_run.check(LM_EVAL, path, context)


def default_metrics(settings: Mapping[str, Setting]) -> list[dict[str, Any]]:
    return LM_EVAL.default_metrics(settings)
