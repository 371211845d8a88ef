"""Serves the broker's calls from a model program."""

import socket

from enclave.channel import Channel
from enclave.runner import wire
from enclave.runner.entry import load_entry_point
from enclave.runner.syftbox import open_asset
from orchestrator.protocol.generated import broker_pb2 as pb


def run(channel: int, source: str, asset: str) -> None:
    broker = Channel(socket.socket(fileno=channel))
    weights_dir = open_asset(asset)
    model = load_entry_point(source, "load")(weights_dir)
    broker.send(pb.Frame(ready=pb.Ready()))
    while True:
        call = broker.receive()
        if call.HasField("generate"):
            replies = model.generate([wire.unpack_request(each) for each in call.generate.items])
            generations = pb.Generations(items=map(wire.pack_generation, replies))
            broker.send(pb.Frame(generations=generations))
        else:
            requests = [wire.unpack_likelihood_request(each) for each in call.loglikelihood.items]
            scored = pb.Likelihoods(items=map(wire.pack_likelihood, model.loglikelihood(requests)))
            broker.send(pb.Frame(likelihoods=scored))
