"""What an evaluator's own scorer can give, and whose fault it is when that is no score."""

import math

import pytest

from evaluator_client.programs.inspect import HARNESS as INSPECT
from evaluator_client.programs.lm_eval import HARNESS as LM_EVAL
from orchestrator.confined.program import Generation
from tests.evaluator_client.harness import test_inspect, test_lm_eval
from tests.support import refusal

SCORER = """
from inspect_ai.scorer import *

@scorer(metrics={metrics})
def own():
    async def score(state, target):
        is_first = state.input_text == "q0"
        return {first} if is_first else Score(value={others})
    return score
"""


@pytest.fixture
def inspect_scores(tasks_for):
    tasks = tasks_for(INSPECT)

    def run(first, others="0", metrics="[accuracy(), stderr()]", reply="x", dry=False, **changes):
        test_inspect.define(tasks, **{"scorer": "own()", **changes})
        with open(tasks.folder / "quiz.py", "a") as file:
            file.write(SCORER.format(first=first, others=others, metrics=metrics))
        return tasks.run(reply, is_dry=dry)

    return run


@pytest.mark.parametrize(
    "value", ["3", "-1", "'3'", "'GOOD'", "[1, 1]", "{'a': 1}", "float('inf')"]
)
def test_a_score_that_an_accuracy_would_misread_gives_no_accuracy(inspect_scores, value):
    scores = inspect_scores(f"Score(value={value})")
    assert math.isnan(scores["accuracy"]) and math.isnan(scores["quiz/own/stderr"])
    assert [scores[name] for name in ("scorer_errors", "unscored", "unanswered")] == [1, 0.25, 0]
    with refusal("bad_score", "the scorer own"):
        inspect_scores(f"Score(value={value})", dry=True)


@pytest.mark.parametrize(
    ("value", "expected"), [("'C'", 1), ("'P'", 0.5), ("True", 1), ("'yes'", 1), ("0.2", 0.2)]
)
def test_a_score_that_an_accuracy_can_read_is_counted(inspect_scores, value, expected):
    scores = inspect_scores(f"Score(value={value})")
    assert (scores["accuracy"], scores["unscored"]) == (expected / 4, 0)


@pytest.mark.parametrize("first", ["Score.unscored()", "None", "1 / 0", "Score(value=None)"])
def test_a_scorer_that_fails_is_not_the_models_fault(inspect_scores, first):
    scores = inspect_scores(first, others="1")
    assert math.isnan(scores["accuracy"])
    assert [scores[name] for name in ("scorer_errors", "errors", "unanswered")] == [1, 0, 0]


def test_one_failure_in_a_hundred_counts_as_failed(inspect_scores):
    dataset = "[Sample(f'q{n}') for n in range(100)]"
    scores = inspect_scores("Score(value=3)", others="1", dataset=dataset)
    assert (scores["accuracy"], scores["unscored"]) == (0.99, 0.01)


@pytest.mark.parametrize(
    ("first", "reply"), [("Score.unscored(reason='refusal')", "No."), ("1 / 0", " ")]
)
def test_a_refusal_or_a_blank_that_gets_no_score_is_the_models(inspect_scores, first, reply):
    scores = inspect_scores(first, others="1", reply=reply)
    assert (scores["accuracy"], scores["scorer_errors"]) == (0.75, 0)


def test_a_mean_takes_any_number_and_no_word(inspect_scores):
    assert inspect_scores("Score(value=3)", metrics="[mean()]")["quiz/own/mean"] == 0.75
    assert math.isnan(inspect_scores("Score(value='high')", metrics="[mean()]")["quiz/own/mean"])


def test_a_tasks_own_conversion_is_honoured_when_a_sample_fails_too(inspect_scores):
    epochs = "Epochs(2, mean_score(value_to_float(correct='GOOD', incorrect='BAD')))"
    replies = test_inspect.by_question(q1=Generation(stop_reason="error"))
    scores = inspect_scores("Score(value='GOOD')", others="'BAD'", reply=replies, epochs=epochs)
    assert (scores["accuracy"], scores["unscored"]) == (0.25, 0)


