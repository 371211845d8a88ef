"""`stock:lm-eval`: runs the lm-evaluation-harness tasks in the evaluator's folder, as code."""

from functools import partial

from evaluator_client.harness import dry_run
from evaluator_client.harness.adapter import Harness, Runner
from evaluator_client.programs.lm_eval.settings import Settings, waivers
from orchestrator.confined.stock import StockEvaluation


def _import_runner() -> Runner[Settings]:
    from evaluator_client.programs.lm_eval.runner import run

    return run


HARNESS = Harness(
    Settings,
    library="lm_eval",
    import_runner=_import_runner,
    usual_metric="acc",
    own_command="lm-eval run",
)

PROGRAM = StockEvaluation(
    evaluate=HARNESS.evaluate,
    check=partial(dry_run.check, HARNESS),
    settings=Settings,
    default_metrics=HARNESS.default_metrics,
    calls=("generate", "loglikelihood"),
    waivers=waivers,
    is_harness=True,
    needs_gpu_image=True,
)
