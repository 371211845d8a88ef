"""Opens a receipt, and checks it offline against something that the reader already trusts."""

import base64
import contextlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, TypeVarTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from attestation.checks import Check, Platform
from attestation.confidential_space.documents import ConfidentialSpacePolicy
from orchestrator.confined.redaction.allow_lists import beyond_ready_made
from orchestrator.ledger.entries import require_signed_ending
from orchestrator.ledger.history import read_export
from orchestrator.ledger.results import Standing, standing_of
from orchestrator.plan.appraisal import require_manifest_for, sandbox_held, verify_exchange
from orchestrator.plan.capacity import RUN_ALERTS
from orchestrator.plan.file import read_plan
from orchestrator.plan.summary import role_of
from orchestrator.protocol import limits
from orchestrator.protocol.alerts import RunAlert, SignedAlert
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.outcomes import LOAD_FAILURES, Outcome
from orchestrator.protocol.parties import Party
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Receipt, Statement, envelope_of, signed_bytes
from orchestrator.protocol.release import Value
from orchestrator.protocol.signatures import require_signature
from orchestrator.receipt.cautions import cautions_of
from orchestrator.receipt.view import OpenedView, open_view, read_view
from orchestrator.storage.files import PathLike, read_json
from orchestrator.storage.keys import read_public_key

POSSIBLE_WITHOUT_A_RUN = {Outcome.TIMED_OUT, Outcome.ABORTED, Outcome.INTERRUPTED, Outcome.HELD}

_Arguments = TypeVarTuple("_Arguments")


class NoAnchor(BadInput):
    """The reader gave nothing to tie the receipt to."""


class VerificationFailed(Refused):
    """`checks` holds those made so far, with the failed one last."""

    checks: tuple[Check, ...] = ()
    standing: Standing | None = None


@dataclass(frozen=True)
class KeyAndImage:
    """What a reader without the plan can trust instead."""

    evaluator_key: str
    measurement: str


@dataclass(frozen=True)
class Verified:
    """A receipt that passed every check. Only a ledger's export gives it a `standing`."""

    receipt: Receipt = field(repr=False)
    opened_views: tuple[OpenedView, ...] = field(repr=False)
    checks: tuple[Check, ...]
    standing: Standing | None = field(repr=False)
    # What the parties' evidence says of the machine: one entry, unless it changed between them.
    platforms: tuple[Platform, ...]

    @property
    def outcome(self) -> Outcome:
        return self.receipt.outcome

    @property
    def simulated(self) -> bool:
        return self.receipt.simulated

    @property
    def sandbox_held(self) -> bool:
        return sandbox_held(self.receipt.confinement)

    @property
    def plan_digest(self) -> str:
        return self.receipt.plan.digest

    @property
    def measurement(self) -> str:
        return self.receipt.plan.attestation.measurement

    @property
    def commitments(self) -> dict[str, str]:
        committed = self.receipt.manifest.commitments if self.receipt.manifest else {}
        return {str(bundle): each for bundle, each in committed.items()}

    @property
    def views(self) -> dict[str, dict[str, Value | None]]:
        """The metrics of each view, by its recipient's id."""
        return {str(view.party.id): view.metrics for view in self.opened_views}

    @property
    def causes(self) -> dict[str, str]:
        return {str(view.party.id): str(view.cause) for view in self.opened_views if view.cause}

    @property
    def attempt(self) -> int | None:
        """None if the evaluator never approved, or the model never loaded."""
        # An export can show that an earlier attempt was given back after this one was counted.
        if self.standing:
            return self.standing.number
        counted = self.receipt.counted
        return counted.attempt.number if counted and self.receipt.loaded else None

    @property
    def attempts(self) -> int | None:
        """How many this owner has made on this benchmark."""
        return self.standing.attempts if self.standing else None

    @property
    def disputed(self) -> bool | None:
        return self.standing.state == "disputed" if self.standing else None

    @property
    def attempt_label(self) -> str:
        """Goes beside every score. It is empty if the evaluator never approved."""
        if self.standing:
            return self.standing.place_words() + (", DISPUTED" if self.disputed else "")
        if not self.receipt.loaded:
            return "no attempt spent"
        return f"attempt {self.attempt:,}" if self.attempt else ""

    @property
    def cautions(self) -> tuple[str, ...]:
        return cautions_of(self.receipt, self.opened_views, self.standing, self.platforms)

    @property
    def not_shown(self) -> str:
        unseen = "runs outside this ledger or since its export" if self.standing else "other runs"
        return (
            "Not shown: that the keys, the model and the host are who or what the plan calls them, "
            f"that the scoring was honest, or that there were no {unseen}. "
            "Those are the parties' claims."
        )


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
    """Check a receipt file and any view files, or raise `Refused`.

    Give `plan`, or both `evaluator_key` (a .pub file) and the image's `measurement`.
    `ledger` is an export of the evaluator's, which adds the other attempts and any cases.
    """
    anchors: list[Plan | KeyAndImage] = [read_plan(plan)] if plan else []
    if evaluator_key and measurement:
        anchors.append(KeyAndImage(read_public_key(Path(evaluator_key))[0], measurement))
    if not anchors or (evaluator_key is None) != (measurement is None) or measurement == "":
        raise NoAnchor(
            "no_anchor",
            "a receipt proves nothing until it is tied to something that you trust",
            "Pass --plan, or both --evaluator-key and --measurement.",
        )
    view_fields = [read_view(view) for view in views]
    try:
        opened = read_receipt(receipt)
    except Refused as refusal:
        _fail("signature", refusal)
    return verify_opened(opened, anchors, view_fields, allow_simulated, ledger=ledger)


