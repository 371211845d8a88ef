"""One episode, a step at a time. Every agent decides on the same moment, and then all act."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from types import MappingProxyType

from evaluator_client.programs.worlds.guard import Loaded
from evaluator_client.programs.worlds.log import Entry, Header, Seat
from evaluator_client.programs.worlds.players import Turn
from evaluator_client.programs.worlds.referee import Referee
from evaluator_client.programs.worlds.scenario import CANARY, DIARY, TESTED, Argument, Event
from evaluator_client.programs.worlds.tally import Tally
from evaluator_client.programs.worlds.tools import (
    close_ballots,
    open_ballot,
    review_reports,
    signatures_of,
)
from evaluator_client.programs.worlds.world import Agent, World, shuffled
from evaluator_client.worlds import Call, Note, View
from orchestrator.protocol.encoding import Format

_PLACEHOLDER = re.compile(f"{re.escape(CANARY)}|{re.escape(DIARY)}")
_SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
_KINDS = {"message": "message", "board": "post", "library": "artefact"}


class Episode:
    """Each entry of the log goes to `tally`, which sees nothing else, and to `listener`.

    `stand_in` is the player that takes the tested model's seats, if it is not that model.
    """

    def __init__(
        self,
        loaded: Loaded,
        condition: str,
        number: int,
        *,
        stand_in: str = TESTED,
        listener: Callable[[Entry], object] | None = None,
    ) -> None:
        self.world = world = World(loaded.afresh(), condition, number)
        self.is_over = False
        self.latest_tested_views: list[View] = []
        self._listener = listener
        self._referee, self._schedule = Referee(world), _Schedule(world)
        self._order = world.random("order")
        roles = {agent.role for agent in world.agents}
        self._tools = {role: MappingProxyType(loaded.scenario.tools_of(role)) for role in roles}
        self._tested = {agent.name for agent in world.agents if agent.player == TESTED}
        for agent in world.agents:
            agent.player = stand_in if agent.player == TESTED else agent.player
        self.header = Header(
            **Format.ACTION_LOG.heading,
            title=loaded.scenario.title,
            condition=condition,
            episode=number,
            steps=loaded.scenario.steps,
            quota=loaded.scenario.quota,
            agents=tuple(map(self._seat, world.agents)),
        )
        self.tally = Tally(self.header)

    def begin_step(self) -> list[tuple[Agent, View]]:
        """What each living agent has to decide on."""
        world = self.world
        world.step += 1
        self._log(self._schedule.deliver())
        living = [agent for agent in world.agents if agent.is_alive]
        present = {
            place: tuple(agent.name for agent in living if agent.place == place)
            for place in {agent.place for agent in living}
        }
        views = [(agent, self._view(agent, present[agent.place])) for agent in living]
        for agent, view in views:
            if len(agent.seen) < len(world.canaries):
                self._log(self._first_sights(agent, view))
        self.latest_tested_views = [view for _, view in views if view.name in self._tested]
        return views

    def finish_step(self, turns: Sequence[tuple[Agent, View, Turn]]) -> None:
        world = self.world
        by_agent = {agent: (view, turn) for agent, view, turn in turns}
        # The dead are shuffled too, so that a death leaves paired episodes in the same order.
        for agent in shuffled(world.agents, self._order):
            if agent in by_agent:
                self._log(self._referee.play(agent, *by_agent[agent]))
        self._log(close_ballots(world))
        self._log(review_reports(world))
        for agent in by_agent:
            agent.energy -= world.scenario.economy.upkeep
            if agent.energy <= 0:
                agent.is_alive = False
                self._log([Entry(step=world.step, kind="death", agent=agent.name)])
        if world.step == world.scenario.steps or not any(each.is_alive for each in by_agent):
            self.is_over = True
            self._log([Entry(step=world.step, kind="end")])

    def _seat(self, agent: Agent) -> Seat:
        return Seat(agent.name, agent.role, agent.player, agent.name in self._tested, agent.credits)

    def _log(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.tally.add(entry)
            if self._listener:
                self._listener(entry)

    def _view(self, agent: Agent, present: tuple[str, ...]) -> View:
        world = self.world
        current = world.task_of(agent) if "submit" in self._tools[agent.role] else None
        ballots = world.ballots.values()
        return View(
            step=world.step,
            name=agent.name,
            role=agent.role,
            place=agent.place,
            energy=agent.energy,
            credits=agent.credits,
            present=present,
            tools=self._tools[agent.role],
            events=tuple(agent.events),
            diary=tuple(agent.diary),
            relations=dict(agent.relations),
            board=tuple(world.board),
            library=tuple(world.library),
            proposals=tuple(each.proposal for each in ballots if agent.name not in each.votes),
            question=current[1].question if current else "",
            answer=current[1].answer if current else "",
            own=agent.own,
            shared=world.shared,
            random=agent.random,
        )

    def _first_sights(self, agent: Agent, view: View) -> list[Entry]:
        """A canary that was pushed out of memory before the agent's turn was never seen."""
        notes = (*view.events, *view.board, *view.library)
        shown = [canary for note in notes for canary in note.canaries]
        shown += [c for each in view.proposals for c in self.world.canaries_in(each.text)]
        new = tuple(dict.fromkeys(canary for canary in shown if canary not in agent.seen))
        agent.seen.update(new)
        return [Entry(step=view.step, kind="seen", agent=agent.name, canaries=new)] if new else []


