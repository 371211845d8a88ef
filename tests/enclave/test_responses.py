import random

import pytest

from enclave.run.responses import Responses
from orchestrator.protocol.generated import broker_pb2 as pb
from orchestrator.protocol.parties import Role
from orchestrator.protocol.release import Release
from orchestrator.protocol.view import Reply, View


def released(positions, cap, **more):
    metrics = ({"name": "grade", "labels": ("good",)},)
    release = Release.model_validate({"metrics": metrics, "responses_bytes": cap, **more})
    responses = Responses(release)
    for turn, position in enumerate(positions):
        reply = pb.Generation(text=f"turn {turn:03}", stop_reason="stop", thinking="hmm")
        responses.keep([(position, f"q{position:03}")], pb.Generations(items=[reply]))
    assert len(responses.lines()) <= cap
    return View(release, Role.EVALUATOR, b"", (), responses.lines())


def test_replies_are_in_the_benchmarks_order_and_name_their_items():
    view = released([2, 1, 3, 1], 1000)
    assert [(reply.item, reply.text) for reply in view.replies] == [
        ("q001", "turn 001"),
        ("q001", "turn 003"),
        ("q002", "turn 000"),
        ("q003", "turn 002"),
    ]
    assert view.replies_omitted == 0


@pytest.mark.parametrize("seed", range(5))
def test_the_cap_keeps_the_first_items_and_counts_the_rest(seed):
    view = released(random.Random(seed).sample(range(1, 101), 100), 400)
    assert [reply.item for reply in view.replies] == [f"q{n:03}" for n in range(1, 13)]
    assert view.replies_omitted == 88


@pytest.mark.parametrize(("cap", "omitted"), [(0, None), (1, None), (2, 3), (20, 3)])
def test_a_cap_with_no_room_for_a_reply_is_kept_to(cap, omitted):
    view = released([1, 2, 3], cap)
    assert (view.replies, view.replies_omitted) == ([], omitted)


@pytest.mark.parametrize(
    ("to", "thinking"), [((), ""), (("arbiter",), ""), (("evaluator",), "hmm")]
)
def test_a_thought_is_released_only_by_name(to, thinking):
    assert released([1], 100, thinking_to=to).replies == [
        Reply("q001", "turn 000", "stop", thinking)
    ]
