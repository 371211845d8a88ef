"""One attestation: what the enclave said to one party, and the evidence that covers all of it."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from attestation.evidence import Evidence, EvidenceRefused
from orchestrator.protocol.encoding import Clock, Document, Hex, Hex32, digest
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.parties import StoredPartyId
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.slots import Profile

if TYPE_CHECKING:
    from attestation.verify import Verified

NONCE_BYTES = 32


class Confinement(Document):
    """The layers in force for one sandbox profile, and what its self-test got past them."""

    profile: Profile
    landlock_abi: int = Field(ge=0, lt=2**32)
    seccomp: bool
    bubblewrap: bool
    own_uid: bool
    escapes: tuple[str, ...]

    def describe(self) -> str:
        layers = {
            f"Landlock (ABI {self.landlock_abi})": self.landlock_abi,
            "seccomp": self.seccomp,
            "bubblewrap": self.bubblewrap,
            "own uid": self.own_uid,
        }
        in_force = ", ".join(name for name, present in layers.items() if present) or "no layers"
        test = f"FAILED its self-test ({', '.join(self.escapes)})"
        return f"{self.profile} with {in_force}; {test if self.escapes else 'self-test passed'}"


def sandbox_held(profiles: Iterable[Confinement]) -> bool:
    return not any(each.escapes for each in profiles)


class Transcript(Document):
    version: Literal[1]
    party: StoredPartyId = Field(alias="role")
    plan_digest: Hex32
    nonce: Hex32
    clock: Clock
    result_key: Hex
    instance_key: Hex32
    exchange_key: Hex
    tls_certificate_sha256: Hex32
    confinement: tuple[Confinement, ...] = Field(min_length=1, max_length=2)

    role = property(lambda self: self.party)  # SHIM

    @property
    def digest(self) -> bytes:
        """What the evidence binds, and the exchange's name in later requests."""
        return digest("transcript", self.encode())


class Exchange(Document):
    transcript: Transcript
    evidence: Evidence

    @property
    def digest(self) -> str:
        return digest("exchange", self.encode()).hex()

    def verify(self, plan: Plan, clock: int, allow_simulated: bool) -> "Verified":
        """Check that the enclave which `plan` describes said this, as judged at `clock`."""
        # Imported here because the verifiers are slow to load and most verbs never need them.
        from attestation.verify import verify

        if self.transcript.plan_digest != plan.digest:
            raise Refused("wrong_plan", "the exchange is for another plan")
        try:
            verified = verify(
                self.evidence,
                plan.attestation,
                binding=self.transcript.digest,
                launch=plan.digest,
                at=datetime.fromtimestamp(clock, UTC),
                allow_simulated=allow_simulated,
            )
        except EvidenceRefused as refusal:
            raise evidence_refusal(refusal) from None
        self._require_confinement(plan, verified.simulated)
        return verified

    def _require_confinement(self, plan: Plan, simulated: bool) -> None:
        reported = self.transcript.confinement
        if {slot.program.sandbox for slot in plan.slots} != {each.profile for each in reported}:
            raise Refused("wrong_sandbox", "the enclave did not test the plan's sandbox profiles")
        if not simulated and not sandbox_held(reported):
            raise Refused("sandbox_failed", "the enclave's sandbox failed its self-test")


def evidence_refusal(refusal: EvidenceRefused) -> Refused:
    return Refused(refusal.reason, refusal.message.rstrip("."), refusal.advice)
