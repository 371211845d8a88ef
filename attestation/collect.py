"""Finds the machine's source of evidence. Nothing here can reach the simulator."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from attestation.binding import LAUNCH_VARIABLE, is_plan_digest
from attestation.errors import EvidenceRefused
from attestation.evidence import Evidence
from attestation.fetch import Fetcher
from attestation.policy import Policy
from attestation.roots import VENDOR_ROOTS
from attestation.tdx.configfs import REPORTS, Sysfs

if TYPE_CHECKING:
    from attestation.gpu.collector import GpuCollector

LAUNCHER_SOCKET = Path("/run/container_launcher/teeserver.sock")


class Collector(Protocol):
    """A source of evidence."""

    def collect(self, policy: Policy, binding: bytes) -> Evidence:
        """Evidence for one exchange. Blocks, and raises `EvidenceRefused` when there is none."""


class _HardwareOnly:
    def __init__(self, collector: Collector) -> None:
        self._collector = collector

    def collect(self, policy: Policy, binding: bytes) -> Evidence:
        # A launcher vouches for itself: a real one's token fails a simulated plan at each party.
        # So the image can be tried against a simulated launcher, with no switch of its own. Other
        # issuers' keys would be fetched from the real services.
        if policy.simulated and (policy.kind == "tdx" or policy.issuer != "google-pki"):
            problem = "the plan is for a simulated enclave, but this one runs on hardware"
            raise EvidenceRefused("wrong_evidence_kind", problem)
        return self._collector.collect(policy, binding)


def hardware_collector(
    *,
    launcher_socket: Path = LAUNCHER_SOCKET,
    reports: Path = REPORTS,
    environment: Mapping[str, str] = os.environ,
) -> Collector:
    """The collector for the confidential machine that this process runs on."""
    if launcher_socket.is_socket():
        from attestation.tokens.collector import TokenCollector
        from attestation.tokens.keys import KEY_SET_URLS

        return _HardwareOnly(TokenCollector(launcher_socket, Fetcher(), KEY_SET_URLS))
    if reports.is_dir():
        return _HardwareOnly(_tdx_collector(reports, environment))
    raise EvidenceRefused(
        "no_hardware",
        f"this is not a confidential machine: it has neither a TDX quote interface ({reports}) "
        f"nor a Confidential Space launcher ({launcher_socket})",
    )


def _tdx_collector(reports: Path, environment: Mapping[str, str]) -> Collector:
    from attestation.tdx.collector import TdxCollector
    from attestation.tdx.pcs import PCS_URL, ROOT_CRL_URL, Pcs

    launch = environment.get(LAUNCH_VARIABLE, "")
    if not is_plan_digest(launch):
        raise EvidenceRefused("launch_mismatch", f"{LAUNCH_VARIABLE} does not hold a plan digest")
    pcs = Pcs(
        Fetcher(),
        environment.get("BLINDEVAL_PCS_URL", PCS_URL),
        environment.get("BLINDEVAL_INTEL_ROOT_CRL_URL", ROOT_CRL_URL),
    )
    gpus = cache(lambda: _gpu_collector(environment))  # only a plan with a GPU pays for it
    return TdxCollector(
        Sysfs(reports), pcs, lambda policy, nonce: gpus().collect(policy, nonce), launch
    )


def _gpu_collector(environment: Mapping[str, str]) -> "GpuCollector":
    from attestation.gpu.collector import GpuCollector
    from attestation.gpu.nscq import switch_reports
    from attestation.gpu.nvml import Nvml
    from attestation.gpu.services import OCSP_URL, RIM_URL, NvidiaServices

    services = NvidiaServices(
        Fetcher(),
        environment.get("BLINDEVAL_RIM_URL", RIM_URL),
        environment.get("BLINDEVAL_OCSP_URL", OCSP_URL),
    )
    return GpuCollector(Nvml.load(), switch_reports, services, VENDOR_ROOTS)
