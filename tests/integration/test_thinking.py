"""An owner's program returns plain text, and its thoughts still stay apart and stay inside."""

import pytest

from enclave.runner.model import Thoughts
from orchestrator.confined.program import Generation
from orchestrator.protocol.transcript import transcript_context
from orchestrator.receipt.verification import read_receipt
from orchestrator.storage.keys import read_private_key, seal_key_of

THINKER = """
    class Model:
        def generate(self, requests):
            assert not any(request.item or request.position for request in requests)
            return ["<think>a private musing</think>\\n\\nNantes" for _ in requests]

    def load(weights_dir):
        return Model()
"""
TWO_TURNS = """
    from orchestrator import GenerateRequest, Message

    def evaluate(model, data_dir):
        chat = (Message("user", "Which city?"),)
        (first,) = model.generate([GenerateRequest(chat, item="cities-7", position=7)])
        chat += (Message("assistant", first.text, thinking=first.thinking), Message("user", "So?"))
        model.generate([GenerateRequest(chat, item="cities-7", position=7)])
        return {"accuracy": (first.text, first.thinking) == ("Nantes", "a private musing")}
"""


@pytest.mark.parametrize("to", [[], ["evaluator"], ["arbiter"]])
def test_a_thought_reaches_the_scorer_and_leaves_only_to_whom_the_plan_names(new_world, to):
    world = new_world(
        with_arbiter=True,
        release={"responses_bytes": 1000, "thinking_to": to},
        alerts={"transcript_bytes": 65_536},
    )
    result = world.use_programs(THINKER, TWO_TURNS).evaluate()
    assert result.metrics == {"accuracy": 1}
    assert [(reply.item, reply.text) for reply in result.replies] == [("cities-7", "Nantes")] * 2
    assert ("musing" in result.view.read_text()) == ("evaluator" in to)
    context = transcript_context(world.plan.digest, read_receipt(result.receipt).instance_key)
    key = seal_key_of(read_private_key(world.keys["arbiter"], None))
    transcript = key.open(result.transcript.read_bytes(), context)
    assert b"Nantes" in transcript
    assert (b"musing" in transcript) == ("arbiter" in to)


def test_where_the_template_opens_each_thought_a_reply_with_no_tag_never_finished_one():
    closed = ["Lyon? No.</think>Nantes"] * 3
    *_, ended, cut = Thoughts().split([*closed, "Perhaps Lyon", Generation("Lyon, or", "length")])
    assert ended.is_unfinished_thought and cut.is_unfinished_thought


def test_a_few_stray_closing_tags_do_not_turn_other_replies_into_thoughts():
    replies = Thoughts().split(["Hm.</think>Nantes"] * 3 + ["Lyon"] * 4)
    assert [reply.text for reply in replies] == ["Nantes"] * 3 + ["Lyon"] * 4
