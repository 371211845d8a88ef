"""Who can stop a result, and all that is ever said about why."""

from collections.abc import Mapping
from typing import Literal, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from orchestrator.protocol.encoding import Clock, Document, Hex, Hex32, labelled
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.exchange import Exchange
from orchestrator.protocol.manifest import Approval, Manifest
from orchestrator.protocol.outcomes import (
    CHOSEN_REASONS,
    Reason,
    Source,
)
from orchestrator.protocol.parties import StoredPartyId
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.signatures import require_signature

# A program can slow its own death, so the time is told only as the first of these that it fits.
CONTAINMENT_MS: tuple[Literal[100, 1000], ...] = (100, 1000)


def key_of(plan: Plan, source: str) -> Ed25519PublicKey:
    """Any recipient may raise an alert."""
    for recipient in plan.recipients:
        if recipient.id == source:
            return recipient.key
    raise Refused("unknown_role", "the caller is neither a party nor the plan's arbiter")


class RunAlert(Document):
    """From the evaluation program or a tripwire. `contained_ms` is None past the last bound."""

    source: Literal[Source.EVALUATION_PROGRAM, Source.TRIPWIRE]
    reason: Reason
    contained_ms: Literal[100, 1000] | None


class SignedAlert(Document):
    """From a party or the arbiter. `instance` is the SHA-256 of the enclave's TLS certificate."""

    source: StoredPartyId
    reason: Reason
    plan_digest: Hex32
    instance: Hex32
    clock: Clock
    signature: Hex

    def signed_with(self, key: Ed25519PrivateKey) -> Self:
        return self.model_copy(update={"signature": key.sign(self._signed_bytes()).hex()})

    def verify(self, plan: Plan, instance: str) -> None:
        if (self.plan_digest, self.instance) != (plan.digest, instance):
            raise Refused("wrong_instance", "the alert is for another plan or enclave")
        if self.reason not in CHOSEN_REASONS:
            raise Refused("malformed", f"only a tripwire gives the reason {self.reason}")
        self.require_signed_by(key_of(plan, self.source))

    def require_signed_by(self, key: Ed25519PublicKey) -> None:
        signature = bytes.fromhex(self.signature)
        require_signature(key, signature, self._signed_bytes(), f"the {self.source}'s alert")

    def _signed_bytes(self) -> bytes:
        return labelled("alert", self.model_copy(update={"signature": "00"}).encode())


class AlertAnswer(Document):
    """The reply to an alert: what shows the raiser which enclave took it, and about what."""

    manifest: Manifest | None
    exchanges: Mapping[StoredPartyId, Exchange]
    approvals: Mapping[StoredPartyId, Approval]
