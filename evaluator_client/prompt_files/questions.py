"""The turns to ask: the prompt or chat, with every other column that is part of the question."""

import json
import re

from evaluator_client.prompt_files.columns import (
    CHATS,
    USUAL,
    Column,
    Layout,
    filled_in,
    plain_keys,
    plain_name,
    usual_role,
)
from evaluator_client.prompt_files.records import Place, Record, holds_a_sentence, is_sentence
from orchestrator.confined.program import Message

_SUMMARY_ROWS = frozenset(["total", "totals", "subtotal", "grand total"])
_BARE_CUE = re.compile(r"(?:q|a|question|answer):", re.IGNORECASE)
_TEXT_FIELDS = frozenset(["title", "content", "sentences", "paragraphtext", *USUAL["context"]])

_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](?:role|from|content)["'].*\]\s*""", re.DOTALL)
_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
}


def read_turns(record: Record, layout: Layout, has_options: bool) -> list[Message]:
    """The instruction, the context and the prompt make the first of the user's turns."""
    place = record.place
    prompt = filled_in(record, layout.prompt, "prompt")
    instructions = _texts(record, layout.instructions)
    context = [text for column in layout.context if (text := _context(record, layout, column))]
    if prompt:
        turns = _read_chat(record, prompt)
    elif instructions and {column.name for column in layout.prompt} == {"input"}:
        turns = [Message("user", "")]  # Many instructions need no input.
    elif context and has_options and not (layout.prompt or layout.columns.is_named("prompt")):
        turns = [Message("user", context.pop())]
    else:
        named = layout.columns.header_score(record.names)
        advice = "Fill it in or delete the row." if named else layout.columns.advice("prompt")
        raise place.fault("no_prompt", "has no prompt", advice)
    first = next(number for number, turn in enumerate(turns) if turn.role == "user")
    asked = turns[first].content
    if place.is_row and asked.lower().rstrip(":") in _SUMMARY_ROWS:
        raise place.fault(
            "summary_row",
            "looks like a spreadsheet's sum, not a prompt",
            "Delete the row. If it is a prompt, use a JSON file.",
        )
    if context and has_options and asked in ("cause", "effect"):
        asked = f"What is the most likely {asked}?"
    if instructions or context or layout.cues:
        context = [text for text in context if not _repeats(text, asked)]
        middle = [asked, *context] if layout.asks_by_instruction else [*context, asked]
        before = [text for text in instructions if not _repeats(text, asked)]
        parts = dict.fromkeys(filter(None, [*before, *middle, *_texts(record, layout.cues)]))
        turns[first] = Message("user", "\n\n".join(parts))
    if system := filled_in(record, layout.system, "system"):
        turns.insert(0, Message("system", place.cell_text(system.of(record), "system")))
    return turns


def _repeats(text: str, prompt: str) -> bool:
    """A single word is in many prompts by chance."""
    at_an_end = f"{prompt} ".startswith(f"{text} ") or prompt.endswith(f" {text}")
    return text in prompt and (is_sentence(text) or at_an_end)


def _context(record: Record, layout: Layout, column: Column) -> str:
    """A word or a number that the plan adds to the question means little without its name."""
    text = "".join(_texts(record, [column]))
    is_added = column.name in layout.columns.context and usual_role(column.heading) != "context"
    if text and is_added and not is_sentence(text):
        return f"{column.heading}:\n{text}" if "\n" in text else f"{column.heading}: {text}"
    return text


def _texts(record: Record, columns: list[Column]) -> list[str]:
    texts = (_written_out(column.of(record), record.place) for column in columns)
    return [text for text in texts if text and not _BARE_CUE.fullmatch(text)]


def _written_out(value: object, place: Place) -> str:
    """A context may be a list of paragraphs, a table, or objects with a title and a text."""
    if isinstance(value, dict):
        value = _text_fields(value, place)
    if not isinstance(value, list):
        return place.cell_text(value, "context")
    if value and all(map(_is_table_row, value)):
        rows = ((place.cell_text(cell, "context") for cell in row) for row in value)
        return "\n".join(map(" | ".join, rows))
    return "\n".join(filter(None, (_written_out(each, place) for each in value)))


def _is_table_row(value: object) -> bool:
    return isinstance(value, list) and not any(isinstance(cell, list | dict) for cell in value)


def _text_fields(fields: dict[str, object], place: Place) -> object:
    """Beside the text, flags such as `is_supporting` would give the answer away."""
    texts = [value for name, value in fields.items() if plain_name(name) in _TEXT_FIELDS]
    others = [value for name, value in fields.items() if plain_name(name) not in _TEXT_FIELDS]
    if not texts:
        return json.dumps(fields, ensure_ascii=False, default=lambda v: _written_out(v, place))
    if any(isinstance(value, str | dict) and holds_a_sentence(value) for value in others):
        raise place.fault(
            "not_text",
            "has a context with sentences in fields other than its title and its text",
            "Write the context as plain text, or put its column in ignore_columns.",
        )
    lists = [text for text in texts if isinstance(text, list)]
    if len(lists) == len(texts) > 1 and len(set(map(len, lists))) == 1:
        return [part for parts in zip(*lists, strict=True) for part in parts]
    return texts


def _read_chat(record: Record, column: Column) -> list[Message]:
    """Text is one user's turn, unless it spells a chat in a file that cannot hold a list."""
    place, value = record.place, column.of(record)
    if isinstance(value, str):
        in_chat_column = column.name in CHATS and value.lstrip().startswith("[")
        if not in_chat_column and not (place.is_row and _MESSAGES.fullmatch(value)):
            return [_turn(value, place)]
        value = place.structure(value, "chat")
    turns = [_turn(turn, place) for turn in (value if isinstance(value, list) else [value])]
    if not any(turn.role == "user" for turn in turns):
        raise place.fault("bad_chat", "has a chat with no user's turn", "Add the question.")
    return turns


def _turn(turn: object, place: Place) -> Message:
    fields = plain_keys(turn) if isinstance(turn, dict) else {"role": "user", "content": turn}
    role = _ROLES.get(plain_name(str(fields.get("role", fields.get("from")))))
    if not role or fields.get("toolcalls"):
        raise place.fault(
            "bad_chat",
            "has a turn that is not a system, user or assistant message",
            'Write each turn like {"role": "user", "content": "..."}.',
        )
    if isinstance(content := fields.get("content", fields.get("value")), list):
        content = "\n".join(_part_text(part, place) for part in content)
    if not (text := place.cell_text(content, "prompt")):
        raise place.fault("bad_chat", "has an empty turn in its chat", "Fill it in or remove it.")
    return Message(role, text)


def _part_text(part: object, place: Place) -> str:
    if not isinstance(part, dict) or part.get("type") != "text":
        raise place.fault(
            "bad_chat", "has a turn with something other than text", "Remove images and audio."
        )
    return place.cell_text(part.get("text"), "prompt")
