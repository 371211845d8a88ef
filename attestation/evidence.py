"""What an enclave hands over: everything needed to judge it offline, now or years later.

Evidence covers the *binding*, which is the hash of an exchange, and is valid for a time.
"""

import base64
import re
from datetime import datetime, timedelta
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

BINDING_SIZE = 32
LAUNCH_VARIABLE = "BLINDEVAL_PLAN_DIGEST"

# Tokens and OCSP responses are made on demand, a moment after a party has read its clock.
EARLY_LEEWAY = timedelta(minutes=5)

KIB = 1024
MAX_QUOTE = 32 * KIB
MAX_EVENT_LOG = 256 * KIB
MAX_CHAIN = 16 * KIB
MAX_COLLATERAL_ITEM = 256 * KIB
MAX_REPORT = 16 * KIB
MAX_RIM = 128 * KIB
MAX_OCSP = 8 * KIB
MAX_TOKEN = 64 * KIB


class EvidenceRefused(Exception):
    """Evidence could not be had or is not good enough. `attestation.refusals` lists the reasons."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message


def _from_base64(value: object) -> object:
    return base64.b64decode(value, validate=True) if isinstance(value, str) else value


def _to_base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


def _blob(limit: int) -> tuple[object, ...]:
    return (
        Field(max_length=limit),
        BeforeValidator(_from_base64),
        PlainSerializer(_to_base64, when_used="json"),
    )


Chain = Annotated[str, Field(max_length=MAX_CHAIN)]
SignedJson = Annotated[str, Field(max_length=MAX_COLLATERAL_ITEM)]
Hex = Annotated[str, Field(max_length=MAX_COLLATERAL_ITEM, pattern="^([0-9a-fA-F]{2})+$")]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Collateral(_Part):
    """Intel's signed statements on a platform. Chains are PEM; CRLs and signatures are hex."""

    pck_crl_issuer_chain: Chain
    root_ca_crl: Hex
    pck_crl: Hex
    tcb_info_issuer_chain: Chain
    tcb_info: SignedJson
    tcb_info_signature: Hex
    qe_identity_issuer_chain: Chain
    qe_identity: SignedJson
    qe_identity_signature: Hex


class DeviceEvidence(_Part):
    """A signed report from one GPU or NVSwitch, and the PEM chain of the key that signed it."""

    report: Annotated[bytes, *_blob(MAX_REPORT)]
    chain: Chain


class GpuMode(_Part):
    """What the driver told the enclave. Unsigned: it counts because the quote covers it."""

    protection: Literal["off", "single-gpu", "protected-pcie"]
    devtools: bool
    production: bool


class GpuEvidence(_Part):
    """Reports from every device, with NVIDIA's reference values and revocation answers."""

    mode: GpuMode
    gpus: Annotated[tuple[DeviceEvidence, ...], Field(max_length=8)]
    switches: Annotated[tuple[DeviceEvidence, ...], Field(max_length=4)]
    rims: Annotated[tuple[Annotated[bytes, *_blob(MAX_RIM)], ...], Field(max_length=8)]
    ocsp: Annotated[tuple[Annotated[bytes, *_blob(MAX_OCSP)], ...], Field(max_length=48)]


class TdxEvidence(_Part):
    """A quote. Its REPORTDATA covers `launch` and `gpu`; its RTMRs cover `event_log`."""

    kind: Literal["tdx"] = "tdx"
    quote: Annotated[bytes, *_blob(MAX_QUOTE)]
    collateral: Collateral
    event_log: Annotated[bytes, *_blob(MAX_EVENT_LOG)]
    launch: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    gpu: Literal["none"] | GpuEvidence


class TokenKey(_Part):
    """An RSA key from an issuer's key set, kept because issuers withdraw keys within weeks."""

    kid: Annotated[str, Field(max_length=256)]
    alg: Annotated[str, Field(max_length=16)]
    n: Annotated[str, Field(max_length=2 * KIB)]
    e: Annotated[str, Field(max_length=16)]
    x5c: Annotated[tuple[Chain, ...], Field(max_length=4)] = ()


class TokenEvidence(_Part):
    """A Confidential Space token. `keys` is empty when the token carries its own chain."""

    kind: Literal["confidential-space"] = "confidential-space"
    token: Annotated[str, Field(max_length=MAX_TOKEN)]
    keys: Annotated[tuple[TokenKey, ...], Field(max_length=1)]


Evidence = Annotated[TdxEvidence | TokenEvidence, Field(discriminator="kind")]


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
