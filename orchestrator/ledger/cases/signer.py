"""Signs one key's events in a case, and says where each must be filed.

Readers see the evaluator's ledger, so what the owner or the arbiter signs must be sent there.
"""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.ledger.cases import events
from orchestrator.ledger.cases.docket import cases_of, file_events
from orchestrator.ledger.cases.rules import Case, recipients_of
from orchestrator.ledger.store import Ledger
from orchestrator.protocol.alerts import RunAlert, SignedAlert
from orchestrator.protocol.attempt import Terms
from orchestrator.protocol.encoding import digest
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.outcomes import Reason
from orchestrator.protocol.parties import ARBITER, PartyId, Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Receipt
from orchestrator.protocol.signatures import public_key_text
from orchestrator.protocol.slots import Bundle
from orchestrator.storage.keys import ledger_path

# The raiser and both collectors each open the case, and must arrive at the same id.
_THE_RUNS_ALERT = digest("alert of a run").hex()


@dataclass(frozen=True)
class Actions:
    """The measures and the note that a signer adds to a case."""

    quarantine: Sequence[str] = ()
    suspend: Sequence[str] = ()
    hold_scorer: bool = False
    note: str = ""

    def events(self, case: str) -> list[events.Event]:
        now = int(time.time())
        return [
            *(events.Quarantined(case=case, clock=now, bundle=Bundle(b)) for b in self.quarantine),
            *(events.Suspended(case=case, clock=now, role=Role(each)) for each in self.suspend),
            *([events.ScorerHeld(case=case, clock=now)] if self.hold_scorer else []),
            *([events.Noted(case=case, clock=now, note=self.note)] if self.note else []),
        ]


@dataclass(frozen=True)
class Submission:
    """`filed` is the case in the signer's own ledger. `to_send` is for other people's ledgers."""

    case: str
    filed: Case | None
    to_send: Sequence[events.SignedEvent]
    awaits_other_party: bool = False


def id_of(key: Ed25519PrivateKey, terms: Terms) -> PartyId:
    for recipient, public_key in recipients_of(terms).items():
        if public_key == public_key_text(key.public_key()):
            return recipient
    problem = "the key is neither a party's nor the arbiter's in this run's plan"
    raise BadInput("wrong_key", problem, "Check --key and the plan.")


class Signer:
    def __init__(self, key_path: Path, unlock: Callable[[], Ed25519PrivateKey]) -> None:
        self.key_path, self._unlock = key_path, unlock

    @cached_property
    def key(self) -> Ed25519PrivateKey:
        return self._unlock()

    def open(
        self,
        plan: Plan,
        reason: Reason,
        actions: Actions,
        receipt: Receipt | None = None,
        contained: tuple[int, int] | None = None,
    ) -> Submission:
        """`contained` is the clock of an alert that an enclave took, and the milliseconds to it."""
        terms, now = Terms.of(plan, {}), int(time.time())
        source = id_of(self.key, terms)
        is_repeatable = source == ARBITER and receipt is not None
        opened = events.Opened(
            plan_digest=plan.digest,
            source=source,
            reason=reason.value,
            alert=secrets.token_hex(32) if is_repeatable else _THE_RUNS_ALERT,
            clock=contained[0] if contained else now,
            receipt=_receipt_digest(receipt) if receipt else None,
            evidence=receipt.transcript if receipt else None,
        )
        # A note is an event of its own, since `collect` may have filed the opening first.
        said = [opened, *actions.events(opened.case)]
        if contained:
            timed = events.Contained(case=opened.case, clock=now, containment_ms=contained[1])
            said.insert(1, timed)
        return self._submit(terms, [events.sign(event, self.key) for event in said])

    def add(self, case: Case, said: Sequence[events.Event]) -> Submission:
        signed = [events.sign(event, self.key) for event in said]
        if id_of(self.key, case.attempt.terms) == ARBITER:
            _require_allowed(case, signed)
        return self._submit(case.attempt.terms, signed)

    def resolve(
        self,
        case: Case,
        verdict: Literal["upheld", "revoked"],
        lift: bool,
        note: str,
        half: events.SignedEvent | None,
    ) -> Submission:
        """`half` is the same ruling, as the other party has signed it."""
        ruling = events.Resolved(
            case=case.id,
            clock=int(time.time()),
            verdict=verdict,
            lift=lift,
            round=case.next_round,
            note=note,
            scorers=case.held_scorers,
        )
        if id_of(self.key, case.attempt.terms) == ARBITER:
            return self.add(case, [ruling])
        if half is None:
            first = [events.sign(ruling, self.key)]
            return Submission(case.id, None, first, awaits_other_party=True)
        _require_same_ruling(ruling, half.event)
        both = [half.countersigned(self.key)]
        _require_allowed(case, both)
        return replace(self._submit(case.attempt.terms, both), to_send=both)

    def file(self, signed: Sequence[events.SignedEvent]) -> Case:
        with Ledger(self.key_path, lambda: self.key) as ledger:
            return file_events(ledger, *signed)

    def _submit(self, terms: Terms, signed: list[events.SignedEvent]) -> Submission:
        case, signer = signed[0].event.case, id_of(self.key, terms)
        if signer == ARBITER:
            return Submission(case, None, signed)
        if terms.role_of(signer) is Role.EVALUATOR:
            return Submission(case, self.file(signed), ())
        # An owner's measures bind its own approvals. The evaluator's ledger would refuse them.
        shared = [each for each in signed if not isinstance(each.event, events.Measure)]
        keeps_it = len(shared) < len(signed) or self._has_attempt(terms.plan_digest)
        return Submission(case, self.file(signed) if keeps_it else None, shared)

    def _has_attempt(self, plan_digest: str) -> bool:
        if not ledger_path(self.key_path).exists():
            return False
        with Ledger(self.key_path) as ledger:
            return ledger.attempt(plan_digest) is not None


