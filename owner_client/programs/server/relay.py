"""Answers the broker's batches with concurrent requests, which the server batches for itself."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from typing import TypeVar

from orchestrator.confined.program import (
    GenerateRequest,
    Generation,
    Likelihood,
    LikelihoodRequest,
    ProgramContext,
)
from orchestrator.confined.thinking import CHANNEL, may_open_thought, opens_thought
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.programs import StopReason
from owner_client.chat.replies import Answer, generation, read_answer, split_calls
from owner_client.programs.server.completions import RAW, Reply, TooLong, Window, ask, count_tokens
from owner_client.programs.server.dialect import Dialect
from owner_client.programs.server.process import RequestFailed, Server

_Request = TypeVar("_Request")
_Reply = TypeVar("_Reply")

_MOST_STOPS = 4  # OpenAI's limit, and vLLM's
_MARKER_TOKENS = 16
_WORD = re.compile(r"\s*\w+|\s*[^\w\s]+|\s+")
_SPECIAL_TOKEN = re.compile(r"<[|\uff5c][^\s<>]{1,40}[|\uff5c]>|(</s>|<eos>)\Z")
# A server writes on past the end of a turn if the model's configuration does not list its token.
_TURN_ENDS = ("<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<turn|>", "<|end|>", "<|user|>")

_FAILED = Likelihood(failed=True)
_REMEMBERED_CONTEXTS = 4096


class Relay:
    """It has only the calls that the plan offers, and the broker passes on no others."""

    def __init__(self, server: Server, context: ProgramContext) -> None:
        self.server = server
        server.wait_until_ready()
        window = Window(server, context.context_tokens)
        if "generate" in context.calls:
            self._generator = Generator(server, window, context)
        if "loglikelihood" in context.calls:
            self._scorer = Scorer(server, context.context_tokens)

    def generate(self, requests: list[GenerateRequest]) -> list[Generation]:
        return self._each(self._generator, requests)

    def loglikelihood(self, requests: list[LikelihoodRequest]) -> list[Likelihood]:
        return self._each(self._scorer, requests)

    def _each(self, answer: Callable[[_Request], _Reply], batch: list[_Request]) -> list[_Reply]:
        with ThreadPoolExecutor(self.server.settings.concurrency) as pool:
            return list(pool.map(answer, batch))


class Generator:
    """Gets one reply, to a chat or a raw text, with its thought and its tool calls apart."""

    def __init__(self, server: Server, window: Window, context: ProgramContext) -> None:
        self._window = window
        self._dialect = Dialect(server, window, context)
        self._thinking_tokens = 0 if context.thinking == "off" else context.thinking_tokens

    def __call__(self, request: GenerateRequest) -> Generation:
        try:
            return self._generate(request)
        except TooLong:
            return Generation(stop_reason="too_long")
        except (RequestFailed, ValueError):  # ValueError: a tool's schema is not JSON.
            return Generation(stop_reason="error")

    def _generate(self, request: GenerateRequest) -> Generation:
        """A server's stops would end a thought, so it gets them only while none is expected."""
        path, fields = self._dialect.body(request)
        stops = list(filter(None, request.stop))
        limit = request.max_new_tokens
        if not (self._dialect.may_think or opens_thought(request.text)):
            sent = {"stop": stops[:_MOST_STOPS]} if stops else {}
            reply = self._window.ask(path, fields | sent, limit)
            answer = self._read(request, reply)
            was_cut = bool(stops) or reply.finish_reason == "length"
            is_unclear = was_cut and may_open_thought(reply.written) and not answer.calls
            start = reply
            if is_unclear and not answer.has_thought:
                start = self._window.ask(path, fields, _MARKER_TOKENS)
            if not self._read(request, start).has_thought:
                return self._generation(request, reply, answer)
            if not was_cut:
                return self._within_limits(request, reply, answer)
        reply = self._window.ask(path, fields, limit + self._thinking_tokens)
        return self._within_limits(request, reply, self._read(request, reply))

    def _read(self, request: GenerateRequest, reply: Reply) -> Answer:
        stops = list(filter(None, request.stop))
        if request.messages and CHANNEL not in reply.written:
            stops += _TURN_ENDS
        if reply.reasoning:  # The server has taken the thought out, and left the space after it.
            answer = read_answer(reply.written.lstrip(), False, stops)
            thinking = f"{reply.reasoning.strip()}\n{answer.thinking}".strip()
            return replace(answer, thinking=thinking, has_thought=True, calls=reply.calls)
        opened = self._dialect.opened if request.messages else opens_thought(request.text)
        answer = read_answer(reply.written, opened, stops)
        if answer.is_open:  # A server that knows no thoughts also finds the calls inside one.
            return answer
        is_whole = request.tools and reply.finish_reason != "length"
        return replace(answer, calls=reply.calls or (answer.calls if is_whole else []))

    def _within_limits(self, request: GenerateRequest, reply: Reply, answer: Answer) -> Generation:
        """The server had one limit for the thought and the answer. Each has its own."""
        if self._thinking_tokens:
            if self._exceeds(reply, answer.thinking, self._thinking_tokens):
                return Generation(stop_reason="length", thinking=answer.thinking)
            calls = "".join(str(call["arguments"]) for call in answer.calls)
            if self._exceeds(reply, answer.text + calls, request.max_new_tokens):
                text = first_tokens(answer.text, request.max_new_tokens, self._dialect.length)
                cut = replace(answer, text=text, calls=[])
                return self._generation(request, reply, cut, is_cut=True)
        return self._generation(request, reply, answer)

    def _generation(
        self, request: GenerateRequest, reply: Reply, answer: Answer, is_cut: bool = False
    ) -> Generation:
        text, found = answer.text, answer.calls
        if request.tools and not found:
            text, found = split_calls(text, request.tools, _SPECIAL_TOKEN)
        if self._dialect.shows_special_tokens:
            text = _SPECIAL_TOKEN.sub("", text)
        is_cut |= reply.finish_reason == "length" and not answer.is_stopped
        reason: StopReason = "length" if is_cut else "stop"
        return generation(request, answer.thinking, text, found, reason)

    def _exceeds(self, reply: Reply, part: str, limit: int) -> bool:
        # A token is at least a byte, so most parts need no counting.
        most = min(len(part.encode()), reply.completion_tokens or limit + 1)
        return most > limit and self._dialect.length(part) > limit


