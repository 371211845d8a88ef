"""Log-likelihoods from a server that echoes a prompt with each token's log-probability."""

import math
from functools import lru_cache, partial

from orchestrator.confined.program import Likelihood, LikelihoodRequest
from orchestrator.protocol.errors import Refused
from owner_client.programs.server.process import RequestFailed, Server
from owner_client.programs.server.replies import Reply, ask, count_tokens

_FAILED = Likelihood(failed=True)
_REMEMBERED_CONTEXTS = 4096


class Scorer:
    def __init__(self, server: Server, context_tokens: int, start_text: str) -> None:
        self._server = server
        self._context_tokens = context_tokens
        self._start_text = start_text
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
        start = "" if stem else self._start_text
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
        return ask(self._server, "/v1/completions", fields)


def _summed(reply: Reply, given: int, end: int) -> Likelihood:
    """Scores the tokens from `given` up to `end`. The very first has no probability."""
    logprobs = reply.choice.logprobs
    if not (logprobs and 0 < given < end and logprobs.token_logprobs[:1] == [None]):
        return _FAILED
    values = [value for value in logprobs.token_logprobs[given:end] if value is not None]
    best = [max(top.values()) for top in logprobs.top_logprobs[given:end] if top]
    if not (len(values) == len(best) == end - given and all(map(math.isfinite, values))):
        return _FAILED
    greedy = all(value >= top for value, top in zip(values, best, strict=True))
    return Likelihood(math.fsum(values), greedy)
