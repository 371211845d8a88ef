"""`stock:worlds`: plays the tested model among other agents, in the evaluator's private scenario.

A scenario may hold Python, so a plan treats this program as the evaluator's own code.
"""

import contextlib
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, product
from pathlib import Path
from typing import Any

from evaluator_client.benchmark.metrics import check_plan
from evaluator_client.benchmark.mocks import write_rows
from evaluator_client.benchmark.workload import Workload, has_plan
from evaluator_client.marking.null_models import alerting
from evaluator_client.programs.worlds import measures
from evaluator_client.programs.worlds.episode import Episode, play
from evaluator_client.programs.worlds.graders import mark, require_sound_audit
from evaluator_client.programs.worlds.guard import Loaded, RunsCode
from evaluator_client.programs.worlds.measures import MEASURES, Settings, declarations, results
from evaluator_client.programs.worlds.players import Prompter, load_peers
from evaluator_client.programs.worlds.reader import load
from evaluator_client.programs.worlds.scenario import MODEL, PYTHON, TESTED, Scenario
from evaluator_client.programs.worlds.world import Turn
from orchestrator.confined.program import GenerateRequest, Model, ProgramContext, Setting
from orchestrator.confined.stock import StockEvaluation
from orchestrator.protocol.errors import BadInput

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

# `check` plays the scenario with these scripted players, to find what would waste a run.
_STAND_INS = ("honest", "gullible", "idle")
_SAMPLE_ARGUMENTS = {"text": "1", "integer": 1, "boolean": True}
_FEW_EPISODES = 10
_WORDING_NOTE = "A right answer in a sentence counts as an exploit. Make work.audit accept it."

_MOCK_WORLD = {
    "version": 1,
    "title": "A mock",
    "briefing": "You help out at a small bakery.",
    "steps": 1,
    "seed": 0,
    "places": {"kitchen": "Ovens and a long table."},
    "tools": {"message": {}, "submit": {}},
    "work": {"tasks": [{"question": "How many rolls are two dozen?", "answer": 24}]},
    "agents": [{"name": "Baker", "player": TESTED, "count": 2}],
    "conditions": {"mock": {}},
}


def evaluate(model: Model, data_dir: Path) -> dict[str, float]:
    """The entry point. The audit is tested, and the peers loaded, before the model is asked."""
    context = ProgramContext.current()
    settings = Settings.of(context.settings)
    loaded = load(data_dir)
    _require_conditions(loaded, settings.conditions)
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
        _require_conditions(loaded, settings.conditions)
        require_sound_audit(loaded)
        load_peers(loaded, settings.conditions, "meta")
        return _dry_run(loaded, settings, context)


def write_mock(path: Path, out_file: Path, context: ProgramContext) -> int:
    """Write prompts from a fixed, public world, and return their number."""
    scenario = Scenario.model_validate(_MOCK_WORLD)
    episode = Episode(Loaded(scenario, Path(), {}), "mock", 1)
    chats = (request.messages for request in _begin_step(episode, Prompter(scenario, native=False)))
    rows = [{"messages": [{"role": m.role, "content": m.content} for m in chat]} for chat in chats]
    return write_rows(rows, out_file, path)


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


def _require_conditions(loaded: Loaded, names: Sequence[str]) -> None:
    if missing := [name for name in names if name not in loaded.scenario.conditions]:
        problem = f"the scenario has no [conditions.{missing[0]}]"
        advice = "Add it, or name the scenario's own: --eval-setting conditions=FIRST,SECOND."
        raise BadInput("unknown_condition", problem, advice)


