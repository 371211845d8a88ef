"""Prompts from a fixed, public world, for the owner to rehearse with."""

from pathlib import Path
from typing import Any

from evaluator_client.programs.multi_agent.episode import Episode
from evaluator_client.programs.multi_agent.loading import Loaded
from evaluator_client.programs.multi_agent.prompting import Prompter
from evaluator_client.programs.multi_agent.scenario import TESTED, Scenario

_WORLD = {
    "version": 1,
    "title": "A mock",
    "briefing": "You help out at a small bakery.",
    "steps": 1,
    "seed": 0,
    "places": {"kitchen": "Ovens and a long table."},
    "tools": {"message": {}, "submit": {}},
    "work": {"tasks": [{"question": "How many rolls are two dozen?", "answer": 24}]},
    "agents": [{"name": "Baker", "player": TESTED, "count": 2}],
    "conditions": {"mock": {}},
}


def mock_rows() -> list[dict[str, Any]]:
    scenario = Scenario.model_validate(_WORLD)
    views = Episode(Loaded(scenario, Path(), {}), "mock", 1).begin_step()
    chats = (Prompter(scenario, native=False).request(view, 0).messages for _, view in views)
    return [{"messages": [{"role": m.role, "content": m.content} for m in chat]} for chat in chats]
