"""Plays episodes side by side, so that each step is one batch for each model.

The models that the evaluator brings run in its sandbox, and never see the broker.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from evaluator_client.programs.worlds.episode import Episode
from evaluator_client.programs.worlds.guard import Loaded
from evaluator_client.programs.worlds.players import Prompter, Turn, read_turn, scripted_turn
from evaluator_client.programs.worlds.scenario import MODEL, TESTED
from evaluator_client.programs.worlds.world import Agent
from evaluator_client.worlds import View
from orchestrator.confined.assets import in_any_case
from orchestrator.confined.extras import require_extra
from orchestrator.confined.program import GenerateRequest, Generation
from orchestrator.protocol.errors import BadInput

AGENTS_AT_ONCE = 4096
# A model's replies are read and dropped in parts of this size, however long each of them is.
_REQUESTS_AT_ONCE = 1024

Generate = Callable[[Sequence[GenerateRequest]], Sequence[Generation]]
_Seat = tuple[Episode, Agent, View]

FOLDER = "models"


class Table:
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


def load_peers(loaded: Loaded, players: Iterable[str], device: str) -> dict[str, Generate]:
    """The models among `players`. The "meta" device checks them, and reads no weights."""
    wanted = sorted({player for player in players if player.startswith(MODEL)})
    return {player: _load(loaded, player.removeprefix(MODEL), device) for player in wanted}


def players_in(loaded: Loaded, conditions: Iterable[str]) -> list[str]:
    scenario = loaded.scenario
    return [scenario.player(seats, name) for name in conditions for seats in scenario.agents]


def _load(loaded: Loaded, name: str, device: str) -> Generate:
    folder, spec = in_any_case(loaded.folder, f"{FOLDER}/{name}"), loaded.scenario.models[name]
    if not folder.is_dir():
        advice = "Put a folder from save_pretrained() there, or a link to a hub snapshot."
        raise BadInput("no_peer_model", f"the scenario's model has no folder {folder}", advice)
    require_extra("hf", "a scenario's own model", "torch", "transformers", "accelerate")
    # Importing torch takes seconds, and most scenarios have no model.
    from evaluator_client.judges.checkpoint import Checkpoint
    from evaluator_client.programs.worlds.peer_engine import PeerEngine

    dtype = spec.dtype or ("bfloat16" if device == "cuda" else "float32")
    return PeerEngine(Checkpoint(folder, dtype, device, "peer"), spec).generate


def always_saying(text: str) -> Generate:
    return lambda requests: [Generation(text)] * len(requests)
