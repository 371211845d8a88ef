"""`stock:inspect`: runs the Inspect AI tasks in the evaluator's folder. They are code."""

from functools import partial

from evaluator_client.harness import dry_run
from evaluator_client.harness.adapter import Harness, Runner
from evaluator_client.programs.inspect.settings import Settings
from orchestrator.confined.stock import StockEvaluation


def _import_runner() -> Runner[Settings]:
    from evaluator_client.programs.inspect.runner import run

    return run


HARNESS = Harness(
    Settings,
    library="inspect_ai",
    import_runner=_import_runner,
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
