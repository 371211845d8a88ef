"""A GPU or a switch: the layout of its report, and whether that report is authentic and fresh.

A report is an SPDM 1.1 GET_MEASUREMENTS request, followed by its response.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA384

from attestation import certificates
from attestation.checks import Checklist
from attestation.evidence import EvidenceRefused
from attestation.tdx.binary import Reader
from attestation.tdx.documents import DeviceEvidence

REQUEST = bytes.fromhex("11e001ff")
RESPONSE = bytes.fromhex("11600000")
NONCE_SIZE = 32
SIGNATURE_SIZE = 96
ENABLED, DISABLED = b"\xaa", b"\x55"

H100, NVSWITCH = "GH100", "LS_10"
CHAIN_LENGTH = 5
# Hopper's extension, then Blackwell's. In both, the FWID is the first SHA-384 digest.
FWID_EXTENSIONS = ("2.23.133.5.4.1", "2.23.133.5.4.1.1")
SHA384_DIGEST_FOLLOWS = bytes.fromhex("06096086480165030402020430")
_DRIVERS_WITHOUT_FWID = ("535.", "545.")


class Opaque(IntEnum):
    """The vendor's own fields that matter here."""

    DRIVER_VERSION = 3
    VBIOS_VERSION = 6
    NVDEC0 = 11
    CHIP_SKU = 15
    PROJECT = 17
    PROJECT_SKU = 18
    FWID = 20
    PROTECTED_PCIE = 21
    SWITCH_IDS = 22
    GPU_IDS = 26
    MODE = 36


@dataclass(frozen=True)
class Report:
    """`measurements` is keyed as RIMs are, which is one less than the SPDM block index."""

    nonce: bytes
    measurements: Mapping[int, bytes]
    opaque: Mapping[int, bytes]
    signed: bytes
    signature: bytes

    def field(self, name: Opaque) -> bytes:
        if not self.opaque.get(name):
            raise EvidenceRefused("malformed_evidence", f"the report has no {name.name} field")
        return self.opaque[name]

    def text(self, name: Opaque) -> str:
        return self.field(name).split(b"\0")[0].decode("ascii", errors="replace")


def parse_report(data: bytes) -> Report:
    """Parse forwards: stored reports can be padded, so the signature need not come last."""
    reader = Reader(data, "report")
    reader.expect("request", REQUEST)
    nonce = reader.take(NONCE_SIZE)
    reader.expect("slot", b"\0")
    reader.expect("response", RESPONSE)
    count = reader.number(1)
    measurements = _read_measurements(reader.sized(3), count)
    reader.take(NONCE_SIZE)  # the device's own nonce, which shows nothing
    opaque = _read_opaque(reader.sized(2))
    signed = data[: reader.offset]
    return Report(nonce, measurements, opaque, signed, reader.take(SIGNATURE_SIZE))


def _read_measurements(record: bytes, count: int) -> dict[int, bytes]:
    reader = Reader(record, "report's measurement record")
    measurements = {}
    for _ in range(count):
        index = reader.number(1) - 1
        reader.expect("specification", b"\1")
        block = Reader(reader.sized(2), "report's measurement block")
        block.take(1)
        measurements[index] = block.sized(2)
        block.finish()
    reader.finish()
    if len(measurements) != count:
        raise reader.malformed("repeats an index")
    return measurements


def _read_opaque(data: bytes) -> dict[int, bytes]:
    reader = Reader(data, "report's opaque data")
    fields = {}
    while reader.remaining:
        name = reader.number(2)
        if name in fields:
            raise reader.malformed(f"repeats field {name}")
        fields[name] = reader.sized(2)
    return fields


@dataclass(frozen=True)
class Firmware:
    """A piece of firmware: how a RIM names it inside, and how NVIDIA's service names that RIM."""

    part: str
    product: str
    version: str
    rim_id: str


