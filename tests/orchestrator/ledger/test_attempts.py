"""What makes an attempt, an owner and a benchmark; budgets; the Ladder."""

import pytest

from orchestrator.ledger.accounts import add_benchmark, add_peer, set_budget
from orchestrator.ledger.attempts import record_ending
from orchestrator.ledger.store import Ledger
from orchestrator.plan.capacity import exposure_bits
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.slots import Bundle
from tests.orchestrator.ledger.support import count_in, files, laddered, manifest_for, write
from tests.support import refusal


def test_new_weights_salts_rows_scorers_and_names_all_go_on_counting(keeper):
    assert keeper.number() == 1
    assert keeper.number(sent=files(prompts="one row edited")) == 2
    assert keeper.number(sent=files(program="another scorer")) == 3
    assert keeper.number(keeper.plan(name="Renamed Lab")) == 4
    assert keeper.number(keeper.plan("rival")) == 1


def test_one_enclave_is_one_attempt_however_often_it_is_approved(keeper):
    plan = keeper.plan()
    manifest = manifest_for(plan)
    first = keeper.count(plan, manifest)
    assert keeper.count(plan, manifest) == first
    assert keeper.number() == 2
    after_upload = keeper.count(plan, manifest_for(plan, manifest.instance_key))
    assert (after_upload.attempt.number, after_upload.position > first.position) == (1, True)
    assert keeper.number() == 3
    with refusal("second_instance"):
        keeper.count(plan, manifest_for(plan))


def test_a_new_benchmark_name_starts_a_count_only_when_the_evaluator_asks(keeper):
    keeper.count(keeper.plan(benchmark="maths"))
    for name in ("maths-2", "default"):
        with refusal("unknown_benchmark", "the ledger knows maths"):
            keeper.count(keeper.plan(benchmark=name), sent=files(prompts="edited"))
    write(keeper.ledger, add_benchmark, "maths-2")
    with refusal("benchmark_renamed"):
        keeper.count(keeper.plan(benchmark="maths-2"))
    assert keeper.number(keeper.plan(benchmark="maths-2"), sent=files(prompts="other")) == 1
    assert keeper.number(keeper.plan(benchmark="maths")) == 2


@pytest.mark.parametrize(("same_as", "number"), [("owner", 2), (None, 1)])
def test_a_known_name_with_a_new_key_needs_the_evaluators_word(keeper, same_as, number):
    keeper.count(keeper.plan(name="Example Lab"))
    plan = keeper.plan("new", name="example-lab")
    with refusal("key_changed"):
        keeper.count(plan)
    earlier = same_as and keeper.public(same_as)
    write(keeper.ledger, add_peer, keeper.public("new"), "example-lab", earlier)
    assert keeper.number(plan) == number
    with refusal("party_known"):
        write(
            keeper.ledger,
            add_peer,
            keeper.public("new"),
            "x",
            None if same_as else keeper.public("owner"),
        )


def test_a_spent_budget_refuses_the_next_attempt_and_writes_nothing(keeper):
    write(keeper.ledger, set_budget, {"attempts": 2})
    keeper.run(Outcome.ABORTED)
    last = keeper.plan()
    manifest = manifest_for(last)
    before = keeper.count(last, manifest).checkpoint
    with refusal("budget_spent", "3 attempts, and the lifetime budget is 2 attempts"):
        keeper.count()
    with refusal("budget_spent"):
        keeper.tally(keeper.plan())
    assert keeper.count(last, manifest).checkpoint == before
    assert keeper.number(keeper.plan("rival")) == 1
    write(keeper.ledger, set_budget, {"attempts": None})
    assert keeper.number() == 3


def test_the_bits_that_could_reach_the_owner_add_up(keeper):
    each = round(100 * exposure_bits(plan := keeper.plan(), plan.evaluation.party))
    write(keeper.ledger, set_budget, {"centibits": 2 * each - 1})
    keeper.count()
    with refusal("budget_spent", "bits"):
        keeper.count()
    write(keeper.ledger, set_budget, {"centibits": 2 * each})
    assert keeper.count().attempt.centibits == 2 * each


