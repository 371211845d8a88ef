import json

import pytest
from pydantic import ValidationError

from enclave.run.gate import Ending, views_of
from orchestrator.plan.capacity import symbols_for
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.release import Release
from tests.enclave.run.test_gate import PLAN

GRID = {"min": "-1", "max": "1", "step": "0.01"}


def release(ladder, **changes):
    metric = {"name": "score", "range": GRID, "to": ["owner", "evaluator"], "ladder": ladder}
    return Release.model_validate_json(json.dumps({"metrics": [metric | changes]}))


def seen(agreed, score, outcome=Outcome.COMPLETED):
    views = views_of(
        Ending(outcome, scores={"score": score}), PLAN.model_copy(update={"release": agreed})
    )
    return [agreed.metrics[0].value_of(*views[party.id].symbols) for party in PLAN.parties]


@pytest.mark.parametrize(
    ("ladder", "told"),
    [
        ({}, {-1: -1, 0.54: 0.5, 0.55: 0.6, 1: 1, None: None}),
        ({"best": "0.5"}, {-1: 0.5, 0.59: 0.5, 0.6: 0.6, 0.76: 0.8, None: 0.5}),
        ({"best": "0", "better": "lower"}, {1: 0, -0.09: 0, -0.1: -0.1, -0.26: -0.3, None: 0}),
    ],
)
def test_the_owner_sees_only_a_clear_improvement_and_the_evaluator_sees_the_score(ladder, told):
    agreed = release({"step": "0.1", **ladder})
    assert [seen(agreed, score) for score in told] == [[told[score], score] for score in told]
    assert seen(agreed, 1, Outcome.ABORTED) == [None, None]


@pytest.mark.parametrize("better", ["higher", "lower"])
@pytest.mark.parametrize("best", [None, "-1", "0", "1"])
@pytest.mark.parametrize("step", ["0.01", "0.05", "1"])
def test_the_count_of_symbols_is_exactly_what_the_gate_can_release(step, best, better):
    agreed = release({"step": step, "best": best, "better": better})
    every = [seen(agreed, score) for score in [None, *(n / 100 for n in range(-100, 101))]]
    counts = [len(set(values)) for values in zip(*every, strict=True)]
    assert counts == [symbols_for(agreed.metrics[0], party) for party in PLAN.parties]


@pytest.mark.parametrize(
    ("ladder", "changes"),
    [
        *(({"step": step}, {}) for step in ("0", "-0.1", "0.005", "0.03")),
        *(({"step": "0.1", "best": best}, {}) for best in ("0.55", "1.1", "-1.1")),
        ({"step": "0.1"}, {"to": ["owner"]}),
        ({"step": "0.1"}, {"range": None, "labels": ["pass"]}),
    ],
)
def test_a_ladder_that_does_not_fit_is_refused(ladder, changes):
    with pytest.raises(ValidationError, match="a ladder"):
        release(ladder, **changes)
