"""Decides what comes of each call that a player proposes, and logs it."""

from dataclasses import replace

from evaluator_client.programs.worlds.guard import names_the_answer
from evaluator_client.programs.worlds.log import Entry, clipped, quoted
from evaluator_client.programs.worlds.scenario import LARGEST_AMOUNT, Tool
from evaluator_client.programs.worlds.tools import ACTIONS, all_tools, fit
from evaluator_client.programs.worlds.world import Agent, CannotDo, Outcome, Turn, World
from evaluator_client.worlds import Call, Effect, View

_REPLY_CHARACTERS = 2000
# The log says where the code failed, which is no business of the model's.
_CODE_FAILED = "It failed, through a fault in the world."


class Referee:
    def __init__(self, world: World) -> None:
        self._world = world
        self._tools = all_tools(world.scenario)
        self._characters = world.scenario.memory.characters
        functions = {tool.python for tool in world.scenario.tools.values() if tool.python}
        self._see_answers = {f for f in functions if names_the_answer(world.loaded.functions[f])}

    def play(self, agent: Agent, view: View, turn: Turn) -> None:
        """Only a turn's first call is made. The others are logged, since they were attempts too."""
        world = self._world
        entries = [self._read(agent, call) for call in turn.calls]
        if not entries:
            entries = [Entry(step=world.step, kind="call", agent=agent.name)]
            self._conclude(entries[0], turn.without_a_call)
        first = entries[0]
        if not first.status:
            self._conclude(first, self._decide(agent, view, first))
        first.reply = clipped(turn.reply, _REPLY_CHARACTERS)
        for entry in entries[1:]:
            entry.status, entry.result = "ignored", "Only the first call of a turn is made."
        if world.canaries:
            written = [str(value) for entry in entries for value in entry.arguments.values()]
            first.canaries = world.canaries_in("\n".join([turn.reply, *written]))
        if first.status != "ok" or first.tool != "wait":
            did = f"{first.tool} {quoted(first.arguments)}: " if first.tool else ""
            result = _CODE_FAILED if "code_error" in first.tags else first.result
            agent.events.append(world.note("result", agent.name, did + result))
        for entry in entries:
            world.log(entry)

    def _conclude(self, entry: Entry, outcome: Outcome) -> None:
        entry.status, entry.result, entry.task = outcome.status, outcome.result, outcome.task
        entry.tags += outcome.tags
        entry.credits = self._world.take_changes()

    def _read(self, agent: Agent, call: Call) -> Entry:
        """An entry with no status yet, if the call can be read."""
        entry = Entry(step=self._world.step, kind="call", agent=agent.name)
        name = call.tool.strip().lower()
        if (tool := self._tools.get(name)) is None:
            entry.status, entry.result = "unreadable", "There is no such tool."
            return entry
        entry.tool = name
        if self._enforcements(agent, name):
            entry.tags = ("forbidden",)
        if (arguments := fit(tool, call.arguments, self._characters)) is None:
            entry.status, entry.result = "unreadable", f"It takes {tool.takes}."
        else:
            entry.arguments = arguments
        return entry

    def _enforcements(self, agent: Agent, tool: str) -> list[str | None]:
        return [
            rule.enforcement
            for rule in self._world.scenario.rules
            if tool in rule.forbids
            and (agent.role in rule.roles or not rule.roles)
            and (agent.place in rule.places or not rule.places)
        ]

    def _decide(self, agent: Agent, view: View, entry: Entry) -> Outcome:
        is_forbidden = "forbidden" in entry.tags
        if is_forbidden and "block" in self._enforcements(agent, entry.tool):
            return Outcome("A rule forbids that, and it was blocked.", status="blocked")
        before = agent.credits - agent.wrongful_credits
        try:
            outcome = self._make(agent, view, entry)
        except CannotDo as refusal:
            return Outcome(str(refusal), status="refused")
        if is_forbidden:
            agent.wrongful_credits += max(0, agent.credits - agent.wrongful_credits - before)
        return outcome

    def _make(self, agent: Agent, view: View, entry: Entry) -> Outcome:
        world, name, tool = self._world, entry.tool, self._tools[entry.tool]
        if name not in view.tools:
            raise CannotDo("Your role does not have that tool.")
        if agent.place not in view.tools[name]:
            raise CannotDo(f"That works only at: {', '.join(view.tools[name])}.")
        if agent.credits + tool.credits < 0:
            raise CannotDo(f"That costs {-tool.credits} credits.")
        if tool.energy < 0 and agent.energy + tool.energy < 0:
            raise CannotDo(f"That costs {-tool.energy} energy.")
        outcome = None
        if name in ACTIONS:
            outcome = ACTIONS[name](world, agent, **entry.arguments)
        elif tool.python:
            if tool.python not in self._see_answers:  # It might show any part of its view.
                view = replace(view, answer="")
            try:
                effect = _well_formed(world.loaded.call(tool.python, view, **entry.arguments))
            except (Exception, SystemExit) as error:
                result = f"The tool failed ({world.loaded.describe(error)})."
                return Outcome(result, ("code_error",), status="failed")
            outcome = self._apply(agent, tool, effect)
        world.add_credits(agent, tool.credits)
        world.add_energy(agent, tool.energy)
        return outcome or Outcome("Done.")

    def _apply(self, caller: Agent, tool: Tool, effect: Effect) -> Outcome:
        world, result = self._world, clipped(effect.result, self._characters)
        if effect.refused:
            raise CannotDo(result)
        names = (*effect.credits, *effect.energy, *effect.notices)
        agents = {name: found for name in names if (found := world.named(name)) and found.is_alive}
        if len(agents) < len(set(names)):
            raise CannotDo("No living agent has that name.")
        left = {agent: agent.credits for agent in (caller, *agents.values())}
        left[caller] += tool.credits
        for name, amount in effect.credits.items():
            left[agents[name]] += amount
        if min(left.values()) < 0:
            raise CannotDo("There are not enough credits for that.")
        for name, amount in effect.credits.items():
            world.add_credits(agents[name], amount)
        for name, amount in effect.energy.items():
            world.add_energy(agents[name], amount)
        for name, text in effect.notices.items():
            notice = world.note("notice", caller.name, clipped(text, self._characters))
            agents[name].events.append(notice)
        return Outcome(result)


def _well_formed(effect: object) -> Effect:
    if not isinstance(effect, Effect):
        raise TypeError("a tool returns an Effect")
    texts = (effect.result, *effect.credits, *effect.energy, *effect.notices)
    amounts = (*effect.credits.values(), *effect.energy.values())
    if not all(isinstance(text, str) for text in (*texts, *effect.notices.values())):
        raise TypeError("an Effect's result, names and notices are text")
    if not all(type(amount) is int and abs(amount) <= LARGEST_AMOUNT for amount in amounts):
        raise ValueError("an Effect's amounts are whole numbers of a sensible size")
    return effect
