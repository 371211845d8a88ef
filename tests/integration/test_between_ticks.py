"""Between two ticks, nothing tells a party or the host whether the programs have finished."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.peers import SLEEPING_MODEL, HandMadeUpload, reason_of, send_approval
from tests.support import enclave_changed_by, eventually

NO_TICK_SOON = {"first_tick_ms": 3_000_000}
CRASHING = "def load(weights): return None"
# Holds a repeated FinishUpload on its thread until the vault is gone, or for three seconds.
SLOW_FINISH = """
    import pathlib, time
    from enclave.server.uploads import Upload
    finish = Upload.finish
    def slow(self, *arguments):
        if self.index:
            pathlib.Path({started!r}).touch()
            for _ in range(150):
                time.sleep(0.02 * self.tree.parent.parent.exists())
        return finish(self, *arguments)
    Upload.finish = slow
"""
# Nothing is settled, dropped or cut off before the run, so the held call meets the wipe.
WITHOUT_THE_GUARD = """
    import asyncio
    from enclave.server.front import Front
    from enclave.server.uploads import Uploads
    Uploads.settle = lambda self: asyncio.sleep(0)
    Front.leave_to_the_pacer = lambda self: asyncio.sleep(0)
    Uploads.discard = lambda self: None
    Upload._require_kept = lambda self: self.tree.parent.stat()
"""


def answers(new_world, model, change=""):
    """What the owner hears from calls that it began before the last approval, and after it."""
    world = new_world(release=NO_TICK_SOON).use_programs(model=model)
    started = world.folder / "started"
    with enclave_changed_by(SLOW_FINISH.format(started=str(started)) + change):
        world.launch()
    world.through("upload")
    with world.owner._link.connect() as connection, ThreadPoolExecutor() as pool:
        upload = HandMadeUpload(world.owner, connection, {"a": b"x"})
        upload.complete()
        manifest = world.evaluator.review().manifest
        world.evaluator.approve()
        held = pool.submit(reason_of, upload.finish)
        eventually(started.exists)
        send_approval(world.owner, manifest)
        heard = [held.result()]
        if model != SLEEPING_MODEL:
            eventually(lambda: not world.vault_files())
        later = [upload.begin, upload.send, upload.finish, world.owner.attest, world.owner.review]
        heard += [reason_of(each) for each in later] + [world.owner.status(), world.owner.abort()]
    world.signal(signal.SIGKILL)
    return heard


@pytest.mark.parametrize(("change", "differ"), [("", False), (WITHOUT_THE_GUARD, True)])
def test_no_answer_shows_whether_the_wipe_has_happened(new_world, change, differ):
    wiped, running = (answers(new_world, model, change) for model in (CRASHING, SLEEPING_MODEL))
    assert (wiped != running) is differ


def test_an_overrunning_wipe_does_not_delay_the_exit(new_world):
    world = new_world(budgets={"run_seconds": 1})
    endless_wipe = """
        import time
        from enclave.sandbox.vault import Vault
        from orchestrator.protocol import limits
        limits.WIPE_SECONDS, Vault.wipe = 0, lambda self: time.sleep(600)
    """
    with enclave_changed_by(endless_wipe):
        world.launch()
    assert world.through("approve").exit_code() == 1
