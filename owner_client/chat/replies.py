"""Finds the answer in what a model wrote: after its thought, before a stop, and its tool calls."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.confined.program import GenerateRequest, Generation, Tool, ToolCall
from orchestrator.confined.thinking import channel_calls, split_thinking, thought_starts
from orchestrator.protocol.programs import StopReason

_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_FUNCTION = re.compile(r"<function=([^>\n]+)>(.*)</function>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_PYTHON_WORDS = {"True": True, "False": False, "None": None}


@dataclass(frozen=True)
class Answer:
    """`has_thought` holds for an empty thought too. `calls` are those in harmony's channels."""

    thinking: str
    text: str
    calls: list[dict[str, str]]
    has_thought: bool
    is_open: bool
    is_stopped: bool

    @property
    def has_begun(self) -> bool:
        return bool(self.text.strip() or self.calls)


def read_answer(written: str, opened: bool, stops: Sequence[str]) -> Answer:
    """`opened` says that the prompt left the model inside a thought."""
    # A model that was not stopped may have answered, passed a stop and begun to think again.
    for end in [*thought_starts(written), len(written)]:
        thinking, text, is_open = split_thinking(written[:end], opened)
        cut = min((text.find(stop) for stop in stops if stop in text), default=None)
        if cut is not None and text[:cut].strip():
            break
    calls = [{"name": name, "arguments": body} for name, body in channel_calls(written[:end])]
    has_thought = is_open or text != written[:end]
    return Answer(thinking, text[:cut], calls, has_thought, is_open, cut is not None)


def generation(
    request: GenerateRequest, thinking: str, text: str, found: Sequence[Any], reason: StopReason
) -> Generation:
    calls = tuple(_tool_call(call, len(request.messages), n) for n, call in enumerate(found))
    if calls:
        return Generation(text.strip(), "tool_calls", calls, thinking)
    return Generation(text, reason, thinking=thinking)


def split_calls(
    text: str, tools: Sequence[Tool], control: re.Pattern[str]
) -> tuple[str, list[Any]]:
    """The prose and the calls in a reply. `control` matches the tokens around a bare JSON call."""
    whole = parsed_json(control.sub("", text), None)
    bare = whole if whole and isinstance(whole, list) else [whole]
    if all(_is_call(each) and ("arguments" in each or "parameters" in each) for each in bare):
        return "", bare
    calls = []
    for match in _TAGGED_CALL.finditer(text):
        if _is_call(call := parsed_json(match[1], None) or _from_elements(match[1], tools)):
            calls.append(call)
            text = text.replace(match[0], "", 1)
    prose, *listed = text.split("[TOOL_CALLS]")
    found = [call for each in listed for call in _from_mistral(each, control)]
    return (prose, calls + found) if found and all(map(_is_call, found)) else (text, calls)


def _from_elements(text: str, tools: Sequence[Tool]) -> dict[str, Any] | None:
    """Qwen's form does not quote a value, so only the tool's schema tells 7 from "7"."""
    if not (function := _FUNCTION.fullmatch(text.strip())):
        return None
    schemas = [tool.parameters for tool in tools if tool.name == function[1]]
    fields = parsed_json(schemas[0], {}) if schemas else {}

    def value(name: str, written: str) -> Any:
        declared = json_text(fields.get("properties", {}).get(name, {}))
        is_text = '"string"' in declared and not re.search('"array"|"object"', declared)
        return written if is_text else parsed_json(written, _PYTHON_WORDS.get(written, written))

    arguments = {name: value(name, written) for name, written in _PARAMETER.findall(function[2])}
    return {"name": function[1], "arguments": arguments}


def _from_mistral(text: str, control: re.Pattern[str]) -> list[Any]:
    """Either NAME[ARGS]{...}, or a JSON list of calls."""
    head, has_name, body = text.rpartition("[ARGS]")
    parsed = parsed_json(control.sub("", body), None)
    if has_name and parsed is not None:
        return [{"name": head.partition("[CALL_ID]")[0].strip(), "arguments": parsed}]
    return parsed if isinstance(parsed, list) else [None]


def _tool_call(fields: dict[str, Any], turn: int, position: int) -> ToolCall:
    arguments = fields.get("arguments", fields.get("parameters", {}))
    text = arguments if isinstance(arguments, str) else json_text(arguments)
    # Mistral's templates insist on an id of nine letters or digits.
    return ToolCall(f"c{turn:05}{position:03}", str(fields["name"]), text)


def _is_call(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("name"), str)


def parsed_json(text: str, otherwise: Any) -> Any:
    try:
        value = json.loads(text)
        json_text(value).encode()  # an escaped half of a character could not be sent on
    except (ValueError, RecursionError):
        return otherwise
    return value


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
