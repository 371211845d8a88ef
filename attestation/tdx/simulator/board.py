"""Plays H100s and NVSwitches, and the driver in front of them, with or without a fault."""

import secrets
import struct
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from cryptography import x509

from attestation.certificates import TEST_ROOTS, to_pem
from attestation.simulator.pki import EcIdentity, certify, der, ec_key, seeded, sign_raw
from attestation.tdx.collector import CollectGpu
from attestation.tdx.documents import DeviceEvidence, GpuMode
from attestation.tdx.gpu import device
from attestation.tdx.gpu.collector import GpuCollector, NvidiaServices
from attestation.tdx.gpu.device import DISABLED, ENABLED, H100, NVSWITCH, Opaque
from attestation.tdx.gpu.drivers import Driver
from attestation.tdx.gpu.verifier import BOARD_GPUS, BOARD_SWITCHES
from attestation.tdx.simulator import nvidia
from attestation.tdx.simulator.nvidia import NvidiaStandIn

FWID = seeded("fwid", 48)


@cache
def device_identity(model: str, device_id: bytes) -> EcIdentity:
    serial = f"41{device_id.hex()}".upper()
    provisioner = nvidia.authority(nvidia.DEVICE_AUTHORITIES)
    boot_rom = certify(
        f"{model} A01 BROM", ec_key(serial, 384), provisioner, authority=True, serial_name=serial
    )
    value = der(0x30, der(0x02, b"\1"), der(0x30, device.SHA384_DIGEST_FOLLOWS, FWID))
    fwid = x509.UnrecognizedExtension(x509.ObjectIdentifier(device.FWID_EXTENSIONS[0]), value)
    return certify(
        f"{model} A01 FMC LF", ec_key(f"{serial} leaf", 384), boot_rom, extensions=[fwid]
    )


@dataclass
class Chip:
    """One GPU or switch."""

    model: str
    device_id: bytes
    measurements: list[bytes]
    opaque: dict[int, bytes]

    @property
    def identity(self) -> EcIdentity:
        return device_identity(self.model, self.device_id)

    def evidence(self, nonce: bytes) -> DeviceEvidence:
        record = b"".join(
            struct.pack("<BBHBH48s", index, 1, 51, 1, 48, digest)
            for index, digest in enumerate(self.measurements, start=1)
        )
        opaque = b"".join(
            struct.pack("<HH", name, len(value)) + value for name, value in self.opaque.items()
        )
        signed = device.REQUEST + nonce + b"\0" + device.RESPONSE + bytes([len(self.measurements)])
        signed += len(record).to_bytes(3, "little") + record + secrets.token_bytes(32)
        signed += struct.pack("<H", len(opaque)) + opaque
        report = signed + sign_raw(self.identity.key, signed)
        return DeviceEvidence(report=report, chain=to_pem(self.identity.chain))


def make_gpu(name: str, switch_ids: list[bytes]) -> Chip:
    version = bytes.fromhex(nvidia.VBIOS_VERSION.replace(".", ""))
    opaque: dict[int, bytes] = {
        Opaque.VBIOS_VERSION: (version[3::-1] + version[4:]).ljust(8, b"\0"),
        Opaque.CHIP_SKU: b"882".ljust(9, b"\0"),
        Opaque.PROJECT: b"1010\0",
        Opaque.PROJECT_SKU: b"0200\0",
        Opaque.DRIVER_VERSION: nvidia.DRIVER_VERSION.encode() + b"\0",
        Opaque.NVDEC0: DISABLED,
        Opaque.FWID: FWID,
        Opaque.PROTECTED_PCIE: ENABLED if switch_ids else DISABLED,
        Opaque.MODE: b"\2\0" if switch_ids else b"\0\0",
    }
    if switch_ids:
        opaque[Opaque.SWITCH_IDS] = b"".join(each[::-1] for each in switch_ids * 4) + bytes(16)
    return Chip(H100, seeded(name, 8), list(map(nvidia.good_measurement, range(64))), opaque)


def make_switch(device_id: bytes, gpus: list[Chip]) -> Chip:
    opaque: dict[int, bytes] = {
        Opaque.VBIOS_VERSION: nvidia.SWITCH_VERSION.encode(),
        Opaque.SWITCH_IDS: device_id,
        Opaque.GPU_IDS: b"".join(gpu.device_id for gpu in gpus).ljust(128, b"\xff"),
    }
    return Chip(NVSWITCH, device_id, list(map(nvidia.good_measurement, range(31))), opaque)


@dataclass
class Board(Driver):
    """One GPU, or eight with four switches."""

    gpus: list[Chip]
    switches: list[Chip] = field(default_factory=list)
    protection: Literal["off", "single-gpu", "protected-pcie"] = "single-gpu"
    devtools: bool = False
    ready: bool = False

    @classmethod
    def of(cls, count: int) -> "Board":
        if count == 1:
            return cls([make_gpu("gpu 0", [])])
        switch_ids = [seeded(f"switch {index}", 8) for index in range(BOARD_SWITCHES)]
        gpus = [make_gpu(f"gpu {index}", switch_ids) for index in range(BOARD_GPUS)]
        switches = [make_switch(switch_id, gpus) for switch_id in switch_ids]
        return cls(gpus, switches, "protected-pcie")

    def mode(self) -> GpuMode:
        return GpuMode(protection=self.protection, devtools=self.devtools, production=True)

    def count(self) -> int:
        return len(self.gpus)

    def report(self, index: int, nonce: bytes) -> DeviceEvidence:
        return self.gpus[index].evidence(nonce)

    def set_ready(self) -> None:
        self.ready = True

    def switch_reports(self, nonce: bytes) -> list[DeviceEvidence]:
        return [switch.evidence(nonce) for switch in self.switches]


def gpu_collector(board: Board, service: NvidiaStandIn) -> GpuCollector:
    services = NvidiaServices("simulated://nvidia/v1/rim", "simulated://nvidia/", transport=service)
    return GpuCollector(board, services, TEST_ROOTS)


def gpu_source(count: int, fault: str | None) -> CollectGpu:
    board, service = Board.of(count), NvidiaStandIn()
    collector = gpu_collector(board, service)
    match fault:
        case "gpu-missing":
            return lambda policy, nonce: "none"
        case "gpu-replay":
            return lambda policy, nonce: collector.collect(policy, secrets.token_bytes(32))
        case "gpu-unprotected":
            board.protection = "off"
        case "devtools":
            board.devtools = True
        case "wrong-firmware":
            board.gpus[-1].measurements[9] = seeded("altered firmware", 48)
        case "gpu-revoked":
            service.revoked.append(board.gpus[-1].identity.chain[1])
        case "foreign-gpu":
            board.gpus[-1].device_id = seeded("foreign gpu", 8)
        case _:
            return collector.collect
    # An honest enclave would refuse these itself. Skip that, to show that the parties do too.
    return collector.gather
