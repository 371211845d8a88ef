"""Asks a server for a completion within the plan's context, and reads its OpenAI-style reply.

The models here name the parts of a reply that are used. Anything else in it is ignored.
"""

import contextlib
import re
from functools import lru_cache
from typing import Any, Self

from pydantic import AliasPath, BaseModel, Field, ValidationError, model_validator

from orchestrator.confined.program import ProgramContext
from orchestrator.protocol.errors import Refused
from owner_client.programs.server.process import RequestFailed, Server

CHAT, RAW = "/v1/chat/completions", "/v1/completions"

# No status or code says this on every server, so their wordings are matched.
_TOO_LONG = re.compile(
    r"context.(length|size|window)|max(imum)?.model.len|too long|model takes at most", re.I
)
# Servers keep the context's last few tokens for themselves.
_RESERVED = (0, 1, 2, 16)
_REMEMBERED_COUNTS = 4096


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


class TooLong(Exception):
    """The prompt leaves no room for a reply."""


class Completions:
    def __init__(self, server: Server, context: ProgramContext) -> None:
        self.server = server
        self.context = context
        self._context_tokens = context.context_tokens
        if 0 < server.context_tokens < context.context_tokens:
            raise self._too_short(f"the server has {server.context_tokens}")
        # The options of one question share a context, which is then counted once.
        self.count_tokens = lru_cache(_REMEMBERED_COUNTS)(self._count_tokens)

    def ask(self, path: str, fields: dict[str, Any]) -> Reply:
        try:
            return Reply.model_validate(self.server.post(path, fields))
        except ValidationError:
            raise RequestFailed from None

    def length(self, text: str) -> int:
        """In the model's tokens, without those that the server puts before every text."""
        return self.count_tokens(text) - self.count_tokens("") if text else 0

    def _count_tokens(self, text: str) -> int:
        """Servers share no other way to count, and some refuse a limit of 0."""
        if not text:  # The letter is one token, so any more are the start tokens.
            return self.count_tokens("a") - 1
        return self.ask(RAW, {"prompt": text, "max_tokens": 1, "temperature": 0}).prompt_tokens

    def within_context(self, path: str, fields: dict[str, Any], limit: int) -> Reply:
        """At most `limit` tokens, and no more than the plan's context has room for."""
        limit = min(limit, self._context_tokens - 1)
        try:
            reply = self._limited(path, fields, limit)
            if reply.prompt_tokens + reply.completion_tokens <= self._context_tokens:
                return reply
        except TooLong:  # Some servers refuse a limit that might not fit, though the prompt does.
            reply = self._limited(path, fields, 1)
        room = min(limit, self._context_tokens - reply.prompt_tokens)
        for reserved in _RESERVED:
            with contextlib.suppress(TooLong):
                return self._limited(path, fields, max(1, room - reserved))
        raise self._too_short("the server refused a request that fits in them")

    def _limited(self, path: str, fields: dict[str, Any], limit: int) -> Reply:
        try:
            reply = self.ask(path, fields | {"max_tokens": limit})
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
