"""Plays episodes side by side, so that each step is one batch for each model."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from evaluator_client.programs.worlds.episode import Episode
from evaluator_client.programs.worlds.guard import Loaded
from evaluator_client.programs.worlds.players import (
    Generate,
    Prompter,
    Turn,
    read_turn,
    scripted_turn,
)
from evaluator_client.programs.worlds.scenario import TESTED
from evaluator_client.programs.worlds.world import Agent
from evaluator_client.worlds import View
from orchestrator.confined.program import GenerateRequest

AGENTS_AT_ONCE = 4096
# A model's replies are read and dropped in parts of this size, however long each of them is.
_REQUESTS_AT_ONCE = 1024

_Seat = tuple[Episode, Agent, View]


class Batcher:
    """`models` answers for the players that are models, by the name that the scenario gives them.

    Only the tested model is ever offered native tool calls.
    """

    def __init__(
        self, loaded: Loaded, models: Mapping[str, Generate], native: bool = False
    ) -> None:
        self._loaded, self._models = loaded, models
        self._prompters = {
            player: Prompter(loaded.scenario, native=native and player == TESTED)
            for player in models
        }

    def play(
        self, episodes: Iterable[Episode], progress: Callable[[int], object] = lambda steps: None
    ) -> Iterator[Episode]:
        """Yields each in order, once it is over. `progress` is given the steps just made."""
        waiting = iter(episodes)
        at_once = AGENTS_AT_ONCE // len(self._loaded.scenario.names)
        while wave := list(islice(waiting, at_once)):
            while running := [episode for episode in wave if not episode.is_over]:
                self._step(running)
                progress(len(wave))
            yield from wave

    def _step(self, episodes: Sequence[Episode]) -> None:
        views = {episode: episode.begin_step() for episode in episodes}
        turns: dict[Agent, Turn] = {}
        asked: dict[str, list[_Seat]] = {player: [] for player in self._models}
        for episode, seats in views.items():
            for agent, view in seats:
                if agent.player in asked:
                    asked[agent.player].append((episode, agent, view))
                else:
                    turns[agent] = scripted_turn(episode.world.loaded, agent.player, view)
        for player, waiting in asked.items():
            for start in range(0, len(waiting), _REQUESTS_AT_ONCE):
                turns.update(self._ask(player, waiting[start : start + _REQUESTS_AT_ONCE]))
        for episode, seats in views.items():
            episode.finish_step([(agent, view, turns[agent]) for agent, view in seats])

    def _ask(self, player: str, seats: Sequence[_Seat]) -> Iterator[tuple[Agent, Turn]]:
        requests = [self._request(player, episode, view) for episode, _, view in seats]
        for (_, agent, _), reply in zip(seats, self._models[player](requests), strict=True):
            yield agent, read_turn(reply)

    def _request(self, player: str, episode: Episode, view: View) -> GenerateRequest:
        world, scenario = episode.world, self._loaded.scenario
        request = self._prompters[player].request(view, world.seed("turn", view.step, view.name))
        # An episode's replies share a position, and so stay in the order of its steps.
        conditions = list(scenario.conditions)
        return replace(
            request,
            item=f"{world.condition}/episode {world.episode}/step {view.step}/{view.name}",
            position=(world.episode - 1) * len(conditions) + conditions.index(world.condition) + 1,
        )
