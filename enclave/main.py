"""Serves one evaluation from start-up to exit.

`main` is `blindeval-enclave`, the production entry point. It has no way to simulate or to show
logs. The simulator calls `serve` with a workload of its own.
"""

import argparse
import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass

from attestation.evidence import LAUNCH_VARIABLE, EvidenceRefused, is_plan_digest
from attestation.platforms import Collector, hardware_collector
from enclave.run.supervisor import Supervisor
from enclave.sandbox import libc
from enclave.sandbox.launcher import Sandbox
from enclave.sandbox.vault import Vault
from enclave.server.front import Front
from enclave.server.instance import Instance
from enclave.server.sessions import Sessions
from enclave.server.state import State, now
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.errors import BadInput, BlindevalError
from orchestrator.protocol.lifecycle import Phase


@dataclass(frozen=True)
class Workload:
    """The defaults are production's."""

    plan_digest: str
    address: str
    collector: Collector
    sandbox: Sandbox
    on_listening: Callable[[int], None] = lambda port: print(
        f"listening on port {port}", flush=True
    )
    on_phase: Callable[[Phase], None] = lambda phase: print(phase, flush=True)
    # After this signal, the enclave signs its receipt but waits for nobody to collect it.
    abrupt_signal: signal.Signals | None = None
    front: type[Front] = Front
    supervisor: type[Supervisor] = Supervisor


def serve(workload: Workload) -> bool:
    """False if an evaluation began and no receipt could be signed for it."""
    try:
        libc.protect_this_process()
        libc.share_one_heap()
        rpc.keep_freed_memory()
        workload.sandbox.test("strict")
        with contextlib.closing(workload.supervisor(workload.sandbox.vault)) as supervisor:
            return asyncio.run(_serve(workload, supervisor))
    finally:
        workload.sandbox.vault.wipe()


async def _serve(workload: Workload, supervisor: Supervisor) -> bool:
    state = State(workload.on_phase)
    sessions = Sessions(workload.plan_digest, state, workload.collector, workload.sandbox)
    instance = Instance(state, sessions, workload.sandbox, supervisor)
    front = workload.front(workload.address, instance, supervisor.front_core)
    signals: set[signal.Signals] = set()

    def stop(number: signal.Signals) -> None:
        signals.add(number)
        instance.interrupt()

    def is_over() -> bool:
        return state.phase is Phase.CLOSED or workload.abrupt_signal in signals

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop, number)
    port = await front.start()
    try:
        workload.on_listening(port)
        await state.until(lambda: state.adopted or signals, now() + limits.UNUSED_SECONDS)
        if not state.adopted:
            return True
        if not await instance.conclude(front.leave_to_the_pacer, front.return_to_grpcio):
            return False
        front.pacer.programs_are_gone = True
        delivery = asyncio.create_task(instance.delivery.wait_and_close())
        # Now a signal only shortens the enclave's life. It never brings the host's turn forward.
        await state.until(lambda: is_over() or signals)
        await state.until(is_over, now() + limits.SHUTDOWN_SECONDS)
        delivery.cancel()
        return True
    finally:
        await front.stop()
        if instance.overran:
            # Waiting for the wipe would show the host when it ends. The kernel kills the programs.
            os._exit(1)


def _production_workload(address: str) -> Workload:
    plan_digest = os.environ.get(LAUNCH_VARIABLE, "")
    if not is_plan_digest(plan_digest):
        raise BadInput(
            "no_plan_digest",
            f"{LAUNCH_VARIABLE} does not hold a plan digest",
            "Set it to the digest that `blindeval plan show` prints.",
        )
    return Workload(plan_digest, address, hardware_collector(), Sandbox(Vault()))


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="blindeval-enclave",
        description=f"Serve one evaluation on confidential hardware, for the plan whose digest is "
        f"in {LAUNCH_VARIABLE}. For a simulated enclave, use `blindeval launch`.",
    )
    parser.add_argument("--listen", default="[::]:8443", metavar="HOST:PORT")
    try:
        sys.exit(0 if serve(_production_workload(parser.parse_args().listen)) else 1)
    except BlindevalError as error:
        print(f"Error [{error.reason}]: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except EvidenceRefused as error:
        sys.exit(f"Error [{error.reason}]: {error}")
    except Exception as error:  # Its text could name a secret file.
        sys.exit(f"Error [enclave_error]: the enclave raised {type(error).__name__}")
