"""Uploads that are big enough for several streams, with and without `seal` before launch."""

import hashlib
import json
import os
import pty
import re
import shutil
import subprocess
from unittest import mock

import pytest

from orchestrator.party.client import Observer
from orchestrator.party.connection import Connection
from orchestrator.party.uploads import SealedCopy
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.sealing import UploadCipher
from tests.support import TINY, cli, command_line, refusal

PADDING = hashlib.shake_128(b"padding").digest(50 * MIB + 7)


@pytest.fixture
def world(world):
    world.weights = shutil.copytree(TINY / "weights", world.folder / "weights")
    (world.weights / "padding").write_bytes(PADDING)
    (world.weights / "empty").touch()
    return world


def copies(world):
    return sorted((world.folder / "owner.workspace").glob("*.segments*"))


def spy(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def stored_padding(world):
    (path,) = (each for each in world.vault_files() if each.name == "padding")
    return path.read_bytes()


def test_four_streams_deliver_the_same_bytes(world):
    with spy(Connection, "send_segments") as sent:
        world.through("attest").owner.upload()
    assert [len(call.args) - 2 for call in sent.call_args_list] == [4, 1]
    assert stored_padding(world) == PADDING


def test_after_seal_an_upload_only_carries_bytes(world):
    sealed = json.loads(cli("blindeval-owner", "seal", *world.flags("owner"), "--json").stdout)
    for copy in copies(world):
        assert copy.stat().st_mode & 0o077 == 0
        assert PADDING[:64] not in copy.read_bytes()
    assert len(copies(world)) == 2
    with spy(UploadCipher, "seal_segment") as sealing:
        assert world.through("attest").owner.upload() == sealed["commitments"]
    assert sealing.call_count == 0
    assert stored_padding(world) == PADDING
    assert world.evaluate().metrics == {"accuracy": 0.75}
    assert copies(world) == []


def test_an_upload_of_the_sealed_copy_resumes(world):
    class Interrupter(Observer):
        def uploading(self, bundle, done, total):
            if done > 20 * MIB:
                raise RuntimeError

    world.party("owner").seal()
    world.through("attest")
    with pytest.raises(RuntimeError):
        world.party("owner", observer=Interrupter()).upload()
    watcher = mock.Mock(spec=Observer)
    with spy(SealedCopy, "segments") as resumed:
        world.party("owner", observer=watcher).upload()
    held = sum(resumed.call_args_list[0].args[1])
    # A bar takes its rate from what follows the first report, so that must skip what is held.
    assert watcher.uploading.call_args_list[0].args[1] > held >= 20 * MIB
    assert len(copies(world)) == 2
    assert stored_padding(world) == PADDING


def test_an_interrupted_upload_reads_and_reports_nothing_more(world):
    watcher, streams = mock.Mock(spec=Observer), []

    def interrupted(connection, name, *each):
        streams.extend(each)
        assert next(streams[0]) and next(streams[1])
        raise KeyboardInterrupt

    world.through("attest")
    interrupting = mock.patch.object(Connection, "send_segments", interrupted)
    with interrupting, pytest.raises(KeyboardInterrupt):
        world.party("owner", observer=watcher).upload()
    assert [next(each, None) is None for each in streams] == [True] * 4
    assert watcher.uploading.call_count == 1


@pytest.mark.parametrize("damage", ["a changed byte", "a changed length", "cut short"])
def test_a_damaged_copy_is_dropped_and_the_files_are_sent(world, damage):
    commitments = world.party("owner").seal()
    program_copy, copy = copies(world)
    data = bytearray(copy.read_bytes())
    if damage == "cut short":
        del data[30 * MIB :]
    else:
        data[30 * MIB if damage == "a changed byte" else 0] ^= 0x40
    copy.write_bytes(data)
    assert world.through("attest").owner.upload() == commitments
    assert stored_padding(world) == PADDING
    assert copies(world) == [program_copy]


def test_files_that_changed_after_seal_are_sent_as_they_are_now(world):
    before = world.party("owner").seal()
    (world.weights / "padding").write_bytes(b"newer")
    after = world.through("attest").owner.upload()
    assert after["weights"] != before["weights"]
    assert stored_padding(world) == b"newer"
    assert [copy.name.partition("-")[0] for copy in copies(world)] == ["model_program"]


def test_the_draft_of_a_killed_seal_goes_with_the_next(world):
    drafts = []

    class Killer(Observer):
        def sealing(self, bundle, done, total):
            drafts.extend(copies(world))
            raise RuntimeError

    with pytest.raises(RuntimeError):
        world.party("owner", observer=Killer()).seal()
    (draft,) = drafts
    draft.touch()  # A real kill would have left it.
    world.owner.seal()
    assert not draft.exists()


def test_seal_says_when_there_is_no_room(world):
    nearly_full = mock.patch("shutil.disk_usage", return_value=mock.Mock(free=MIB))
    with nearly_full, refusal("no_room", "1,048,576 free"):
        world.owner.seal()
    assert copies(world) == []
    assert len(world.owner.seal()) == len(copies(world)) == 2


def test_too_late_a_seal_or_upload_keeps_what_opens_the_receipts_commitment(world):
    world.through("approve")
    record = world.folder / "owner.workspace" / "sealed-weights.json"
    kept = record.read_bytes()
    (world.weights / "padding").write_bytes(b"newer")
    for step in (world.owner.seal, world.owner.upload):
        with refusal("out_of_order"):
            step()
    assert record.read_bytes() == kept
    with refusal("already_evaluated"):
        world.owner.run(lambda review: True)


def test_a_terminal_is_shown_the_rate_and_the_time_left(world):
    world.through("attest")
    ours, theirs = pty.openpty()
    words = command_line("blindeval-owner", "upload", *world.flags("owner"))
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    shown = b""
    with subprocess.Popen(words, stdout=theirs, stderr=theirs, env=environment) as upload:
        os.close(theirs)
        with pytest.raises(OSError):  # how a terminal says that its other end has closed
            while True:
                shown += os.read(ours, MIB)
    os.close(ours)
    text = re.sub(r"\x1b\[[0-9;?]*\w", "", shown.decode())
    assert upload.returncode == 0
    assert re.search(r"Sending the weights .* \d:\d\d:\d\d .*/52\.\d MB [\d.]+ \w+/s", text), text
