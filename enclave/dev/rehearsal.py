"""Runs two programs at home as the enclave would, but with their logs. `rehearse` starts it.

It reads its orders from stdin and answers with one JSON object on stdout.
"""

import gc
import json
import os
import select
import shutil
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from enclave.dev import leftovers
from enclave.dev.hidden_packages import hide_from_programs
from enclave.dev.lenient import LenientSandbox
from enclave.run.execution import Control, Run
from enclave.sandbox.libc import protect_this_process
from enclave.sandbox.vault import Vault
from orchestrator.protocol.errors import BlindevalError
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.plan import Plan

_LARGEST_COPY, _ALL_COPIES = 64 * MIB, 1024 * MIB
# Each link costs a mount, and room on a command line.
_MOST_LINKS = 400
# Loaders resolve such a file's link, and then look for its neighbours where it really lies.
_CODE = (".py", ".sh", ".yaml", ".yml")


def _furnish(files: dict[Path, Path], in_memory: bool) -> list[str]:
    """Copy small files into memory, and link the rest. Returns the targets of the links.

    Where the vault is on the disk, it gets copies only of code, and of files too many to link.
    """
    sizes = {target: source.stat().st_size for target, source in files.items()}
    unplaced = sum(sizes.values())
    linked: list[str] = []
    for target in sorted(files, key=sizes.__getitem__, reverse=True):
        target.parent.mkdir(parents=True, exist_ok=True)
        may_link = target.suffix not in _CODE and len(linked) < _MOST_LINKS
        if sizes[target] > _LARGEST_COPY or (
            may_link and (unplaced > _ALL_COPIES or not in_memory)
        ):
            target.symlink_to(files[target].resolve())
            linked.append(str(files[target].resolve()))
        else:
            shutil.copyfile(files[target], target)
            target.chmod(0o500)
        unplaced -= sizes[target]
    return linked


def _rehearse(orders: dict[str, Any], vault: Vault, in_memory: bool) -> dict[str, Any]:
    plan = Plan.decode(orders["plan"].encode())
    cells = {slot.id: vault.new_cell() for slot in plan.slots}
    files = {
        folder / name: Path(source)
        for slot in plan.slots
        for bundle, folder in ((slot.asset, cells[slot.id].asset), (slot.code, cells[slot.id].code))
        for name, source in orders["bundles"].get(bundle, {}).items()
    }
    hide_from_programs(orders["hidden_modules"], vault.root)
    # The only party's code here is the user's own, so a weak sandbox is reported, not refused.
    # This machine may have less memory than the enclave's, and no one to hide its log from.
    sandbox = LenientSandbox(
        vault,
        tolerate_escapes=True,
        without=["mapping_limit"],
        also_readable=_furnish(files, in_memory),
    )
    confinement = {slot.party.role: sandbox.test(slot.program.sandbox) for slot in plan.slots}
    control = Control()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: control.end(Outcome.INTERRUPTED))
    with open(orders["log"], "ab") as log:
        ending = Run(plan, sandbox, control).execute(cells, dict.fromkeys(cells, log))
    return {
        "outcome": ending.outcome,
        "cause": "it was stopped" if control.ending() else ending.detail,
        "diagnosis": ending.cause,
        "scores": ending.scores,
        "confinement": confinement[orders["role"]].describe(),
    }


def _stop_with_the_caller() -> None:
    answer = select.poll()
    answer.register(sys.stdout, select.POLLERR)
    answer.poll()
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    orders = json.load(sys.stdin)
    leftovers.sweep(Path(orders["folder"]))
    vault = Vault(Path(orders["folder"]))
    leftovers.guard(vault.root)
    in_memory = leftovers.keep_in_memory(vault.root)
    protect_this_process()
    threading.Thread(target=_stop_with_the_caller, daemon=True).start()
    try:
        print(json.dumps(_rehearse(orders, vault, in_memory)))
    except BlindevalError as error:
        print(json.dumps({"refusal": error.parts}))
    finally:
        if in_memory:
            leftovers.uncover(vault.root)
        vault.wipe()
        gc.freeze()  # The party is waiting, and exiting would first sweep every object.


if __name__ == "__main__":
    main()
