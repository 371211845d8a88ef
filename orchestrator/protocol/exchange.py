"""One attestation: what the enclave said to one party, and the evidence that covers all of it."""

from typing import Literal

from pydantic import Field

from attestation.platforms import AnyEvidence
from orchestrator.protocol.encoding import Clock, Document, Hex, Hex32, digest
from orchestrator.protocol.parties import StoredPartyId
from orchestrator.protocol.slots import Profile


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

    @property
    def digest(self) -> bytes:
        """What the evidence binds, and the exchange's name in later requests."""
        return digest("transcript", self.encode())


class Exchange(Document):
    transcript: Transcript
    evidence: AnyEvidence

    @property
    def digest(self) -> str:
        return digest("exchange", self.encode()).hex()
