import random

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from enclave.run.gate import Ending, Responses, views_of
from orchestrator.protocol.generated import broker_pb2 as pb
from orchestrator.protocol.outcomes import Cause, Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.release import Metric, Range, Release, Reply
from orchestrator.protocol.signatures import public_key_text
from orchestrator.receipt.view import OpenedView
from tests.support import plan_from, plan_table

RELEASE = Release(
    metrics=(
        Metric(name="score", range=Range(min="0", max="1", step="0.25")),
        Metric(name="verdict", labels=("pass", "fail"), to=tuple(Role)),
    ),
    responses_bytes=16,
)
KEYS = [public_key_text(Ed25519PrivateKey.generate().public_key()) for _ in range(2)]
PLAN = plan_from(plan_table(*KEYS)).model_copy(update={"release": RELEASE})
SCORES = st.dictionaries(
    st.sampled_from(["score", "verdict"]) | st.text(),
    st.none() | st.floats() | st.text() | st.just("pass"),
)


@settings(derandomize=True, deadline=None)
@given(SCORES, st.binary(max_size=16))
def test_any_scores_give_grid_symbols_at_a_fixed_length(scores, responses):
    views = views_of(Ending(Outcome.COMPLETED, scores=scores, response_lines=responses), PLAN)
    score, verdict = views[Role.EVALUATOR].symbols
    assert score in range(6) and verdict in range(3)
    assert views[Role.OWNER].symbols == (verdict,)
    assert [len(views[role].encode()) for role in Role] == [32 + 4 + 32, 32 + 8 + 16 + 32]


@pytest.mark.parametrize("outcome", Outcome)
def test_only_a_completed_run_releases_anything(outcome):
    view = views_of(Ending(outcome, scores={"score": 0.3}, response_lines=b'"hi"\n'), PLAN)[
        Role.EVALUATOR
    ]
    released = (0.25, ["hi"]) if outcome is Outcome.COMPLETED else (None, [])
    view = OpenedView.decode(view.release, view.party, view.encode())
    assert (view.metrics["score"], [reply.text for reply in view.replies]) == released


def test_every_view_has_a_salt_of_its_own():
    views = [views_of(Ending(Outcome.COMPLETED), PLAN) for _ in range(2)]
    assert len({view.salt for each in views for view in each.values()}) == 4


def test_views_are_keyed_by_the_plans_own_ids(new_world):
    plan = new_world(ids=True).plan
    views = views_of(Ending(Outcome.MODEL_OVER_BUDGET, cause=Cause.THREADS), plan)
    assert {name: view.cause for name, view in views.items()} == {"acme": "threads", "aisi": ""}


@pytest.mark.parametrize("outcome", Outcome)
def test_a_cause_goes_to_the_failed_programs_own_party_alone(outcome):
    ending = Ending(outcome, cause=Cause.THREADS)
    told = {role for role, view in views_of(ending, PLAN).items() if view.cause}
    side = outcome.partition("_")[0]
    assert told == {"model": {Role.OWNER}, "evaluation": {Role.EVALUATOR}}.get(side, set())
    older = views_of(ending, PLAN.model_copy(update={"version": 1}))
    assert [len(older[role].encode()) for role in Role] == [32 + 4, 32 + 8 + 16]


def released(positions, cap, **more):
    metrics = ({"name": "grade", "labels": ("good",)},)
    release = Release.model_validate({"metrics": metrics, "responses_bytes": cap, **more})
    responses = Responses(release)
    for turn, position in enumerate(positions):
        reply = pb.Generation(text=f"turn {turn:03}", stop_reason="stop", thinking="hmm")
        responses.keep([(position, f"q{position:03}")], pb.Generations(items=[reply]))
    assert len(responses.lines()) <= cap
    return OpenedView(release, PLAN.evaluation.party, b"", (), responses.lines())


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
