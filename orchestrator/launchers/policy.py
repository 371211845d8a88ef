"""The policy that `plan init --image` writes."""

import re
from collections.abc import Sequence

from pydantic import ValidationError

from attestation.policy import ConfidentialSpacePolicy, GpuVersions, Issuer
from orchestrator.launchers.deployment import valid_option
from orchestrator.protocol.encoding import describe_invalid
from orchestrator.protocol.errors import BadInput


def production_policy(
    image: str, issuer: Issuer, gpu: bool, projects: Sequence[str], zones: Sequence[str]
) -> ConfidentialSpacePolicy:
    """Every key that has a strict default keeps it. `image` may be a whole pinned reference."""
    digest = image.strip().rpartition("@")[2].lower()
    if not re.fullmatch("sha256:[0-9a-f]{64}", digest):
        problem = f"{image.strip() or 'an empty value'} is not an image's digest"
        advice = "Give what `make image` printed: sha256: and 64 hex digits. A tag pins nothing."
        raise BadInput("bad_digest", problem, advice)
    try:
        return ConfidentialSpacePolicy(
            kind="confidential-space",
            simulated=False,
            issuer=issuer,
            image_digest=digest,
            projects=tuple(valid_option("project", each) for each in projects) or "any",
            zones=tuple(valid_option("zone", each) for each in zones) or "any",
            gpu=GpuVersions(driver_versions="any", vbios_versions="any") if gpu else "none",
        )
    except ValidationError as error:
        advice = "Give each --project and --zone as Google spells it."
        raise BadInput("bad_option", describe_invalid(error), advice) from None
