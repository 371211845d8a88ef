"""The simulator's entry point: the same workload, on a software TEE. `blindeval launch` starts it.

It reads its orders from stdin, answers with one line on stdout, and keeps its phase in a file.
"""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from attestation.platforms import AnyPolicy
from attestation.simulator.machine import measure, simulate
from enclave.dev import leftovers
from enclave.dev.lenient import LenientSandbox
from enclave.main import Workload, serve
from enclave.run.supervisor import Supervisor, spare_core
from enclave.sandbox.spec import SOURCE_ROOT
from enclave.sandbox.vault import Vault
from enclave.server.front import Front
from orchestrator.protocol.errors import BlindevalError
from orchestrator.protocol.lifecycle import Phase
from orchestrator.protocol.programs import PACKAGES


class _UnpacedFront(Front):
    """With `_UnrankedSupervisor`, what tests and benchmarks compare the defence of timing with."""

    async def leave_to_the_pacer(self) -> None:
        pass

    async def return_to_grpcio(self) -> None:
        pass


class _SharingSupervisor(Supervisor):
    """A simulator's host sees everything anyway, so a small machine keeps all its processors."""

    def _front_core(self, processors: set[int]) -> set[int]:
        return spare_core(processors)


class _UnrankedSupervisor(_SharingSupervisor):
    def _rank_below_the_front(self) -> None:
        pass


def _answer(**fields: Any) -> None:
    print(json.dumps(fields), flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


def _note_phase(state: Path, phase: Phase) -> None:
    with contextlib.suppress(OSError):
        (state / "phase").write_text(phase)


def _simulate(orders: dict[str, Any]) -> bool:
    state = Path(orders["state"])
    with simulate(
        TypeAdapter(AnyPolicy).validate_json(orders["policy"]),
        source_digest=measure(Path(SOURCE_ROOT), PACKAGES),
        launch=orders["plan_digest"],
        state_dir=state,
        fault=orders["fault"],
    ) as collector:
        vault = Vault(state)
        leftovers.guard(vault.root)
        tolerate, without = orders["allow_weak_sandbox"], orders["without"]
        ranked = Supervisor if "sharing" in without else _SharingSupervisor
        return serve(
            Workload(
                orders["plan_digest"],
                orders["address"],
                collector,
                LenientSandbox(vault, without=without, tolerate_escapes=tolerate),
                on_listening=lambda port: _answer(port=port),
                on_phase=lambda phase: _note_phase(state, phase),
                abrupt_signal=signal.SIGINT,
                front=_UnpacedFront if "pacing" in without else Front,
                supervisor=_UnrankedSupervisor if "rank" in without else ranked,
            )
        )


def main() -> None:
    try:
        sys.exit(0 if _simulate(json.load(sys.stdin)) else 1)
    except BlindevalError as error:
        _answer(refusal=error.parts)
        sys.exit(error.exit_code)


if __name__ == "__main__":
    main()
