"""Plays a TDX machine: its boot, its quoting enclave, and the kernel that hands out its quotes."""

import hashlib
import struct
from dataclasses import dataclass

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from attestation.certificates import to_pem
from attestation.simulator.pki import EcIdentity, ec_key, seeded, sign_raw
from attestation.tdx.eventlog import NO_ACTION, SHA384, SPEC_ID, replay
from attestation.tdx.quote import BODY_SIZES, INTEL_QE_VENDOR, SEPT_VE_DISABLE
from attestation.tdx.simulator import intel

MRTD = hashlib.sha384(b"simulated firmware").hexdigest()
XFAM = "e702060000000000"
_EV_IPL = 0x0D

DEBUG = 1
_AUTH_DATA = bytes(range(32))


@dataclass
class Guest:
    """A booted VM. Its defaults describe a patched production machine."""

    boot_log: bytes
    machine: str = "first"
    version: int = 4
    body_type: int = 3  # of a version 5 quote
    td_attributes: int = SEPT_VE_DISABLE
    sgx_svns: bytes = intel.SGX_SVNS
    tdx_svns: bytes = intel.TDX_SVNS
    running_tdx_svns: bytes = intel.TDX_SVNS
    module_signer: bytes = bytes(48)
    service_td: bytes = bytes(48)
    qe_signer: bytes = intel.QE_SIGNER
    qe_svn: int = intel.QE_SVN

    @property
    def pck(self) -> EcIdentity:
        return intel.pck(self.machine, self.sgx_svns)

    def kernel(self, report_data: bytes) -> tuple[bytes, bytes]:
        """A quote and the boot log, with the padding that real hosts and firmware add."""
        return self.quote(report_data).ljust(8000, b"\0"), self.boot_log.ljust(65536, b"\xff")

    def quote(self, report_data: bytes) -> bytes:
        signed = struct.pack("<HHI4x16s20x", self.version, 2, 0x81, INTEL_QE_VENDOR)
        body = self._body(report_data)
        if self.version == 5:
            size = BODY_SIZES[self.body_type]
            body = (body + self.running_tdx_svns + self.service_td).ljust(size, b"\0")[:size]
            signed += struct.pack("<HI", self.body_type, size)
        signed += body
        key = ec_key(f"attestation key {self.machine}", 256)
        point = key.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)[1:]
        signature_data = sign_raw(key, signed) + point + _typed(6, self._certification(point))
        return signed + struct.pack("<I", len(signature_data)) + signature_data

    def _body(self, report_data: bytes) -> bytes:
        module = self.tdx_svns + seeded("tdx module", 48) + self.module_signer + bytes(8)
        guest = struct.pack("<Q", self.td_attributes) + bytes.fromhex(XFAM + MRTD) + bytes(3 * 48)
        rtmrs, _ = replay(self.boot_log)
        return module + guest + bytes.fromhex("".join(rtmrs)) + report_data

    def _certification(self, attestation_key: bytes) -> bytes:
        report = struct.pack(
            "<16s32x16s32s32x32s96xHH60x64s",
            self.sgx_svns,
            b"\x15",
            seeded("quoting enclave", 32),
            self.qe_signer,
            2,
            self.qe_svn,
            hashlib.sha256(attestation_key + _AUTH_DATA).digest(),
        )
        chain = _typed(5, to_pem(self.pck.chain).encode() + b"\0")
        auth_data = struct.pack("<H", len(_AUTH_DATA)) + _AUTH_DATA
        return report + sign_raw(self.pck.key, report) + auth_data + chain


def _typed(kind: int, data: bytes) -> bytes:
    return struct.pack("<HI", kind, len(data)) + data


def boot_log(source_digest: bytes) -> bytes:
    """The CCEL of a guest whose kernel command line names its root file system by hash."""
    spec = SPEC_ID + struct.pack("<I4BIHHB", 0, 0, 2, 0, 2, 1, SHA384, 48, 0)
    log = struct.pack("<II20xI", 1, NO_ACTION, len(spec)) + spec
    command_line = f"roothash={source_digest.hex()}".encode()
    for index, event in enumerate((b"simulated VM", b"simulated kernel", command_line), start=1):
        digest = hashlib.sha384(event).digest()
        log += struct.pack("<IIIH48sI", index, _EV_IPL, 1, SHA384, digest, len(event)) + event
    return log