def test_the_narrowest_budget_wins(keeper):
    def limit(owner, benchmark):
        plan = keeper.plan(owner, benchmark=benchmark)
        return keeper.tally(plan).limits["attempts"]

    with refusal("unknown_benchmark"):
        write(keeper.ledger, set_budget, {"attempts": 1}, benchmark="a")
    for name in "ab":
        write(keeper.ledger, add_benchmark, name)
    party = (keeper.public("owner"), "owner")
    for most, *scope in [(4, party, "a"), (3, party, None), (2, None, "a"), (1, None, None)]:
        write(keeper.ledger, set_budget, {"attempts": most}, *scope)
    assert [limit(who, what) for who in ("owner", "rival") for what in "ab"] == [4, 3, 2, 1]


@pytest.mark.parametrize("total", ["calls", "centibits"])
def test_an_owner_caps_each_evaluator_whatever_it_calls_its_benchmarks(keeper, total):
    def count(evaluator, benchmark):
        plan = keeper.plan(evaluator=evaluator, benchmark=benchmark, budgets={"calls": 60})
        sent = {Bundle("weights"): {"model": "a"}}
        return count_in(ledger, plan, plan.model, manifest_for(plan), sent).attempt

    with Ledger(keeper.key_path("owner")) as ledger:
        first = count("evaluator", "a")
        bits = exposure_bits(plan := keeper.plan(), plan.model.party)
        assert (first.calls, first.centibits) == (60, round(100 * bits))
        write(ledger, set_budget, {total: 2 * getattr(first, total)})
        assert count("evaluator", "b").number == 2
        with refusal("budget_spent"):
            count("evaluator", "c")
        assert count("another", "c").number == 1


def test_a_plans_ladder_must_stand_where_the_ledger_has_it(keeper):
    with refusal("ladder_mismatch"):
        keeper.count(laddered(keeper, step="0.05", best="0.5"))
    keeper.run(plan=laddered(keeper, step="0.05"), metrics={"accuracy": 0.61})
    wrong = [
        {},
        {"step": "0.05"},
        {"step": "0.05", "best": "0.65"},
        {"step": "0.01", "best": "0.6"},
    ]
    for ladder in wrong:
        with refusal("ladder_mismatch", 'ladder = {step = "0.05", best = "0.6"}'):
            keeper.count(laddered(keeper, **ladder))
    for outcome, accuracy in [(Outcome.COMPLETED, 0.64), (Outcome.ABORTED, None)]:
        keeper.run(outcome, laddered(keeper, step="0.05", best="0.6"), {"accuracy": accuracy})
    keeper.run(plan=laddered(keeper, step="0.05", best="0.6"), metrics={"accuracy": 0.68})
    assert keeper.number(laddered(keeper, step="0.05", best="0.7")) == 5
    assert keeper.number(keeper.plan()) == 6  # The owner is not sent the metric at all.


@pytest.mark.parametrize(("better", "best"), [("higher", "0.8"), ("lower", "0.2")])
def test_runs_that_overlap_leave_the_ladder_at_the_better(keeper, better, best):
    plans = [laddered(keeper, step="0.1", better=better) for _ in range(3)]
    for plan in plans:
        keeper.count(plan)
    for plan, accuracy in zip(plans, (0.8, 0.2, 0.5), strict=True):
        write(keeper.ledger, record_ending, plan, Outcome.COMPLETED, {"accuracy": accuracy})
    assert keeper.number(laddered(keeper, step="0.1", better=better, best=best)) == 4


def test_a_ladder_binds_from_its_first_approval_and_an_uncollected_run_is_pointed_out(keeper):
    def described():
        plan = laddered(keeper, step="0.05")
        return keeper.tally(plan, files()).describe()

    keeper.count(first := laddered(keeper, step="0.05"))
    for ladder in ({}, {"step": "0.01"}):
        with refusal("ladder_mismatch", 'ladder = {step = "0.05"}'):
            keeper.count(laddered(keeper, **ladder))
    assert "Attempt 1 has no recorded ending" in described()
    write(keeper.ledger, record_ending, first, Outcome.ABORTED, {})
    assert "no recorded ending" not in described()
