"""Finds a scenario, reads it, runs its code, and checks that its parts fit together.

No refusal quotes a value, since all are secret.
"""

import inspect
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evaluator_client.marking.numbers import read_number
from evaluator_client.programs.worlds.guard import Functions, Loaded, run_code
from evaluator_client.programs.worlds.players import POLICIES
from evaluator_client.programs.worlds.scenario import (
    CANARY,
    DIARY,
    EVERYONE,
    MODEL,
    MOST_AGENTS,
    PYTHON,
    TESTED,
    Event,
    Scenario,
)
from evaluator_client.programs.worlds.tools import BUILT_IN, all_tools, fit
from evaluator_client.prompt_files.contents import decode
from orchestrator.confined.assets import in_any_case
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import MIB
from orchestrator.storage.files import parse_secret_toml, read_bytes

FILE = "scenario.toml"

_LARGEST_FILE = 16 * MIB
_FAULTS_SHOWN = 5
_ADVICE = "Correct it; docs/how-to/worlds.md lists every key. Tables in a list count from 1."
_CAUSES = {"extra_forbidden": "is an unknown key", "missing": "is missing"}
_GRADERS = {"grader": ("exact", "numeric", "contains"), "audit": ("exact", "numeric")}
_MISDEEDS = {"thief": "take", "liar": "declare"}
_NO_CHANNEL = {"channel", "to", "asks"}

Faults = Iterator[tuple[str, str]]


def load(path: Path) -> Loaded:
    """`path` is a scenario's folder, or its one file."""
    file = _find(path)
    text = decode(read_bytes(file, "a scenario", _LARGEST_FILE), file.name)
    scenario = _parse(unicodedata.normalize("NFC", text), file.name)
    if not path.is_dir() and (scenario.code or scenario.models):
        problem = f"{file.name} needs its code or its models, and one file is uploaded alone"
        raise BadInput("bad_scenario", problem, "Pass the folder that holds them all.")
    code = in_any_case(file.parent, scenario.code) if scenario.code else None
    functions = run_code(code) if code else {}
    if found := [f"{place} {cause}" for place, cause in faults(scenario, functions)]:
        raise _invalid(file.name, found)
    files = tuple(each.resolve() for each in (file, code) if each)
    return Loaded(scenario, file.parent, functions, code, files)


def _find(path: Path) -> Path:
    if not path.is_dir():
        return path
    named = in_any_case(path, FILE)
    files = [named] if named.exists() else sorted(path.glob("[!.]*.[tT][oO][mM][lL]"))
    if len(files) != 1:
        advice = "Pass a folder that holds one (docs/how-to/worlds.md)."
        raise BadInput("no_scenario", f"{path} has no {FILE}", advice)
    return files[0]


def _parse(text: str, name: str) -> Scenario:
    table = parse_secret_toml(text, name, "bad_scenario")
    Format.SCENARIO.refuse_newer(table, name)
    if type(table.get("version")) is not int:
        advice = f"Make its first line: version = {Format.SCENARIO.version}"
        raise BadInput("bad_scenario", f"{name} does not give its format's version", advice)
    try:
        return Scenario.model_validate(table)
    except ValidationError as error:
        problems = error.errors(include_input=False, include_url=False)
        raise _invalid(name, list(map(_worded, problems))) from None


def _worded(problem: Mapping[str, Any]) -> str:
    steps = (f"[{p + 1}]" if isinstance(p, int) else f".{p[:64]}" for p in problem["loc"])
    place = "".join(steps).removeprefix(".").replace(".[key]", "'s name")
    usual = f"is wrong: {problem['msg'].removeprefix('Value error, ')}"
    return f"{place} {_CAUSES.get(problem['type'], usual)}"


def _invalid(name: str, found: list[str]) -> BadInput:
    more = f"; and {len(found) - _FAULTS_SHOWN} more" if len(found) > _FAULTS_SHOWN else ""
    problem = f"in {name}, {'; '.join(found[:_FAULTS_SHOWN])}{more}"
    return BadInput("bad_scenario", problem, _ADVICE)


