"""A TDX quote, version 4 or 5: its layout, the machine that it names, and what we put into it.

Parsing proves nothing about a quote.
"""

import hashlib
from dataclasses import dataclass
from typing import Literal

import dcap_qvl  # type: ignore[import-untyped]
from cryptography import x509

from attestation.certificates import common_name, refusing, to_pem
from attestation.evidence import EvidenceRefused, joined, labelled
from attestation.tdx.binary import Reader
from attestation.tdx.documents import DeviceEvidence, GpuEvidence

INTEL_QE_VENDOR = bytes.fromhex("939a7233f79c4ca9940a0db3957f0607")
BODY_SIZES = {2: 584, 3: 648, 4: 885}
SEPT_VE_DISABLE = 1 << 28
_QE_REPORT_SIZE = 384
# Where each register starts in the body, and its size, by its key in a policy.
_REGISTERS = {
    "mrtd": (136, 48),
    **{f"rtmr{index}": (328 + 48 * index, 48) for index in range(4)},
    "mrconfigid": (184, 48),
    "mrowner": (232, 48),
    "mrownerconfig": (280, 48),
    "xfam": (128, 8),
}

_LEAF_NAME = "Intel SGX PCK Certificate"
_AUTHORITIES = {"Intel SGX PCK Platform CA": "platform", "Intel SGX PCK Processor CA": "processor"}


@dataclass(frozen=True)
class Quote:
    """The fields that a policy judges. Registers are in hex, in the quote's byte order."""

    version: int
    # TEE_TCB_SVN, and TEE_TCB_SVN2 where the body has one.
    launch_svns: bytes
    running_svns: bytes
    td_attributes: int
    registers: dict[str, str]
    report_data: str
    pck_chain: bytes
    # Without the padding that hosts append, which nothing signs.
    encoded: bytes

    @property
    def rtmrs(self) -> tuple[str, ...]:
        return tuple(self.registers[f"rtmr{index}"] for index in range(4))


def parse_quote(data: bytes) -> Quote:
    reader = Reader(data, "quote")
    version = reader.number(2)
    if version not in (4, 5):
        raise reader.malformed(f"has version {version}, expected 4 or 5")
    reader.expect("key type", b"\x02\0")  # ECDSA P-256
    reader.expect("TEE type", b"\x81\0\0\0")  # TDX
    reader.take(4)
    reader.expect("vendor", INTEL_QE_VENDOR)
    reader.take(20)
    body_type, size = (reader.number(2), reader.number(4)) if version == 5 else (2, BODY_SIZES[2])
    if BODY_SIZES.get(body_type) != size:
        raise reader.malformed(f"has an unknown body: type {body_type}, {size} bytes")
    body = reader.take(size)
    pck_chain = _read_pck_chain(reader.sized(4))
    return Quote(
        version=version,
        launch_svns=body[:16],
        running_svns=body[584:600] or body[:16],
        td_attributes=int.from_bytes(body[120:128], "little"),
        registers={name: body[at : at + size].hex() for name, (at, size) in _REGISTERS.items()},
        report_data=body[520:584].hex(),
        pck_chain=pck_chain,
        encoded=data[: reader.offset],
    )


def _read_pck_chain(signature_data: bytes) -> bytes:
    outer = Reader(signature_data, "quote's signature data")
    outer.take(64 + 64)  # the signature, and the key that made it
    outer.expect("certification type", b"\x06\0")
    inner = Reader(outer.sized(4), "quote's certification data")
    outer.finish()
    inner.take(_QE_REPORT_SIZE + 64)
    inner.sized(2)  # authentication data
    inner.expect("chain type", b"\x05\0")
    chain = inner.sized(4)
    inner.finish()
    return chain.rstrip(b"\0")


@dataclass(frozen=True)
class PlatformIds:
    """Identifiers in lower-case hex, and the authority as Intel's service names it."""

    ppid: str
    fmspc: str
    pce_id: str
    authority: str


def read_platform(chain: list[x509.Certificate]) -> PlatformIds:
    names = [common_name(certificate) for certificate in chain]
    if len(names) != 3 or names[0] != _LEAF_NAME or names[1] not in _AUTHORITIES:
        raise EvidenceRefused("bad_certificate_chain", f"expected a PCK chain, found {names}")
    with refusing((ValueError,), "bad_certificate_chain", "the leaf describes no platform"):
        fields = dcap_qvl.parse_pck_extension_from_pem(to_pem(chain).encode())
    return PlatformIds(
        fields.ppid.hex(), fields.fmspc.hex(), fields.pce_id.hex(), _AUTHORITIES[names[1]]
    )


def gpu_nonce(binding: bytes) -> bytes:
    return hashlib.sha256(labelled("gpu nonce", binding)).digest()


def report_data(binding: bytes, launch: str, gpu: GpuEvidence | Literal["none"]) -> bytes:
    """All 64 bytes of REPORTDATA. A GPU report names no VM, so this is what ties it to ours."""
    gpu_fields = b"" if gpu == "none" else _gpu_fields(gpu)
    return hashlib.sha512(labelled("report data", binding, launch.encode(), gpu_fields)).digest()


def _gpu_fields(gpu: GpuEvidence) -> bytes:
    def devices(listed: tuple[DeviceEvidence, ...]) -> bytes:
        return joined(*(joined(each.report, each.chain.encode()) for each in listed))

    return joined(
        gpu.mode.protection.encode(),
        bytes([gpu.mode.devtools, gpu.mode.production]),
        devices(gpu.gpus),
        devices(gpu.switches),
        joined(*gpu.rims),
        joined(*gpu.ocsp),
    )
