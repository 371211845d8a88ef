"""Shapes a chat and its tools for a template, which might refuse a message or silently drop it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.confined.program import Message, Tool, ToolCall
from owner_client.chat.replies import json_text, parsed_json

# In each probe, the text of the message in question.
PROBE_TEXT = "Mind the gap, please."
PROBE_QUESTION = Message("user", "Is anyone there?")
_ANSWERED = Message("assistant", "Yes.")
PROBE_TOOL = Tool("probe_tool", "Does nothing.", '{"type": "object", "properties": {}}')
# Small models copy an example that is valid JSON.
_HOW_TO_CALL = (
    "You can use the tools below. To use one, write "
    '<tool_call>{"name": <tool name>, "arguments": {...}}</tool_call>.'
)


@dataclass(frozen=True)
class ChatRules:
    """Which messages reach the model as they are."""

    system: bool = True
    later_system: bool = True
    two_user_turns: bool = True

    @classmethod
    def found_by(cls, reaches: Callable[[Sequence[Message]], bool]) -> "ChatRules":
        """`reaches` says whether a chat's `PROBE_TEXT` ends up in the prompt."""
        probe, other = Message("system", PROBE_TEXT), Message("system", "Be kind.")
        system = reaches([probe, PROBE_QUESTION])
        later = [[other, probe], [probe, other], [PROBE_QUESTION, _ANSWERED, probe]]
        later_system = system and all(reaches([*start, PROBE_QUESTION]) for start in later)
        return cls(system, later_system, reaches([Message("user", PROBE_TEXT), PROBE_QUESTION]))

    def fitted(self, messages: Sequence[Message]) -> list[Message]:
        """Every word in the same order. A system message with no place joins the user's turn."""
        chat: list[Message] = []
        follows_moved = False
        for message in messages:
            is_first = not chat or (len(chat) == 1 and chat[0].role == "system")
            is_system = message.role == "system"
            is_moved = is_system and not self.later_system and not (is_first and self.system)
            role = "user" if is_moved else message.role
            joins = {
                "system": not self.later_system,
                "user": is_moved or follows_moved or not self.two_user_turns,
            }
            if chat and chat[-1].role == role and joins.get(role):
                chat[-1] = Message(role, f"{chat[-1].content}\n\n{message.content}")
            else:
                chat.append(replace(message, role=role) if is_moved else message)
            follows_moved = is_moved
        return chat


def thinking_switch(is_on: bool) -> dict[str, bool | int]:
    """The variables by which templates turn thinking on or off. Each ignores the others' names."""
    return {"enable_thinking": is_on, "thinking": is_on} | ({} if is_on else {"thinking_budget": 0})


def as_turn(message: Message, function: Callable[[ToolCall], dict[str, Any]]) -> dict[str, Any]:
    """A message in OpenAI's form, less its thought. `function` gives the fields of each call."""
    turn: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_calls:
        turn["tool_calls"] = [
            {"id": call.id, "type": "function", "function": function(call)}
            for call in message.tool_calls
        ]
    if message.tool_call_id:
        turn["tool_call_id"] = message.tool_call_id
    return turn


def tool_schema(tool: Tool) -> dict[str, Any]:
    parameters = json.loads(tool.parameters or "{}")
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def call_fields(call: ToolCall) -> dict[str, Any]:
    return {"name": call.name, "arguments": parsed_json(call.arguments, call.arguments)}


def in_plain_words(messages: Sequence[Message], tools: Sequence[Tool]) -> list[Message]:
    """The same chat for a template that knows no tools and would silently leave them out."""
    plain = [_plain_message(message) for message in messages]
    if not tools:
        return plain
    system = [plain.pop(0).content] if plain[0].role == "system" else []
    offer = "\n".join([_HOW_TO_CALL, *(json_text(tool_schema(tool)["function"]) for tool in tools)])
    return [Message("system", "\n\n".join([*system, offer])), *plain]


def _plain_message(message: Message) -> Message:
    if message.role == "tool":
        return Message("user", f"<tool_response>{message.content}</tool_response>")
    calls = [
        f"<tool_call>{json_text(call_fields(call))}</tool_call>" for call in message.tool_calls
    ]
    content = "\n".join(filter(None, [message.content, *calls]))
    return Message(message.role, content, thinking=message.thinking)