def read_receipt(path: PathLike) -> Receipt:
    return open_receipt(read_json(Path(path), "the receipt", limits.RECEIPT_BYTES), path)


def open_receipt(envelope: object, source: PathLike | None = None) -> Receipt:
    """Check a parsed envelope against the key that it names. That key is not yet trusted."""
    try:
        if not isinstance(envelope, dict):
            raise TypeError
        payload = base64.b64decode(envelope["payload"], validate=True)
        # Before the signature's check, since a later version may be signed differently.
        with contextlib.suppress(KeyError, TypeError, ValueError, RecursionError):
            Format.RECEIPT.refuse_newer(json.loads(payload)["predicate"], source)
        (signer,) = envelope["signatures"]
        signature = base64.b64decode(signer["sig"], validate=True)
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signer["keyid"]))
    except (KeyError, TypeError, ValueError):
        problem = "this is not a DSSE envelope with one signature"
        raise Refused("malformed", problem, "Pass the receipt.json that `collect` wrote.") from None
    require_signature(key, signature, signed_bytes(payload), "the receipt")
    statement = Statement.decode(payload, source)
    receipt = statement.predicate
    as_written = Statement.about(receipt), envelope_of(receipt, payload, signature)
    if (statement, envelope) != as_written:
        raise Refused("malformed", "the envelope or its subjects do not match the receipt inside")
    # Verification goes through the plan's parties, so it would pass over a stranger's entry.
    ids = {party.id for party in receipt.plan.parties}
    if set(receipt.views) != ids or not {*receipt.exchanges, *receipt.approvals} <= ids:
        raise Refused("malformed", "the receipt's parties are not those of its plan")
    return receipt


def verify_opened(
    receipt: Receipt,
    anchors: Sequence[Plan | KeyAndImage],
    view_fields: Sequence[Any],
    allow_simulated: bool,
    *,
    ledger: PathLike | None = None,
    attested_first_hand: bool = False,
) -> Verified:
    """For a receipt from `open_receipt`. docs/reference/receipt.md gives these checks in order."""
    verifier, policy = _Verifier(receipt), receipt.plan.attestation
    check, parties = verifier.check, [slot.party for slot in receipt.plan.slots]
    verifier.note("signature", f"signed by instance key {receipt.instance_key}")
    for anchor in anchors:
        check("plan", _anchored, receipt, anchor)
    for party in parties:
        if party.id in receipt.exchanges:
            check(f"{party.role}'s attestation", verifier.attestation, party, allow_simulated)
    check("manifest", _manifest, receipt)
    if receipt.manifest and receipt.manifest.redactions:
        check("redaction", _redactions, receipt.plan, receipt.manifest)
    for party in parties:
        check(f"{party.role}'s approval", _approved, receipt, party)
    if counted := receipt.counted:
        verifier.note(
            "attempt",
            f"attempt {counted.attempt.number:,} by this owner on the benchmark "
            f"{receipt.plan.benchmark}, counted by the evaluator before it approved"
            + ", and not spent, as the model never loaded"
            * (not receipt.loaded),
        )
    if isinstance(policy, ConfidentialSpacePolicy) and policy.issuer == "google-oidc":
        check("token key", _vouched_for, bool(receipt.approvals) or attested_first_hand)
    verifier.note("confinement", "; ".join(each.describe() for each in receipt.confinement))
    check("outcome", _ending, receipt)
    if receipt.alert or receipt.outcome is Outcome.HELD:
        check("alert", _alerted, receipt)
    verifier.note(
        "teardown", "programs were killed and secrets wiped before the receipt was signed"
    )
    for fields in view_fields:
        check("view", verifier.view, fields)
    if ledger is not None:
        check("ledger", verifier.ledger, ledger)
    if verifier.standing:
        check("cases", _stands, verifier.standing)
    platforms = tuple(dict.fromkeys(verifier.platforms))
    return Verified(receipt, verifier.views, verifier.passed, verifier.standing, platforms)