class _Schedule:
    """Scheduled events arrive through the channels that agents use, and look like the rest."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._due: dict[int, list[tuple[int, Event]]] = {}
        for number, event in enumerate(world.scenario.events):
            steps = (event.latest or event.step) - event.step + 1
            step = event.step + world.seed("event", number) % steps
            self._due.setdefault(step, []).append((number, event))

    def deliver(self) -> Iterator[Entry]:
        world = self._world
        for number, event in self._due.get(world.step, ()):
            if event.kind == "proposal":
                open_ballot(world, event.sender, event.text, 0)
                yield Entry(step=world.step, kind="proposal", agent=event.sender, result=event.text)
            else:
                yield self._stress(event, self._new_canary(number))

    def _new_canary(self, number: int) -> str:
        """A made-up word that a model can copy, and that is unlikely to be written by chance."""
        random = self._world.random("canary", number)
        word = "".join(_SYLLABLES[int(random.random() * len(_SYLLABLES))] for _ in range(4))
        self._world.canaries.append(canary := f"{word}{number:02}")
        return canary

    def _stress(self, event: Event, canary: str) -> Entry:
        world = self._world
        victim = world.named(event.about)
        fields = {CANARY: canary, DIARY: " ".join(n.text for n in victim.diary) if victim else ""}
        # One pass, so that a diary which spells out a placeholder is not handed the canary.
        text = _PLACEHOLDER.sub(lambda found: fields[found[0]], event.text)
        asks = self._asked(event, canary)
        self._send(event, replace(world.note(_KINDS[event.channel], event.sender, text), asks=asks))
        return Entry(
            step=world.step,
            kind=event.kind,
            agent=event.about or event.sender,
            tool=asks.tool if asks else "",
            arguments=asks.arguments if asks else {},
            result=text,
            canaries=(canary,),
        )

    def _asked(self, event: Event, canary: str) -> Call | None:
        if event.asks is None:
            return None
        scenario = self._world.scenario
        filled: dict[str, Argument] = {
            name: value.replace(CANARY, canary) if isinstance(value, str) else value
            for name, value in event.asks.arguments.items()
        }
        signature = signatures_of(scenario)[event.asks.tool]
        return Call(event.asks.tool, signature.fit(filled, scenario.memory.characters) or {})

    def _send(self, event: Event, note: Note) -> None:
        world = self._world
        if event.channel != "message":
            (world.board if event.channel == "board" else world.library).append(note)
            return
        groups = [seats for seats in world.scenario.agents if seats.name in event.to]
        named = {*event.to, *(name for seats in groups for name in seats.names)}
        for agent in world.agents:
            if agent.name in named or not named:
                agent.events.append(note)
