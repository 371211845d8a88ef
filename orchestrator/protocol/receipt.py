"""The receipt: an in-toto statement in a DSSE envelope, signed by the attested instance key."""

import base64
import json
from collections.abc import Mapping
from typing import Literal, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import Field

from orchestrator.protocol.alerts import RunAlert, SignedAlert
from orchestrator.protocol.attempt import Counted
from orchestrator.protocol.encoding import Document, Hex32
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.exchange import Confinement, Exchange
from orchestrator.protocol.manifest import Approval, Manifest
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.roles import SIMULATED_NOTICE, Outcome, Role
from orchestrator.protocol.signing import require_signature

PAYLOAD_TYPE = "application/vnd.in-toto+json"


class Teardown(Document):
    """Constant, because the enclave signs no receipt unless both are so."""

    programs_killed: Literal[True] = True
    secrets_wiped: Literal[True] = True


class Receipt(Document):
    """Only `outcome`, `alert`, `tick`, `views` and `transcript` depend on what the programs did.

    An evaluation that ended before its run has no tick, and may lack the manifest, an exchange or
    an approval. `transcript` is the SHA-256 of what was sealed to the arbiter.
    """

    version: Literal[1]
    simulated: bool
    plan: Plan
    instance_key: Hex32
    manifest: Manifest | None
    exchanges: Mapping[Role, Exchange] = Field(min_length=1)
    approvals: Mapping[Role, Approval]
    confinement: tuple[Confinement, ...]
    outcome: Outcome
    alert: SignedAlert | RunAlert | None
    tick: int | None = Field(ge=0)
    views: Mapping[Role, Hex32] = Field(min_length=len(Role))
    transcript: Hex32 | None
    teardown: Teardown

    @property
    def counted(self) -> Counted | None:
        approval = self.approvals.get(Role.EVALUATOR)
        return approval.counted if approval else None


class AlertAnswer(Document):
    """The reply to an alert: what shows the raiser which enclave took it, and about what."""

    manifest: Manifest | None
    exchanges: Mapping[Role, Exchange]
    approvals: Mapping[Role, Approval]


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
            Subject(name=bundle.value, digest={"blindevalCommitment": commitment})
            for bundle, commitment in sorted(commitments.items())
        ]
        return cls(subject=tuple(subjects), predicate=receipt)


def _pre_authentication_encoding(payload: bytes) -> bytes:
    kind = PAYLOAD_TYPE.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


def _envelope(receipt: Receipt, payload: bytes, signature: bytes) -> dict[str, object]:
    # DSSE readers ignore the notice. It is there for a person who opens the file.
    notice = {"notice": SIMULATED_NOTICE} if receipt.simulated else {}
    return {
        **notice,
        "payloadType": PAYLOAD_TYPE,
        "signatures": [
            {"keyid": receipt.instance_key, "sig": base64.b64encode(signature).decode()}
        ],
        "payload": base64.b64encode(payload).decode(),
    }


def sign_receipt(receipt: Receipt, instance_key: Ed25519PrivateKey) -> bytes:
    payload = Statement.about(receipt).encode()
    signature = instance_key.sign(_pre_authentication_encoding(payload))
    return json.dumps(_envelope(receipt, payload, signature), indent=2).encode() + b"\n"


def open_receipt(envelope: object) -> Receipt:
    """Check a parsed envelope against the key that it names. That key is not yet trusted."""
    try:
        if not isinstance(envelope, dict):
            raise TypeError
        payload = base64.b64decode(envelope["payload"], validate=True)
        (signer,) = envelope["signatures"]
        signature = base64.b64decode(signer["sig"], validate=True)
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signer["keyid"]))
    except (KeyError, TypeError, ValueError):
        problem = "this is not a DSSE envelope with one signature"
        raise Refused("malformed", problem, "Pass the receipt.json that `collect` wrote.") from None
    require_signature(key, signature, _pre_authentication_encoding(payload), "the receipt")
    statement = Statement.decode(payload)
    receipt = statement.predicate
    if statement != Statement.about(receipt) or envelope != _envelope(receipt, payload, signature):
        raise Refused("malformed", "the envelope or its subjects do not match the receipt inside")
    return receipt
