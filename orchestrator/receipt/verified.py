"""Checking a receipt."""

from collections.abc import Sequence
from dataclasses import dataclass

from attestation.checks import Check
from orchestrator.protocol.exchange import sandbox_held
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.release import Value
from orchestrator.receipt import verification
from orchestrator.receipt.report.attempts import attempt_number
from orchestrator.receipt.report.cautions import cautions_of
from orchestrator.storage.files import PathLike


@dataclass(frozen=True)
class Verified:
    """A receipt that passed every check. `views` holds the metrics of each view, by recipient.

    `attempt` is None if the evaluator never approved, or the model never loaded. Only a ledger's
    export shows `attempts`, the number that this owner has made on this benchmark, and whether
    the result is `disputed`.
    """

    outcome: Outcome
    simulated: bool
    sandbox_held: bool
    plan_digest: str
    measurement: str
    commitments: dict[str, str]
    views: dict[str, dict[str, Value | None]]
    causes: dict[str, str]
    attempt: int | None
    attempts: int | None
    disputed: bool | None
    cautions: tuple[str, ...]
    checks: tuple[Check, ...]
    not_shown: str


def verify_receipt(
    receipt: PathLike,
    *,
    plan: PathLike | None = None,
    evaluator_key: PathLike | None = None,
    measurement: str | None = None,
    views: Sequence[PathLike] = (),
    ledger: PathLike | None = None,
    allow_simulated: bool = False,
) -> Verified:
    """Check a receipt file and any view files offline, or raise `Refused`.

    Give `plan`, or both `evaluator_key` (a .pub file) and the image's `measurement`.
    `ledger` is an export of the evaluator's, which adds the other attempts and any cases.
    """
    found = verification.verify_receipt(
        receipt,
        plan=plan,
        evaluator_key=evaluator_key,
        measurement=measurement,
        views=views,
        ledger=ledger,
        allow_simulated=allow_simulated,
    )
    said, standing = found.receipt, found.standing
    commitments = said.manifest.commitments if said.manifest else {}
    return Verified(
        outcome=said.outcome,
        simulated=said.simulated,
        sandbox_held=sandbox_held(said.confinement),
        plan_digest=said.plan.digest,
        measurement=said.plan.attestation.measurement,
        commitments={bundle.value: each for bundle, each in commitments.items()},
        views={view.role.value: view.metrics for view in found.views},
        causes={view.role.value: str(view.cause) for view in found.views if view.cause},
        attempt=attempt_number(found),
        attempts=standing.attempts if standing else None,
        disputed=standing.state == "disputed" if standing else None,
        cautions=tuple(cautions_of(found)),
        checks=found.checks,
        not_shown=found.not_shown,
    )
