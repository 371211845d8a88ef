"""Gathers evidence inside a TDX guest: a quote from the kernel, and collateral from Intel.

The kernel gives quotes through configfs-tsm, which takes Linux 6.7 or later, and root.
"""

import json
import re
import secrets
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from attestation.certificates import VENDOR_ROOTS, Roots, load_chain
from attestation.checks import Checklist
from attestation.evidence import LAUNCH_VARIABLE, Evidence, EvidenceRefused, is_plan_digest
from attestation.fetch import Request, Response, unusable
from attestation.platforms import ON_HARDWARE
from attestation.policy import Policy
from attestation.tdx.cache import CachedService
from attestation.tdx.documents import (
    MAX_EVENT_LOG,
    MAX_QUOTE,
    Collateral,
    GpuEvidence,
    GpuPolicy,
    TdxEvidence,
    TdxPolicy,
)
from attestation.tdx.eventlog import without_padding
from attestation.tdx.quote import PlatformIds, gpu_nonce, parse_quote, read_platform, report_data
from attestation.tdx.verifier import verify

CCEL = Path("/sys/firmware/acpi/tables/data/CCEL")

PCS_URL = "https://api.trustedservices.intel.com"
ROOT_CRL_URL = "https://certificates.trustedservices.intel.com/IntelSGXRootCA.der"


def ask_kernel(reports: Path, data: bytes) -> tuple[bytes, bytes]:
    """A quote that carries `data`, and the firmware's log if any: the plan pins RTMRs anyway."""
    try:
        return _request_quote(reports, data), CCEL.read_bytes() if CCEL.exists() else b""
    except OSError as error:
        needs = "root here, and Intel's quote generation service on the host"
        raise _failed(f"the kernel gave no quote ({error.strerror}); that takes {needs}") from None


def _request_quote(reports: Path, data: bytes) -> bytes:
    entry = reports / f"blindeval-{secrets.token_hex(8)}"
    entry.mkdir()
    try:
        if (provider := (entry / "provider").read_bytes().strip()) != b"tdx_guest":
            raise _failed(f"this guest is not TDX: its provider is {provider!r}")
        (entry / "inblob").write_bytes(data)
        quote = (entry / "outblob").read_bytes()
        if (entry / "generation").read_bytes().strip() != b"1":
            raise _failed("another process wrote to our quote request")
    finally:
        entry.rmdir()
    if not quote:
        raise _failed("the quote is empty; the host must run Intel's quote generation service")
    return quote


def _failed(problem: str) -> EvidenceRefused:
    return EvidenceRefused("collection_failed", problem)


@dataclass
class Pcs(CachedService):
    """Intel's Provisioning Certification Service, or a mirror. All that it sends is signed."""

    url: str
    root_crl_url: str

    def collateral(self, platform: PlatformIds, min_evaluation: int) -> Collateral:
        """The standard edition, or the early one when the plan asks for a later evaluation."""
        try:
            standard = self._edition(platform, "standard")
            if json.loads(standard.tcb_info)["tcbEvaluationDataNumber"] >= min_evaluation:
                return standard
            return self._edition(platform, "early")
        except (ValueError, KeyError, TypeError, RecursionError):
            self.forget()
            raise unusable(Request(self.url), "sent collateral that cannot be read") from None

    def _edition(self, platform: PlatformIds, update: str) -> Collateral:
        tcb = self._get(f"tdx/certification/v4/tcb?fmspc={platform.fmspc}&update={update}")
        qe = self._get(f"tdx/certification/v4/qe/identity?update={update}")
        crl = self._get(f"sgx/certification/v4/pckcrl?ca={platform.authority}&encoding=der")
        return Collateral(
            pck_crl_issuer_chain=unquote(crl.headers["sgx-pck-crl-issuer-chain"]),
            root_ca_crl=self.fetch(Request(self.root_crl_url)).body.hex(),
            pck_crl=crl.body.hex(),
            tcb_info_issuer_chain=unquote(tcb.headers["tcb-info-issuer-chain"]),
            tcb_info=_signed_text(tcb, "tcbInfo"),
            tcb_info_signature=json.loads(tcb.body)["signature"],
            qe_identity_issuer_chain=unquote(qe.headers["sgx-enclave-identity-issuer-chain"]),
            qe_identity=_signed_text(qe, "enclaveIdentity"),
            qe_identity_signature=json.loads(qe.body)["signature"],
        )

    def _get(self, path: str) -> Response:
        return self.fetch(Request(f"{self.url.rstrip('/')}/{path}"))


