"""Every bit that can leave is charged, to whomever it goes, and a secret's sum never restarts."""

from unittest import mock

import pytest

from orchestrator.ledger.book import Ledger
from orchestrator.ledger.counting import Lifetime
from orchestrator.plan.capacity import capacity_bits, exposure_bits
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.parties import Role
from orchestrator.protocol.slots import Bundle
from tests.orchestrator.ledger.support import files, manifest_for
from tests.support import refusal

WEIGHTS = {Bundle.WEIGHTS: {"model.safetensors": "a", "config.json": "b"}}


@pytest.fixture
def owners(desk):
    with Ledger(desk.key_path("owner")) as ledger:
        yield ledger


def approve(desk, ledger, plan, sent=WEIGHTS, manifest=None, **lifetime):
    manifest = manifest or manifest_for(plan)
    counted = ledger.count(
        desk.key("owner"), plan, Role.OWNER, manifest, sent, Lifetime(**lifetime)
    )
    return counted.attempt


def test_a_transcript_to_the_evaluators_second_key_is_charged_to_the_owners_budget(desk, owners):
    owners.set_budget(desk.key("owner"), {"centibits": 100_00})
    plan = desk.plan(alerts={"transcript_bytes": 8 * MIB})
    with refusal("budget_spent", "67,108,8"):
        approve(desk, owners, plan)
    # Without the guard, only the other party's share is charged, and 8 MiB leave within 100 bits.
    others_share = mock.patch(
        "orchestrator.ledger.charges.exposure_bits", lambda p, role: capacity_bits(p, role.other)
    )
    with others_share:
        assert approve(desk, owners, plan).centibits < 100_00


def test_the_transcript_is_charged_to_the_evaluator_too(desk):
    plan = desk.plan(alerts={"transcript_bytes": MIB})
    assert desk.count(plan).attempt.centibits > 100 * (8 * MIB + capacity_bits(plan, Role.OWNER))


def test_a_benchmarks_sum_spans_every_owner_key_name_and_salt(desk):
    each = exposure_bits(desk.plan(), Role.EVALUATOR)

    def count(plan, **options):
        manifest, limit = manifest_for(plan), Lifetime(3.5 * each)
        return desk.ledger.count(
            desk.key(), plan, Role.EVALUATOR, manifest, files(**options), limit
        )

    count(desk.plan())
    count(desk.plan("second", name="Another name"), prompts="one row edited")
    count(last := desk.plan("third"))
    assert desk.ledger.bits_spent(last, Role.EVALUATOR, {}, ()) == pytest.approx(2 * each)
    assert desk.ledger.bits_spent(desk.plan(), Role.EVALUATOR, {}, ()) == pytest.approx(3 * each)
    size, fourth = desk.ledger.store.checkpoint.size, desk.plan("fourth")
    with refusal("over_lifetime_bits", "the benchmark default"):
        count(fourth)
    assert desk.ledger.store.checkpoint.size == size
    assert desk.number(fourth) == 1  # With no lifetime limit, each new key starts afresh.
    desk.ledger.add_benchmark(desk.key(), "other")
    assert count(desk.plan(benchmark="other"), prompts="other").attempt.number == 1


def test_the_sum_for_weights_spans_evaluators_and_survives_a_changed_small_file(desk, owners):
    each = exposure_bits(desk.plan(), Role.OWNER)
    edited = {Bundle.WEIGHTS: WEIGHTS[Bundle.WEIGHTS] | {"config.json": "edited"}}
    approve(desk, owners, desk.plan(), samples=["first shard", "second shard"])
    approve(
        desk,
        owners,
        desk.plan(evaluator="another", benchmark="b"),
        edited,
        samples=["second shard"],
    )
    third, limit = desk.plan(evaluator="third"), 2.5 * each
    with refusal("over_lifetime_bits", "these weights"):
        approve(desk, owners, third, bits=limit, samples=["first shard", "second shard"])
    unrelated = {Bundle.WEIGHTS: {"model.safetensors": "c", "config.json": "b"}}
    attempt = approve(desk, owners, third, unrelated, bits=limit, samples=["another model"])
    # Nor can the spent weights be swapped in, under an attempt that is already counted.
    swapped = manifest_for(third, attempt.instance_key)
    with refusal("over_lifetime_bits"):
        approve(desk, owners, third, manifest=swapped, bits=limit, samples=["second shard"])


def test_a_second_approval_of_one_enclave_is_charged_once(desk, owners):
    plan = desk.plan()
    each = exposure_bits(plan, Role.OWNER)
    first = approve(desk, owners, plan, bits=each)
    again = approve(desk, owners, plan, manifest=manifest_for(plan, first.instance_key), bits=each)
    assert again.centibits == first.centibits == round(100 * each)
    assert owners.bits_spent(desk.plan(), Role.OWNER, WEIGHTS, ()) == each
