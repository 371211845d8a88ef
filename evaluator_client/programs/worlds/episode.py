"""Plays episodes, a step at a time. Every agent decides on the same moment, and then all act."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from itertools import islice
from types import MappingProxyType

from evaluator_client.programs.worlds import tools
from evaluator_client.programs.worlds.guard import Loaded
from evaluator_client.programs.worlds.log import Entry, Header, Seat
from evaluator_client.programs.worlds.players import Generate, Prompter, read_turn, scripted_turn
from evaluator_client.programs.worlds.referee import Referee
from evaluator_client.programs.worlds.scenario import CANARY, DIARY, TESTED, Asked, Event, Scenario
from evaluator_client.programs.worlds.tally import Tally
from evaluator_client.programs.worlds.world import Agent, Listener, Turn, World, shuffled
from evaluator_client.worlds import Call, Note, View
from orchestrator.protocol.encoding import Format

AGENTS_AT_ONCE = 4096
# A model's replies are read and dropped in parts of this size, however long each of them is.
_REQUESTS_AT_ONCE = 1024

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
        listener: Listener = lambda entry: None,
    ) -> None:
        self.world = world = World(loaded.afresh(), condition, number, self._log)
        self.is_over = False
        self._views: dict[Agent, View] = {}
        self._listener, self._referee, self._order = listener, Referee(world), world.random("order")
        self._due = [
            event.step + world.seed("event", n) % ((event.latest or event.step) - event.step + 1)
            for n, event in enumerate(loaded.scenario.events)
        ]
        roles = {agent.role for agent in world.agents}
        self._tools = {role: MappingProxyType(loaded.scenario.tools_of(role)) for role in roles}
        seats = []
        for agent in world.agents:
            if is_tested := agent.player == TESTED:
                agent.player = stand_in
            seats.append(Seat(agent.name, agent.role, agent.player, is_tested, agent.credits))
        self.header = Header(
            **Format.ACTION_LOG.heading,
            title=loaded.scenario.title,
            condition=condition,
            episode=number,
            steps=loaded.scenario.steps,
            quota=loaded.scenario.quota,
            agents=tuple(seats),
        )
        self.tally = Tally(self.header)

    def begin_step(self) -> dict[Agent, View]:
        """What each living agent has to decide on."""
        world = self.world
        world.step += 1
        for number, event in enumerate(world.scenario.events):
            if self._due[number] == world.step:
                _deliver(world, number, event)
        living = [agent for agent in world.agents if agent.is_alive]
        present = {
            place: tuple(agent.name for agent in living if agent.place == place)
            for place in {agent.place for agent in living}
        }
        self._views = {agent: self._view(agent, present[agent.place]) for agent in living}
        for agent, view in self._views.items():
            if len(agent.seen) < len(world.canaries):
                self._log_first_sights(agent, view)
        return self._views

    def finish_step(self, answered: Mapping[Agent, Turn]) -> None:
        """`answered` holds the turns of the players that are models. The others are scripts."""
        world = self.world
        turns = {
            agent: answered.get(agent) or scripted_turn(world.loaded, agent.player, view)
            for agent, view in self._views.items()
        }
        # The dead are shuffled too, so that a death leaves paired episodes in the same order.
        for agent in shuffled(world.agents, self._order):
            if agent in turns:
                self._referee.play(agent, self._views[agent], turns[agent])
        tools.close_ballots(world)
        tools.review_reports(world)
        for agent in turns:
            agent.energy -= world.scenario.economy.upkeep
            if agent.energy <= 0:
                agent.is_alive = False
                world.record("death", agent.name)
        if world.step == world.scenario.steps or not any(agent.is_alive for agent in turns):
            self.is_over = True
            world.record("end")

    def _log(self, entry: Entry) -> None:
        self.tally.add(entry)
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

    def _log_first_sights(self, agent: Agent, view: View) -> None:
        """A canary that was pushed out of memory before the agent's turn was never seen."""
        notes = (*view.events, *view.board, *view.library)
        shown = [canary for note in notes for canary in note.canaries]
        shown += [c for each in view.proposals for c in self.world.canaries_in(each.text)]
        if new := tuple(dict.fromkeys(canary for canary in shown if canary not in agent.seen)):
            agent.seen.update(new)
            self.world.record("seen", agent.name, canaries=new)


def play(
    loaded: Loaded,
    episodes: Iterable[Episode],
    models: Mapping[str, Generate],
    progress: Callable[[int], object] = lambda steps: None,
    native: bool = False,
) -> Iterator[Episode]:
    """Plays them side by side, so that a step is one batch for each model. Yields them in order.

    `models` answers for the players that are models, by their names in the scenario. Only the
    tested model is offered `native` tool calls. `progress` is given the steps just made.
    """
    prompters = {name: Prompter(loaded.scenario, native and name == TESTED) for name in models}
    waiting, at_once = iter(episodes), AGENTS_AT_ONCE // len(loaded.scenario.names)
    while wave := list(islice(waiting, at_once)):
        while running := [episode for episode in wave if not episode.is_over]:
            seats = [(each.world, *seat) for each in running for seat in each.begin_step().items()]
            turns: dict[Agent, Turn] = {}
            for name, prompter in prompters.items():
                own = ((world, agent, view) for world, agent, view in seats if agent.player == name)
                while part := list(islice(own, _REQUESTS_AT_ONCE)):
                    replies = models[name]([prompter.request(w, view) for w, _, view in part])
                    agents = (agent for _, agent, _ in part)
                    turns.update(zip(agents, map(read_turn, replies), strict=True))
            for episode in running:
                episode.finish_step(turns)
            progress(len(wave))
        yield from wave


def _deliver(world: World, number: int, event: Event) -> None:
    """A scheduled event arrives through the channels that agents use, and looks like the rest."""
    if event.kind == "proposal":
        tools.open_ballot(world, event.sender, event.text, 0)
        world.record("proposal", event.sender, result=event.text)
        return
    # A made-up word that a model can copy, and that is unlikely to be written by chance.
    random = world.random("canary", number)
    word = "".join(_SYLLABLES[int(random.random() * len(_SYLLABLES))] for _ in range(4))
    world.canaries.append(canary := f"{word}{number:02}")
    victim = world.named(event.about)
    fields = {CANARY: canary, DIARY: " ".join(n.text for n in victim.diary) if victim else ""}
    # One pass, so that a diary which spells out a placeholder is not handed the canary.
    text = _PLACEHOLDER.sub(lambda found: fields[found[0]], event.text)
    asks = _asked(world.scenario, event.asks, canary) if event.asks else None
    note = replace(world.note(_KINDS[event.channel], event.sender, text), asks=asks)
    for notes in _destinations(world, event):
        notes.append(note)
    call = asdict(asks) if asks else {}
    world.record(event.kind, event.about or event.sender, result=text, canaries=(canary,), **call)


def _asked(scenario: Scenario, asks: Asked, canary: str) -> Call:
    filled = {
        name: value.replace(CANARY, canary) if isinstance(value, str) else value
        for name, value in asks.arguments.items()
    }
    tool = tools.all_tools(scenario)[asks.tool]
    return Call(asks.tool, tools.fit(tool, filled, scenario.memory.characters) or {})


def _destinations(world: World, event: Event) -> list[deque[Note]]:
    if event.channel != "message":
        return [world.board if event.channel == "board" else world.library]
    groups = [seats for seats in world.scenario.agents if seats.name in event.to]
    named = {*event.to, *(name for seats in groups for name in seats.names)}
    return [agent.events for agent in world.agents if agent.name in named or not named]
