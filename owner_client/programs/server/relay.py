"""Answers the broker's batches with concurrent requests, which the server batches for itself."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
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
from owner_client.chat.replies import Answer, generation, read_answer, split_calls
from owner_client.programs.server.completions import RAW, Completions, Reply, TooLong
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


class Relay:
    """It has only the calls that the plan offers, and the broker passes on no others."""

    def __init__(self, server: Server, context: ProgramContext) -> None:
        self.server = server
        server.wait_until_ready()
        completions = Completions(server, context)
        if "generate" in context.calls:
            self._generator = Generator(completions)
        if "loglikelihood" in context.calls:
            self._scorer = Scorer(completions)

    def generate(self, requests: list[GenerateRequest]) -> list[Generation]:
        return self._each(self._generator, requests)

    def loglikelihood(self, requests: list[LikelihoodRequest]) -> list[Likelihood]:
        return self._each(self._scorer, requests)

    def _each(self, answer: Callable[[_Request], _Reply], batch: list[_Request]) -> list[_Reply]:
        with ThreadPoolExecutor(self.server.settings.concurrency) as pool:
            return list(pool.map(answer, batch))


class Generator:
    """Gets one reply, to a chat or a raw text, with its thought and its tool calls apart."""

    def __init__(self, completions: Completions) -> None:
        self._ask, self._length = completions.within_context, completions.length
        self._dialect = Dialect(completions)
        context = completions.context
        self._thinking_tokens = 0 if context.thinking == "off" else context.thinking_tokens

    def __call__(self, request: GenerateRequest) -> Generation:
        try:
            return self._generation(request, *self._reply(request))
        except TooLong:
            return Generation(stop_reason="too_long")
        except (RequestFailed, ValueError):  # ValueError: a tool's schema is not JSON.
            return Generation(stop_reason="error")

    def _reply(self, request: GenerateRequest) -> tuple[Reply, bool]:
        """The server's reply, and whether its limit left room for a thought.

        A server's stops would end a thought, so it gets them only while none is expected.
        """
        path, fields = self._dialect.body(request)
        stops = list(filter(None, request.stop))
        limit = request.max_new_tokens
        if not (self._dialect.may_think or opens_thought(request.text)):
            sent = {"stop": stops[:_MOST_STOPS]} if stops else {}
            reply = self._ask(path, fields | sent, limit)
            if not (stops or reply.finish_reason == "length"):
                return reply, False
            answer = self._read(request, reply)
            # A stop or the limit may have cut a thought's opening marker in half.
            if may_open_thought(reply.written) and not (answer.has_thought or answer.calls):
                answer = self._read(request, self._ask(path, fields, _MARKER_TOKENS))
            if not answer.has_thought:
                return reply, False
        return self._ask(path, fields, limit + self._thinking_tokens), True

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

    def _generation(self, request: GenerateRequest, reply: Reply, had_room: bool) -> Generation:
        answer = self._read(request, reply)
        text, found = answer.text, answer.calls
        is_cut = reply.finish_reason == "length" and not answer.is_stopped
        # The server had one limit for the thought and the answer. Each has its own.
        if self._thinking_tokens and (had_room or answer.has_thought):
            if self._exceeds(reply, answer.thinking, self._thinking_tokens):
                return Generation(stop_reason="length", thinking=answer.thinking)
            arguments = "".join(str(call["arguments"]) for call in found)
            if self._exceeds(reply, text + arguments, request.max_new_tokens):
                text = first_tokens(text, request.max_new_tokens, self._length)
                found, is_cut = [], True
        if request.tools and not found:
            text, found = split_calls(text, request.tools, _SPECIAL_TOKEN)
        if "skip_special_tokens" in self._dialect.extensions:
            text = _SPECIAL_TOKEN.sub("", text)
        return generation(request, answer.thinking, text, found, "length" if is_cut else "stop")

    def _exceeds(self, reply: Reply, part: str, limit: int) -> bool:
        # A token is at least a byte, so most parts need no counting.
        most = min(len(part.encode()), reply.completion_tokens or limit + 1)
        return most > limit and self._length(part) > limit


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

    def __init__(self, completions: Completions) -> None:
        self._completions = completions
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
        start = "" if stem else self._completions.server.settings.start_text
        try:
            # Offsets into the text are no help: servers count a start token's spelling in them.
            given = self._completions.count_tokens(start + stem)
            whole = self._echo(start + request.context + request.continuation)
        except RequestFailed:
            return _FAILED
        fits = whole.prompt_tokens - 1 <= self._completions.context.context_tokens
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
        return self._completions.ask(RAW, fields)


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
