"""The public Python API, used by its public names alone."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import orchestrator
from evaluator_client import Evaluator
from owner_client import Owner
from tests.support import ROOT, cli

OPEN_EVALUATION = {"evaluation": {"shown": "open"}}


def parties(world):
    return (
        Owner(**world.options("owner"), allow_simulated=True),
        Evaluator(**world.options("evaluator"), allow_simulated=True),
    )


def test_a_review_and_a_verified_receipt_say_what_was_agreed(new_world):
    world = new_world(programs=OPEN_EVALUATION).launch()
    owner, evaluator = parties(world)
    ahead = owner.review_ahead(world.eval_code)
    assert not ahead.approved_before and ahead.changes is None
    assert owner.approve_ahead() == ahead.digest == evaluator.check()["program_digest"]
    attestation = owner.attest()
    assert attestation.simulated and attestation.sandbox_held and attestation.checks
    sent = owner.seal()
    assert owner.upload() == sent and owner.status().waiting_for == "the evaluator to `upload`"
    reviews = []
    with ThreadPoolExecutor() as pool:
        running = pool.submit(evaluator.run, lambda r: reviews.append(r) or True, rehearse=False)
        review = owner.review(wait=True)
        owner.approve()
        result = running.result()
    assert owner.collect(wait=True).metrics == {}

    assert (reviews[0].program, reviews[0].manifest_digest) == (None, review.manifest_digest)
    (file,) = review.program.files
    assert file.lines == world.eval_code.read_text().splitlines() and "json" in file.imports
    assert review.program.approved_before and review.program.changes == []
    assert review.program.source().startswith("==> evaluate.py <==\n")
    assert review.capacity_bits["owner"] < review.capacity_bits["evaluator"]

    anchors = {"plan": world.plan_file, "views": [result.view], "allow_simulated": True}
    verified = orchestrator.verify_receipt(result.receipt, **anchors)
    assert verified.outcome is orchestrator.Outcome.COMPLETED and verified.sandbox_held
    assert verified.views == {"evaluator": {"accuracy": 0.75}}
    assert verified.commitments == review.commitments and sent.items() < review.commitments.items()
    assert verified.measurement == attestation.measurement
    assert (verified.attempt, verified.attempts, verified.disputed) == (1, None, None)

    key, export = world.keys["evaluator"], world.folder / "export.jsonl"
    cli("blindeval", "ledger", "export", "--key", key, "--receipt", result.receipt, "--out", export)
    counted = orchestrator.verify_receipt(result.receipt, ledger=export, **anchors)
    assert (counted.attempt, counted.attempts, counted.disputed) == (1, 1, False)
    with pytest.raises(orchestrator.Refused) as refused:
        orchestrator.verify_receipt(result.receipt, plan=world.plan_file)
    assert refused.value.reason == "simulated_evidence"


def test_type_checkers_are_given_the_names_that_load():
    stub = {}
    exec((ROOT / "orchestrator" / "__init__.pyi").read_text(), {}, stub)
    assert stub == {name: getattr(orchestrator, name) for name in orchestrator.__all__}


def test_a_mistyped_argument_is_not_ignored(world):
    with pytest.raises(TypeError, match="allow_simulate"):
        Owner(**world.options("owner"), allow_simulate=True)
    with pytest.raises(TypeError, match="weights"):
        Evaluator(**world.options("evaluator"), weights=world.weights)
