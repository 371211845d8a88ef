"""Gathers evidence inside a TDX guest."""

import threading
from collections.abc import Callable
from typing import Literal

from attestation.binding import gpu_nonce, report_data
from attestation.certificates import load_chain
from attestation.errors import EvidenceRefused
from attestation.evidence import MAX_EVENT_LOG, MAX_QUOTE, Evidence, GpuEvidence, TdxEvidence
from attestation.policy import GpuPolicy, Policy
from attestation.tdx.configfs import Kernel, request_quote
from attestation.tdx.eventlog import without_padding
from attestation.tdx.pck import read_platform
from attestation.tdx.pcs import Pcs
from attestation.tdx.quote import parse_quote

CollectGpu = Callable[[GpuPolicy, bytes], GpuEvidence | Literal["none"]]


class TdxCollector:
    """Asks the GPUs first, so that the quote can cover what they said."""

    def __init__(self, kernel: Kernel, pcs: Pcs, collect_gpu: CollectGpu, launch: str) -> None:
        self._kernel = kernel
        self._pcs = pcs
        self._collect_gpu = collect_gpu
        self._launch = launch
        self._one_at_a_time = threading.Lock()

    def collect(self, policy: Policy, binding: bytes) -> Evidence:
        if policy.kind != "tdx":
            problem = f"the plan asks for {policy.kind}, but this is a plain TDX guest"
            raise EvidenceRefused("wrong_evidence_kind", problem)
        with self._one_at_a_time:
            nonce = gpu_nonce(binding)
            gpu = policy.gpu if policy.gpu == "none" else self._collect_gpu(policy.gpu, nonce)
            data, event_log = self._ask_kernel(report_data(binding, self._launch, gpu))
            quote, event_log = parse_quote(data), event_log and without_padding(event_log)
            if len(quote.encoded) > MAX_QUOTE or len(event_log) > MAX_EVENT_LOG:
                problem = "the machine's quote or event log is longer than evidence may be"
                raise EvidenceRefused("collection_failed", problem)
            platform = read_platform(load_chain(quote.pck_chain))
            return TdxEvidence(
                quote=quote.encoded,
                collateral=self._pcs.collateral(platform, policy.min_tcb_evaluation),
                event_log=event_log,
                launch=self._launch,
                gpu=gpu,
            )

    def _ask_kernel(self, data: bytes) -> tuple[bytes, bytes]:
        try:
            return request_quote(self._kernel, data), self._kernel.event_log()
        except OSError as error:
            raise EvidenceRefused(
                "collection_failed",
                f"the kernel gave no quote ({error.strerror}); that takes root here, "
                "and Intel's quote generation service on the host",
            ) from None
