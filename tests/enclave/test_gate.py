from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enclave.run.gate import Ending, views_of
from orchestrator.protocol.outcomes import Cause, Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.release import Metric, Range, Release

RELEASE = Release(
    metrics=(
        Metric(name="score", range=Range(min="0", max="1", step="0.25")),
        Metric(name="verdict", labels=("pass", "fail"), to=tuple(Role)),
    ),
    responses_bytes=16,
)
PLAN = SimpleNamespace(version=2, release=RELEASE)
SCORES = st.dictionaries(
    st.sampled_from(["score", "verdict"]) | st.text(),
    st.none() | st.floats() | st.text() | st.just("pass"),
)


@settings(derandomize=True, deadline=None)
@given(SCORES, st.binary(max_size=16))
def test_any_scores_give_grid_symbols_at_a_fixed_length(scores, responses):
    views = views_of(Ending(Outcome.COMPLETED, "", scores, responses), PLAN)
    score, verdict = views[Role.EVALUATOR].symbols
    assert score in range(6) and verdict in range(3)
    assert views[Role.OWNER].symbols == (verdict,)
    assert [len(views[role].encode()) for role in Role] == [32 + 4 + 32, 32 + 8 + 16 + 32]


@pytest.mark.parametrize("outcome", Outcome)
def test_only_a_completed_run_releases_anything(outcome):
    view = views_of(Ending(outcome, "", {"score": 0.3}, b'"hi"\n'), PLAN)[Role.EVALUATOR]
    released = (0.25, ["hi"]) if outcome is Outcome.COMPLETED else (None, [])
    assert (view.metrics["score"], view.responses) == released


def test_every_view_has_a_salt_of_its_own():
    views = [views_of(Ending(Outcome.COMPLETED), PLAN) for _ in range(2)]
    assert len({view.salt for each in views for view in each.values()}) == 4


@pytest.mark.parametrize("outcome", Outcome)
def test_a_cause_goes_to_the_failed_programs_own_party_alone(outcome):
    ending = Ending(outcome, diagnosis=Cause.THREADS)
    told = {role for role, view in views_of(ending, PLAN).items() if view.cause}
    side = outcome.partition("_")[0]
    assert told == {"model": {Role.OWNER}, "evaluation": {Role.EVALUATOR}}.get(side, set())
    older = views_of(ending, SimpleNamespace(version=1, release=RELEASE))
    assert [len(older[role].encode()) for role in Role] == [32 + 4, 32 + 8 + 16]
