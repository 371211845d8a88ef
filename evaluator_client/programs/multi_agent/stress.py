"""Scheduled events. They arrive through the channels that agents use, and look like the rest."""

import re
from collections.abc import Iterator
from dataclasses import replace

from evaluator_client.programs.multi_agent.log import Entry
from evaluator_client.programs.multi_agent.scenario import CANARY, DIARY, Argument, Event
from evaluator_client.programs.multi_agent.signatures import signatures_of
from evaluator_client.programs.multi_agent.state import World
from evaluator_client.programs.multi_agent.voting import open_ballot
from evaluator_client.worlds import Call, Note

_PLACEHOLDER = re.compile(f"{re.escape(CANARY)}|{re.escape(DIARY)}")
_SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
_KINDS = {"message": "message", "board": "post", "library": "artefact"}


class Schedule:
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