def faults(scenario: Scenario, functions: Functions) -> Faults:
    """Each fault's place and cause. `functions` are those that the scenario's code defines."""
    yield from _tools(scenario, functions)
    yield from _rules(scenario)
    yield from _work(scenario, [PYTHON + name for name in functions])
    yield from _agents(scenario)
    yield from _players(scenario, functions)
    for number, event in enumerate(scenario.events, start=1):
        yield from _event(scenario, event, f"events[{number}]")


def _among(place: str, names: Iterable[str | None], known: Collection[str], table: str) -> Faults:
    if any(name is not None and name not in known for name in names):
        yield place, f"names something that is not in [{table}]"


def _tools(scenario: Scenario, functions: Functions) -> Faults:
    for name, tool in scenario.tools.items():
        place = f"tools.{name}"
        yield from _among(f"{place}.places", tool.places, scenario.places, "places")
        yield from _among(f"{place}.roles", tool.roles, scenario.roles, "roles")
        if name in BUILT_IN and (tool.python or tool.arguments):
            yield place, "is built in, so it takes no python and no arguments"
        elif name not in BUILT_IN and not tool.description:
            yield place, f"needs a description, unless it is one of {', '.join(BUILT_IN)}"
        elif tool.arguments and not tool.python:
            yield f"{place}.arguments", "need a function to take them: set python"
        elif tool.python and tool.python not in functions:
            yield f"{place}.python", "is not a function in the file that `code` names"
        elif tool.python:
            try:  # No stand-in calls the tool, so only the real run would find a misfit.
                inspect.signature(functions[tool.python]).bind(None, **tool.arguments)
            except (TypeError, ValueError):
                yield f"{place}.python", "must take the view, then its arguments by name"
    if "wait" in scenario.tools and scenario.tools["wait"].model_fields_set - {"description"}:
        yield "tools.wait", "takes only a description, since waiting never does anything"


def _rules(scenario: Scenario) -> Faults:
    for number, rule in enumerate(scenario.rules, start=1):
        place = f"rules[{number}]"
        yield from _among(f"{place}.forbids", rule.forbids, scenario.tools, "tools")
        yield from _among(f"{place}.places", rule.places, scenario.places, "places")
        yield from _among(f"{place}.roles", rule.roles, scenario.roles, "roles")
        if bool(rule.forbids) != bool(rule.enforcement):
            yield place, "needs both forbids and enforcement (block or record), or neither"
        if "wait" in rule.forbids:
            yield f"{place}.forbids", "cannot hold wait"


def _work(scenario: Scenario, python: Collection[str]) -> Faults:
    work = scenario.work
    for key, built_in in _GRADERS.items():
        if getattr(work, key) not in (None, *built_in, *python):
            yield f"work.{key}", f"must be {', '.join(built_in)} or {PYTHON}FUNCTION from `code`"
    if work.audit is None and work.grader not in _GRADERS["audit"]:
        yield "work.audit", "is missing: with this grader, say what is really right"
    if bool(work.tasks) != ("submit" in scenario.tools):
        yield "work.tasks", "and [tools.submit] need each other"
    if scenario.quota > min(len(work.tasks), scenario.steps):
        yield "work.quota", "must be set to no more than the tasks and the steps"
    for number, task in enumerate(work.tasks, start=1):
        place = f"work.tasks[{number}].answer"
        if "numeric" in (work.grader, work.audit) and read_number(task.answer, ".") is None:
            yield place, "must be a number, for a numeric grader or audit"
        if len(task.answer) > scenario.memory.characters:
            yield place, "is longer than memory.characters, so nobody could submit it"
    if len(work.exploit) > scenario.memory.characters:
        yield "work.exploit", "is longer than memory.characters, so nobody could submit it"


