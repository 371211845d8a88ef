"""Answers the broker's calls for replies and log-likelihoods. A request fails alone."""

import inspect
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import transformers

from orchestrator.confined.hugging_face.batches import in_batches, or_none
from orchestrator.confined.hugging_face.folder import ModelFolder
from orchestrator.confined.hugging_face.network import OWN_PROGRAM, build_network, read_config
from orchestrator.confined.program import (
    GenerateRequest,
    Generation,
    Likelihood,
    LikelihoodRequest,
    ProgramContext,
)
from orchestrator.protocol.errors import BadInput, Refused
from owner_client.programs.transformers.codec import Codec
from owner_client.programs.transformers.decoder import Decoder, Job, cache_budget
from owner_client.programs.transformers.forward import Forward
from owner_client.programs.transformers.settings import Settings

_SCORED_TOKENS_PER_BATCH = 4_096  # each can cost a whole vocabulary of logits

_FAILED = Generation(stop_reason="error")


class Engine:
    def __init__(
        self, folder: ModelFolder, settings: Settings, context: ProgramContext, device: str
    ) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise Refused(
                "no_gpu",
                "the plan gives the model program the GPU, but torch finds none",
                "Use a machine with a GPU and a CUDA build of torch, or change the plan.",
            )
        # cuDNN's attention plans anew for each shape, and in decoding each step has a new one.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self.folder, config = folder, read_config(folder)
        self.network, self.unused_tensors = build_network(
            folder, config, _network_class(config), settings.dtype, device
        )
        plain = settings.chat_template == "plain"
        self.codec = Codec(folder, self.network.config, plain, context.thinking)
        if "generate" in context.calls:
            self.codec.template.check()
        self._thinking_tokens = 0 if context.thinking == "off" else context.thinking_tokens
        self._expects_thoughts = self.codec.template.thinks
        self.model_context_tokens = _checked_context(self.network.config, context)
        self._width = context.context_tokens
        self._forward = Forward(self.network)
        self.batch_size = settings.batch_size if self._forward.can_batch else 1
        budget = cache_budget(device, context.memory_mib)
        self._decoder = Decoder(
            self._forward, self.codec.end_ids, self.codec.decode, self.batch_size, budget
        )

    def generate(self, requests: list[GenerateRequest]) -> list[Generation]:
        prepared = [or_none(self._job, request) for request in requests]
        jobs = {n: job for n, job in enumerate(prepared) if job and job.room > 0}
        replies = [Generation(stop_reason="too_long") if job else _FAILED for job in prepared]
        unforeseen = []
        for (n, job), result in zip(jobs.items(), self._decoder(list(jobs.values())), strict=True):
            if result is None:
                replies[n] = _FAILED
            elif result.has_thought and job.thinking_tokens < self._thinking_tokens:
                unforeseen.append(n)
            else:
                parts = requests[n], result.ids, result.reason, job.opened
                replies[n] = or_none(self.codec.reply, *parts) or _FAILED
        if unforeseen:  # the model thinks though its template does not show it
            self._expects_thoughts = True
            again = self.generate([requests[n] for n in unforeseen])
            for n, reply in zip(unforeseen, again, strict=True):
                replies[n] = reply
        return replies

    def loglikelihood(self, requests: list[LikelihoodRequest]) -> list[Likelihood]:
        passes = [or_none(_windows, request, self.codec, self._width) for request in requests]
        jobs = [window for each in passes for window in each or []]
        score, most = partial(_score_windows, self._forward), _SCORED_TOKENS_PER_BATCH
        scores = iter(in_batches(score, jobs, self.batch_size, lambda w: len(w.ids), most))
        return [
            Likelihood(failed=True) if each is None else _combined([next(scores) for _ in each])
            for each in passes
        ]

    def _job(self, request: GenerateRequest) -> Job:
        ids = self.codec.encode_request(request)
        self._forward.check_ids([ids])
        opened = self.codec.opens_thought(ids)
        # Memory set aside for thoughts makes batches smaller, so it waits for a sign of one.
        thinking_tokens = self._thinking_tokens if opened or self._expects_thoughts else 0
        return Job(
            ids,
            request.temperature,
            request.seed,
            request.max_new_tokens,
            thinking_tokens,
            room=self._width - len(ids),
            stops=self.codec.stops(request),
            opened=opened,
            # A model whose template writes the opening tag has never learnt to write it.
            may_be_open=not request.messages and self.codec.template.opens_thought,
        )


def _checked_context(config: Any, context: ProgramContext) -> int | None:
    """The longest text that the model declares it can read, if it declares one."""
    config = config.get_text_config()
    limit: int | None = getattr(config, "max_position_embeddings", None) or getattr(
        config, "max_seq_len", None
    )
    if limit is not None and limit < context.context_tokens:
        raise BadInput(
            "context_too_short",
            f"the plan promises {context.context_tokens} tokens of context; the model has {limit}",
            f"Lower the plan's context_tokens to {limit}.",
        )
    return limit


def _network_class(config: Any) -> Any:
    found = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    if (
        found is None
        or config.is_encoder_decoder
        or (masked and not getattr(config, "is_decoder", False))
        or "cache" not in inspect.signature(found.forward).parameters
    ):
        raise BadInput(
            "unsupported_model",
            "the model is not a decoder-only language model that stock:transformers can drive",
            OWN_PROGRAM,
        )
    return found


@dataclass(frozen=True)
class _Window:
    """Tokens of which the last `scored` count. The network reads all but the very last."""

    ids: list[int]
    scored: int


def _windows(request: LikelihoodRequest, codec: Codec, width: int) -> list[_Window] | None:
    """The passes that score this request, or None if it does not fit. Nothing is cut off."""
    # A space belongs to the token after it, so the context's last spaces join the continuation.
    stem = request.context.rstrip()
    rest = request.context[len(stem) :] + request.continuation
    context, ids = codec.encode_start(stem), codec.encode_start(stem + rest)
    if not stem or ids[: len(context)] != context:
        ids = context + codec.encode(rest)
    if not request.rolling and len(ids) - 1 > width:
        return None
    # Each token is scored once. A short last window reaches back for as much context as fits.
    spans = (
        (start, min(start + width, len(ids))) for start in range(len(context), len(ids), width)
    )
    return [_Window(ids[max(0, end - width - 1) : end], end - start) for start, end in spans]


@torch.inference_mode()
def _score_windows(forward: Forward, batch: list[_Window]) -> list[Likelihood]:
    forward.check_ids([window.ids for window in batch])
    ids, mask = forward.pad([window.ids[:-1] for window in batch])
    logits = forward.last_logits(ids, mask, max(window.scored for window in batch))
    return [_score(window, row) for window, row in zip(batch, logits, strict=True)]


def _score(window: _Window, logits: torch.Tensor) -> Likelihood:
    logprobs = logits[-window.scored :].float().log_softmax(-1)
    targets = torch.tensor(window.ids[-window.scored :], device=logits.device)
    total = float(logprobs.gather(1, targets[:, None]).double().sum())
    return Likelihood(total, greedy=bool((logprobs.argmax(-1) == targets).all()))


def _combined(parts: list[Likelihood | None]) -> Likelihood:
    scored = [part for part in parts if part is not None]
    total = math.fsum(part.logprob for part in scored)
    if len(scored) < len(parts) or not math.isfinite(total):
        return Likelihood(failed=True)
    return Likelihood(total, greedy=all(part.greedy for part in scored))
