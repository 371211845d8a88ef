"""What is stored of a TDX guest: its policy in a plan, and its evidence in a receipt."""

import base64
import hashlib
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, StringConstraints

from attestation.evidence import KIB, Chain, Evidence, Part
from attestation.policy import AnyOr, GpuVersions, NoneOr, Policy, Some, Word

MAX_QUOTE = 32 * KIB
MAX_EVENT_LOG = 256 * KIB
MAX_COLLATERAL_ITEM = 256 * KIB
MAX_REPORT = 16 * KIB
MAX_RIM = 128 * KIB
MAX_OCSP = 8 * KIB
ZERO_REGISTER = "00" * 48
# The edition of its collateral that Intel has served as standard since August 2026.
CURRENT_TCB_EVALUATION = 20


def _hex(size: int) -> StringConstraints:
    return StringConstraints(pattern=f"^[0-9a-fA-F]{{{2 * size}}}$", to_lower=True)


def _from_base64(value: object) -> object:
    return base64.b64decode(value, validate=True) if isinstance(value, str) else value


def _blob(limit: int) -> tuple[object, ...]:
    return (
        Field(max_length=limit),
        BeforeValidator(_from_base64),
        PlainSerializer(lambda value: base64.b64encode(value).decode(), str, when_used="json"),
    )


Register = Annotated[str, _hex(48)]
TdFeature = Literal["pks", "key-locker", "perfmon"]
SignedJson = Annotated[str, Field(max_length=MAX_COLLATERAL_ITEM)]
Hex = Annotated[str, Field(max_length=MAX_COLLATERAL_ITEM, pattern="^([0-9a-fA-F]{2})+$")]


class GpuPolicy(GpuVersions):
    """The GPUs of a TDX guest: one H100, or a whole board of eight with its four switches."""

    count: Literal[1, 8]
    serials: AnyOr[Some[Annotated[str, _hex(9)]]]


class TdxPolicy(Policy):
    """An Intel TDX guest that hands out raw quotes."""

    kind: Literal["tdx"]
    mrtd: Register
    rtmr0: Register
    rtmr1: Register
    rtmr2: Register
    rtmr3: Register
    mrconfigid: AnyOr[Register] = ZERO_REGISTER
    mrowner: AnyOr[Register] = ZERO_REGISTER
    mrownerconfig: AnyOr[Register] = ZERO_REGISTER
    xfam: AnyOr[Annotated[str, _hex(8)]]
    td_features: tuple[TdFeature, ...] = ()
    min_tcb_evaluation: Annotated[int, Field(ge=1, le=65535)]
    advisories: AnyOr[tuple[Word, ...]] = ()
    machines: AnyOr[Some[Annotated[str, _hex(16)]]]
    gpu: NoneOr[GpuPolicy]

    @property
    def measurement(self) -> str:
        """MRCONFIGID is in it because some images boot what it names."""
        registers = (self.mrtd, self.rtmr0, self.rtmr1, self.rtmr2, self.rtmr3, self.mrconfigid)
        return "tdx:" + hashlib.sha256(" ".join(registers).encode()).hexdigest()

    @property
    def places(self) -> tuple[str, ...]:
        return () if isinstance(self.machines, str) else self.machines


class Collateral(Part):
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


class DeviceEvidence(Part):
    """A signed report from one GPU or NVSwitch, and the PEM chain of the key that signed it."""

    report: Annotated[bytes, *_blob(MAX_REPORT)]
    chain: Chain


class GpuMode(Part):
    """What the driver told the enclave. Unsigned: it counts because the quote covers it."""

    protection: Literal["off", "single-gpu", "protected-pcie"]
    devtools: bool
    production: bool


class GpuEvidence(Part):
    """Reports from every device, with NVIDIA's reference values and revocation answers."""

    mode: GpuMode
    gpus: Annotated[tuple[DeviceEvidence, ...], Field(max_length=8)]
    switches: Annotated[tuple[DeviceEvidence, ...], Field(max_length=4)]
    rims: Annotated[tuple[Annotated[bytes, *_blob(MAX_RIM)], ...], Field(max_length=8)]
    ocsp: Annotated[tuple[Annotated[bytes, *_blob(MAX_OCSP)], ...], Field(max_length=48)]


class TdxEvidence(Evidence):
    """A quote. Its REPORTDATA covers `launch` and `gpu`; its RTMRs cover `event_log`."""

    kind: Literal["tdx"] = "tdx"
    quote: Annotated[bytes, *_blob(MAX_QUOTE)]
    collateral: Collateral
    event_log: Annotated[bytes, *_blob(MAX_EVENT_LOG)]
    launch: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    gpu: Literal["none"] | GpuEvidence


DOCUMENTS = {Policy: TdxPolicy, Evidence: TdxEvidence}
