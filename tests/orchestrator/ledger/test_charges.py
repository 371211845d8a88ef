"""Every bit that can leave is charged, to whomever it goes, and a secret's sum never restarts."""

from unittest import mock

import pytest

from orchestrator.ledger.accounts import add_benchmark, set_budget
from orchestrator.ledger.attempts import Candidate, Proposal
from orchestrator.ledger.store import Ledger
from orchestrator.plan.capacity import capacity_bits, exposure_bits
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.slots import Bundle
from tests.orchestrator.ledger.support import count_in, files, manifest_for, write
from tests.support import refusal

WEIGHTS = {Bundle("weights"): {"model.safetensors": "a", "config.json": "b"}}


@pytest.fixture
def owners(keeper):
    with Ledger(keeper.key_path("owner")) as ledger:
        yield ledger


def approve(keeper, ledger, plan, sent=WEIGHTS, manifest=None, **lifetime):
    manifest = manifest or manifest_for(plan)
    return count_in(ledger, plan, plan.model, manifest, sent, **lifetime).attempt


def bits_spent(ledger, plan, slot, sent):
    candidate = Candidate(ledger, Proposal(plan, slot.party, None, sent))
    return candidate.spent_on_secret().centibits / 100


def test_a_transcript_to_the_evaluators_second_key_is_charged_to_the_owners_budget(keeper, owners):
    write(owners, set_budget, {"centibits": 100_00})
    plan = keeper.plan(alerts={"transcript_bytes": 8 * MIB})
    with refusal("budget_spent", "67,108,8"):
        approve(keeper, owners, plan)
    # Without the guard, only the other party's share is charged, and 8 MiB leave within 100 bits.
    others_share = mock.patch(
        "orchestrator.ledger.charges.exposure_bits",
        lambda plan, party: capacity_bits(plan, plan.other_slot(party).party),
    )
    with others_share:
        assert approve(keeper, owners, plan).centibits < 100_00


def test_the_transcript_is_charged_to_the_evaluator_too(keeper):
    plan = keeper.plan(alerts={"transcript_bytes": MIB})
    assert keeper.count(plan).attempt.centibits > 100 * (
        8 * MIB + capacity_bits(plan, plan.model.party)
    )


def test_a_benchmarks_sum_spans_every_owner_key_name_and_salt(keeper):
    each = exposure_bits(fresh := keeper.plan(), fresh.evaluation.party)

    def count(plan, **options):
        manifest, sent = manifest_for(plan), files(**options)
        return count_in(keeper.ledger, plan, plan.evaluation, manifest, sent, 3.5 * each)

    count(keeper.plan())
    count(keeper.plan("second", name="Another name"), prompts="one row edited")
    count(last := keeper.plan("third"))
    assert bits_spent(keeper.ledger, last, last.evaluation, {}) == pytest.approx(2 * each)
    assert bits_spent(keeper.ledger, fresh, fresh.evaluation, {}) == pytest.approx(3 * each)
    size, fourth = keeper.ledger.checkpoint.size, keeper.plan("fourth")
    with refusal("over_lifetime_bits", "the benchmark default"):
        count(fourth)
    assert keeper.ledger.checkpoint.size == size
    assert keeper.number(fourth) == 1  # With no lifetime limit, each new key starts afresh.
    write(keeper.ledger, add_benchmark, "other")
    assert count(keeper.plan(benchmark="other"), prompts="other").attempt.number == 1


def test_the_sum_for_weights_spans_evaluators_and_survives_a_changed_small_file(keeper, owners):
    each = exposure_bits(plan := keeper.plan(), plan.model.party)
    edited = {Bundle("weights"): WEIGHTS[Bundle("weights")] | {"config.json": "edited"}}
    approve(keeper, owners, keeper.plan(), samples=["first shard", "second shard"])
    approve(
        keeper,
        owners,
        keeper.plan(evaluator="another", benchmark="b"),
        edited,
        samples=["second shard"],
    )
    third, limit = keeper.plan(evaluator="third"), 2.5 * each
    with refusal("over_lifetime_bits", "these weights"):
        approve(keeper, owners, third, bits=limit, samples=["first shard", "second shard"])
    unrelated = {Bundle("weights"): {"model.safetensors": "c", "config.json": "b"}}
    attempt = approve(keeper, owners, third, unrelated, bits=limit, samples=["another model"])
    # Nor can the spent weights be swapped in, under an attempt that is already counted.
    swapped = manifest_for(third, attempt.instance_key)
    with refusal("over_lifetime_bits"):
        approve(keeper, owners, third, manifest=swapped, bits=limit, samples=["second shard"])


def test_a_second_approval_of_one_enclave_is_charged_once(keeper, owners):
    plan = keeper.plan()
    each = exposure_bits(plan, plan.model.party)
    first = approve(keeper, owners, plan, bits=each)
    again = approve(
        keeper, owners, plan, manifest=manifest_for(plan, first.instance_key), bits=each
    )
    assert again.centibits == first.centibits == round(100 * each)
    assert bits_spent(owners, keeper.plan(), plan.model, WEIGHTS) == each
