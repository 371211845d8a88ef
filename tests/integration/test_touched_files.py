"""Only a change of content makes a bundle travel again, and any such change gets a new key."""

import hashlib
import os
import shutil
from unittest import mock

import pytest

from orchestrator.party.client import Observer
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.sealing import UploadCipher
from orchestrator.storage.workspace import Sealed, Workspace
from tests.integration.test_large_uploads import spy, stored_padding
from tests.support import TINY, refusal

PADDING = hashlib.shake_128(b"padding").digest(12 * MIB)
CHANGED = PADDING[:-1] + b"!"


@pytest.fixture
def world(world):
    world.weights = shutil.copytree(TINY / "weights", world.folder / "weights")
    (world.weights / "padding").write_bytes(PADDING)
    return world.through("attest")


def touch(world):
    (path := world.weights / "padding").chmod(0o640)
    os.link(path, world.folder / "backup")
    os.utime(path)


def change_unseen(world):
    before = (path := world.weights / "padding").stat()
    with path.open("r+b") as file:
        file.write(CHANGED)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def at_half_way(action):
    class Meddler(Observer):
        waits = True

        def uploading(self, bundle, done, total):
            if self.waits and done > 6 * MIB:
                self.waits = False
                action()

    return Meddler()


def interrupted(world):
    with pytest.raises(RuntimeError):
        world.party("owner", observer=at_half_way(mock.Mock(side_effect=RuntimeError))).upload()


def uploaded(world):
    world.owner.upload()


def sealed(world):
    world.owner.seal()


def upload_id(world):
    workspace = Workspace(world.folder / "owner.workspace")
    return workspace.load(Sealed, world.plan.model.asset).upload_id


def sealed_by_an_upload(world):
    with spy(UploadCipher, "seal_segment") as sealing:
        world.owner.upload()
    return sum(len(call.args[-1]) for call in sealing.call_args_list) // MIB


@pytest.mark.parametrize(("begin", "mib_left"), [(uploaded, 0), (sealed, 0), (interrupted, 6)])
def test_new_modes_links_and_times_send_nothing_again(world, begin, mib_left):
    begin(world)
    before = upload_id(world)
    touch(world)
    assert (sealed_by_an_upload(world), upload_id(world)) == (mib_left, before)
    assert stored_padding(world) == PADDING


@pytest.mark.parametrize("begin", [uploaded, sealed, interrupted])
def test_a_change_behind_a_restored_time_gets_a_new_key(world, begin):
    begin(world)
    before = upload_id(world)
    change_unseen(world)
    assert sealed_by_an_upload(world) == 12 and upload_id(world) != before
    assert stored_padding(world) == CHANGED


def test_a_touch_during_an_upload_does_not_end_it(world):
    world.party("owner", observer=at_half_way(lambda: touch(world))).upload()
    assert stored_padding(world) == PADDING


def test_nothing_is_sealed_after_a_change_during_an_upload(world):
    meddler = at_half_way(lambda: change_unseen(world))
    with spy(UploadCipher, "seal_segment") as sealing, refusal("file_changed", "padding"):
        world.party("owner", observer=meddler).upload()
    assert max(call.args[2] for call in sealing.call_args_list) == 5 * MIB


def test_a_result_stands_for_touched_files_and_not_for_changed_ones(world):
    world.evaluate()
    touch(world)
    assert world.owner.run(lambda review: True).outcome == "completed"
    change_unseen(world)
    with refusal("already_evaluated"):
        world.owner.run(lambda review: True)
