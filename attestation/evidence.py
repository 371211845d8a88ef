"""What an enclave hands over: everything needed to judge it offline, now or years later.

Evidence covers the *binding*, which is the hash of an exchange, and is valid for a time.
"""

import re
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

BINDING_SIZE = 32
LAUNCH_VARIABLE = "BLINDEVAL_PLAN_DIGEST"

# Tokens and OCSP responses are made on demand, a moment after a party has read its clock.
EARLY_LEEWAY = timedelta(minutes=5)

KIB = 1024
MAX_CHAIN = 16 * KIB


class EvidenceRefused(Exception):
    """Evidence could not be had or is not good enough. `attestation.describe` lists the reasons."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message


Chain = Annotated[str, Field(max_length=MAX_CHAIN)]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Evidence(Part):
    """Each platform has a subclass."""

    kind: str


def is_plan_digest(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{64}", text) is not None


def labelled(purpose: str, binding: bytes, *fields: bytes) -> bytes:
    """What evidence hashes to cover an exchange. No purpose's value can stand in for another's."""
    if len(binding) != BINDING_SIZE:
        raise EvidenceRefused(
            "binding_mismatch", f"a binding has {BINDING_SIZE} bytes, not {len(binding)}"
        )
    return joined(f"blindeval attestation v1 {purpose}".encode(), binding, *fields)


def joined(*fields: bytes) -> bytes:
    return b"".join(len(field).to_bytes(8, "big") + field for field in fields)


def require_within(
    what: str,
    reason: str,
    start: datetime,
    end: datetime,
    at: datetime,
    early: timedelta = timedelta(0),
) -> None:
    if start - at > early or at > end:
        span = f"from {start:%F %T} to {end:%F %T} UTC"
        raise EvidenceRefused(reason, f"{what} is valid {span}, not at {at:%F %T %Z}")