def _signed_text(response: Response, member: str) -> str:
    """Cut out one member as it was sent, since the signature covers those exact bytes."""
    text = response.body.decode()
    if not (name := re.search(rf'"{member}"\s*:\s*', text)):
        raise KeyError(member)
    _, end = json.JSONDecoder().raw_decode(text, name.end())
    return text[name.end() : end]


CollectGpu = Callable[[GpuPolicy, bytes], GpuEvidence | Literal["none"]]


@dataclass
class TdxCollector:
    """Asks the GPUs first, so that the quote can cover what they said."""

    kernel: Callable[[bytes], tuple[bytes, bytes]]
    pcs: Pcs
    collect_gpu: CollectGpu
    launch: str
    roots: Roots
    _one_at_a_time: threading.Lock = field(default_factory=threading.Lock)

    def collect(self, policy: Policy, binding: bytes) -> Evidence:
        if not isinstance(policy, TdxPolicy):
            problem = f"the plan asks for {policy.kind}, but this is a plain TDX guest"
            raise EvidenceRefused("wrong_evidence_kind", problem)
        if policy.simulated and self.roots == VENDOR_ROOTS:
            raise EvidenceRefused("wrong_evidence_kind", ON_HARDWARE)
        with self._one_at_a_time:
            nonce = gpu_nonce(binding)
            gpu = policy.gpu if policy.gpu == "none" else self.collect_gpu(policy.gpu, nonce)
            data, event_log = self.kernel(report_data(binding, self.launch, gpu))
            quote, event_log = parse_quote(data), event_log and without_padding(event_log)
            if len(quote.encoded) > MAX_QUOTE or len(event_log) > MAX_EVENT_LOG:
                raise _failed("the machine's quote or event log is longer than evidence may be")
            platform = read_platform(load_chain(quote.pck_chain))
            return TdxEvidence(
                quote=quote.encoded,
                collateral=self.pcs.collateral(platform, policy.min_tcb_evaluation),
                event_log=event_log,
                launch=self.launch,
                gpu=gpu,
            )

    def require_valid(
        self, evidence: Evidence, policy: Policy, binding: bytes, at: datetime
    ) -> None:
        """The host supplies each quote and its collateral, and could spoil those of one exchange.

        So nothing less than a reader's whole verification will do.
        """
        assert isinstance(evidence, TdxEvidence) and isinstance(policy, TdxPolicy)
        verify(Checklist(at, self.roots), evidence, policy, binding=binding, launch=self.launch)


def on_hardware(reports: Path, environment: Mapping[str, str]) -> TdxCollector:
    launch = environment.get(LAUNCH_VARIABLE, "")
    if not is_plan_digest(launch):
        raise EvidenceRefused("launch_mismatch", f"{LAUNCH_VARIABLE} does not hold a plan digest")
    pcs = Pcs(
        environment.get("BLINDEVAL_PCS_URL", PCS_URL),
        environment.get("BLINDEVAL_INTEL_ROOT_CRL_URL", ROOT_CRL_URL),
    )

    @cache
    def gpus() -> CollectGpu:
        # Imported here, so that only a plan with a GPU loads that code.
        from attestation.tdx.gpu import collector

        return collector.on_hardware(environment).collect

    kernel = partial(ask_kernel, reports)
    return TdxCollector(kernel, pcs, lambda *asked: gpus()(*asked), launch, VENDOR_ROOTS)