def _require_same_ruling(ours: events.Resolved, theirs: events.Event) -> None:
    meant = (ours.case, ours.verdict, ours.lift)
    if theirs.kind != "resolved" or (theirs.case, theirs.verdict, theirs.lift) != meant:
        problem = "the other party signed something other than this ruling on this case"
        raise Refused("other_ruling", problem, "Read its file, and agree on one ruling.")
    if ours.verdict == "upheld" and theirs.scorers not in ((), ours.scorers):
        problem = "that ruling could also strike your other results with the same scorer"
        advice = "Pass the evaluator's export as --ledger, to see the hold that you would uphold."
        raise Refused("other_ruling", problem, advice)


def _require_allowed(case: Case, signed: Sequence[events.SignedEvent]) -> None:
    """A refusal is of more use now than when the file reaches the evaluator."""
    now, series = int(time.time()), case.attempt.series
    for each in signed:
        case = case.after(events.Filed(clock=now, series=series, signed=each))


def opened_by(receipt: Receipt) -> events.Opened | None:
    """The enclave has no clock, so its own alert is dated when the receipt is collected."""
    if (alert := receipt.alert) is None:
        return None
    signed = alert if isinstance(alert, SignedAlert) else None
    return events.Opened(
        plan_digest=receipt.plan.digest,
        source=str(alert.source),
        reason=alert.reason.value,
        alert=_THE_RUNS_ALERT,
        clock=signed.clock if signed else int(time.time()),
        signed_alert=signed,
    )


def open_from_receipt(ledger: Ledger, receipt: Receipt) -> str | None:
    """Files any alert in the receipt, once, and returns its case's id.

    A party that never approved has no attempt, and so gets no case.
    """
    alert, opened, this_receipt = receipt.alert, opened_by(receipt), _receipt_digest(receipt)
    if opened is None or not ledger.attempt(receipt.plan.digest):
        return None
    if all(case.receipt != this_receipt for case in cases_of(ledger, [opened.case])):
        contained = events.Contained(
            case=opened.case,
            clock=int(time.time()),
            # The receipt times only the run's own alert. A person's is timed by its raiser.
            containment_ms=alert.contained_ms if isinstance(alert, RunAlert) else None,
            receipt=this_receipt,
            evidence=receipt.transcript,
        )
        file_events(ledger, events.sign(opened, ledger.key), events.sign(contained, ledger.key))
    return opened.case


def _receipt_digest(receipt: Receipt) -> str:
    return digest("receipt", receipt.encode()).hex()
