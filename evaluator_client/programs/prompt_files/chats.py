"""A prompt cell to the turns of a chat."""

import re

from evaluator_client.programs.prompt_files.literals import literal
from evaluator_client.programs.prompt_files.names import CHATS, plain_name
from evaluator_client.programs.prompt_files.records import Place, Record
from evaluator_client.programs.prompt_files.text import cell_text
from orchestrator.confined.program import Message

_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](?:role|from|content)["'].*\]\s*""", re.DOTALL)
_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
}


def read_chat(value: object, column: str, record: Record) -> list[Message]:
    """Text is one user's turn, unless it spells a chat in a file that cannot hold a list."""
    place = record.place
    if isinstance(value, str):
        in_chat_column = column in CHATS and value.lstrip().startswith("[")
        if not in_chat_column and not (record.is_row and _MESSAGES.fullmatch(value)):
            return [_turn(value, place)]
        if isinstance(value := literal(value), str):
            raise place.fault(
                "bad_json",
                "does not have valid JSON as its chat",
                'Write a JSON list with double quotes, like ["first", "second"].',
            )
    turns = [_turn(turn, place) for turn in (value if isinstance(value, list) else [value])]
    if not any(turn.role == "user" for turn in turns):
        raise place.fault("bad_chat", "has a chat with no user's turn", "Add the question.")
    return turns


def _turn(turn: object, place: Place) -> Message:
    role, content = _role_and_content(turn, place) if isinstance(turn, dict) else ("user", turn)
    if isinstance(content, list):
        content = "\n".join(_part_text(part, place) for part in content)
    text = cell_text(content, place, "prompt")
    if not text:
        raise place.fault("bad_chat", "has an empty turn in its chat", "Fill it in or remove it.")
    return Message(role, text)


def _role_and_content(turn: dict[str, object], place: Place) -> tuple[str, object]:
    fields = {plain_name(name): value for name, value in turn.items()}
    role = plain_name(str(fields.get("role", fields.get("from"))))
    if role not in _ROLES or fields.get("toolcalls"):
        raise place.fault(
            "bad_chat",
            "has a turn that is not a system, user or assistant message",
            'Write each turn like {"role": "user", "content": "..."}.',
        )
    return _ROLES[role], fields.get("content", fields.get("value"))


def _part_text(part: object, place: Place) -> str:
    if not isinstance(part, dict) or part.get("type") != "text":
        raise place.fault(
            "bad_chat", "has a turn with something other than text", "Remove images and audio."
        )
    return cell_text(part.get("text"), place, "prompt")
