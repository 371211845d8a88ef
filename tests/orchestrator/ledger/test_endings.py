"""Whose word an ending is, and which endings give an attempt back."""

import json
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.ledger.accounts import set_budget
from orchestrator.ledger.attempts import record_ending
from orchestrator.ledger.counts import counts_in_export, counts_in_ledger
from orchestrator.ledger.entries import Ended
from orchestrator.ledger.history import audit
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.receipt import ending_bytes
from tests.orchestrator.ledger.support import Run, manifest_for, standing, write
from tests.support import cli, refusal


class Enclave:
    def __init__(self, keeper):
        self._keeper, self._key, self.plan = keeper, Ed25519PrivateKey.generate(), keeper.plan()
        self._instance = self._key.public_key().public_bytes_raw().hex()
        self.counted = keeper.count(self.plan, manifest_for(self.plan, self._instance))

    def word(self, outcome, loaded):
        return self._key.sign(ending_bytes(self.plan.digest, outcome, loaded)).hex()

    def end(self, outcome, loaded=True):
        word = self.word(outcome, loaded)
        receipt = SimpleNamespace(instance_key=self._instance, loaded=loaded, ending_signature=word)
        write(self._keeper.ledger, record_ending, self.plan, outcome, {}, receipt)
        return Run(self.plan, self.counted, outcome)


def test_a_model_that_never_loaded_leaves_the_budget_whole(keeper):
    write(keeper.ledger, set_budget, {"attempts": 1})
    first = Enclave(keeper)
    with refusal("budget_spent"):
        keeper.count()
    first.end(Outcome.MODEL_FAILED, loaded=False)
    second = Enclave(keeper).end(Outcome.COMPLETED)
    totals = [
        (each.attempt.number, each.attempt.calls, each.attempt.centibits)
        for each in (first.counted, second.counted)
    ]
    assert totals[0] == totals[1]
    found = standing(keeper, second)
    assert (found.number, found.attempts, found.unspent) == (1, 1, 1)
    assert "1 not counted because the model never loaded" in found.describe()


def test_an_attempt_can_be_given_back_after_later_ones(keeper):
    first, second = Enclave(keeper), Enclave(keeper).end(Outcome.COMPLETED)
    first.end(Outcome.MODEL_FAILED, loaded=False)
    found = standing(keeper, second)
    assert (found.number, found.attempts) == (1, 1)
    (own,), (exported,) = counts_in_ledger(keeper.ledger), counts_in_export(keeper.history(second))
    assert own.totals == exported.totals and own.totals["attempts"] == 1
    assert keeper.number() == 2
    audit(keeper.ledger).disclosed_series()


@pytest.mark.parametrize("signed", [None, True, False], ids=["none", "a run's", "genuine"])
def test_a_keeper_cannot_give_back_a_run_that_started(keeper, signed):
    hidden, shown = Enclave(keeper), Enclave(keeper).end(Outcome.COMPLETED)
    ledger, outcome = keeper.ledger, Outcome.MODEL_FAILED
    about = {"series": hidden.counted.attempt.series, "plan_digest": hidden.plan.digest}
    word = None if signed is None else hidden.word(outcome, loaded=signed)
    with ledger.writing():
        ledger.append(
            Ended(clock=keeper.now, outcome=outcome, loaded=False, signature=word, **about)
        )
    if signed is False:
        assert standing(keeper, shown).attempts == 1
    else:
        with refusal("bad_signature"):
            standing(keeper, shown)


def file_preemption(keeper, digest, code=0):
    record = {"format": "blindeval-preemption", "version": 1, "plan_digest": digest}
    record |= {"instance_id": "42", "cause": "preempted", "time": "2026-01-02T03:04:05.678-08:00"}
    (path := keeper.folder / "record.json").write_text(json.dumps(record))
    return cli(
        "blindeval", "ledger", "preempted", path, "--key", keeper.key_path("evaluator"), code=code
    )


def test_readers_tell_an_interruption_from_the_hosts_word_and_from_silence(keeper):
    interrupted = Enclave(keeper).end(Outcome.INTERRUPTED)
    keeper.run(Outcome.INTERRUPTED)
    file_preemption(keeper, Enclave(keeper).plan.digest[:20])
    Enclave(keeper)
    found = standing(keeper, keeper.run())
    endings = ("interrupted", "interrupted_unsigned", "preempted_says_host", None, "completed")
    assert found.outcomes == endings
    assert "pre-empted on the host's word alone" in found.describe()
    (count,) = counts_in_ledger(keeper.ledger, each_attempt=True)
    assert tuple(each["outcome"] for each in count.fields()["attempts"]) == endings
    assert "already_ended" in file_preemption(keeper, interrupted.plan.digest, code=1).stderr
    assert "unknown_attempt" in file_preemption(keeper, "0" * 64, code=1).stderr
    assert "no valid record" in file_preemption(keeper, "0", code=2).stderr
