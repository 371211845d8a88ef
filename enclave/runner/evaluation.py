"""Runs an evaluation program against the broker."""

import gc
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

from enclave.run.channel import Channel, count_fields
from enclave.runner import wire
from enclave.runner.entry import Reporter, load_entry_point, open_asset
from orchestrator.confined.program import (
    Generation,
    Likelihood,
    LikelihoodRequest,
    ProgramContext,
    Prompt,
    as_request,
)
from orchestrator.protocol import limits
from orchestrator.protocol.generated import broker_pb2 as pb
from orchestrator.protocol.outcomes import Cause

_SHORT_ITEM_BYTES = 512
# The replies to one batch travel together, and protobuf cannot hold more than 2 GiB.
_REPLY_TOKENS_IN_A_BATCH = 2**25
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000

_Answer = TypeVar("_Answer")
_Item = TypeVar("_Item", pb.GenerateRequest, pb.LikelihoodRequest)


def _packed(prompt: Prompt, max_new_tokens: int) -> pb.GenerateRequest:
    request = wire.pack_request(as_request(prompt))
    request.max_new_tokens = request.max_new_tokens or max_new_tokens
    return request


def _share_of_a_frame(item: _Item) -> float:
    data = item.SerializeToString()
    # Counting is slow, and a field takes at least two bytes.
    is_short = len(data) <= _SHORT_ITEM_BYTES
    fields = len(data) / 2 if is_short else count_fields(data, item.DESCRIPTOR)
    return max(len(data) / limits.FRAME_BYTES, fields / limits.FRAME_FIELDS)


class BrokeredModel:
    """The `Model` that `evaluate` receives. Threads may share it."""

    def __init__(self, broker: Channel, max_batch: int) -> None:
        self._broker = broker
        self._max_batch = max_batch
        self._lock = threading.Lock()

    def generate(self, prompts: Sequence[Prompt], *, max_new_tokens: int = 0) -> list[Generation]:
        if isinstance(prompts, str):
            raise TypeError("generate takes a list of prompts, not one string")
        items = (_packed(prompt, max_new_tokens) for prompt in prompts)
        calls = (pb.Frame(generate=pb.GenerateCall(items=batch)) for batch in self._batches(items))
        return self._ask(calls, lambda reply: map(wire.unpack_generation, reply.generations.items))

    def loglikelihood(
        self, requests: Sequence[LikelihoodRequest | tuple[str, str]]
    ) -> list[Likelihood]:
        full = (r if isinstance(r, LikelihoodRequest) else LikelihoodRequest(*r) for r in requests)
        batches = self._batches(map(wire.pack_likelihood_request, full))
        calls = (pb.Frame(loglikelihood=pb.LikelihoodCall(items=batch)) for batch in batches)
        return self._ask(calls, lambda reply: map(wire.unpack_likelihood, reply.likelihoods.items))

    def report_progress(self, done: int, total: int) -> None:
        self.tell(pb.Frame(progress=pb.Progress(done=done, total=total)))

    def tell(self, frame: pb.Frame) -> None:
        """For the runner: send a frame that gets no reply."""
        with self._lock:
            self._broker.send(frame)

    def alert(self, reason: str, detail: str = "") -> NoReturn:
        shown = detail[: limits.ALERT_DETAIL_CHARACTERS].encode(errors="replace").decode()
        with self._lock:
            self._broker.send(pb.Frame(alert=pb.Alert(reason=reason, detail=shown)))
            self._broker.receive()
        raise AssertionError("the broker answers an alert by killing the program")

    def _ask(
        self, calls: Iterator[pb.Frame], unpack: Callable[[pb.Frame], Iterable[_Answer]]
    ) -> list[_Answer]:
        """While the model works on a call, the last reply is unpacked and the next call packed."""
        answers: list[_Answer] = []
        call, reply = next(calls, None), pb.Frame()
        while call is not None:
            with self._lock:
                self._broker.send(call)
                try:
                    answers += unpack(reply)
                    call = next(calls, None)
                finally:  # Or a bad prompt would leave this reply to answer a later call.
                    reply = self._broker.receive()
        return [*answers, *unpack(reply)]

    def _batches(self, items: Iterable[_Item]) -> Iterator[list[_Item]]:
        batch: list[_Item] = []
        filled = 0.0
        for item in items:
            share = _share_of_a_frame(item)
            if len(batch) == self._max_batch or (batch and filled + share > 0.5):
                yield batch
                batch, filled = [], 0
            batch.append(item)
            filled += share
        if batch:
            yield batch


def _score(name: str, value: Any) -> pb.Score:
    if isinstance(value, str):
        return pb.Score(name=name, label=value)
    try:
        return pb.Score(name=name, number=float(value))
    except (TypeError, ValueError, OverflowError):
        return pb.Score(name=name)


def run(channel: int, source: str, asset: str) -> None:
    # By default, reading a large benchmark spends a fifth of its time looking for garbage.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    broker = Channel(socket.socket(fileno=channel))
    context = ProgramContext.current()
    fitting = _REPLY_TOKENS_IN_A_BATCH // (context.max_new_tokens + context.thinking_tokens)
    model = BrokeredModel(broker, min(context.max_batch, fitting or 1))
    with Reporter(model.tell) as reporter:
        data_dir = open_asset(asset)
        evaluate = load_entry_point(source, "evaluate")
        reporter.stage = Cause.WHILE_EVALUATING
        scores = evaluate(model, data_dir)
        reporter.stage = Cause.BAD_REPLY
        if not isinstance(scores, Mapping):
            raise TypeError("evaluate must return a dict of names and numbers")
        items = [_score(str(name), value) for name, value in scores.items()]
        broker.send(pb.Frame(scores=pb.Scores(items=items)))
