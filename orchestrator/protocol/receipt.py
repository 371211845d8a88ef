"""The receipt: an in-toto statement in a DSSE envelope, signed by the attested instance key."""

import base64
import json
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import Field

from orchestrator.protocol.alerts import RunAlert, SignedAlert
from orchestrator.protocol.attempt import Counted
from orchestrator.protocol.encoding import Document, Format, Hex, Hex32, added, labelled, u64
from orchestrator.protocol.errors import SIMULATED_NOTICE
from orchestrator.protocol.exchange import Confinement, Exchange
from orchestrator.protocol.manifest import Approval, Manifest
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import StoredPartyId
from orchestrator.protocol.plan import Plan

_PAYLOAD_TYPE = "application/vnd.in-toto+json"


class Teardown(Document):
    """Constant, because the enclave signs no receipt unless both are so."""

    programs_killed: Literal[True] = True
    secrets_wiped: Literal[True] = True


class Receipt(Document):
    """Only `outcome`, `loaded`, `alert`, `tick`, `views` and `transcript` depend on the programs.

    An evaluation that ended before its run has no tick, and may lack the manifest, an exchange or
    an approval. `transcript` is the SHA-256 of what was sealed to the arbiter.

    `loaded` is false if the model failed to load, so that the benchmark's side never started.
    `ending_signature` covers that and the outcome alone, so that a ledger can quote it.
    """

    version: Annotated[int, Format.RECEIPT]
    simulated: bool
    plan: Plan
    instance_key: Hex32
    manifest: Manifest | None
    exchanges: Mapping[StoredPartyId, Exchange] = Field(min_length=1)
    approvals: Mapping[StoredPartyId, Approval]
    confinement: tuple[Confinement, ...]
    outcome: Outcome
    alert: SignedAlert | RunAlert | None
    tick: int | None = Field(ge=0, lt=2**32)
    views: Mapping[StoredPartyId, Hex32] = Field(min_length=2)
    transcript: Hex32 | None
    teardown: Teardown
    loaded: bool = added(True)
    ending_signature: Hex | None = added(None)

    @property
    def counted(self) -> Counted | None:
        approval = self.approvals.get(self.plan.evaluation.party.id)
        return approval.counted if approval else None


def ending_bytes(plan_digest: str, outcome: Outcome, loaded: bool) -> bytes:
    """What the instance key signs for `ending_signature`."""
    return labelled("ending", bytes.fromhex(plan_digest), outcome.encode(), u64(loaded))


class Subject(Document):
    name: str
    digest: dict[str, Hex32]


class Statement(Document):
    type: Literal["https://in-toto.io/Statement/v1"] = Field(
        alias="_type", default="https://in-toto.io/Statement/v1"
    )
    subject: tuple[Subject, ...]
    predicate_type: Literal["urn:blindeval:receipt:v1"] = Field(
        alias="predicateType", default="urn:blindeval:receipt:v1"
    )
    predicate: Receipt

    @classmethod
    def about(cls, receipt: Receipt) -> Self:
        commitments = receipt.manifest.commitments if receipt.manifest else {}
        subjects = [Subject(name="plan", digest={"blindevalPlan": receipt.plan.digest})] + [
            Subject(name=str(bundle), digest={"blindevalCommitment": commitment})
            for bundle, commitment in sorted(commitments.items())
        ]
        return cls(subject=tuple(subjects), predicate=receipt)


def signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    kind = _PAYLOAD_TYPE.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


def envelope_of(receipt: Receipt, payload: bytes, signature: bytes) -> dict[str, object]:
    # DSSE readers ignore the notice. It is there for a person who opens the file.
    notice = {"notice": SIMULATED_NOTICE} if receipt.simulated else {}
    return {
        **notice,
        "payloadType": _PAYLOAD_TYPE,
        "signatures": [
            {"keyid": receipt.instance_key, "sig": base64.b64encode(signature).decode()}
        ],
        "payload": base64.b64encode(payload).decode(),
    }


def sign_receipt(receipt: Receipt, instance_key: Ed25519PrivateKey) -> bytes:
    payload = Statement.about(receipt).encode()
    signature = instance_key.sign(signed_bytes(payload))
    return json.dumps(envelope_of(receipt, payload, signature), indent=2).encode() + b"\n"
