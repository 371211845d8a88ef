"""The arbiter reads and re-scores a run of a reasoning model, with its thoughts or without them."""

import json

import pytest

from orchestrator.ledger.cases.arbiter import (
    Replay,
    RunTranscript,
    open_transcript,
    readable_lines,
    rescore,
)
from orchestrator.protocol.generated import broker_pb2 as pb
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.transcript import WITHHELD_THOUGHT, Summary
from orchestrator.receipt.verification import read_receipt
from orchestrator.storage.keys import read_private_key

THINKER = """
    class Model:
        def generate(self, requests):
            return ["<think>Lyon?</think>Nantes", "<think>Nantes?</think>Lyon", "<think>Nantes, or"]

    def load(weights_dir):
        return Model()
"""
# Three items have the same text, so only their names tell the replies apart.
SCORER = """
    from orchestrator import GenerateRequest, Message

    ANSWERS = {"a": "Nantes", "b": "Lyon", "c": "Nantes"}

    def evaluate(model, data_dir):
        chat, items = (Message("user", "Which city?"),), ORDER
        requests = [GenerateRequest(chat, item=i, position=ord(i) - 96) for i in items]
        replies = dict(zip(items, model.generate(requests)))
        answered = {i: reply for i, reply in replies.items() if not reply.is_unfinished_thought}
        return {"accuracy": sum(r.text == ANSWERS[i] for i, r in answered.items()) / len(answered)}
"""


@pytest.mark.parametrize("to", [[], ["arbiter"]])
def test_the_arbiter_finds_the_runs_score_and_sees_each_item(new_world, to):
    world = new_world(
        with_arbiter=True, release={"thinking_to": to}, alerts={"transcript_bytes": 65_536}
    )
    result = world.use_programs(THINKER, SCORER.replace("ORDER", '"abc"')).evaluate()
    key = read_private_key(world.keys["arbiter"], None)
    transcript = open_transcript(result.transcript, read_receipt(result.receipt), key)
    own = world.write("arbiters.py", SCORER.replace("ORDER", '"cba"'))
    found = rescore(world.plan, transcript, world.prompts, str(own), {})
    assert (found.found, found.agrees) == ({"accuracy": 1}, True)
    unsure = SCORER.replace("ORDER", '"abc"').replace("/ len(answered)", '* float("nan")')
    own = world.write("unsure.py", unsure)
    assert rescore(world.plan, transcript, world.prompts, str(own), {}).agrees is False
    second = [*map(json.loads, readable_lines(transcript))][1]
    assert (second["request"]["item"], second["request"]["position"]) == ("b", 2)
    thought = "Nantes?" if to else WITHHELD_THOUGHT
    assert (second["reply"]["text"], second["reply"]["thinking"]) == ("Lyon", thought)


def test_a_thought_in_a_version_1_transcript_is_not_marked_as_the_reply():
    summary = Summary(
        version=1, outcome=Outcome.COMPLETED, reason=None, cause="", symbols=(), complete=True
    )
    call, reply = pb.Frame(), pb.Frame()
    call.generate.items.add().messages.add(role="user", content="Which city?")
    reply.generations.items.add(text="<think>Nantes?</think>Lyon", stop_reason="stop")
    (found,) = Replay(RunTranscript(summary, (call, reply))).generate(["Which city?"])
    assert (found.text, found.thinking) == ("Lyon", "Nantes?")
