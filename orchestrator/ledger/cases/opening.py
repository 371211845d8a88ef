"""The events that open a case, from a person's alert or from a receipt."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.ledger.cases import events
from orchestrator.protocol.alerts import SignedAlert
from orchestrator.protocol.encoding import digest
from orchestrator.protocol.parties import Role
from orchestrator.protocol.receipt import Receipt
from orchestrator.protocol.slots import Bundle

# The raiser and both collectors each open the case, and must arrive at the same id.
THE_RUNS_ALERT = digest("alert of a run").hex()


@dataclass(frozen=True)
class Measures:
    quarantine: Sequence[Bundle] = ()
    suspend: Sequence[Role] = ()
    hold_scorer: bool = False

    def events(self, case: str) -> list[events.Event]:
        clock = int(time.time())
        return [
            *(events.Quarantined(case=case, clock=clock, bundle=each) for each in self.quarantine),
            *(events.Suspended(case=case, clock=clock, role=each) for each in self.suspend),
            *([events.ScorerHeld(case=case, clock=clock)] if self.hold_scorer else []),
        ]


def receipt_digest(receipt: Receipt) -> str:
    return digest("receipt", receipt.encode()).hex()


def opened_by(receipt: Receipt) -> events.Opened | None:
    """The enclave has no clock, so its own alert is dated when the receipt is collected."""
    if (alert := receipt.alert) is None:
        return None
    signed = alert if isinstance(alert, SignedAlert) else None
    return events.Opened(
        plan_digest=receipt.plan.digest,
        source=alert.source.value,
        reason=alert.reason.value,
        alert=THE_RUNS_ALERT,
        clock=signed.clock if signed else int(time.time()),
        signed_alert=signed,
    )


def contained_in(receipt: Receipt, case: str) -> events.Contained:
    """The receipt times only the run's own alert. A person's is timed by whoever raised it."""
    alert = receipt.alert
    assert alert is not None
    return events.Contained(
        case=case,
        clock=int(time.time()),
        containment_ms=None if isinstance(alert, SignedAlert) else alert.contained_ms,
        receipt=receipt_digest(receipt),
        evidence=receipt.transcript,
    )
