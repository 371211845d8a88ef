"""What is stored of Confidential Space: its policy in a plan, and its evidence in a receipt."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from attestation.evidence import KIB, Chain, Evidence, Part
from attestation.policy import AnyOr, Policy, Some, Word

MAX_TOKEN = 64 * KIB
# Older Confidential Space images trust certificate authorities that were compromised.
OLDEST_SAFE_OS = 261001

ImageDigest = Annotated[str, StringConstraints(pattern="^sha256:[0-9a-f]{64}$")]
Issuer = Literal["google-pki", "google-oidc", "intel"]


class ConfidentialSpacePolicy(Policy):
    """A container in Google Cloud Confidential Space, vouched for by a token."""

    kind: Literal["confidential-space"]
    issuer: Issuer
    image_digest: ImageDigest
    min_os_version: Annotated[int, Field(ge=100000, le=999999)] = OLDEST_SAFE_OS
    projects: AnyOr[Some[Word]]
    zones: AnyOr[Some[Word]]

    @property
    def measurement(self) -> str:
        """The image digest. It fixes the command too, since no override is ever accepted."""
        return self.image_digest

    @property
    def places(self) -> tuple[str, ...]:
        return () if isinstance(self.projects, str) else self.projects


class TokenKey(Part):
    """An RSA key from an issuer's key set, kept because issuers withdraw keys within weeks."""

    kid: Annotated[str, Field(max_length=256)]
    alg: Annotated[str, Field(max_length=16)]
    n: Annotated[str, Field(max_length=2 * KIB)]
    e: Annotated[str, Field(max_length=16)]
    x5c: Annotated[tuple[Chain, ...], Field(max_length=4)] = ()


class TokenEvidence(Evidence):
    """A Confidential Space token. `keys` is empty when the token carries its own chain."""

    kind: Literal["confidential-space"] = "confidential-space"
    token: Annotated[str, Field(max_length=MAX_TOKEN)]
    keys: Annotated[tuple[TokenKey, ...], Field(max_length=1)]


DOCUMENTS = {Policy: ConfidentialSpacePolicy, Evidence: TokenEvidence}