@dataclass(frozen=True)
class Device:
    """A GPU or a switch. `label` names it in checks."""

    label: str
    report: Report
    chain: list[x509.Certificate]

    @property
    def model(self) -> str:
        """From the certificate that NVIDIA issued; the device itself issues the leaf."""
        return certificates.common_name(self.chain[1]).split(" ")[0]

    @property
    def serial(self) -> str:
        return certificates.subject_field(self.chain[1], x509.NameOID.SERIAL_NUMBER).lower()

    @property
    def revocable_chain(self) -> list[x509.Certificate]:
        return self.chain[1:]

    @property
    def driver_version(self) -> str:
        return self.report.text(Opaque.DRIVER_VERSION)

    @property
    def vbios_version(self) -> str:
        if self.model == NVSWITCH:
            return self.report.text(Opaque.VBIOS_VERSION).upper()
        packed = self.report.field(Opaque.VBIOS_VERSION)
        return (packed[3::-1] + packed[4:5]).hex(".").upper()

    @property
    def firmware(self) -> list[Firmware]:
        version, digits = self.vbios_version, self.vbios_version.replace(".", "")
        if self.model == NVSWITCH:
            return [Firmware("BIOS", "LS10", version, f"NV_SWITCH_BIOS_5612_0002_890_{digits}")]
        fields = (Opaque.PROJECT, Opaque.PROJECT_SKU, Opaque.CHIP_SKU)
        board = "_".join(map(self.report.text, fields)).upper()
        driver = self.driver_version
        return [
            Firmware("VBIOS", self.model, version, f"NV_GPU_VBIOS_{board}_{digits}"),
            Firmware("driver", self.model, driver, f"NV_GPU_DRIVER_{self.model}_{driver}"),
        ]


def read_device(label: str, evidence: DeviceEvidence) -> Device:
    """Parse, and believe nothing yet."""
    chain = certificates.load_chain(evidence.chain)
    if len(chain) != CHAIN_LENGTH:
        problem = f"expected {CHAIN_LENGTH} certificates, found {len(chain)}"
        raise EvidenceRefused("bad_certificate_chain", problem)
    return Device(label, parse_report(evidence.report), chain)


def authenticate_device(
    checks: Checklist, label: str, evidence: DeviceEvidence, nonce: bytes
) -> Device:
    with checks.step(f"{label} format") as passed:
        device = read_device(label, evidence)
        report, chain = device.report, device.chain
        passed(f"SPDM report with {len(report.measurements)} measurements")
    with checks.step(f"{label} chain") as passed:
        root = checks.roots.nvidia_device
        passed(certificates.verify_chain(chain, length=CHAIN_LENGTH, root=root, at=checks.at))
    with checks.step(f"{label} signature") as passed:
        if not certificates.verify_raw_ecdsa(chain[0], report.signature, report.signed, SHA384()):
            raise EvidenceRefused("bad_signature", "the chain's leaf did not sign this report")
        passed(f"signed by device {device.serial}")
    checks.equal(
        f"{label} nonce", "gpu_nonce_mismatch", expected=nonce.hex(), found=report.nonce.hex()
    )
    with checks.step(f"{label} FWID") as passed:
        passed(_verify_fwid(device))
    return device


def _verify_fwid(device: Device) -> str:
    found = device.report.opaque.get(Opaque.FWID, b"").hex()
    if not found and device.model == NVSWITCH:
        return "switches report none"
    if not found and device.driver_version.startswith(_DRIVERS_WITHOUT_FWID):
        return f"driver {device.driver_version} reports none"
    expected = _certified_fwid(device.chain[0]).hex()
    if not found or found != expected:
        problem = f"expected {expected or 'one in the certificate'}, found {found or 'nothing'}"
        raise EvidenceRefused("gpu_fwid_mismatch", problem)
    return found


def _certified_fwid(leaf: x509.Certificate) -> bytes:
    for extension in leaf.extensions:
        if extension.oid.dotted_string in FWID_EXTENSIONS:
            encoded: bytes = extension.value.public_bytes()
            return encoded.partition(SHA384_DIGEST_FOLLOWS)[2][:48]
    return b""
