"""What is about to run, and each party's signed consent to it."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from orchestrator.protocol.attempt import Counted
from orchestrator.protocol.encoding import Clock, Document, Hex, Hex32, digest, labelled, u64
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.exchange import Exchange
from orchestrator.protocol.index import Redaction
from orchestrator.protocol.parties import Role, StoredPartyId
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.signatures import require_signature
from orchestrator.protocol.slots import Bundle


class Manifest(Document):
    """A stock program has no commitment: the plan names it and the image pins it."""

    version: Literal[1]
    plan_digest: Hex32
    instance_key: Hex32
    commitments: Mapping[Bundle, Hex32] = Field(min_length=2)
    redactions: Mapping[Bundle, Redaction] = {}

    @property
    def digest(self) -> str:
        return digest("manifest", self.encode()).hex()


class Approval(Document):
    """The evaluator's, and only that, shows that its ledger has counted the attempt."""

    party: StoredPartyId = Field(alias="role")
    manifest_digest: Hex32
    exchange_digest: Hex32
    clock: Clock
    counted: Counted | None
    signature: Hex

    def verify(self, plan: Plan, manifest: Manifest, exchange: Exchange) -> None:
        party = plan.party(self.party)
        whose = f"the {party.role}'s approval"
        if self.manifest_digest != manifest.digest:
            raise Refused(
                "wrong_manifest", f"{whose} is for another manifest", "Run `review` again."
            )
        if (self.party, self.exchange_digest) != (exchange.transcript.party, exchange.digest):
            raise Refused("wrong_exchange", f"{whose} is for another exchange")
        require_signature(party.key, bytes.fromhex(self.signature), self.signed_bytes(), whose)
        if (self.counted is None) == (party.role is Role.EVALUATOR):
            raise Refused("not_counted", "the evaluator's approval, and no other, names an attempt")
        if self.counted:
            self.counted.verify(plan, manifest.instance_key, manifest.commitments, party)

    def signed_bytes(self) -> bytes:
        return labelled(
            "approval",
            self.party.encode(),
            bytes.fromhex(self.manifest_digest),
            bytes.fromhex(self.exchange_digest),
            u64(self.clock),
            self.counted.encode() if self.counted else b"",
        )
