"""Connects the production TDX collector to a simulated guest, with or without a fault."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from attestation.certificates import TEST_ROOTS
from attestation.tdx.catalog import KINDS
from attestation.tdx.collector import CollectGpu, Pcs, TdxCollector
from attestation.tdx.documents import CURRENT_TCB_EVALUATION, GpuPolicy, TdxPolicy
from attestation.tdx.eventlog import replay
from attestation.tdx.simulator.guest import DEBUG, MRTD, XFAM, Guest, boot_log
from attestation.tdx.simulator.intel import OLD_SGX_SVNS, PcsStandIn


def policy_for(kind: str, source_digest: bytes) -> TdxPolicy:
    gpus = KINDS[kind]
    (rtmr0, rtmr1, rtmr2, rtmr3), _ = replay(boot_log(source_digest))
    gpu = GpuPolicy(
        count=8 if gpus > 1 else 1, serials="any", driver_versions="any", vbios_versions="any"
    )
    return TdxPolicy(
        kind="tdx",
        simulated=True,
        mrtd=MRTD,
        rtmr0=rtmr0,
        rtmr1=rtmr1,
        rtmr2=rtmr2,
        rtmr3=rtmr3,
        xfam=XFAM,
        min_tcb_evaluation=CURRENT_TCB_EVALUATION,
        machines="any",
        gpu=gpu if gpus else "none",
    )


def wire_guest(
    guest: Guest, service: PcsStandIn, launch: str, gpus: CollectGpu = lambda policy, nonce: "none"
) -> TdxCollector:
    pcs = Pcs("simulated://intel", "simulated://intel/IntelSGXRootCA.der", transport=service)
    return TdxCollector(guest.kernel, pcs, gpus, launch, TEST_ROOTS)


@contextmanager
def simulate(
    policy: TdxPolicy, source_digest: bytes, launch: str, state_dir: Path, fault: str | None
) -> Iterator[TdxCollector]:
    guest, service = Guest(boot_log(source_digest)), PcsStandIn()
    match fault:
        case "debug":
            guest.td_attributes |= DEBUG
        case "old-tcb":
            guest.sgx_svns = OLD_SGX_SVNS
        case "revoked":
            service.revoked.append(guest.pck.certificate)
    if policy.gpu == "none":
        yield wire_guest(guest, service, launch)
        return
    # Imported here, since only GPUs need the XML libraries.
    from attestation.tdx.simulator.board import gpu_source

    yield wire_guest(guest, service, launch, gpu_source(policy.gpu.count, fault))
