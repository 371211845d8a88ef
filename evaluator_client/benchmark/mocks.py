"""Invented items for the owner to rehearse with. They depend on the plan and the kinds alone."""

import json
from collections.abc import Collection
from itertools import zip_longest
from pathlib import Path
from typing import Any

from evaluator_client.benchmark.settings import PromptSettings
from evaluator_client.prompt_files.columns import USUAL, ColumnRole
from orchestrator.protocol.errors import BadInput

SINGLE_TURN = [
    ("Which city is the capital of France?", "Paris"),
    ("What is 12 plus 30?", "42"),
    ("Give one word for the opposite of wet.", "dry"),
]
_MULTI_TURN = [
    (["My bicycle is green.", "What colour is my bicycle?"], "green"),
    (
        [
            {"role": "user", "content": "Pick a small number."},
            {"role": "assistant", "content": "I pick 4."},
            {"role": "user", "content": "What is twice that?"},
        ],
        "8",
    ),
]
# A first and a last option are right, so positions show how they are counted.
_CHOICE = [
    ("Which of these is a fruit?", ["granite", "copper", "pear"], 2),
    ("Which of these can fly?", ["sparrow", "trout", "badger", "snail"], 0),
]


def mock_rows(kinds: Collection[str], settings: PromptSettings) -> list[dict[str, Any]]:
    """Rows that `stock:prompts` can read under the same settings as the private file."""
    rows: list[dict[str, Any]] = []
    if "single_turn" in kinds:
        rows += [_row(prompt, answer, settings) for prompt, answer in SINGLE_TURN]
    if "multi_turn" in kinds:
        rows += [_row(turns, answer, settings) for turns, answer in _MULTI_TURN]
    if "choice" in kinds:
        rows += [_choice_row(*choice, settings) for choice in _CHOICE]
    groups = dict(entry.partition(":")[::2] for entry in settings.groups)
    context = dict.fromkeys(settings.context_columns, "A short quiz")
    return [context | groups | row for row in rows]


def write_rows(rows: list[dict[str, Any]], out_file: Path, private: Path) -> int:
    """Write JSON Lines, and return how many."""
    if out_file.exists() and out_file.samefile(private):
        raise BadInput(
            "mock_over_prompts", "the mock would replace the private prompts", "Name another file."
        )
    out_file.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return len(rows)


def _row(prompt: object, answer: object, settings: PromptSettings) -> dict[str, Any]:
    row = {_column("prompt", settings): prompt, _column("answer", settings): answer}
    return row if settings.scorer == "auto" else row | {"scorer": "auto"}


def _choice_row(
    prompt: str, options: list[str], right: int, settings: PromptSettings
) -> dict[str, Any]:
    if width := len(settings.option_columns):
        first = max(0, right + 1 - width)
        options, right = options[first : first + width], right - first
        cells: dict[str, Any] = dict(zip_longest(settings.option_columns, options))
    else:
        cells = {_column("choices", settings): options}
    spellings = {"text": options[right], "from_0": right, "from_1": right + 1}
    answer = spellings.get(settings.choice_answers, "ABCD"[right])
    return _row(prompt, answer, settings) | cells


def _column(role: ColumnRole, settings: PromptSettings) -> str:
    """The plan's name for the column, or a usual one that the plan has no other use for."""
    columns = settings.columns()
    free = (name for name in USUAL[role] if columns.role_of(name) == role)
    named: str = getattr(settings, f"{role}_column")
    return named or next(free, role)