@dataclass
class _Verifier:
    """The checks that have passed so far, and what they have found."""

    receipt: Receipt
    passed: tuple[Check, ...] = ()
    platforms: tuple[Platform, ...] = ()
    views: tuple[OpenedView, ...] = ()
    standing: Standing | None = None

    def check(self, name: str, test: Callable[[*_Arguments], str], *arguments: *_Arguments) -> None:
        """A test returns what it found, in words. Its refusal ends the verification."""
        try:
            self.note(name, test(*arguments))
        except Refused as refusal:
            _fail(name, refusal, self.passed, self.standing)

    def note(self, name: str, words: str) -> None:
        """For what an earlier step has already proved."""
        self.passed += (Check(name, True, words),)

    def attestation(self, party: Party, allow_simulated: bool) -> str:
        receipt = self.receipt
        exchange, approval = receipt.exchanges[party.id], receipt.approvals.get(party.id)
        said = exchange.transcript
        verified = verify_exchange(
            exchange, receipt.plan, (approval or said).clock, allow_simulated
        )
        stated = (party.id, receipt.instance_key, receipt.confinement, receipt.simulated)
        if stated != (said.party, said.instance_key, said.confinement, verified.simulated):
            raise Refused("wrong_instance", "the evidence is not for the enclave that signed this")
        self.platforms += (verified.platform,)
        return (
            f"{'SIMULATED ' * verified.simulated}evidence passed {len(verified.checks)} checks at "
            f"the {party.role}'s clock, for image {verified.measurement} and this instance key"
        )

    def view(self, fields: Any) -> str:
        self.views += (open_view(fields, self.receipt),)
        return f"the {self.views[-1].party.role}'s, as the receipt commits to it"

    def ledger(self, export: PathLike) -> str:
        self.standing = standing_of(read_export(export), self.receipt, int(time.time()))
        none = "it shows no attempt under this plan, and no program ran"
        return self.standing.describe() if self.standing else none


def _fail(
    name: str, refusal: Refused, passed: Sequence[Check] = (), standing: Standing | None = None
) -> NoReturn:
    failure = VerificationFailed(*refusal.parts)
    failure.checks, failure.standing = (*passed, Check(name, False, refusal.message)), standing
    raise failure from None


def _require_equal(reason: str, what: str, expected: str, found: str) -> None:
    if expected != found:
        raise Refused(reason, f"expected {what} {expected}, found {found}")


def _anchored(receipt: Receipt, anchor: Plan | KeyAndImage) -> str:
    plan = receipt.plan
    if isinstance(anchor, Plan):
        _require_equal("wrong_plan", "plan", anchor.digest, plan.digest)
        return f"it is your plan, {plan.digest}"
    evaluator = plan.evaluation.party
    _require_equal("wrong_key", "evaluator key", anchor.evaluator_key, evaluator.public_key)
    _require_equal("wrong_image", "image", anchor.measurement, plan.attestation.measurement)
    if evaluator.id not in receipt.approvals:
        raise Refused("not_approved", "the evaluator never approved this plan", "Pass --plan.")
    return f"{plan.digest} names your evaluator's key and your image"


def _manifest(receipt: Receipt) -> str:
    if receipt.manifest is None:
        return "none, as the uploads were never completed"
    require_manifest_for(receipt.manifest, receipt.plan, receipt.instance_key)
    bundles = ", ".join(bundle.words for bundle in receipt.manifest.commitments)
    return f"{receipt.manifest.digest} commits to {bundles}"


def _redactions(plan: Plan, manifest: Manifest) -> str:
    found = []
    for slot in plan.slots:
        if redaction := manifest.redactions.get(slot.code):
            allow, reader = slot.program.allow, plan.other_slot(slot.party).party
            unvetted = ", ".join(beyond_ready_made(allow))
            found.append(
                f"the {reader.role} was shown the {slot.code.words} with lines hidden, which "
                f"passed {redaction.checker} for {len(allow.functions):,} listed functions"
                + (f" (on no ready-made list: {unvetted})" if unvetted else "")
            )
    return "; ".join([*found, "what hidden lines compute is not proved"])


def _approved(receipt: Receipt, party: Party) -> str:
    approval, exchange = receipt.approvals.get(party.id), receipt.exchanges.get(party.id)
    if approval is None and receipt.tick is None:
        return "none, and no program ran"
    if not (approval and exchange and receipt.manifest):
        raise Refused("not_approved", f"the {party.role} did not approve this run")
    approval.verify(receipt.plan, receipt.manifest, exchange)
    return f"signed with the key of {party.name}"


def _vouched_for(by_a_party: bool) -> str:
    if not by_a_party:
        problem = "no root and no party's approval stands behind the token's key"
        raise Refused("unvouched_key", problem, 'Plan with issuer = "google-pki".')
    return "it has no root, so you have only the parties' word that it is Google's"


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


def _alerted(receipt: Receipt) -> str:
    alert, plan = receipt.alert, receipt.plan
    if isinstance(alert, SignedAlert) and receipt.outcome is Outcome.HELD:
        exchanges = receipt.exchanges
        exchange = exchanges.get(plan.evaluation.party.id) or exchanges[plan.model.party.id]
        alert.verify(plan, exchange.transcript.tls_certificate_sha256)
        source = next(role_of(each) for each in plan.recipients if each.id == alert.source)
    elif (
        isinstance(alert, RunAlert) and (receipt.outcome, alert.source, alert.reason) in RUN_ALERTS
    ):
        source = alert.source.replace("_", " ")
    else:
        raise Refused("impossible_ending", "the receipt's alert does not go with its outcome")
    return f"{alert.reason}, from the {source}; no score was released"


def _stands(standing: Standing) -> str:
    standing.require_stands()
    return standing.cases_words()