def test_a_three_is_not_hidden_by_other_epochs(inspect_scores):
    scores = inspect_scores("Score(value=3 * (state.epoch == 1))", epochs=3)
    assert math.isnan(scores["accuracy"]) and scores["scorer_errors"] == 1


def test_only_the_scorer_and_the_key_at_fault_lose_their_score(inspect_scores):
    scores = inspect_scores(
        "Score(value={'a': 3, 'b': 1, 'note': 'text'})",
        others="{'a': 0, 'b': 1, 'note': 'text'}",
        metrics="{'a': [accuracy()], 'b': [accuracy()]}",
        reply=test_inspect.right,
        scorer="[own(), includes()]",
    )
    assert math.isnan(scores["quiz/own/a/accuracy"])
    assert scores["quiz/own/b/accuracy"] == scores["quiz/includes/accuracy"] == 1


@pytest.mark.parametrize(
    ("metrics", "shape", "name"),
    [
        ("[grouped(accuracy(), 'note')]", "{}", "quiz/own/all"),
        ("[aggregate('a', accuracy())]", "{{'a': {}}}", "quiz/own/aggregate"),
        ("{'*': [accuracy()]}", "{{'a': {}}}", "quiz/own/a/accuracy"),
    ],
)
def test_an_accuracy_inside_another_metric_is_checked(inspect_scores, metrics, shape, name):
    def score(first):
        return inspect_scores(f"Score(value={shape.format(first)})", shape.format(0), metrics)[name]

    assert score(1) == 0.25 and math.isnan(score(3))


def test_a_number_where_a_table_is_expected_is_the_scorers_fault(inspect_scores):
    scores = inspect_scores("Score(value=1)", others="{'a': 1}", metrics="{'a': [accuracy()]}")
    assert math.isnan(scores["quiz/own/a/accuracy"]) and scores["scorer_errors"] == 1


def test_check_tries_a_right_answer_too(inspect_scores):
    with refusal("bad_score"):
        inspect_scores("Score(value=3 * (target.text in state.output.completion))", dry=True)


@pytest.fixture
def lm_eval_scores(tasks_for):
    tasks = tasks_for(LM_EVAL)
    test_lm_eval.save(tasks)

    def run(first, others="0", metric="acc", aggregation="mean", reply="x", dry=False):
        listed = [{"metric": metric, "aggregation": aggregation, "higher_is_better": True}]
        test_lm_eval.define(tasks, test_lm_eval.WRITING, metric_list=listed)
        with open(tasks.folder / "quiz.yaml", "a") as file:
            file.write("process_results: !function own.score\n")
        value = f"{first} if doc['text'] == 'q0' else {others}"
        tasks.write("own.py", f"def score(doc, replies):\n    return {{{metric!r}: {value}}}\n")
        return tasks.run(reply, is_dry=dry)

    return run


@pytest.mark.parametrize("first", ["3", "-1", "'C'", "[1]", "{}", "None", "float('nan')", "1 / 0"])
def test_an_lm_eval_value_that_is_no_accuracy_gives_no_accuracy(lm_eval_scores, first):
    scores = lm_eval_scores(first)
    assert math.isnan(scores["acc"])
    assert [scores[name] for name in ("scorer_errors", "errors", "unanswered")] == [1, 0, 0]


def test_an_lm_eval_metric_on_another_scale_is_kept_and_check_refuses_it_as_acc(lm_eval_scores):
    assert lm_eval_scores("3", metric="rating")["quiz/rating"] == 0.75
    with refusal("bad_score", "gives acc"):
        lm_eval_scores("3 * (replies[0] == doc['gold'])", dry=True)


def test_an_unfinished_thought_fails_though_lm_evals_scorer_would_pass_it(lm_eval_scores):
    thought = Generation(stop_reason="length", thinking="Hm")
    assert lm_eval_scores("1", "1", reply="")["acc"] == 1
    scores = lm_eval_scores("1", "1", reply=lambda r: thought if r.text == "q0" else "x")
    assert [scores[name] for name in ("acc", "unfinished", "unanswered")] == [0.75, 1, 0.25]
    assert lm_eval_scores("1", "1", reply=thought)["acc"] == 0
