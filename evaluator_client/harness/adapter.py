"""Runs a harness on a folder of tasks: offline, and with the null models first."""

import contextlib
import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BeforeValidator, Field, PositiveInt

from evaluator_client.benchmark.metrics import count, share
from evaluator_client.benchmark.settings import ControlSettings
from evaluator_client.benchmark.workload import Workload
from evaluator_client.harness.folders import as_usually_saved, importing_neighbours
from evaluator_client.harness.results import Results
from evaluator_client.marking.null_models import (
    DESCRIPTIONS,
    ControlFailed,
    NullModel,
    alerting,
    null_reply,
)
from evaluator_client.prompt_files.settings import split_words
from orchestrator.confined.extras import require_extra
from orchestrator.confined.program import (
    GenerateRequest,
    Generation,
    Likelihood,
    LikelihoodRequest,
    Model,
    ProgramContext,
    Setting,
)
from orchestrator.protocol.limits import GRID_LEVELS

_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_EVALUATE_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "DO_NOT_TRACK": "1",
    # Inspect would take its options from a .env file in any folder above the task.
    "PYTHON_DOTENV_DISABLED": "1",
    # lm-eval's process pool needs /dev/shm, which the strict sandbox may not have.
    "DISABLE_MULTIPROC": "1",
    "TQDM_DISABLE": "1",
}
# How Inspect's graders pass a reply.
_PASS_WORD = "correct. GRADE: C"

_Names = Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(split_words)]


class HarnessSettings(ControlSettings):
    controls: Annotated[list[NullModel], BeforeValidator(split_words)] = Field(default=[])
    control_metric: str = ""
    tasks: _Names = Field(default=[])
    limit: PositiveInt | None = None


_Settings = TypeVar("_Settings", bound=HarnessSettings)


@dataclass(frozen=True)
class StandIn:
    """Answers in the tested model's place. It finds all continuations equally likely."""

    answer: Callable[[GenerateRequest], Generation]

    def generate(self, requests: Sequence[GenerateRequest]) -> list[Generation]:
        return list(map(self.answer, requests))

    def loglikelihood(self, requests: Sequence[LikelihoodRequest]) -> list[Likelihood]:
        return [Likelihood(-1.0) for _ in requests]

    def report_progress(self, done: int, total: int) -> None:
        pass


@dataclass(frozen=True)
class Assignment(Generic[_Settings]):
    """One run of a harness. In a dry run the model is a stand-in, and `limit` may cut it short.

    The harness adds to `work` every request that the whole run would make.
    """

    model: Model | StandIn
    folder: Path
    context: ProgramContext
    settings: _Settings
    limit: int | None
    is_dry: bool
    work: Workload | None


@dataclass(frozen=True)
class Harness(Generic[_Settings]):
    """`runner` names the function that runs an `Assignment`.

    It is imported only for a run, since `library` takes seconds to load and may not be installed.
    """

    settings: type[_Settings]
    library: str
    runner: str
    usual_metric: str
    own_command: str

    def require_ready(self, context: ProgramContext) -> _Settings:
        """Returns the plan's settings, if they are valid and the library is installed."""
        settings = self.settings.of(context.settings)
        require_extra(settings.program.removeprefix("stock:"), settings.program, self.library)
        return settings

    def default_metrics(self, given: Mapping[str, Setting]) -> list[dict[str, Any]]:
        self.settings.of(given)
        shares = [share(self.usual_metric), share("unanswered", "0.01"), share("unscored", "0.01")]
        return [*shares, *(count(name, GRID_LEVELS - 1) for name in ("items", "samples"))]

    def evaluate(self, model: Model, folder: Path) -> dict[str, float]:
        context = ProgramContext.current()
        with alerting(model):
            self._run_controls(folder, context)
        return self.run(model, folder, context).named(context.metrics)

    def run(
        self,
        model: Model | StandIn,
        folder: Path,
        context: ProgramContext,
        *,
        is_dry: bool = False,
        at_most: int | None = None,
        work: Workload | None = None,
    ) -> Results:
        settings = self.require_ready(context)
        limit = min(filter(None, [settings.limit, at_most]), default=None)
        os.environ.update(_OFFLINE)
        run: Callable[[Assignment[_Settings]], Results] = pkgutil.resolve_name(self.runner)
        with (
            as_usually_saved(folder.resolve()) as tasks,
            importing_neighbours(tasks),
            contextlib.chdir(tasks),
        ):
            return run(Assignment(model, tasks, context, settings, limit, is_dry, work))

    def _run_controls(self, folder: Path, context: ProgramContext) -> None:
        """Only the plan can say which null models, metric and ceiling make sense for its tasks."""
        settings = self.settings.of(context.settings)
        metric = settings.control_metric or self.usual_metric
        for name in settings.controls:
            model = StandIn(partial(_null_answer, name))
            results = self.run(model, folder, context, at_most=settings.control_items)
            if (score := results.named([metric]).get(metric)) is None:
                problem = f"the control {name} failed: {metric} is not exactly one of the results"
                advice = "Name one in the setting control_metric."
                raise ControlFailed("unknown_metric", problem, advice)
            # With no score, the scorer failed on these replies, which is no pass.
            if 100 * score > settings.control_ceiling_percent:
                raise ControlFailed(
                    "null_model_passed",
                    f"the control {name} failed: a model that only {DESCRIPTIONS[name]} scored "
                    f"{score:.3g} in {metric}",
                    f"Use a stricter scorer. If the benchmark means that, leave {name} out of the "
                    "plan's setting controls, or raise control_ceiling_percent.",
                )


def _null_answer(name: NullModel, request: GenerateRequest) -> Generation:
    """The reply is also the thought, so that a scorer which reads thoughts is tested too."""
    asked = request.messages[-1].content if request.messages else request.text
    text = null_reply(name, asked, (), _PASS_WORD)
    return Generation(text, thinking=text)
