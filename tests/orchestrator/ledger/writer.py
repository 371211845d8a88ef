"""Counts attempts in a process of its own, printing each number once the ledger has returned it.

Usage: python -m tests.orchestrator.ledger.writer FOLDER ATTEMPTS|crashing
With `crashing`, one process after another is killed, each one SQL statement later than the last.
"""

import itertools
import os
import signal
import sys

from orchestrator import Refused
from tests.orchestrator.ledger.support import Keeper, manifest_for


def die_at(keeper, statement):
    seen = itertools.count()
    database = keeper.ledger._database
    # With no cache, uncommitted pages reach the file, and only the journal can undo them.
    database.execute("PRAGMA cache_size = 0")
    database.set_trace_callback(
        lambda _: next(seen) == statement and os.kill(os.getpid(), signal.SIGKILL)
    )


def until_one_survives(folder):
    """Each statement gets a new plan, which is counted again after the crash."""
    keeper = Keeper(folder)
    for statement in itertools.count():
        plan = keeper.plan()
        manifest = manifest_for(plan)
        if (child := os.fork()) == 0:
            doomed = Keeper(folder)
            die_at(doomed, statement)
            doomed.count(plan, manifest)
            os._exit(0)
        killed = os.waitpid(child, 0)[1] != 0
        was_counted = keeper.ledger.attempt(plan.digest) is not None
        print(keeper.number(plan, manifest), was_counted, flush=True)
        if not killed:
            return


def main(folder, attempts):
    if attempts == "crashing":
        until_one_survives(folder)
        return
    keeper = Keeper(folder)
    plan = keeper.plan()
    print("ready", flush=True)
    sys.stdin.read()
    for _ in range(int(attempts)):
        plan = plan.model_copy(update={"run_id": os.urandom(16).hex()})
        try:
            print(keeper.number(plan), plan.digest, flush=True)
        except Refused as refusal:
            print(refusal.reason, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