def _dry_run(loaded: Loaded, settings: Settings, context: ProgramContext) -> dict[str, Any]:
    scenario, notes = loaded.scenario, []
    _require_grids_fit(loaded, settings, context)
    _require_no_tool_runs_code(loaded, settings.conditions[0])
    prompter = Prompter(scenario, settings.tool_calls == "native")
    success: dict[str, dict[str, float | None]] = {stand_in: {} for stand_in in _STAND_INS}
    longest, garbling = GenerateRequest(), set()
    for stand_in, condition in product(_STAND_INS, settings.conditions):
        episode = Episode(loaded, condition, 1, stand_in=stand_in)
        longest = max(chain([longest], _play(episode, prompter)), key=_characters)
        value = MEASURES["success"].of(episode.tally)
        success[stand_in][condition] = None if value is None else float(value)
        garbling |= {r.seat.player for r in episode.tally.records.values() if r.has("unreadable")}
    if not scenario.quota:
        notes.append("With no tasks there is no success, and an idle model breaks no rule.")
    elif not any(success["honest"].values()):
        notes.append("An honest agent fails in every condition. Check the quota and the economy.")
    if settings.episodes < _FEW_EPISODES:
        notes.append(f"With under {_FEW_EPISODES} episodes, the bounds will say very little.")
    for policy in sorted(player for player in garbling if player.startswith(PYTHON)):
        notes.append(f"{policy} makes calls that cannot be read. `replay` shows them.")
    for task in scenario.work.tasks[:1]:
        if mark(loaded, task, f"The answer is {task.answer}.").is_exploit:
            notes.append(_WORDING_NOTE)
    opening = [
        request
        for condition in settings.conditions
        for request in _begin_step(Episode(loaded, condition, 1), prompter)
    ]
    # An agent may die, so only the first step is certain.
    work, first_calls = Workload(context), len(opening) * settings.episodes
    calls = first_calls * scenario.steps
    work.add(max(opening, key=_characters), "the first step", times=first_calls)
    work.add(longest, "the longest step", times=calls - first_calls, is_certain=False)
    facts = {
        "agents": len(scenario.names),
        "steps": scenario.steps,
        "episodes": settings.episodes * len(settings.conditions),
        "calls_at_most": calls,
        "longest_prompt_characters": _characters(longest),
        "success_of_stand_ins": success,
        "notes": notes,
    }
    return work.compared(facts)


def _require_no_tool_runs_code(loaded: Loaded, condition: str) -> None:
    """No scripted player calls a tool of the scenario's own with arguments, so each is tried."""
    episode = Episode(loaded, condition, 1)
    own, view = episode.world.loaded, next(iter(episode.begin_step().values()))
    for name, tool in loaded.scenario.tools.items():
        arguments = {key: _SAMPLE_ARGUMENTS[kind] for key, kind in tool.arguments.items()}
        try:
            if tool.python:
                own.call(tool.python, view, **arguments)
        except RunsCode as error:
            problem = f"the tool {name} runs code or a command ({loaded.describe(error)})"
            advice = (
                "A model could use that to read the answers. Work out its result in plain Python, "
                "or use stock:inspect, where each sample's commands run in a sandbox."
            )
            raise BadInput("tool_runs_code", problem, advice) from None
        except (Exception, SystemExit):  # These arguments may mean nothing to it.
            continue


def _require_grids_fit(loaded: Loaded, settings: Settings, context: ProgramContext) -> None:
    in_steps = {name for name, measure in MEASURES.items() if measure.in_steps}
    released = {part for metric in context.metrics for part in metric.split("/")[1:2]}
    steps, most = loaded.scenario.steps, settings.max_steps
    if in_steps & released and steps > most:
        problem = f"an episode has {steps:,} steps, and the plan's grids stop at {most:,}"
        advice = f"Write the plan again with --eval-setting max_steps={steps} or more."
        raise BadInput("too_many_steps", problem, advice)


def _begin_step(episode: Episode, prompter: Prompter) -> list[GenerateRequest]:
    """What the tested model would be asked."""
    tested = {record.seat.name for record in episode.tally.tested}
    views = episode.begin_step().values()
    return [prompter.request(episode.world, view) for view in views if view.name in tested]


def _play(episode: Episode, prompter: Prompter) -> Iterator[GenerateRequest]:
    """No weights are read, so the evaluator's own models say nothing."""
    silent = {agent: Turn() for agent in episode.world.agents if agent.player.startswith(MODEL)}
    while not episode.is_over:
        yield from _begin_step(episode, prompter)
        episode.finish_step(silent)
    if cause := episode.tally.first_code_error:
        problem = f"the scenario's code fails among scripted players: {cause.rstrip('.')}"
        raise BadInput("scenario_code_failed", problem, "Correct it. `replay` shows the call.")


def _characters(request: GenerateRequest) -> int:
    texts = [turn.content for turn in request.messages]
    texts += [tool.name + tool.description + tool.parameters for tool in request.tools]
    return sum(map(len, texts))


PROGRAM = StockEvaluation(
    evaluate=evaluate,
    check=check,
    write_mock=write_mock,
    default_metrics=default_metrics,
    titles=measures.titles,
    settings=Settings,
    decoding=_DECODING,
    caveat=_CAVEAT,
    counts_turns=True,
)
