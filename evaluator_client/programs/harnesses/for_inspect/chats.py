"""Converts between Inspect's chats and the broker's. A message's metadata never crosses."""

import json

from inspect_ai.model import (
    ChatCompletionChoice,
    ChatMessage,
    ChatMessageAssistant,
    ChatMessageTool,
    Content,
    ContentReasoning,
    ContentText,
    GenerateConfig,
    StopReason,
)
from inspect_ai.model._call_tools import parse_tool_call
from inspect_ai.tool import ToolChoice, ToolInfo

from evaluator_client.programs.harnesses.requests import not_carried, require_no_effect
from orchestrator.confined.program import GenerateRequest, Generation, Message, Tool, ToolCall

_CARRIED = {"max_tokens", "temperature", "stop_seqs", "seed", "num_choices"}
# Inspect applies these itself, or they concern a connection that is not there.
_NOT_FOR_THE_MODEL = set(
    """
    system_message max_tool_output reasoning_history fail_on_refusal cache cache_prompt batch
    internal_tools max_connections adaptive_connections max_retries timeout attempt_timeout
    stream_idle_timeout
    """.split()
)
_STOP_REASONS: dict[str, StopReason] = {
    "stop": "stop",
    "length": "max_tokens",
    "tool_calls": "tool_calls",
    "too_long": "model_length",
}


def to_request(
    chat: list[ChatMessage], tools: list[ToolInfo], choice: ToolChoice, config: GenerateConfig
) -> GenerateRequest:
    temperature = config.temperature or 0.0
    require_no_effect(config.model_dump(exclude=_CARRIED | _NOT_FOR_THE_MODEL), temperature)
    if tools and choice not in ("auto", "none"):
        raise not_carried("a forced tool choice")
    return GenerateRequest(
        messages=tuple(map(to_message, chat)),
        tools=tuple(map(_to_tool, tools)) if choice == "auto" else (),
        max_new_tokens=config.max_tokens or 0,
        temperature=temperature,
        stop=tuple(config.stop_seqs or ()),
        seed=(config.seed or 0) % 2**64,
    )


def to_message(message: ChatMessage) -> Message:
    parts = (
        [ContentText(text=message.content)] if isinstance(message.content, str) else message.content
    )
    thoughts = [part for part in parts if isinstance(part, ContentReasoning)]
    text = "\n".join(_as_text(part) for part in parts if not isinstance(part, ContentReasoning))
    if isinstance(message, ChatMessageTool):
        text = f"Error: {message.error.message}" if message.error else text
        return Message("tool", text, tool_call_id=message.tool_call_id or "")
    proposed = message.tool_calls if isinstance(message, ChatMessageAssistant) else None
    calls = (ToolCall(c.id, c.function, json.dumps(c.arguments)) for c in proposed or ())
    thinking = "\n".join(thought.reasoning for thought in thoughts if not thought.redacted)
    return Message(message.role, text, tuple(calls), thinking=thinking)


def to_choice(reply: Generation, tools: list[ToolInfo]) -> ChatCompletionChoice:
    content: str | list[Content] = reply.text
    if reply.thinking:  # which Inspect leaves out of the completion that a scorer reads
        content = [ContentReasoning(reasoning=reply.thinking), ContentText(text=reply.text)]
    calls = [parse_tool_call(c.id, c.name, c.arguments, tools) for c in reply.tool_calls]
    message = ChatMessageAssistant(content=content, tool_calls=calls or None, source="generate")
    return ChatCompletionChoice(message=message, stop_reason=_STOP_REASONS[reply.stop_reason])


def _as_text(part: Content) -> str:
    if isinstance(part, ContentText):
        return part.text
    raise not_carried(f"{part.type} content")


def _to_tool(tool: ToolInfo) -> Tool:
    return Tool(tool.name, tool.description, tool.parameters.model_dump_json(exclude_none=True))
