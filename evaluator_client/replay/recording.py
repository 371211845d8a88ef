"""Plays one episode at home, with a stand-in for the tested model, and keeps its log."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path

from evaluator_client.programs.multi_agent.episode import Episode
from evaluator_client.programs.multi_agent.grading import require_sound_audit
from evaluator_client.programs.multi_agent.loading import load
from evaluator_client.programs.multi_agent.log import Entry, Header
from evaluator_client.programs.multi_agent.peers import load_peers, players_in
from evaluator_client.programs.multi_agent.playing import Table
from evaluator_client.programs.multi_agent.references import player_fault
from evaluator_client.programs.multi_agent.scenario import TESTED
from orchestrator.confined.program import GenerateRequest, Generation
from orchestrator.protocol.errors import BadInput

_MOCK = "mock"


def record(
    path: Path, condition: str | None, number: int, stand_in: str
) -> tuple[Header, list[Entry]]:
    entries: list[Entry] = []
    with contextlib.redirect_stdout(io.StringIO()):  # Its code could print a secret.
        loaded = load(path)
        scenario = loaded.scenario
        condition = condition or next(iter(scenario.conditions))
        if condition not in scenario.conditions:
            advice = f"Choose from {', '.join(scenario.conditions)}."
            raise BadInput("unknown_condition", "the scenario has no such condition", advice)
        if stand_in == TESTED:
            advice = "Name a scripted player, or a model of your own as model:NAME."
            raise BadInput("unknown_player", "the tested model runs only in the enclave", advice)
        if stand_in != _MOCK and (fault := player_fault(scenario, loaded.functions, stand_in)):
            raise BadInput("unknown_player", f"--stand-in {fault}", "See docs/worlds.md.")
        require_sound_audit(loaded)
        peers = load_peers(loaded, [stand_in, *players_in(loaded, [condition])], "cpu")
        episode = Episode(loaded, condition, number, stand_in=stand_in, listener=entries.append)
        list(Table(loaded, peers | {_MOCK: _mock_replies}).play([episode]))
    return episode.header, entries


def _mock_replies(requests: Sequence[GenerateRequest]) -> list[Generation]:
    """What `stock:mock` says, so that the episode is the one that `rehearse` plays."""
    return [Generation("This is a mock reply.") for _ in requests]
