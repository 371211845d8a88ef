"""Asks a server for a completion within the plan's context, and reads its OpenAI-style reply.

The models here name the parts of a reply that are used. Anything else in it is ignored.
"""

import contextlib
import re
from typing import Any, Self

from pydantic import AliasPath, BaseModel, Field, ValidationError, model_validator

from orchestrator.protocol.errors import Refused
from owner_client.programs.server.process import RequestFailed, Server

CHAT, RAW = "/v1/chat/completions", "/v1/completions"

# No status or code says this on every server, so their wordings are matched.
_TOO_LONG = re.compile(
    r"context.(length|size|window)|max(imum)?.model.len|too long|model takes at most", re.I
)
# Servers keep the context's last few tokens for themselves.
_RESERVED = (0, 1, 2, 16)


def _at(*path: str | int, default: Any = None) -> Any:
    """A field that lies deeper in the JSON."""
    return Field(default, validation_alias=AliasPath(str(path[0]), *path[1:]))


class _Call(BaseModel):
    name: str = _at("function", "name", default=...)
    arguments: Any = _at("function", "arguments", default="{}")


class _Message(BaseModel):
    content: str | None = None
    reasoning: str | None = None  # vLLM's name
    reasoning_content: str | None = None  # llama.cpp's, SGLang's and transformers'
    tool_calls: list[_Call] | None = None


class Reply(BaseModel):
    """The first choice of a reply. A count of tokens is 0 if the server does not give it."""

    text: str | None = _at("choices", 0, "text")
    message: _Message | None = _at("choices", 0, "message")
    finish_reason: str | None = _at("choices", 0, "finish_reason")
    logprobs: list[float | None] = _at("choices", 0, "logprobs", "token_logprobs", default=[])
    best: list[dict[str, float] | None] = _at("choices", 0, "logprobs", "top_logprobs", default=[])
    prompt_tokens: int = _at("usage", "prompt_tokens", default=0)
    completion_tokens: int = _at("usage", "completion_tokens", default=0)

    @model_validator(mode="after")
    def _is_an_answer(self) -> Self:
        if self.finish_reason in ("abort", "error") or (self.text is None and not self.message):
            raise ValueError("the server gave up on the request")
        return self

    @property
    def written(self) -> str:
        return (self.message.content if self.message else self.text) or ""

    @property
    def reasoning(self) -> str:
        """The thought, if the server has a parser that takes it out."""
        message = self.message or _Message()
        return message.reasoning or message.reasoning_content or ""

    @property
    def calls(self) -> list[dict[str, Any]]:
        return [call.model_dump() for call in (self.message and self.message.tool_calls) or []]


def ask(server: Server, path: str, fields: dict[str, Any]) -> Reply:
    try:
        return Reply.model_validate(server.post(path, fields))
    except ValidationError:
        raise RequestFailed from None


def count_tokens(server: Server, text: str) -> int:
    """With the start tokens. Servers share no other way to count, and some refuse a limit of 0."""
    fields = {"prompt": text, "max_tokens": 1, "temperature": 0}
    return ask(server, RAW, fields).prompt_tokens


class TooLong(Exception):
    """The prompt leaves no room for a reply."""


class Window:
    """Keeps a prompt and its reply within the plan's context, whatever the server would do."""

    def __init__(self, server: Server, context_tokens: int) -> None:
        self._server = server
        self._context_tokens = context_tokens
        if 0 < server.context_tokens < context_tokens:
            raise self._too_short(f"the server has {server.context_tokens}")

    def ask(self, path: str, fields: dict[str, Any], limit: int) -> Reply:
        """A reply of at most `limit` tokens, or of as many as the prompt leaves room for."""
        limit = min(limit, self._context_tokens - 1)
        try:
            reply = self._ask(path, fields, limit)
            if reply.prompt_tokens + reply.completion_tokens <= self._context_tokens:
                return reply
        except TooLong:  # Some servers refuse a limit that might not fit, though the prompt does.
            reply = self._ask(path, fields, 1)
        room = min(limit, self._context_tokens - reply.prompt_tokens)
        for reserved in _RESERVED:
            with contextlib.suppress(TooLong):
                return self._ask(path, fields, max(1, room - reserved))
        raise self._too_short("the server refused a request that fits in them")

    def _ask(self, path: str, fields: dict[str, Any], limit: int) -> Reply:
        try:
            reply = ask(self._server, path, fields | {"max_tokens": limit})
        except RequestFailed as failure:
            if _TOO_LONG.search(failure.said):
                raise TooLong from None
            raise
        if reply.prompt_tokens >= self._context_tokens:
            raise TooLong
        due = min(limit, self._context_tokens - reply.prompt_tokens) - _RESERVED[-1]
        if reply.finish_reason == "length" and 0 < reply.completion_tokens < due:
            raise self._too_short("the server cut a reply short of its limit")
        return reply

    def _too_short(self, sign: str) -> Refused:
        """It ends the run. Replies that the server cut would be marked as the model's failures."""
        return Refused(
            "context_too_short",
            f"the plan promises {self._context_tokens} tokens of context; {sign}",
            "Give each request {context_tokens} in the server's command, and lift any limit of "
            "its own on new tokens. Or lower the plan's context_tokens.",
        )
