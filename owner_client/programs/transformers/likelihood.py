"""Log-likelihoods of given text."""

import math
from dataclasses import dataclass

import torch

from orchestrator.confined.program import Likelihood, LikelihoodRequest
from owner_client.programs.transformers.codec import Codec
from owner_client.programs.transformers.forward import Forward


@dataclass(frozen=True)
class Window:
    """Tokens of which the last `scored` count. The network reads all but the very last."""

    ids: list[int]
    scored: int


def windows(request: LikelihoodRequest, codec: Codec, width: int) -> list[Window] | None:
    """The passes that score this request, or None if it does not fit. Nothing is cut off."""
    context, continuation = _tokens(request, codec)
    ids = context + continuation
    if not request.rolling and len(ids) - 1 > width:
        return None
    # Each token is scored once. A short last window reaches back for as much context as fits.
    spans = (
        (start, min(start + width, len(ids))) for start in range(len(context), len(ids), width)
    )
    return [Window(ids[max(0, end - width - 1) : end], end - start) for start, end in spans]


def _tokens(request: LikelihoodRequest, codec: Codec) -> tuple[list[int], list[int]]:
    # A space belongs to the token after it, so the context's last spaces join the continuation.
    stem = request.context.rstrip()
    rest = request.context[len(stem) :] + request.continuation
    context = codec.encode_start(stem)
    whole = codec.encode_start(stem + rest)
    if stem and whole[: len(context)] == context:
        return context, whole[len(context) :]
    return context, codec.encode(rest)


@torch.inference_mode()
def score_windows(forward: Forward, batch: list[Window]) -> list[Likelihood]:
    forward.check_ids([window.ids for window in batch])
    ids, mask = forward.pad([window.ids[:-1] for window in batch])
    logits = forward.last_logits(ids, mask, max(window.scored for window in batch))
    return [_score(window, row) for window, row in zip(batch, logits, strict=True)]


def _score(window: Window, logits: torch.Tensor) -> Likelihood:
    logprobs = logits[-window.scored :].float().log_softmax(-1)
    targets = torch.tensor(window.ids[-window.scored :], device=logits.device)
    total = float(logprobs.gather(1, targets[:, None]).double().sum())
    return Likelihood(total, greedy=bool((logprobs.argmax(-1) == targets).all()))


def combined(parts: list[Likelihood | None]) -> Likelihood:
    scored = [part for part in parts if part is not None]
    total = math.fsum(part.logprob for part in scored)
    if len(scored) < len(parts) or not math.isfinite(total):
        return Likelihood(failed=True)
    return Likelihood(total, greedy=all(part.greedy for part in scored))
