"""Controls for a harness's tasks. Only the plan can say which metric and ceiling make sense."""

from collections.abc import Callable, Sequence
from typing import NoReturn

from evaluator_client.programs.controls.failures import ControlFailed
from evaluator_client.programs.controls.null_models import DESCRIPTIONS, NullModel, null_reply
from evaluator_client.programs.harnesses.results import Results
from evaluator_client.programs.harnesses.settings import HarnessSettings
from orchestrator.confined.program import (
    GenerateRequest,
    Generation,
    Likelihood,
    LikelihoodRequest,
    Model,
    Prompt,
)

# How Inspect's graders pass a reply.
_PASS_WORD = "correct. GRADE: C"


class Null:
    """A null model behind the broker's interface. It finds all continuations equally likely.

    It gives its reply as a thought too, so a scorer that reads thoughts does not slip through.
    """

    def __init__(self, name: NullModel, real: Model) -> None:
        self._name = name
        self._real = real

    def generate(self, prompts: Sequence[Prompt], *, max_new_tokens: int = 0) -> list[Generation]:
        texts = [null_reply(self._name, _asked(each), (), _PASS_WORD) for each in prompts]
        return [Generation(text, thinking=text) for text in texts]

    def loglikelihood(
        self, requests: Sequence[LikelihoodRequest | tuple[str, str]]
    ) -> list[Likelihood]:
        return [Likelihood(-1.0) for _ in requests]

    def report_progress(self, done: int, total: int) -> None:
        pass

    def alert(self, reason: str, detail: str = "") -> NoReturn:
        self._real.alert(reason, detail)


def _asked(prompt: Prompt) -> str:
    assert isinstance(prompt, GenerateRequest)  # Both harnesses send whole requests.
    return prompt.messages[-1].content if prompt.messages else prompt.text


def require_sound(
    real: Model, run: Callable[[Model], Results], settings: HarnessSettings, usual_metric: str
) -> None:
    metric = settings.control_metric or usual_metric
    for name in settings.controls:
        score = run(Null(name, real)).named([metric]).get(metric)
        if score is None:
            problem = f"the control {name} failed: {metric} is not exactly one of the results"
            raise ControlFailed(
                "unknown_metric", problem, "Name one in the setting control_metric."
            )
        # With no score, the scorer failed on these replies, which is no pass.
        if 100 * score > settings.control_ceiling_percent:
            raise ControlFailed(
                "null_model_passed",
                f"the control {name} failed: a model that only {DESCRIPTIONS[name]} scored "
                f"{score:.3g} in {metric}",
                f"Use a stricter scorer. If the benchmark means that, leave {name} out of the "
                "plan's setting controls, or raise control_ceiling_percent.",
            )
