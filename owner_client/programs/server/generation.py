"""Generation through a server: chats, raw completions and tool calls."""

import contextlib
import re
from dataclasses import replace
from typing import Any

from orchestrator.protocol.errors import Refused
from orchestrator.protocol.program import GenerateRequest, Generation, Message, StopReason
from owner_client.programs.hf.tools import (
    PROBE_TOOL,
    in_plain_words,
    split_calls,
    tool_call,
    tool_schema,
)
from owner_client.programs.server.process import SEE_LOG, RequestFailed, Server
from owner_client.programs.server.replies import Choice, Reply, ask

# No status or code says this on every server, so their wordings are matched.
_TOO_LONG = re.compile(
    r"context.(length|size|window)|max(imum)?.model.len|too long|model takes at most", re.I
)
_PROBE = GenerateRequest((Message("user", "Is anyone there?"),), max_new_tokens=1)


class Generator:
    def __init__(self, server: Server, context_tokens: int) -> None:
        self._server = server
        self._context_tokens = context_tokens
        try:
            plain = self._ask(_PROBE, native_tools=True)
        except RequestFailed as failure:
            problem = f"the server cannot answer a simple chat ({failure})"
            raise Refused("no_chat", problem, SEE_LOG) from None
        self.native_tools = False
        # A server may refuse tools, or take them and leave them out of the prompt.
        with contextlib.suppress(RequestFailed):
            offered = self._ask(replace(_PROBE, tools=(PROBE_TOOL,)), native_tools=True)
            self.native_tools = not 0 < offered.prompt_tokens <= plain.prompt_tokens

    def __call__(self, request: GenerateRequest) -> Generation:
        try:
            reply = self._ask(request, self.native_tools)
            if reply.prompt_tokens >= self._context_tokens:
                return Generation(stop_reason="too_long")
            return _generation(request, reply.choices[0])
        except RequestFailed as failure:
            return Generation(stop_reason="too_long" if _TOO_LONG.search(failure.said) else "error")
        except ValueError:  # A tool's schema is not JSON.
            return Generation(stop_reason="error")

    def _ask(self, request: GenerateRequest, native_tools: bool) -> Reply:
        fields: dict[str, Any] = {
            "max_tokens": request.max_new_tokens,
            "temperature": request.temperature,
            "top_p": 1.0,
            "seed": request.seed % 2**31,
        }
        if stops := list(filter(None, request.stop)):
            fields["stop"] = stops
        if not request.messages:
            return ask(self._server, "/v1/completions", fields | {"prompt": request.text})
        chat = request.messages if native_tools else in_plain_words(request.messages, request.tools)
        fields["messages"] = [_turn(message) for message in chat]
        if native_tools and request.tools:
            fields["tools"] = [tool_schema(tool) for tool in request.tools]
        return ask(self._server, "/v1/chat/completions", fields)


def _turn(message: Message) -> dict[str, Any]:
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in message.tool_calls
    ]
    optional = {"tool_calls": calls, "tool_call_id": message.tool_call_id}
    given = {name: value for name, value in optional.items() if value}
    return {"role": message.role, "content": message.content, **given}


def _generation(request: GenerateRequest, choice: Choice) -> Generation:
    whole = (choice.message.content or "") if choice.message else choice.text
    if whole is None or choice.finish_reason in ("abort", "error"):
        raise RequestFailed
    # Some servers leave the stop text in the reply.
    text = whole[: min((whole.find(s) for s in request.stop if s and s in whole), default=None)]
    parsed = choice.message.tool_calls if choice.message else None
    found = [call.function.model_dump() for call in parsed or []]
    if request.tools and not found:
        text, found = split_calls(text)
    calls = tuple(tool_call(call, len(request.messages), n) for n, call in enumerate(found))
    if calls:
        return Generation(text.strip(), "tool_calls", calls)
    reason: StopReason = "length" if choice.finish_reason == "length" and text == whole else "stop"
    return Generation(text, reason)
