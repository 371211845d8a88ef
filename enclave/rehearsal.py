"""Runs two programs at home as the enclave would, but with their logs. `rehearse` starts it.

It reads its orders from stdin and answers with one JSON object on stdout.
"""

import gc
import json
import shutil
import signal
import sys
from pathlib import Path
from typing import Any

from enclave.gate import Ending
from enclave.hardening import protect_this_process
from enclave.lenient import LenientSandbox
from enclave.run import Run
from enclave.vault import Vault
from orchestrator.protocol.errors import BlindevalError
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.roles import Outcome, Role

_LARGEST_COPY = 64 * MIB


def _furnish(folder: Path, files: dict[str, str]) -> list[str]:
    """Copy small files and link large ones. Returns the targets of the links."""
    linked = []
    for name, source in files.items():
        target = folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if Path(source).stat().st_size > _LARGEST_COPY:
            target.symlink_to(source)
            linked.append(source)
        else:
            shutil.copyfile(source, target)
            target.chmod(0o500)
    return linked


def _rehearse(orders: dict[str, Any], vault: Vault) -> dict[str, Any]:
    plan = Plan.decode(orders["plan"].encode())
    cells = {role: vault.new_cell() for role in Role}
    linked = []
    for role, cell in cells.items():
        linked += _furnish(cell.asset, orders["bundles"].get(role.asset, {}))
        linked += _furnish(cell.code, orders["bundles"].get(role.program, {}))
    # The only party's code here is the user's own, so a weak sandbox is reported, not refused.
    sandbox = LenientSandbox(vault, tolerate_escapes=True, also_readable=linked)
    confinement = {role: sandbox.test(plan.program(role).sandbox) for role in Role}
    run = Run(plan, sandbox)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: run.end(Ending(Outcome.INTERRUPTED, "it was stopped")))
    with open(orders["log"], "ab") as log:
        run.execute(cells, logs=dict.fromkeys(Role, log))
    return {
        "outcome": run.ending.outcome,
        "cause": run.ending.cause,
        "scores": run.ending.scores,
        "confinement": confinement[Role(orders["role"])].describe(),
    }


def main() -> None:
    orders = json.load(sys.stdin)
    protect_this_process()
    vault = Vault(Path(orders["folder"]))
    try:
        print(json.dumps(_rehearse(orders, vault)))
    except BlindevalError as error:
        print(json.dumps({"refusal": error.parts}))
    finally:
        vault.wipe()
        gc.freeze()  # The party is waiting, and exiting would first sweep every object.


if __name__ == "__main__":
    main()
