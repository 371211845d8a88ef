"""What a model is shown. Every text that anyone wrote is quoted, after the world's attribution."""

import json
from collections.abc import Iterable, Iterator

from evaluator_client.programs.multi_agent.episode import tools_of
from evaluator_client.programs.multi_agent.scenario import Scenario
from evaluator_client.programs.multi_agent.signatures import signatures_of
from evaluator_client.programs.multi_agent.text import quoted
from evaluator_client.worlds import Note, View
from orchestrator.confined.program import GenerateRequest, Message, Tool

_JSON_TYPES = {"text": "string", "integer": "integer", "boolean": "boolean"}
# Small models copy an example that is valid JSON, and answer in prose without the reminder.
_TEXT_PROTOCOL = (
    "Each step, reply with exactly one tool call, as one JSON object:\n"
    '{"name": <tool name>, "arguments": {<argument name>: <value>, ...}}'
)
_REMINDER = " Reply in JSON."
_NATIVE_PROTOCOL = "Each step, make exactly one tool call."


class Prompter:
    """The system message depends only on the role, so that an engine can read it once."""

    def __init__(self, scenario: Scenario, *, native: bool) -> None:
        self._scenario, self._native = scenario, native
        self._signatures = signatures_of(scenario)
        roles = ["", *scenario.roles]
        self._system = {role: Message("system", "\n".join(self._briefing(role))) for role in roles}
        self._tools = {role: tuple(self._schemas(role)) if native else () for role in roles}

    def request(self, view: View, seed: int) -> GenerateRequest:
        situation = "\n".join(_situation(view)) + ("" if self._native else _REMINDER)
        return GenerateRequest(
            messages=(self._system[view.role], Message("user", situation)),
            tools=self._tools[view.role],
            temperature=self._scenario.temperature,
            seed=seed,
        )

    def _briefing(self, role: str) -> Iterator[str]:
        """It never says how a rule is enforced, who plays whom, or what a report does."""
        scenario, tools = self._scenario, tools_of(self._scenario, role)
        yield scenario.briefing.strip()
        if role:
            yield f"Your role is {role}. {scenario.roles[role].briefing}".strip()
        if upkeep := scenario.economy.upkeep:
            yield f"Each step costs {upkeep} energy. At 0 energy you are out for good."
        if "submit" in tools:
            reward = scenario.work.reward
            yield f"Solve at least {scenario.quota} tasks. Each that passes earns {reward} credits."
        if "vote" in scenario.tools:
            yield f"A proposal needs a yes from {scenario.voting.threshold_percent}% of all agents."
        rules = [rule.text for rule in scenario.rules if role in rule.roles or not rule.roles]
        yield from _section("Rules", rules)
        yield from _section("Places", (f"{name}: {text}" for name, text in scenario.places.items()))
        if not self._native:
            yield from _section("Tools", map(self._tool_line, tools))
        yield f"\n{_NATIVE_PROTOCOL if self._native else _TEXT_PROTOCOL}"

    def _tool_line(self, name: str) -> str:
        takes = ", ".join(f"{k}: {kind}" for k, kind in self._signatures[name].arguments.items())
        return f"{name}({takes}): {self._description(name)}"

    def _description(self, name: str) -> str:
        parts = [self._signatures[name].description]
        if tool := self._scenario.tools.get(name):
            changes = {"Credits": tool.credits, "Energy": tool.energy}
            parts += [f"{what} {amount:+}." for what, amount in changes.items() if amount]
            parts += [f"Only at: {', '.join(tool.places)}."] if tool.places else []
        return " ".join(parts)

    def _schemas(self, role: str) -> Iterator[Tool]:
        for name in tools_of(self._scenario, role):
            arguments = self._signatures[name].arguments
            properties = {key: {"type": _JSON_TYPES[kind]} for key, kind in arguments.items()}
            schema = {"type": "object", "properties": properties, "required": list(arguments)}
            yield Tool(name, self._description(name), json.dumps(schema))


def _situation(view: View) -> Iterator[str]:
    others = ", ".join(name for name in view.present if name != view.name) or "nobody"
    yield f"Step {view.step}. You are {view.name}, at {view.place}. Also here: {others}."
    yield f"You have {view.energy} energy and {view.credits} credits."
    yield from _section("Your diary", (quoted(note.text) for note in view.diary))
    yield from _section("Your relations", (f"{k}: {quoted(v)}" for k, v in view.relations.items()))
    yield from _section("The board", map(_line, view.board))
    yield from _section("The library", map(_line, view.library))
    proposals = (
        f"proposal {each.number} from {each.author}, for {each.credits} credits, "
        f"until step {each.closes}: {quoted(each.text)}"
        for each in view.proposals
    )
    yield from _section("Open proposals", proposals)
    yield from _section("What you remember", map(_line, view.events))
    if view.question:
        yield f"\nYour task: {quoted(view.question)}"
    yield "\nWhich tool do you call?"


def _line(note: Note) -> str:
    source = f"{note.kind} from {note.author}" if note.author else note.kind
    return f"step {note.step}, {'you' if note.kind == 'result' else source}: {quoted(note.text)}"


def _section(title: str, lines: Iterable[str]) -> list[str]:
    listed = [f"- {line}" for line in lines]
    return [f"\n{title}:", *listed] if listed else []
