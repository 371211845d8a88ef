"""Asks the guest kernel for a quote, through configfs-tsm (Linux 6.7 or later, as root)."""

import secrets
from pathlib import Path
from typing import Protocol

from attestation.errors import EvidenceRefused

REPORTS = Path("/sys/kernel/config/tsm/report")
CCEL = Path("/sys/firmware/acpi/tables/data/CCEL")


class Kernel(Protocol):
    """The file operations that a quote takes. Paths are relative to the reports folder."""

    def make_entry(self, name: str) -> None: ...
    def remove_entry(self, name: str) -> None: ...
    def write(self, path: str, data: bytes) -> None: ...
    def read(self, path: str) -> bytes: ...
    def event_log(self) -> bytes: ...


class Sysfs:
    """The running kernel's own files."""

    def __init__(self, reports: Path = REPORTS, ccel: Path = CCEL) -> None:
        self._reports = reports
        self._ccel = ccel

    def make_entry(self, name: str) -> None:
        (self._reports / name).mkdir()

    def remove_entry(self, name: str) -> None:
        (self._reports / name).rmdir()

    def write(self, path: str, data: bytes) -> None:
        (self._reports / path).write_bytes(data)

    def read(self, path: str) -> bytes:
        return (self._reports / path).read_bytes()

    def event_log(self) -> bytes:
        """The firmware's log, or nothing where it keeps none: the plan pins the RTMRs anyway."""
        return self._ccel.read_bytes() if self._ccel.exists() else b""


def request_quote(kernel: Kernel, report_data: bytes) -> bytes:
    entry = f"blindeval-{secrets.token_hex(8)}"
    kernel.make_entry(entry)
    try:
        if (provider := kernel.read(f"{entry}/provider").strip()) != b"tdx_guest":
            raise _failed(f"this guest is not TDX: its provider is {provider!r}")
        kernel.write(f"{entry}/inblob", report_data)
        quote = kernel.read(f"{entry}/outblob")
        if kernel.read(f"{entry}/generation").strip() != b"1":
            raise _failed("another process wrote to our quote request")
    finally:
        kernel.remove_entry(entry)
    if not quote:
        raise _failed("the quote is empty; the host must run Intel's quote generation service")
    return quote


def _failed(problem: str) -> EvidenceRefused:
    return EvidenceRefused("collection_failed", problem)
