"""Answers the broker's calls. A request that cannot be answered fails alone."""

from functools import partial
from typing import Any

import torch
import transformers

from orchestrator.confined.program import (
    GenerateRequest,
    Generation,
    Likelihood,
    LikelihoodRequest,
    ProgramContext,
)
from orchestrator.protocol.errors import BadInput, Refused
from owner_client.programs.transformers.allowance import Limits
from owner_client.programs.transformers.batching import attempt, run_batched
from owner_client.programs.transformers.codec import Codec
from owner_client.programs.transformers.decoding import Decoder, Prompted, cache_budget
from owner_client.programs.transformers.folder import ModelFolder, read_json
from owner_client.programs.transformers.forward import Forward
from owner_client.programs.transformers.likelihood import combined, score_windows, windows
from owner_client.programs.transformers.network import build_network
from owner_client.programs.transformers.settings import Settings

MAX_SCORED_TOKENS_PER_BATCH = 4_096  # each can cost a whole vocabulary of logits

_FAILED = Generation(stop_reason="error")


class Engine:
    def __init__(
        self, folder: ModelFolder, settings: Settings, context: ProgramContext, device: str
    ) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        if device == "cuda" and not torch.cuda.is_available():
            raise Refused(
                "no_gpu",
                "the plan gives the model program the GPU, but torch finds none",
                "Use a machine with a GPU and a CUDA build of torch, or change the plan.",
            )
        # cuDNN's attention plans anew for each shape, and in decoding each step has a new one.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self.network, self.unused_tensors = build_network(folder, settings.dtype, device)
        self.codec = Codec(
            folder.tokenizer,
            _listed_ends(folder, self.network.config),
            plain=settings.chat_template == "plain",
            thinking=context.thinking,
        )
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
        prepared = [attempt(self._prompted, request) for request in requests]
        jobs = {n: job for n, job in enumerate(prepared) if job and job.limits.room > 0}
        replies = [Generation(stop_reason="too_long") if job else _FAILED for job in prepared]
        unforeseen = []
        for (n, job), result in zip(jobs.items(), self._decoder(list(jobs.values())), strict=True):
            if result and result.has_thought and job.limits.thinking_tokens < self._thinking_tokens:
                unforeseen.append(n)
            elif result:
                parts = requests[n], result.ids, result.reason, job.limits.opened
                replies[n] = attempt(self.codec.reply, *parts) or _FAILED
            else:
                replies[n] = _FAILED
        if unforeseen:  # the model thinks though its template does not show it
            self._expects_thoughts = True
            again = self.generate([requests[n] for n in unforeseen])
            for n, reply in zip(unforeseen, again, strict=True):
                replies[n] = reply
        return replies

    def loglikelihood(self, requests: list[LikelihoodRequest]) -> list[Likelihood]:
        passes = [attempt(windows, request, self.codec, self._width) for request in requests]
        jobs = [window for each in passes for window in each or []]
        score = partial(score_windows, self._forward)
        scores = iter(run_batched(score, jobs, self.batch_size, MAX_SCORED_TOKENS_PER_BATCH))
        return [
            Likelihood(failed=True) if each is None else combined([next(scores) for _ in each])
            for each in passes
        ]

    def _prompted(self, request: GenerateRequest) -> Prompted:
        ids = self.codec.encode_request(request)
        self._forward.check_ids([ids])
        opened = self.codec.opens_thought(ids)
        # Memory set aside for thoughts makes batches smaller, so it waits for a sign of one.
        thinking_tokens = self._thinking_tokens if opened or self._expects_thoughts else 0
        room, stops = self._width - len(ids), self.codec.stops(request)
        # A model whose template writes the opening tag has never learnt to write it.
        may_be_open = not request.messages and self.codec.template.opens_thought
        limits = Limits(request.max_new_tokens, thinking_tokens, room, stops, opened, may_be_open)
        return Prompted(ids, limits, request.temperature, request.seed)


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


def _listed_ends(folder: ModelFolder, config: Any) -> set[int]:
    """Chat models often end a turn with a token that only one of these places lists."""
    listed = [getattr(config.get_text_config(), "eos_token_id", None)]
    if (file := folder.base / "generation_config.json").exists():
        listed.append(read_json(file).get("eos_token_id"))
    groups = [each if isinstance(each, list) else [each] for each in listed]
    return {token for group in groups for token in group if isinstance(token, int)}
