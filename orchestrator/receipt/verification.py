"""Checks a receipt offline, against something that the reader already trusts."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attestation.checks import Check, Platform
from orchestrator.confined.redaction.allow_lists import beyond_ready_made
from orchestrator.plan.file import read_plan
from orchestrator.protocol.alerts import RUN_ALERTS, SignedAlert
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.outcomes import LOAD_FAILURES, POSSIBLE_WITHOUT_A_RUN, Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Receipt, require_signed_ending
from orchestrator.protocol.view import View
from orchestrator.receipt.file import read_receipt
from orchestrator.receipt.viewfile import open_view, read_view
from orchestrator.storage.files import PathLike
from orchestrator.storage.keys import read_public_key

if TYPE_CHECKING:
    from orchestrator.ledger.standing import Standing

_NOT_SHOWN = (
    "Not shown: that the keys, the model and the host are who or what the plan calls them, "
    "that the scoring was honest, or that there were no {}. Those are the parties' claims."
)


class VerificationFailed(Refused):
    """`checks` holds those made so far, with the failed one last."""

    checks: tuple[Check, ...] = ()
    standing: "Standing | None" = None


@dataclass(frozen=True)
class KeyAndImage:
    """What a reader without the plan can trust instead."""

    evaluator_key: str
    measurement: str


@dataclass(frozen=True)
class Verified:
    receipt: Receipt
    views: tuple[View, ...]
    checks: tuple[Check, ...]
    standing: "Standing | None" = None
    # What the parties' evidence says of the machine: one entry, unless it changed between them.
    platforms: tuple[Platform, ...] = ()

    @property
    def attempts(self) -> int:
        """How many attempts an interval must allow for. Only a ledger shows more than one."""
        return max(1, self.standing.attempts) if self.standing else 1

    @property
    def not_shown(self) -> str:
        unseen = "runs outside this ledger or since its export" if self.standing else "other runs"
        return _NOT_SHOWN.format(unseen)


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
    """Check a receipt file and any view files, or raise `VerificationFailed`.

    Give `plan`, or both `evaluator_key` (a .pub file) and the image's `measurement`.
    `ledger` is an export of the evaluator's, which adds the other attempts and any cases.
    """
    anchors: list[Plan | KeyAndImage] = [read_plan(plan)] if plan else []
    if evaluator_key and measurement:
        anchors.append(KeyAndImage(read_public_key(Path(evaluator_key))[0], measurement))
    if not anchors or (evaluator_key is None) != (measurement is None) or measurement == "":
        raise BadInput(
            "no_anchor",
            "a receipt proves nothing until it is tied to something that you trust",
            "Pass --plan, or both --evaluator-key and --measurement.",
        )
    view_fields = [read_view(view) for view in views]
    with _Checks().making("signature"):
        opened = read_receipt(receipt)
    return verify_opened(opened, anchors, view_fields, allow_simulated, ledger=ledger)


class _Checks:
    """Those that have passed so far. The first refusal ends the verification."""

    def __init__(self) -> None:
        self.passed: tuple[Check, ...] = ()
        self.standing: Standing | None = None

    @contextlib.contextmanager
    def making(self, name: str) -> Iterator[list[str]]:
        found: list[str] = []
        try:
            yield found
        except Refused as refusal:
            failure = VerificationFailed(refusal.reason, refusal.message, refusal.advice)
            failure.checks = (*self.passed, Check(name, False, refusal.message))
            failure.standing = self.standing
            raise failure from None
        self.passed += (Check(name, True, "".join(found)),)


def verify_opened(
    receipt: Receipt,
    anchors: Sequence[Plan | KeyAndImage],
    view_fields: Sequence[Any],
    allow_simulated: bool,
    *,
    ledger: PathLike | None = None,
    attested_first_hand: bool = False,
) -> Verified:
    """For a receipt from `open_receipt`. docs/receipt.md specifies these checks and their order."""
    checks = _Checks()
    check = checks.making
    with check("signature") as found:
        found.append(f"signed by instance key {receipt.instance_key}")
    for anchor in anchors:
        with check("plan") as found:
            found.append(_anchored(receipt, anchor))
    platforms = []
    for role in (role for role in Role if role in receipt.exchanges):
        with check(f"{role}'s attestation") as found:
            words, platform = _attested(receipt, role, allow_simulated)
            found.append(words)
            platforms.append(platform)
    with check("manifest") as found:
        found.append(_manifest(receipt))
    if receipt.manifest and receipt.manifest.redactions:
        with check("redaction") as found:
            found.append(_redactions(receipt.plan, receipt.manifest))
    for role in Role:
        with check(f"{role}'s approval") as found:
            found.append(_approved(receipt, role))
    if counted := receipt.counted:
        with check("attempt") as found:
            found.append(
                f"attempt {counted.attempt.number:,} by this owner on the benchmark "
                f"{receipt.plan.benchmark}, counted by the evaluator before it approved"
            )
            found.append(", and not spent, as the model never loaded" * (not receipt.loaded))
    policy = receipt.plan.attestation
    if policy.kind == "confidential-space" and policy.issuer == "google-oidc":
        with check("token key") as found:
            if not (receipt.approvals or attested_first_hand):
                problem = "no root and no party's approval stands behind the token's key"
                raise Refused("unvouched_key", problem, 'Plan with issuer = "google-pki".')
            found.append("it has no root, so you have only the parties' word that it is Google's")
    with check("confinement") as found:
        found.append("; ".join(each.describe() for each in receipt.confinement))
    with check("outcome") as found:
        found.append(_ending(receipt))
    if receipt.alert or receipt.outcome is Outcome.HELD:
        with check("alert") as found:
            found.append(_alerted(receipt))
    with check("teardown") as found:
        found.append("programs were killed and secrets wiped before the receipt was signed")
    views = []
    for fields in view_fields:
        with check("view") as found:
            views.append(open_view(fields, receipt))
            found.append(f"the {views[-1].role}'s, as the receipt commits to it")
    if ledger is not None:
        _check_ledger(checks, receipt, ledger)
    distinct = tuple(dict.fromkeys(platforms))
    return Verified(receipt, tuple(views), checks.passed, checks.standing, distinct)


def _check_ledger(checks: _Checks, receipt: Receipt, export: PathLike) -> None:
    from orchestrator.ledger import exports, wording
    from orchestrator.ledger.standing import standing_of

    with checks.making("ledger") as found:
        standing = standing_of(exports.read_export(export), receipt, int(time.time()))
        none = "it shows no attempt under this plan, and no program ran"
        found.append(wording.standing_words(standing) if standing else none)
    if standing:
        checks.standing = standing
        with checks.making("cases") as found:
            standing.require_stands()
            found.append(wording.cases_words(standing))


def _require_equal(reason: str, what: str, expected: str, found: str) -> None:
    if expected != found:
        raise Refused(reason, f"expected {what} {expected}, found {found}")


def _anchored(receipt: Receipt, anchor: Plan | KeyAndImage) -> str:
    plan = receipt.plan
    if isinstance(anchor, Plan):
        _require_equal("wrong_plan", "plan", anchor.digest, plan.digest)
        return f"it is your plan, {plan.digest}"
    evaluator = plan.party(Role.EVALUATOR)
    _require_equal("wrong_key", "evaluator key", anchor.evaluator_key, evaluator.public_key)
    _require_equal("wrong_image", "image", anchor.measurement, plan.attestation.measurement)
    if Role.EVALUATOR not in receipt.approvals:
        raise Refused("not_approved", "the evaluator never approved this plan", "Pass --plan.")
    return f"{plan.digest} names your evaluator's key and your image"


def _attested(receipt: Receipt, role: Role, allow_simulated: bool) -> tuple[str, Platform]:
    exchange = receipt.exchanges[role]
    transcript = exchange.transcript
    clock = receipt.approvals[role].clock if role in receipt.approvals else transcript.clock
    verified = exchange.verify(receipt.plan, clock, allow_simulated)
    stated = (role, receipt.instance_key, receipt.confinement, receipt.simulated)
    attested = (
        transcript.role,
        transcript.instance_key,
        transcript.confinement,
        verified.simulated,
    )
    if stated != attested:
        raise Refused("wrong_instance", "the evidence is not for the enclave that signed this")
    label = "SIMULATED " if verified.simulated else ""
    words = (
        f"{label}evidence passed {len(verified.checks)} checks at the {role}'s clock, "
        f"for image {verified.measurement} and this instance key"
    )
    return words, verified.platform


def _manifest(receipt: Receipt) -> str:
    if receipt.manifest is None:
        return "none, as the uploads were never completed"
    receipt.manifest.require_for(receipt.plan, receipt.instance_key)
    bundles = ", ".join(bundle.words for bundle in receipt.manifest.commitments)
    return f"{receipt.manifest.digest} commits to {bundles}"


def _redactions(plan: Plan, manifest: Manifest) -> str:
    found = []
    for role in Role:
        if redaction := manifest.redactions.get(role.program):
            allow = plan.program(role).allow
            unvetted = ", ".join(beyond_ready_made(allow))
            found.append(
                f"the {role.other} was shown the {role.program.words} with lines hidden, which "
                f"passed {redaction.checker} for {len(allow.functions):,} listed functions"
                + (f" (on no ready-made list: {unvetted})" if unvetted else "")
            )
    return "; ".join([*found, "what hidden lines compute is not proved"])


def _approved(receipt: Receipt, role: Role) -> str:
    if role not in receipt.approvals and receipt.tick is None:
        return "none, and no program ran"
    if role not in receipt.approvals or role not in receipt.exchanges or not receipt.manifest:
        raise Refused("not_approved", f"the {role} did not approve this run")
    receipt.approvals[role].verify(receipt.plan, receipt.manifest, receipt.exchanges[role])
    return f"signed with the key of {receipt.plan.party(role).name}"


def _alerted(receipt: Receipt) -> str:
    alert = receipt.alert
    if isinstance(alert, SignedAlert) and receipt.outcome is Outcome.HELD:
        exchange = receipt.exchanges.get(Role.EVALUATOR) or receipt.exchanges[Role.OWNER]
        alert.verify(receipt.plan, exchange.transcript.tls_certificate_sha256)
    elif alert is None or (receipt.outcome, alert.source, alert.reason) not in RUN_ALERTS:
        raise Refused("impossible_ending", "the receipt's alert does not go with its outcome")
    return f"{alert.reason}, from the {alert.source.replace('_', ' ')}; no score was released"


def _ending(receipt: Receipt) -> str:
    ticks, outcome, loaded = receipt.plan.ticks_ms, receipt.outcome, receipt.loaded
    if not loaded and (receipt.tick is None or outcome not in {*LOAD_FAILURES, Outcome.HELD}):
        raise Refused("impossible_ending", "a model that failed to load cannot end so")
    signature = receipt.ending_signature
    require_signed_ending(receipt.instance_key, receipt.plan.digest, outcome, loaded, signature)
    if receipt.tick is None and receipt.outcome in POSSIBLE_WITHOUT_A_RUN:
        return f"{receipt.outcome} before any program ran"
    if receipt.tick is None or receipt.tick >= len(ticks):
        raise Refused("impossible_ending", "the plan has no such tick for this outcome")
    accepted = "; host channels were accepted" if receipt.plan.accept_host_channels else ""
    unloaded = "; the model never loaded, so the benchmark's side never started" * (not loaded)
    seconds = ticks[receipt.tick] / 1000
    return f"{outcome} at tick {receipt.tick} ({seconds:g} s){unloaded}{accepted}"
