"""Serves the broker's calls from a model program."""

import socket
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from enclave.run.channel import Channel
from enclave.runner import wire
from enclave.runner.entry import Reporter, load_entry_point, open_asset
from orchestrator.confined.program import Generation
from orchestrator.confined.thinking import closes_unopened_thought, split_thinking
from orchestrator.protocol.generated import broker_pb2 as pb
from orchestrator.protocol.outcomes import Cause

# Fewer replies than this that close a thought which they did not open could be chance.
_SIGNS_OF_A_TEMPLATE = 3


class Thoughts:
    """Takes the thought out of replies whose program returned it as text.

    Where the template writes the opening tag, a thought that never closes has no tag at all. Only
    the model's other replies show that it is one.
    """

    def __init__(self) -> None:
        self._finished = self._unopened = 0

    def split(self, returned: Iterable[Generation | str]) -> list[Generation]:
        replies = [Generation(each) if isinstance(each, str) else each for each in returned]
        finished = [each.text for each in replies if each.stop_reason == "stop"]
        self._finished += len(finished)
        self._unopened += sum(map(closes_unopened_thought, finished))
        opened = self._unopened >= _SIGNS_OF_A_TEMPLATE and 2 * self._unopened > self._finished
        return [_without_thought(reply, opened) for reply in replies]


def _without_thought(reply: Generation, opened: bool) -> Generation:
    thinking, text, _ = split_thinking(reply.text, opened and not reply.thinking)
    if text == reply.text:
        return reply
    return replace(reply, text=text, thinking="\n".join(filter(None, [reply.thinking, thinking])))


def run(channel: int, source: str, asset: str) -> None:
    broker, thoughts = Channel(socket.socket(fileno=channel)), Thoughts()
    with Reporter(broker.send) as reporter:
        weights_dir = open_asset(asset)
        model = load_entry_point(source, "load")(weights_dir)
        broker.send(pb.Frame(ready=pb.Ready()))
        while True:
            reporter.stage = Cause.WHILE_ANSWERING
            call = broker.receive()
            if call.HasField("generate"):
                replies = _drawn(model.generate([*map(wire.unpack_request, call.generate.items)]))
                reporter.stage = Cause.BAD_REPLY
                packed = map(wire.pack_generation, thoughts.split(replies))
                broker.send(pb.Frame(generations=pb.Generations(items=packed)))
            else:
                requests = [*map(wire.unpack_likelihood_request, call.loglikelihood.items)]
                scores = _drawn(model.loglikelihood(requests))
                reporter.stage = Cause.BAD_REPLY
                scored = pb.Likelihoods(items=map(wire.pack_likelihood, scores))
                broker.send(pb.Frame(likelihoods=scored))


def _drawn(returned: Any) -> Any:
    """A generator does its work, and so fails, only when it is read."""
    return list(returned) if isinstance(returned, Iterator) else returned
