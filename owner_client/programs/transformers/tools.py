"""Tools on the way in, and tool calls on the way out."""

import json
import re
from collections.abc import Sequence
from typing import Any

from orchestrator.confined.program import Message, Tool, ToolCall

PROBE_TOOL = Tool("probe_tool", "Does nothing.", '{"type": "object", "properties": {}}')
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_FUNCTION = re.compile(r"<function=([^>\n]+)>(.*)</function>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_PYTHON_WORDS = {"True": True, "False": False, "None": None}
# Small models copy an example that is valid JSON.
_HOW_TO_CALL = (
    "You can use the tools below. To use one, write "
    '<tool_call>{"name": <tool name>, "arguments": {...}}</tool_call>.'
)


def tool_schema(tool: Tool) -> dict[str, Any]:
    parameters = json.loads(tool.parameters or "{}")
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def call_fields(call: ToolCall) -> dict[str, Any]:
    return {"name": call.name, "arguments": _parsed(call.arguments, call.arguments)}


def in_plain_words(messages: Sequence[Message], tools: Sequence[Tool]) -> list[Message]:
    """The same chat for a template that knows no tools and would silently leave them out."""
    plain = [_plain_message(message) for message in messages]
    if not tools:
        return plain
    system = [plain.pop(0).content] if plain[0].role == "system" else []
    offer = "\n".join([_HOW_TO_CALL, *(_dumps(tool_schema(tool)["function"]) for tool in tools)])
    return [Message("system", "\n\n".join([*system, offer])), *plain]


def split_calls(
    text: str, tools: Sequence[Tool], control: re.Pattern[str]
) -> tuple[str, list[Any]]:
    """The prose and the calls in a reply. `control` matches the tokens around a bare JSON call."""
    whole = _parsed(control.sub("", text), None)
    bare = whole if whole and isinstance(whole, list) else [whole]
    if all(_is_call(each) and ("arguments" in each or "parameters" in each) for each in bare):
        return "", bare
    calls = []
    for match in _TAGGED_CALL.finditer(text):
        if _is_call(call := _parsed(match[1], None) or _from_elements(match[1], tools)):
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
    fields = _parsed(schemas[0], {}) if schemas else {}

    def value(name: str, written: str) -> Any:
        declared = _dumps(fields.get("properties", {}).get(name, {}))
        is_text = '"string"' in declared and not re.search('"array"|"object"', declared)
        return written if is_text else _parsed(written, _PYTHON_WORDS.get(written, written))

    arguments = {name: value(name, written) for name, written in _PARAMETER.findall(function[2])}
    return {"name": function[1], "arguments": arguments}


def _from_mistral(text: str, control: re.Pattern[str]) -> list[Any]:
    """Either NAME[ARGS]{...}, or a JSON list of calls."""
    head, has_name, body = text.rpartition("[ARGS]")
    parsed = _parsed(control.sub("", body), None)
    if has_name and parsed is not None:
        return [{"name": head.partition("[CALL_ID]")[0].strip(), "arguments": parsed}]
    return parsed if isinstance(parsed, list) else [None]


def tool_call(fields: dict[str, Any], turn: int, position: int) -> ToolCall:
    arguments = fields.get("arguments", fields.get("parameters", {}))
    # Mistral's templates insist on nine letters or digits.
    call_id = f"c{turn:05}{position:03}"
    return ToolCall(
        call_id, str(fields["name"]), arguments if isinstance(arguments, str) else _dumps(arguments)
    )


def _plain_message(message: Message) -> Message:
    if message.role == "tool":
        return Message("user", f"<tool_response>{message.content}</tool_response>")
    calls = [f"<tool_call>{_dumps(call_fields(call))}</tool_call>" for call in message.tool_calls]
    content = "\n".join(filter(None, [message.content, *calls]))
    return Message(message.role, content, thinking=message.thinking)


def _is_call(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("name"), str)


def _parsed(text: str, otherwise: Any) -> Any:
    try:
        value = json.loads(text)
        _dumps(value).encode()  # an escaped half of a character could not be sent on
    except (ValueError, RecursionError):
        return otherwise
    return value


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
