"""Gathers GPU evidence inside the guest, and lets the GPUs work only once it verifies."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import quote

from cryptography.hazmat.primitives.serialization import Encoding

from attestation.certificates import VENDOR_ROOTS, Roots
from attestation.checks import Checklist
from attestation.evidence import EvidenceRefused
from attestation.fetch import Request, unusable
from attestation.tdx.cache import CachedService
from attestation.tdx.documents import MAX_OCSP, MAX_RIM, GpuEvidence, GpuPolicy
from attestation.tdx.gpu.device import read_device
from attestation.tdx.gpu.drivers import Driver
from attestation.tdx.gpu.revocation import Link, links_of, request_for
from attestation.tdx.gpu.rim import signing_chain
from attestation.tdx.gpu.verifier import check_setup, verify_gpus

RIM_URL = "https://rim.attestation.nvidia.com/v1/rim"
OCSP_URL = "https://ocsp.ndis.nvidia.com/"


@dataclass
class NvidiaServices(CachedService):
    """NVIDIA's services for RIMs and OCSP, or mirrors of them. All that they send is signed."""

    rim_url: str
    ocsp_url: str

    def rim(self, rim_id: str) -> bytes:
        request = Request(f"{self.rim_url.rstrip('/')}/{quote(rim_id, safe='')}")
        try:
            xml = unwrap_rim(self.fetch(request).body)
        except ValueError:
            raise unusable(request, "sent no RIM") from None
        return _within(MAX_RIM, xml, request)

    def ocsp(self, link: Link) -> bytes:
        """Sent without a nonce: a later reader could not check one, and relies on the dates."""
        body = request_for(link).public_bytes(Encoding.DER)
        request = Request(self.ocsp_url, body, "application/ocsp-request")
        return _within(MAX_OCSP, self.fetch(request).body, request)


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


@dataclass
class GpuCollector:
    """The guest's clock is the host's to set, so the parties' own verification is what counts."""

    driver: Driver
    services: NvidiaServices
    roots: Roots

    def collect(self, policy: GpuPolicy, nonce: bytes) -> GpuEvidence:
        # A GPU in the wrong mode gives no report at all, so name that cause first.
        check_setup(Checklist(datetime.now(UTC)), self.driver.count(), self.driver.mode(), policy)
        try:
            evidence = self.gather(policy, nonce)
            verify_gpus(Checklist(datetime.now(UTC), self.roots), evidence, policy, nonce)
        except EvidenceRefused:
            self.services.forget()  # NVIDIA reissues RIMs under the same name
            raise
        self.driver.set_ready()
        return evidence

    def gather(self, policy: GpuPolicy, nonce: bytes) -> GpuEvidence:
        """Everything that a verifier needs, not yet judged."""
        gpus = tuple(self.driver.report(index, nonce) for index in range(self.driver.count()))
        switches = tuple(self.driver.switch_reports(nonce)) if policy.count > 1 else ()
        devices = [read_device("device", evidence) for evidence in gpus + switches]
        rim_ids = {firmware.rim_id for device in devices for firmware in device.firmware}
        rims = tuple(map(self.services.rim, sorted(rim_ids)))
        chains = [device.revocable_chain for device in devices] + list(map(signing_chain, rims))
        ocsp = tuple(map(self.services.ocsp, links_of(chains)))
        mode = self.driver.mode()
        return GpuEvidence(mode=mode, gpus=gpus, switches=switches, rims=rims, ocsp=ocsp)


def on_hardware(environment: Mapping[str, str]) -> GpuCollector:
    services = NvidiaServices(
        environment.get("BLINDEVAL_RIM_URL", RIM_URL),
        environment.get("BLINDEVAL_OCSP_URL", OCSP_URL),
    )
    return GpuCollector(Driver(), services, VENDOR_ROOTS)
