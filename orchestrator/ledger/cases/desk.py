"""One key's part in a case. Readers see the evaluator's ledger, so all else must be sent there."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.ledger.book import Ledger
from orchestrator.ledger.cases import events, opening
from orchestrator.ledger.cases.opening import Measures
from orchestrator.ledger.cases.rules import Case
from orchestrator.ledger.entries import Filed
from orchestrator.ledger.exports import read_export
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.outcomes import Reason, Source
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Receipt
from orchestrator.protocol.signing import public_key_text
from orchestrator.storage.keys import ledger_path


@dataclass(frozen=True)
class Said:
    """`filed` is the case in the signer's own ledger. `to_send` is for other people's."""

    case: str
    filed: Case | None
    to_send: Sequence[events.SignedEvent]
    awaits_other_party: bool = False


def cases_in(key_path: Path | None, export: Path | None) -> list[Case]:
    if export:
        return read_export(export).cases()
    if key_path is None:
        raise BadInput("bad_usage", "no ledger is named", "Pass your --key, or a --ledger export.")
    with Ledger(key_path) as ledger:
        return ledger.cases()


def find_case(prefix: str, key_path: Path | None, export: Path | None) -> Case:
    wanted = prefix.strip().lower()
    found = [case for case in cases_in(key_path, export) if wanted and case.id.startswith(wanted)]
    if len(found) != 1:
        problem = f"{len(found) or 'no'} cases have an id that starts with {prefix}"
        advice = "See `blindeval case list`. An arbiter passes the evaluator's export as --ledger."
        raise BadInput("unknown_case", problem, advice)
    return found[0]


def open_from_receipt(ledger: Ledger, key: Ed25519PrivateKey, receipt: Receipt) -> None:
    opened = opening.opened_by(receipt)
    assert opened is not None
    contained = opening.contained_in(receipt, opened.case)
    ledger.file(key, events.sign(opened, key), events.sign(contained, key))


class Desk:
    def __init__(self, key_path: Path, key: Ed25519PrivateKey) -> None:
        self._key_path, self.key = key_path, key
        self._public = public_key_text(key.public_key())

    def open(
        self,
        plan: Plan,
        source: Source,
        reason: Reason,
        note: str,
        measures: Measures,
        *,
        receipt: Receipt | None = None,
        contained: tuple[int, int] | None = None,
    ) -> Said:
        """`contained` is the clock of an alert that an enclave took, and the milliseconds to it."""
        is_repeatable = source is Source.ARBITER and receipt is not None
        opened = events.Opened(
            plan_digest=plan.digest,
            source=source.value,
            reason=reason.value,
            alert=secrets.token_hex(32) if is_repeatable else opening.THE_RUNS_ALERT,
            clock=contained[0] if contained else int(time.time()),
            receipt=opening.receipt_digest(receipt) if receipt else None,
            evidence=receipt.transcript if receipt else None,
        )
        said: list[events.Event] = [opened]
        if note:  # Apart from the opening, which a collection may have filed first.
            said.append(events.Noted(case=opened.case, clock=opened.clock, note=note))
        if contained:
            clock, taken = int(time.time()), contained[1]
            said.append(events.Contained(case=opened.case, clock=clock, containment_ms=taken))
        return self._say(plan.digest, source, self._signed([*said, *measures.events(opened.case)]))

    def add(self, case: Case, said: Sequence[events.Event]) -> Said:
        signed, source = self._signed(said), self._source_in(case)
        if source is Source.ARBITER:
            _require_allowed(case, signed)
        return self._say(case.opened.plan_digest, source, signed)

    def resolve(
        self,
        case: Case,
        verdict: Literal["upheld", "revoked"],
        lift: bool,
        note: str,
        others: events.SignedEvent | None,
    ) -> Said:
        """`others` is the other party's signature on the same ruling."""
        due = case.ruling.round + 1 if case.ruling else 1
        ruling = events.Resolved(
            case=case.id,
            clock=int(time.time()),
            verdict=verdict,
            lift=lift,
            round=due,
            note=note,
            scorers=case.held_scorers,
        )
        source = self._source_in(case)
        if source is Source.ARBITER:
            return self.add(case, [ruling])
        if others is None:
            return Said(case.id, None, self._signed([ruling]), awaits_other_party=True)
        theirs = others.event
        terms = (case.id, verdict, lift)
        if not isinstance(theirs, events.Resolved) or terms != (
            theirs.case,
            theirs.verdict,
            theirs.lift,
        ):
            problem = "the other party signed something other than this ruling on this case"
            raise Refused("other_ruling", problem, "Read its file, and agree on one ruling.")
        if verdict == "upheld" and (
            theirs.scorers is None or {*theirs.scorers} - {*case.held_scorers}
        ):
            problem = "that ruling could also strike your other results with the same scorer"
            advice = (
                "Pass the evaluator's export as --ledger, to see the hold that you would uphold."
            )
            raise Refused("other_ruling", problem, advice)
        both = [others.countersigned(self.key)]
        _require_allowed(case, both)
        return replace(self._say(case.opened.plan_digest, source, both), to_send=both)

    def file(self, signed: Sequence[events.SignedEvent]) -> Case:
        with Ledger(self._key_path) as ledger:
            return ledger.file(self.key, *signed)

    def _signed(self, said: Sequence[events.Event]) -> list[events.SignedEvent]:
        return [events.sign(event, self.key) for event in said]

    def _source_in(self, case: Case) -> Source:
        terms = case.attempt.terms
        known = {terms.arbiter: Source.ARBITER} | {k: Source(r) for r, k in terms.keys.items()}
        if self._public not in known:
            problem = "the key is neither a party's nor the arbiter's in this case"
            raise BadInput("wrong_key", problem, "Check --key.")
        return known[self._public]

    def _say(self, plan_digest: str, source: Source, signed: list[events.SignedEvent]) -> Said:
        case = signed[0].event.case
        if source is Source.EVALUATOR:
            return Said(case, self.file(signed), ())
        if source is Source.ARBITER:
            return Said(case, None, signed)
        # An owner's measures bind its own approvals. The evaluator's ledger would refuse them.
        shared = [each for each in signed if not isinstance(each.event, events.Measure)]
        keeps_it = len(shared) < len(signed) or self._has_attempt(plan_digest)
        return Said(case, self.file(signed) if keeps_it else None, shared)

    def _has_attempt(self, plan_digest: str) -> bool:
        if not ledger_path(self._key_path).exists():
            return False
        with Ledger(self._key_path) as ledger:
            attempt = ledger.attempt(plan_digest)
        return attempt is not None and attempt.keeper is Role.OWNER


def _require_allowed(case: Case, signed: Sequence[events.SignedEvent]) -> None:
    """A refusal is of more use now than when the file reaches the evaluator."""
    for each in signed:
        case = case.after(
            Filed(clock=int(time.time()), series=case.attempt.series, signed=each, reach=None)
        )
