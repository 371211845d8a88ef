"""`stock:lm-eval`: runs the lm-evaluation-harness tasks in the evaluator's folder, as code."""

from collections.abc import Iterator, Mapping
from functools import partial

from pydantic import NonNegativeInt

from evaluator_client.harness import dry_run
from evaluator_client.harness.adapter import Harness, HarnessSettings
from orchestrator.confined.program import Setting
from orchestrator.confined.stock import StockEvaluation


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


HARNESS = Harness(
    Settings,
    library="lm_eval",
    runner="evaluator_client.programs.lm_eval.runner:run",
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
