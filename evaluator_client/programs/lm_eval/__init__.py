"""`stock:lm-eval`: runs the lm-evaluation-harness tasks in the evaluator's folder, as code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evaluator_client.programs.harnesses import dry_run
from evaluator_client.programs.harnesses.harness import LM_EVAL
from orchestrator.confined.program import Model, ProgramContext, Setting
from orchestrator.confined.stock import StockEvaluation


def evaluate(model: Model, data_dir: Path) -> dict[str, float]:
    """The entry point."""
    return LM_EVAL.evaluate(model, data_dir)


def check(path: Path, context: ProgramContext) -> dict[str, Any]:
    """Run the first documents of each task against a stand-in, offline, and describe the tasks."""
    return dry_run.check(LM_EVAL, path, context)


def default_metrics(settings: Mapping[str, Setting]) -> list[dict[str, Any]]:
    return LM_EVAL.default_metrics(settings)


def waivers(settings: Mapping[str, Setting]) -> list[str]:
    reveals = settings.get("reveal_answers")
    return ["reveal_answers lets the model see gold answers"] if reveals else []


PROGRAM = StockEvaluation(
    evaluate=evaluate,
    check=check,
    settings=LM_EVAL.settings_type,
    default_metrics=default_metrics,
    calls=("generate", "loglikelihood"),
    waivers=waivers,
    is_harness=True,
    needs_gpu_image=True,
)