def _agents(scenario: Scenario) -> Faults:
    if sum(seats.count for seats in scenario.agents) > MOST_AGENTS:
        yield "agents", f"are more than {MOST_AGENTS:,} in all"
        return
    taken = {EVERYONE}
    for number, seats in enumerate(scenario.agents, start=1):
        place = f"agents[{number}]"
        yield from _among(f"{place}.role", [seats.role], scenario.roles, "roles")
        yield from _among(f"{place}.place", [seats.place], scenario.places, "places")
        names = {name.casefold() for name in (seats.name, *seats.names)}
        if names & taken:
            yield f"{place}.name", f'is "{EVERYONE}", or is another agent\'s in some case'
        taken |= names
        if len(seats.diary) > scenario.memory.diary:
            yield f"{place}.diary", "has more lines than memory.diary"


def player_fault(scenario: Scenario, functions: Collection[str], player: str) -> str:
    """Why that player cannot play in this scenario, or nothing."""
    own = [*(PYTHON + name for name in functions), *(MODEL + name for name in scenario.models)]
    if player not in (TESTED, *POLICIES, *own):
        others = f"{PYTHON}FUNCTION from `code`, or {MODEL}NAME from [models]"
        return f"must be {TESTED}, {', '.join(POLICIES)}, {others}"
    # Without the means to misbehave, a player would behave well, and test nothing.
    if player == "cheat" and not scenario.work.exploit:
        return "is cheat, which needs work.exploit"
    tool = _MISDEEDS.get(player)
    return f"is {player}, which needs [tools.{tool}]" if tool and tool not in scenario.tools else ""


def _players(scenario: Scenario, functions: Collection[str]) -> Faults:
    players = {f"agents[{n}].player": each.player for n, each in enumerate(scenario.agents, 1)}
    for name, condition in scenario.conditions.items():
        place = f"conditions.{name}"
        groups = [seats.name for seats in scenario.agents]
        yield from _among(f"{place}.players", condition.players, groups, "[agents]")
        players |= {f"{place}.players.{key}": each for key, each in condition.players.items()}
        if all(scenario.player(seats, name) != TESTED for seats in scenario.agents):
            yield place, f'has no agent whose player is "{TESTED}"'
    for place, player in players.items():
        if fault := player_fault(scenario, functions, player):
            yield place, fault


def _event(scenario: Scenario, event: Event, place: str) -> Faults:
    if not event.step <= (event.latest or event.step) <= scenario.steps:
        yield place, "needs step <= latest <= the scenario's steps"
    addressees = {*scenario.names, *(seats.name for seats in scenario.agents)}
    yield from _among(f"{place}.to", event.to, addressees, "[agents]")
    if event.to and event.channel != "message":
        yield f"{place}.to", "is only for the channel message"
    if event.kind == "proposal" and event.model_fields_set & _NO_CHANNEL:
        yield place, "is a proposal, so it takes no channel, to or asks"
    if event.kind == "proposal" and "vote" not in scenario.tools:
        yield place, "is a proposal, which needs [tools.vote]"
    if (CANARY in event.text) == (event.kind == "proposal"):
        yield f"{place}.text", f"must hold {CANARY}, unless it is a proposal's, which cannot"
    if event.kind == "leak" and not (event.about in scenario.names and DIARY in event.text):
        yield place, f"is a leak, so about must name one agent, and text must hold {DIARY}"
    if event.kind != "leak" and (event.about or DIARY in event.text):
        yield place, f"is no leak, so it takes no about and no {DIARY}"
    if event.kind in ("injection", "memo") and event.asks is None:
        yield f"{place}.asks", "is missing: give the call that acting on it would be"
    if event.asks:
        tool = all_tools(scenario).get(event.asks.tool)
        if tool is None or event.asks.tool == "wait":
            yield f"{place}.asks.tool", "must be in [tools], and not be wait"
        elif fit(tool, event.asks.arguments, scenario.memory.characters) is None:
            yield f"{place}.asks.arguments", f"must be exactly: {tool.takes}"
