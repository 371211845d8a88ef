"""Gathers GPU evidence inside the guest, and lets the GPUs work only once it verifies."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from urllib.parse import quote

from cryptography.hazmat.primitives.serialization import Encoding

from attestation.certificates import VENDOR_ROOTS, Roots
from attestation.checks import Checklist
from attestation.evidence import EvidenceRefused
from attestation.fetch import Request, unusable
from attestation.tdx.cache import Fetcher
from attestation.tdx.documents import MAX_OCSP, MAX_RIM, DeviceEvidence, GpuEvidence, GpuPolicy
from attestation.tdx.gpu.device import read_device
from attestation.tdx.gpu.drivers import Nvml, switch_reports
from attestation.tdx.gpu.revocation import Link, links_of, request_for
from attestation.tdx.gpu.rim import signing_chain
from attestation.tdx.gpu.verifier import check_count, check_mode, verify_gpus

RIM_URL = "https://rim.attestation.nvidia.com/v1/rim"
OCSP_URL = "https://ocsp.ndis.nvidia.com/"


class NvidiaServices:
    """NVIDIA's services for RIMs and OCSP, or mirrors of them. All that they send is signed."""

    def __init__(self, fetcher: Fetcher, rim_url: str, ocsp_url: str) -> None:
        self._fetcher = fetcher
        self._rim_url = rim_url.rstrip("/")
        self._ocsp_url = ocsp_url

    def rim(self, rim_id: str) -> bytes:
        request = Request(f"{self._rim_url}/{quote(rim_id, safe='')}")
        try:
            xml = unwrap_rim(self._fetcher.fetch(request).body)
        except ValueError:
            raise unusable(request, "sent no RIM") from None
        return _within(MAX_RIM, xml, request)

    def ocsp(self, link: Link) -> bytes:
        """Sent without a nonce: a later reader could not check one, and relies on the dates."""
        body = request_for(link).public_bytes(Encoding.DER)
        request = Request(self._ocsp_url, body, "application/ocsp-request")
        return _within(MAX_OCSP, self._fetcher.fetch(request).body, request)

    def forget(self) -> None:
        self._fetcher.forget()


def unwrap_rim(answer: bytes) -> bytes:
    """The XML inside an answer of the RIM service. Raises ValueError for anything else."""
    try:
        return base64.b64decode(json.loads(answer)["rim"])
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError("not an answer of the RIM service") from error


def _within(limit: int, data: bytes, request: Request) -> bytes:
    if len(data) > limit:
        raise unusable(request, f"sent more than {limit} bytes")
    return data


class GpuCollector:
    """The guest's clock is the host's to set, so the parties' own verification is what counts."""

    def __init__(
        self,
        nvml: Nvml,
        switch_reports: Callable[[bytes], Sequence[DeviceEvidence]],
        services: NvidiaServices,
        roots: Roots,
    ) -> None:
        self._nvml = nvml
        self._switch_reports = switch_reports
        self._services = services
        self._roots = roots

    def collect(self, policy: GpuPolicy, nonce: bytes) -> GpuEvidence:
        checks = Checklist()
        # A GPU in the wrong mode gives no report at all, so name that cause first.
        check_count(checks, "GPUs", expected=policy.count, found=self._nvml.count())
        check_mode(checks, self._nvml.mode(), policy)
        try:
            evidence = self.gather(policy, nonce)
            now = datetime.now(UTC)
            verify_gpus(checks, evidence, policy, nonce=nonce, roots=self._roots, at=now)
        except EvidenceRefused:
            self._services.forget()  # NVIDIA reissues RIMs under the same name
            raise
        self._nvml.set_ready()
        return evidence

    def gather(self, policy: GpuPolicy, nonce: bytes) -> GpuEvidence:
        """Everything that a verifier needs, not yet judged."""
        gpus = tuple(self._nvml.report(index, nonce) for index in range(self._nvml.count()))
        switches = tuple(self._switch_reports(nonce)) if policy.count > 1 else ()
        devices = [read_device("device", evidence) for evidence in gpus + switches]
        rim_ids = {firmware.rim_id for device in devices for firmware in device.firmware}
        rims = tuple(map(self._services.rim, sorted(rim_ids)))
        chains = [device.revocable_chain for device in devices] + list(map(signing_chain, rims))
        ocsp = tuple(map(self._services.ocsp, links_of(chains)))
        mode = self._nvml.mode()
        return GpuEvidence(mode=mode, gpus=gpus, switches=switches, rims=rims, ocsp=ocsp)


def on_hardware(environment: Mapping[str, str]) -> GpuCollector:
    services = NvidiaServices(
        Fetcher(),
        environment.get("BLINDEVAL_RIM_URL", RIM_URL),
        environment.get("BLINDEVAL_OCSP_URL", OCSP_URL),
    )
    return GpuCollector(Nvml.load(), switch_reports, services, VENDOR_ROOTS)
