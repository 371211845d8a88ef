"""`stock:worlds`: plays the tested model among other agents, in the evaluator's private scenario.

A scenario may hold Python, so a plan treats this program as the evaluator's own code.
"""

import contextlib
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from evaluator_client.benchmark.metrics import check_plan
from evaluator_client.benchmark.mocks import write_rows
from evaluator_client.benchmark.workload import has_plan
from evaluator_client.marking.null_models import alerting
from evaluator_client.programs.worlds.dry_run import facts_of, mock_rows, require_conditions
from evaluator_client.programs.worlds.episode import Episode, play
from evaluator_client.programs.worlds.graders import require_sound_audit
from evaluator_client.programs.worlds.measures import Settings, declarations, results, titles
from evaluator_client.programs.worlds.players import load_peers
from evaluator_client.programs.worlds.reader import load
from evaluator_client.programs.worlds.scenario import TESTED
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
    require_conditions(loaded, settings.conditions)
    with alerting(model):
        require_sound_audit(loaded)
    peers = load_peers(loaded, settings.conditions, "cuda" if context.gpu else "cpu")
    models = {TESTED: model.generate, **peers}
    numbers = range(1, settings.episodes + 1)
    episodes = (Episode(loaded, name, n) for n in numbers for name in settings.conditions)
    steps = len(numbers) * len(settings.conditions) * loaded.scenario.steps
    advance = _reporter(model, steps)
    played = play(loaded, episodes, models, advance, settings.tool_calls == "native")
    found = results((episode.tally for episode in played), settings, loaded.scenario.steps)
    advance(steps)  # An episode ends early if all its agents die.
    return found


def check(path: Path, context: ProgramContext) -> dict[str, Any]:
    """Read the scenario as `evaluate` will, and play it with stand-ins. This runs its code."""
    settings = Settings.of(context.settings)
    offered = [metric["name"] for metric in declarations(settings, everything=True)]
    check_plan("stock:worlds", context, offered)
    with contextlib.redirect_stdout(io.StringIO()):  # Its code could print a secret.
        loaded = load(path)
        if not has_plan(context):
            settings = settings.model_copy(update={"conditions": list(loaded.scenario.conditions)})
        require_conditions(loaded, settings.conditions)
        require_sound_audit(loaded)
        load_peers(loaded, settings.conditions, "meta")
        return facts_of(loaded, settings, context)


def write_mock(path: Path, out_file: Path, context: ProgramContext) -> int:
    """Write prompts that depend on nothing private, and return their number."""
    return write_rows(mock_rows(), out_file, path)


def default_metrics(given: Mapping[str, Setting]) -> list[dict[str, Any]]:
    return list(declarations(Settings.of(given)))


def _reporter(model: Model, total: int) -> Callable[[int], None]:
    """Reports each hundredth once, since every report is a frame that the plan's budget counts."""
    done = 0

    def advance(steps: int) -> None:
        nonlocal done
        before, done = done, min(done + steps, total)
        if 100 * done // total > 100 * before // total:
            model.report_progress(done, total)

    return advance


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
