"""Asks NVIDIA's libraries for reports: NVML for the GPUs, and NSCQ for a board's switches."""

import ctypes
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from attestation.evidence import EvidenceRefused
from attestation.tdx.documents import DeviceEvidence, GpuMode

_PRODUCTION = 2
_NO_MULTI_GPU, _PROTECTED_PCIE = 0, 1

LIBRARY = "libnvidia-nscq.so.2"
_MOUNT_DEVICES = 1
_PROTECTED_AND_LOCKED = 3


class Driver:
    """The devices of this machine."""

    def mode(self) -> GpuMode:
        with _nvml() as nvml:
            settings = nvml.c_nvmlSystemConfComputeSettings_v1_t()
            nvml.nvmlSystemGetConfComputeSettings(ctypes.pointer(settings))
        alone = (settings.ccFeature, settings.multiGpuMode) == (1, _NO_MULTI_GPU)
        on_a_board = settings.multiGpuMode == _PROTECTED_PCIE
        return GpuMode(
            protection="protected-pcie" if on_a_board else "single-gpu" if alone else "off",
            devtools=settings.devToolsMode != 0,
            production=settings.environment == _PRODUCTION,
        )

    def count(self) -> int:
        with _nvml() as nvml:
            return int(nvml.nvmlDeviceGetCount())

    def report(self, index: int, nonce: bytes) -> DeviceEvidence:
        with _nvml() as nvml:
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            answer = nvml.nvmlDeviceGetConfComputeGpuAttestationReport(handle, nonce)
            certificates = nvml.nvmlDeviceGetConfComputeGpuCertificate(handle)
        chain = bytes(certificates.attestationCertChain[: certificates.attestationCertChainSize])
        return DeviceEvidence(
            report=bytes(answer.attestationReport[: answer.attestationReportSize]),
            chain=chain.rstrip(b"\0").decode("ascii", errors="replace"),
        )

    def set_ready(self) -> None:
        """Let the GPUs take work."""
        with _nvml() as nvml:
            if not nvml.nvmlSystemGetConfComputeGpusReadyState():
                nvml.nvmlSystemSetConfComputeGpusReadyState(1)

    def switch_reports(self, nonce: bytes) -> list[DeviceEvidence]:
        """One report from every switch. Each must be locked in protected mode."""
        with _nscq() as (library, session):
            observe = partial(_observe, library, session)
            modes = observe("pcie_mode", ctypes.c_int8, int)
            if set(modes.values()) - {_PROTECTED_AND_LOCKED}:
                problem = "a switch is not locked in protected mode"
                raise EvidenceRefused("gpu_not_confidential", problem)
            code = library.nscq_session_set_input(session, 0, nonce, len(nonce))
            _require_success(code, "the nonce")
            reports = observe("attestation_report", _Report, _used_bytes)
            chains = observe("certificate", _Chain, _used_bytes)
        if not modes.keys() == reports.keys() == chains.keys():
            raise _failed("a switch did not answer every request")
        return [
            DeviceEvidence(report=report, chain=chains[switch].rstrip(b"\0").decode("latin-1"))
            for switch, report in reports.items()
        ]


@contextmanager
def _nvml() -> Iterator[Any]:
    try:
        nvml = importlib.import_module("pynvml")
    except ImportError:
        raise _failed("the plan needs a GPU, but this image lacks the `gpu` extra") from None
    try:
        # Never shut down: without persistence mode that ends the driver's session with the GPU.
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        raise EvidenceRefused("gpu_missing", f"the GPU driver is not up ({error})") from None
    try:
        yield nvml
    except nvml.NVMLError as error:
        raise _failed(f"the GPU driver said: {error}") from None


class _Opened(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int8), ("session", ctypes.c_void_p))


class _Report(ctypes.Structure):
    _fields_ = (("size", ctypes.c_uint32), ("data", ctypes.c_uint8 * 0x2000))


class _Chain(ctypes.Structure):
    _fields_ = (("data", ctypes.c_uint8 * 0x1400), ("size", ctypes.c_uint32))


@contextmanager
def _nscq() -> Iterator[tuple[ctypes.CDLL, ctypes.c_void_p]]:
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError:
        raise _failed(f"a board needs {LIBRARY}, which this image lacks") from None
    library.nscq_session_create.restype = _Opened
    library.nscq_session_set_input.restype = ctypes.c_int8
    library.nscq_session_path_observe.restype = ctypes.c_int8
    opened = library.nscq_session_create(_MOUNT_DEVICES)
    _require_success(opened.code, "a session")
    session = ctypes.c_void_p(opened.session)
    try:
        yield library, session
    finally:
        library.nscq_session_destroy(session)


def _observe(
    library: ctypes.CDLL, session: object, setting: str, c_type: Any, copy: Callable[[Any], Any]
) -> dict[bytes, Any]:
    """Read one setting of every switch, keyed by UUID. The library calls back once for each."""
    values, codes = {}, []

    def receive(uuid: int | None, code: int, value: Any, _: int | None) -> None:
        codes.append(code)
        if uuid and code >= 0:
            values[ctypes.string_at(uuid, 16)] = copy(value)

    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int8, c_type, ctypes.c_void_p)
    path = f"/{{nvswitch}}/config/{setting}".encode()
    codes.append(library.nscq_session_path_observe(session, path, callback(receive), None, 0))
    _require_success(min(codes), setting)
    return values


def _used_bytes(value: _Report | _Chain) -> bytes:
    return bytes(value.data[: value.size])


def _require_success(code: int, what: str) -> None:
    if code < 0:  # positive codes are warnings
        raise _failed(f"NSCQ refused {what} with code {code}")


def _failed(problem: str) -> EvidenceRefused:
    return EvidenceRefused("collection_failed", problem)
