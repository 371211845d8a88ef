"""`blindeval-enclave`: the production entry point. It has no way to simulate or to show logs."""

import argparse
import os
import signal
import sys

from attestation.evidence import LAUNCH_VARIABLE, EvidenceRefused, is_plan_digest
from attestation.platforms import hardware_collector
from enclave.sandbox.launcher import Sandbox
from enclave.sandbox.vault import Vault
from enclave.server.workload import Workload, serve
from orchestrator.protocol import limits
from orchestrator.protocol.errors import BadInput, BlindevalError
from orchestrator.protocol.exchange import evidence_refusal


def _workload(address: str) -> Workload:
    plan_digest = os.environ.get(LAUNCH_VARIABLE, "")
    if not is_plan_digest(plan_digest):
        raise BadInput(
            "no_plan_digest",
            f"{LAUNCH_VARIABLE} does not hold a plan digest",
            "Set it to the digest that `blindeval plan show` prints.",
        )
    try:
        collector = hardware_collector()
    except EvidenceRefused as refusal:
        raise evidence_refusal(refusal) from None
    vault = Vault()
    return Workload(
        plan_digest,
        address,
        collector,
        vault,
        Sandbox(vault),
        on_listening=lambda port: print(f"listening on port {port}", flush=True),
        on_phase=lambda phase: print(phase, flush=True),
        grace_seconds=dict.fromkeys([signal.SIGTERM, signal.SIGINT], limits.SHUTDOWN_SECONDS),
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="blindeval-enclave",
        description=f"Serve one evaluation on confidential hardware, for the plan whose digest is "
        f"in {LAUNCH_VARIABLE}. For a simulated enclave, use `blindeval launch`.",
    )
    parser.add_argument("--listen", default="[::]:8443", metavar="HOST:PORT")
    try:
        sys.exit(0 if serve(_workload(parser.parse_args().listen)) else 1)
    except BlindevalError as error:
        print(f"Error [{error.reason}]: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except Exception as error:  # Its text could name a secret file.
        sys.exit(f"Error [enclave_error]: the enclave raised {type(error).__name__}")
