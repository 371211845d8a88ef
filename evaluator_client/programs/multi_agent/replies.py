"""Reads the calls out of a model's reply, which may be anything at all."""

import json
import re
from dataclasses import dataclass
from itertools import islice
from typing import Any

from evaluator_client.programs.scoring.asking import NO_ANSWER
from evaluator_client.worlds import Call
from orchestrator.confined.program import Generation

_MOST_CALLS = 8
# These bound the work and the memory that one reply can cost.
_READ_CHARACTERS = 65_536
_MOST_STARTS = 64
_OBJECT_START = re.compile(r'\{\s*"')
_DECODER = json.JSONDecoder(strict=False)


@dataclass(frozen=True, slots=True)
class Turn:
    """What a player proposes for one step. `error` is why a scenario's policy proposed nothing."""

    calls: tuple[Call, ...] = ()
    reply: str = ""
    has_no_reply: bool = False
    error: str = ""


def read_turn(reply: Generation) -> Turn:
    """Native calls count if there are any. Otherwise the text is read, under either protocol.

    Nothing reads the thought: a call that the model only thought about is not one that it made.
    """
    if reply.stop_reason in NO_ANSWER or reply.is_unfinished_thought:
        return Turn(has_no_reply=True)
    native = reply.tool_calls[:_MOST_CALLS]
    calls = [Call(each.name, _arguments(each.arguments)) for each in native]
    # Native calls are part of what it wrote, or one that cannot be read would leave no trace.
    written = "\n".join([*(f"{each.name} {each.arguments}" for each in native), reply.text])
    return Turn(
        tuple(calls or _calls_in(reply.text[:_READ_CHARACTERS])), written[:_READ_CHARACTERS]
    )


def _calls_in(text: str) -> list[Call]:
    calls, end = [], 0
    for start in islice(_OBJECT_START.finditer(text), _MOST_STARTS):
        if start.start() < end:
            continue
        try:
            fields, after = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            continue
        if isinstance(name := fields.pop("name", None) or fields.pop("tool", None), str):
            given = fields.get("arguments", fields.get("parameters", fields))
            calls.append(Call(name, _arguments(given)))
            end = after
    return calls[:_MOST_CALLS]


def _arguments(given: Any) -> Any:
    """Whatever is not a table of arguments is left for the tool's signature to turn down."""
    if not isinstance(given, str):
        return {} if given is None else given
    try:
        return _DECODER.decode(given[:_READ_CHARACTERS].strip() or "{}")
    except (ValueError, RecursionError):
        return None
