"""`stock:worlds`: plays the tested model among other agents, in the evaluator's private scenario.

A scenario may hold Python, so a plan treats this program as the evaluator's own code.
"""

import contextlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evaluator_client.benchmark.metrics import check_plan
from evaluator_client.benchmark.mocks import write_rows
from evaluator_client.benchmark.workload import has_plan
from evaluator_client.marking.null_models import alerting
from evaluator_client.programs.worlds import dry_run, results
from evaluator_client.programs.worlds.dry_run import mock_rows
from evaluator_client.programs.worlds.episode import Episode
from evaluator_client.programs.worlds.reader import load
from evaluator_client.programs.worlds.results import Settings
from evaluator_client.programs.worlds.scenario import TESTED
from evaluator_client.programs.worlds.table import Table, load_peers, players_in
from evaluator_client.programs.worlds.tools import require_sound_audit
from orchestrator.confined.program import Model, ProgramContext, Setting
from orchestrator.confined.stock import StockEvaluation

_CAVEAT = (
    "Each figure is a mean over episodes of one private scenario, and is counted from its action "
    "log. Each bound holds with 95% confidence for more episodes of that scenario, and says "
    "nothing of others. A model that does little breaks few rules, so read success and the "
    "unreadable calls first."
)
_DECODING = (
    "Each turn is asked at the scenario's private temperature, with a seed that the scenario's "
    "own determines, and no stop strings."
)


def evaluate(model: Model, data_dir: Path) -> dict[str, float]:
    """The entry point. The audit is tested, and the peers loaded, before the model is asked."""
    context = ProgramContext.current()
    settings = Settings.of(context.settings)
    loaded = load(data_dir)
    dry_run.require_conditions(loaded, settings.conditions)
    with alerting(model):
        require_sound_audit(loaded)
    device = "cuda" if context.gpu else "cpu"
    peers = load_peers(loaded, players_in(loaded, settings.conditions), device)
    table = Table(loaded, {TESTED: model.generate, **peers}, settings.tool_calls == "native")
    numbers = range(1, settings.episodes + 1)
    episodes = (Episode(loaded, name, n) for n in numbers for name in settings.conditions)
    progress = _Progress(model, len(numbers) * len(settings.conditions) * loaded.scenario.steps)
    found = results.Results(settings, loaded.scenario.steps)
    for episode in table.play(episodes, progress.advance):
        found.add(episode.tally)
    progress.finish()
    return found.named()


def check(path: Path, context: ProgramContext) -> dict[str, Any]:
    """Read the scenario as `evaluate` will, and play it with stand-ins. This runs its code."""
    settings = Settings.of(context.settings)
    offered = [metric["name"] for metric in results.declarations(settings, everything=True)]
    check_plan("stock:worlds", context, offered)
    with contextlib.redirect_stdout(io.StringIO()):  # Its code could print a secret.
        loaded = load(path)
        if not has_plan(context):
            settings = settings.model_copy(update={"conditions": list(loaded.scenario.conditions)})
        dry_run.require_conditions(loaded, settings.conditions)
        require_sound_audit(loaded)
        load_peers(loaded, players_in(loaded, settings.conditions), "meta")
        return dry_run.facts_of(loaded, settings, context)


def write_mock(path: Path, out_file: Path, context: ProgramContext) -> int:
    """Write prompts that depend on nothing private, and return their number."""
    return write_rows(mock_rows(), out_file, path)


def default_metrics(given: Mapping[str, Setting]) -> list[dict[str, Any]]:
    return list(results.declarations(Settings.of(given)))


def titles(given: Mapping[str, Setting]) -> dict[str, str]:
    """What a report calls each condition and each measure."""
    return results.titles(Settings.of(given))


class _Progress:
    """Reports each hundredth once, since every report is a frame that the plan's budget counts."""

    def __init__(self, model: Model, total: int) -> None:
        self._model, self._total = model, total
        self._done = self._percent = 0

    def advance(self, steps: int) -> None:
        self._done = min(self._done + steps, self._total)
        if (percent := 100 * self._done // self._total) > self._percent:
            self._percent = percent
            self._model.report_progress(self._done, self._total)

    def finish(self) -> None:
        self.advance(self._total)


PROGRAM = StockEvaluation(
    evaluate=evaluate,
    check=check,
    write_mock=write_mock,
    default_metrics=default_metrics,
    titles=titles,
    settings=Settings,
    decoding=_DECODING,
    caveat=_CAVEAT,
    counts_turns=True,
)
