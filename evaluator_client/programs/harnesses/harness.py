"""What the two harness programs share: their settings, their surroundings and their entry."""

import contextlib
import importlib
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from evaluator_client.benchmark.controls import require_sound
from evaluator_client.benchmark.metrics import count, share
from evaluator_client.benchmark.workload import Workload
from evaluator_client.marking.null_models import alerting
from evaluator_client.programs.harnesses.folders import as_usually_saved, importing_neighbours
from evaluator_client.programs.harnesses.results import Results
from evaluator_client.programs.harnesses.settings import (
    HarnessSettings,
    InspectSettings,
    LmEvalSettings,
)
from orchestrator.confined.extras import require_extra
from orchestrator.confined.program import Model, ProgramContext, Setting
from orchestrator.confined.settings import parse_settings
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


@dataclass(frozen=True)
class Assignment:
    """One run of a harness. In a dry run the model is a stand-in, and `limit` may cut it short.

    `work` is to be told of every request that the whole run would make.
    """

    model: Model
    folder: Path
    scratch: Path
    context: ProgramContext
    limit: int | None
    is_dry: bool
    work: Workload | None = None


@dataclass(frozen=True)
class Harness:
    """`runner` is a module with `run(assignment, settings)`, imported only when it is needed."""

    name: str
    package: str
    runner: str
    settings_type: type[HarnessSettings]
    usual_metric: str
    own_command: str

    def settings(self, given: Mapping[str, Setting]) -> HarnessSettings:
        return parse_settings(f"stock:{self.name}", self.settings_type, given)

    def require_installed(self) -> None:
        require_extra(self.name, f"stock:{self.name}", self.package)

    def default_metrics(self, given: Mapping[str, Setting]) -> list[dict[str, Any]]:
        self.settings(given)
        shares = [share(self.usual_metric), share("unanswered", "0.01"), share("unscored", "0.01")]
        return [*shares, *(count(name, GRID_LEVELS - 1) for name in ("items", "samples"))]

    def evaluate(self, model: Model, folder: Path) -> dict[str, float]:
        context = ProgramContext.current()
        settings = self.settings(context.settings)
        sample = partial(self.run, folder=folder, context=context, at_most=settings.control_items)
        with alerting(model):
            require_sound(model, sample, settings, self.usual_metric)
        return self.run(model, folder, context).named(context.metrics)

    def run(
        self,
        model: Model,
        folder: Path,
        context: ProgramContext,
        *,
        is_dry: bool = False,
        at_most: int | None = None,
        work: Workload | None = None,
    ) -> Results:
        settings = self.settings(context.settings)
        self.require_installed()
        limit = min(filter(None, [settings.limit, at_most]), default=None)
        os.environ.update(_OFFLINE)
        runner = importlib.import_module(self.runner)
        with (
            tempfile.TemporaryDirectory() as scratch,
            as_usually_saved(folder.resolve()) as tasks,
            importing_neighbours(tasks),
            contextlib.chdir(tasks),
        ):
            assignment = Assignment(model, tasks, Path(scratch), context, limit, is_dry, work)
            results: Results = runner.run(assignment, settings)
        return results


INSPECT = Harness(
    name="inspect",
    package="inspect_ai",
    runner="evaluator_client.programs.harnesses.for_inspect.runner",
    settings_type=InspectSettings,
    usual_metric="accuracy",
    own_command="inspect eval",
)
LM_EVAL = Harness(
    name="lm-eval",
    package="lm_eval",
    runner="evaluator_client.programs.harnesses.for_lm_eval.runner",
    settings_type=LmEvalSettings,
    usual_metric="acc",
    own_command="lm-eval run",
)
HARNESSES = {harness.name: harness for harness in (INSPECT, LM_EVAL)}