def first_tokens(text: str, limit: int, length: Callable[[str], int]) -> str:
    """Whole words come first, because half a word can take more tokens than all of it."""

    def last_to_fit(ends: Sequence[int]) -> int:
        return bisect_right(ends, limit, key=lambda end: length(text[:end])) - 1

    words = [0, *(word.end() for word in _WORD.finditer(text))]
    last = last_to_fit(words)
    kept = words[last]
    if kept < len(text) and length(text[:kept]) < limit:
        kept += last_to_fit(range(kept, words[last + 1]))
    return text[:kept]


class Scorer:
    """Gets one log-likelihood, by having the server echo a text with its log-probabilities."""

    def __init__(self, server: Server, context_tokens: int) -> None:
        self._server = server
        self._context_tokens = context_tokens
        # The options of one question share a context. Offsets into the text are no help in
        # finding its end: servers count a start token's spelling in them.
        self._length = lru_cache(_REMEMBERED_CONTEXTS)(partial(count_tokens, server))
        if not self._echoes_in_step():
            raise Refused(
                "no_loglikelihood",
                "the plan offers loglikelihood, but the server does not give each token of a "
                "prompt its log-probability",
                "Use a server whose /v1/completions supports echo, or take out the call.",
            )

    def __call__(self, request: LikelihoodRequest) -> Likelihood:
        # A space belongs to the token after it, so the context's last spaces join the continuation.
        stem = request.context.rstrip()
        start = "" if stem else self._server.settings.start_text
        try:
            # "a" is one token, so any more are those that the server puts before every text.
            given = self._length(start + stem) if start + stem else self._length("a") - 1
            whole = self._echo(start + request.context + request.continuation)
        except RequestFailed:
            return _FAILED
        fits = whole.prompt_tokens - 1 <= self._context_tokens
        return _summed(whole, given, whole.prompt_tokens) if fits else _FAILED

    def _echoes_in_step(self) -> bool:
        """Some servers ignore `echo`, and some are one token out. Neither reports an error."""
        try:
            reply = self._echo("One, two, three,")
        except RequestFailed:
            return False
        # The token that greedy decoding chose comes right after the prompt, and is the likeliest.
        return _summed(reply, reply.prompt_tokens, reply.prompt_tokens + 1).greedy

    def _echo(self, text: str) -> Reply:
        fields = {"prompt": text, "max_tokens": 1, "temperature": 0, "echo": True, "logprobs": 1}
        return ask(self._server, RAW, fields)


def _summed(reply: Reply, given: int, end: int) -> Likelihood:
    """Scores the tokens from `given` up to `end`. The very first has no probability."""
    if not (0 < given < end and reply.logprobs[:1] == [None]):
        return _FAILED
    values = [value for value in reply.logprobs[given:end] if value is not None]
    best = [max(top.values()) for top in reply.best[given:end] if top]
    if not (len(values) == len(best) == end - given and all(map(math.isfinite, values))):
        return _FAILED
    greedy = all(value >= top for value, top in zip(values, best, strict=True))
    return Likelihood(math.fsum(values), greedy)
