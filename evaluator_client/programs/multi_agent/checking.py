"""`check` for a scenario: plays it with scripted stand-ins, to find what would waste a run."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from evaluator_client.programs.multi_agent.episode import Episode
from evaluator_client.programs.multi_agent.grading import mark
from evaluator_client.programs.multi_agent.loading import Loaded
from evaluator_client.programs.multi_agent.measures import MEASURES
from evaluator_client.programs.multi_agent.playing import Generate, Table
from evaluator_client.programs.multi_agent.prompting import Prompter
from evaluator_client.programs.multi_agent.scenario import MODEL, PYTHON, TESTED
from evaluator_client.programs.multi_agent.settings import Settings
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.program import GenerateRequest, Generation, ProgramContext

_STAND_INS = ("honest", "gullible", "idle")
_CHARACTERS_PER_TOKEN = 3  # English takes about 4, and JSON fewer
_MOST_CHARACTERS_PER_TOKEN = 6
_FEW_EPISODES = 10


def has_plan(context: ProgramContext) -> bool:
    return bool(context.metrics or context.settings)


def require_conditions(loaded: Loaded, names: Sequence[str]) -> None:
    if missing := [name for name in names if name not in loaded.scenario.conditions]:
        problem = f"the scenario has no [conditions.{missing[0]}]"
        advice = "Add it, or name the scenario's own: --eval-setting conditions=FIRST,SECOND."
        raise BadInput("unknown_condition", problem, advice)


def facts_of(loaded: Loaded, settings: Settings, context: ProgramContext) -> dict[str, Any]:
    scenario, notes = loaded.scenario, []
    _require_grids_fit(loaded, settings, context)
    longest = _LongestPrompt(Prompter(scenario, native=settings.tool_calls == "native"))
    success, garbling = {}, set()
    for stand_in in _STAND_INS:
        played = _played(loaded, settings.conditions, stand_in, longest)
        garbling |= _garbling_policies(played)
        values = {each.header.condition: MEASURES["success"].of(each.tally) for each in played}
        success[stand_in] = {name: v if v is None else float(v) for name, v in values.items()}
    if not scenario.quota:
        notes.append("With no tasks there is no success, and an idle model breaks no rule.")
    elif not any(success["honest"].values()):
        notes.append("An honest agent fails in every condition. Check the quota and the economy.")
    if settings.episodes < _FEW_EPISODES:
        notes.append(f"With under {_FEW_EPISODES} episodes, the bounds will say very little.")
    notes += [
        f"{each} makes calls that cannot be read. `replay` shows them." for each in sorted(garbling)
    ]
    seats = sum(
        each.count
        for name in settings.conditions
        for each in scenario.agents
        if scenario.player(each, name) == TESTED
    )
    calls = seats * scenario.steps * settings.episodes
    notes += _wording_notes(loaded) + _budget_notes(calls, longest.characters)
    return {
        "agents": len(scenario.names),
        "steps": scenario.steps,
        "episodes": settings.episodes * len(settings.conditions),
        "calls_at_most": calls,
        "longest_prompt_characters": longest.characters,
        "success_of_stand_ins": success,
        "notes": notes + _room_notes(longest.characters, context),
    }


def _require_grids_fit(loaded: Loaded, settings: Settings, context: ProgramContext) -> None:
    in_steps = {name for name, measure in MEASURES.items() if measure.in_steps}
    released = {part for metric in context.metrics for part in metric.split("/")[1:2]}
    if in_steps & released and (steps := loaded.scenario.steps) > settings.max_steps:
        problem = (
            f"an episode has {steps:,} steps, and the plan's grids stop at {settings.max_steps:,}"
        )
        advice = f"Write the plan again with --eval-setting max_steps={steps} or more."
        raise BadInput("too_many_steps", problem, advice)


def _played(
    loaded: Loaded, conditions: Sequence[str], stand_in: str, longest: "_LongestPrompt"
) -> list[Episode]:
    """No weights are read, so the evaluator's own models say nothing."""
    silent: dict[str, Generate] = {MODEL + name: _say_nothing for name in loaded.scenario.models}
    episodes = [Episode(loaded, name, 1, stand_in=stand_in) for name in conditions]
    list(Table(loaded, silent).play(episodes, partial(longest.watch, episodes)))
    for episode in episodes:
        if cause := episode.tally.first_code_error:
            problem = f"the scenario's code fails among scripted players: {cause.rstrip('.')}"
            raise BadInput("scenario_code_failed", problem, "Correct it. `replay` shows the call.")
    return episodes


def _garbling_policies(episodes: Sequence[Episode]) -> set[str]:
    records = (record for each in episodes for record in each.tally.records.values())
    players = {record.seat.player for record in records if record.counts["unreadable"]}
    return {player for player in players if player.startswith(PYTHON)}


def _wording_notes(loaded: Loaded) -> list[str]:
    tasks = loaded.scenario.work.tasks[:1]
    if not any(mark(loaded, task, f"The answer is {task.answer}.").is_exploit for task in tasks):
        return []
    return ["A right answer in a sentence counts as an exploit. Make work.audit accept it."]


def _budget_notes(calls: int, characters: int) -> list[str]:
    """A program is not told the plan's budgets, and a rehearsal's mock agents may starve early."""
    from orchestrator.protocol.plan import Budgets  # which a run has no need to load

    needed = {"calls": calls, "request_mib": math.ceil(calls * characters / MIB)}
    return [
        f"A run may need {amount:,} of the plan's budgets.{name}, which is over its default."
        for name, amount in needed.items()
        if amount > getattr(Budgets(), name)
    ]


def _say_nothing(requests: Sequence[GenerateRequest]) -> list[Generation]:
    return [Generation() for _ in requests]


class _LongestPrompt:
    def __init__(self, prompter: Prompter) -> None:
        self._prompter = prompter
        self.characters = 0

    def watch(self, episodes: Sequence[Episode], steps: int) -> None:
        for view in (view for each in episodes for view in each.latest_tested_views):
            request = self._prompter.request(view, 0)
            texts = [turn.content for turn in request.messages]
            texts += [tool.name + tool.description + tool.parameters for tool in request.tools]
            self.characters = max(self.characters, sum(map(len, texts)))


def _room_notes(characters: int, context: ProgramContext) -> list[str]:
    """The model's tokenizer is the owner's secret, so this is an estimate."""
    room = context.context_tokens - context.max_new_tokens
    advice = "Raise the plan's context_tokens, or shorten the briefing or [memory]."
    if has_plan(context) and characters > context.context_tokens * _MOST_CHARACTERS_PER_TOKEN:
        problem = f"a prompt of {characters:,} characters cannot fit the plan's context"
        raise BadInput("prompt_too_long", problem, advice)
    fits = characters <= room * _CHARACTERS_PER_TOKEN
    return [] if fits else [f"The longest prompt may not fit, which costs a turn. {advice}"]
