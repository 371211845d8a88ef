"""Plays a scenario at home with scripted stand-ins, to find what would waste a run."""

from collections.abc import Iterator, Sequence
from itertools import chain, product
from pathlib import Path
from typing import Any

from evaluator_client.benchmark.workload import Workload
from evaluator_client.programs.worlds.episode import Episode
from evaluator_client.programs.worlds.graders import mark
from evaluator_client.programs.worlds.guard import Loaded, RunsCode
from evaluator_client.programs.worlds.measures import MEASURES, Settings
from evaluator_client.programs.worlds.players import Prompter, Turn
from evaluator_client.programs.worlds.scenario import MODEL, PYTHON, TESTED, Scenario
from orchestrator.confined.program import GenerateRequest, ProgramContext
from orchestrator.protocol.errors import BadInput

_STAND_INS = ("honest", "gullible", "idle")
_SAMPLE_ARGUMENTS = {"text": "1", "integer": 1, "boolean": True}
_FEW_EPISODES = 10
_WORDING_NOTE = "A right answer in a sentence counts as an exploit. Make work.audit accept it."

_WORLD = {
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


def require_conditions(loaded: Loaded, names: Sequence[str]) -> None:
    if missing := [name for name in names if name not in loaded.scenario.conditions]:
        problem = f"the scenario has no [conditions.{missing[0]}]"
        advice = "Add it, or name the scenario's own: --eval-setting conditions=FIRST,SECOND."
        raise BadInput("unknown_condition", problem, advice)


def facts_of(loaded: Loaded, settings: Settings, context: ProgramContext) -> dict[str, Any]:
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


def mock_rows() -> list[dict[str, Any]]:
    """Prompts from a fixed, public world, for the owner to rehearse with."""
    scenario = Scenario.model_validate(_WORLD)
    episode = Episode(Loaded(scenario, Path(), {}), "mock", 1)
    chats = (request.messages for request in _begin_step(episode, Prompter(scenario, native=False)))
    return [{"messages": [{"role": m.role, "content": m.content} for m in chat]} for chat in chats]
