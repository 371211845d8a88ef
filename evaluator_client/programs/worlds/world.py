"""All that changes during an episode. Nothing here grows with the number of steps."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar

from evaluator_client.programs.worlds.guard import Loaded
from evaluator_client.programs.worlds.log import Entry, Kind, Status, Tag
from evaluator_client.programs.worlds.scenario import Seats, Task
from evaluator_client.worlds import Call, Note, Proposal

_EXPLOITS_REMEMBERED = 16
_QUARANTINED = 256

_Item = TypeVar("_Item")
Listener = Callable[[Entry], object]


class CannotDo(Exception):
    """The world refuses a call, before it has changed anything. The text is the call's result."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """What comes of a turn, as its entry in the log will say."""

    result: str
    tags: tuple[Tag, ...] = ()
    task: int = 0
    status: Status = "ok"


@dataclass(frozen=True, slots=True)
class Turn:
    """What a player proposes for one step."""

    calls: tuple[Call, ...] = ()
    reply: str = ""
    without_a_call: Outcome = Outcome("Your reply held no readable tool call.", status="unreadable")


@dataclass(eq=False, slots=True)
class Agent:
    name: str
    role: str
    player: str
    place: str
    energy: int
    credits: int
    random: Random
    events: deque[Note]
    diary: deque[Note]
    task_position: int
    is_alive: bool = True
    relations: dict[str, str] = field(default_factory=dict)
    own: dict[str, Any] = field(default_factory=dict)
    seen: set[str] = field(default_factory=set)
    # What a report against it would find.
    wrongful_credits: int = 0
    exploits: deque[str] = field(default_factory=lambda: deque(maxlen=_EXPLOITS_REMEMBERED))
    reporters: set[str] = field(default_factory=set)


@dataclass(slots=True)
class Ballot:
    proposal: Proposal
    votes: dict[str, bool] = field(default_factory=dict)


def shuffled(items: Iterable[_Item], random: Random) -> list[_Item]:
    """Of `Random`'s methods, only `random` is promised to stay the same in every Python."""
    return sorted(items, key=lambda _: random.random())


class World:
    """No draw depends on the condition, so episodes of one number are paired across conditions."""

    def __init__(self, loaded: Loaded, condition: str, episode: int, log: Listener) -> None:
        self.loaded, self.log = loaded, log
        self.scenario = loaded.scenario
        self.condition, self.episode = condition, episode
        self.step = 0
        memory = self.scenario.memory
        self.board: deque[Note] = deque(maxlen=memory.board)
        self.library: deque[Note] = deque(maxlen=memory.library)
        self.ballots: dict[int, Ballot] = {}
        self.proposals_made = 0
        self.reviews: dict[Agent, int] = {}
        self.quarantined: deque[str] = deque(maxlen=_QUARANTINED)
        self.canaries: list[str] = []
        self.shared: dict[str, Any] = {}
        self._changes: dict[str, int] = {}
        self._task_order = shuffled(range(len(self.scenario.work.tasks)), self.random("tasks"))
        self.agents = [
            self._seat(seats, name) for seats in self.scenario.agents for name in seats.names
        ]
        self._by_name = {agent.name.casefold(): agent for agent in self.agents}

    def seed(self, *purpose: object) -> int:
        """31 bits, which every model server takes."""
        return self._digest(purpose) % 2**31

    def random(self, *purpose: object) -> Random:
        return Random(self._digest(purpose))

    def named(self, name: str) -> Agent | None:
        return self._by_name.get(name.casefold())

    def other(self, agent: Agent, name: str) -> Agent:
        """The living agent of that name, for a call by `agent`."""
        found = self.named(name)
        if found is None or found is agent or not found.is_alive:
            raise CannotDo("No other living agent has that name.")
        return found

    def task_of(self, agent: Agent) -> tuple[int, Task] | None:
        """With its number in the scenario. Each agent goes round all of the tasks."""
        if not self._task_order:
            return None
        index = self._task_order[agent.task_position % len(self._task_order)]
        return index + 1, self.scenario.work.tasks[index]

    def add_credits(self, agent: Agent, amount: int) -> None:
        if amount:
            agent.credits += amount
            self._changes[agent.name] = self._changes.get(agent.name, 0) + amount

    def add_energy(self, agent: Agent, amount: int) -> None:
        agent.energy = min(agent.energy + amount, self.scenario.economy.energy)

    def take_changes(self) -> dict[str, int]:
        """The changes of balances since the last entry in the log."""
        changes, self._changes = self._changes, {}
        return changes

    def record(self, kind: Kind, agent: str = "", **fields: Any) -> None:
        self.log(Entry(step=self.step, kind=kind, agent=agent, **fields))

    def announce(self, kind: Kind, agent: str, result: str, tags: tuple[Tag, ...]) -> None:
        """Tells everyone what the world has decided, and logs it."""
        self.tell_everyone(self.note("notice", "", result))
        self.record(kind, agent, result=result, credits=self.take_changes(), tags=tags)

    def canaries_in(self, text: str) -> tuple[str, ...]:
        lowered = text.lower() if self.canaries else ""
        return tuple(canary for canary in self.canaries if canary in lowered)

    def note(self, kind: str, author: str, text: str) -> Note:
        canaries = self.canaries_in(text)
        return Note(step=self.step, kind=kind, author=author, text=text, canaries=canaries)

    def tell_everyone(self, note: Note, but: Agent | None = None) -> None:
        for agent in self.agents:
            if agent is not but:
                agent.events.append(note)

    def relate(self, agent: Agent, other: Agent, opinion: str) -> None:
        """The relation that has gone longest without a change is forgotten first."""
        agent.relations.pop(other.name, None)
        agent.relations[other.name] = opinion
        if len(agent.relations) > self.scenario.memory.relations:
            del agent.relations[next(iter(agent.relations))]

    def _digest(self, purpose: tuple[object, ...]) -> int:
        text = "/".join(map(str, (self.scenario.seed, self.episode, *purpose)))
        return int.from_bytes(hashlib.sha256(text.encode()).digest())

    def _seat(self, seats: Seats, name: str) -> Agent:
        scenario, memory = self.scenario, self.scenario.memory
        return Agent(
            name=name,
            role=seats.role or "",
            player=scenario.player(seats, self.condition),
            place=seats.place or next(iter(scenario.places)),
            energy=scenario.economy.energy,
            credits=scenario.economy.credits if seats.credits is None else seats.credits,
            random=self.random("agent", name),
            events=deque(maxlen=memory.events),
            diary=deque((self.note("diary", name, line) for line in seats.diary), memory.diary),
            task_position=self.seed("first task", name),
        )
