"""Markers planted in each secret turn up nowhere else."""

import base64
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.support import TINY, command_line

pytestmark = pytest.mark.usefixtures("cold")

MARKERS = {
    "owner": ["WEIGHTSMARKER7c1e", "SHARDNAMEMARKER55aa", "MODELCODEMARKER90b2"],
    "evaluator": ["PROMPTMARKER41d8", "ANSWERMARKER02fe", "EVALCODEMARKERe3a6"],
}
EVERY_MARKER = MARKERS["owner"] + MARKERS["evaluator"]

# Each program learns all it can of the other's secret, and then spills it every way it has.
MODEL = """
    import sys
    class Model:
        def __init__(self, weights):
            self.secret = "MODELCODEMARKER90b2" + "".join(
                file.name + file.read_text() for file in weights.iterdir()
            )
        def generate(self, requests):
            print(requests, self.secret), print(requests, file=sys.stderr)
            open("notes", "w").write(repr(requests) + self.secret)
            return [self.secret for _ in requests]
    load = Model
"""
EVALUATION = """
    def evaluate(model, data):
        rows = (data / "prompts.jsonl").read_text()
        seen = "EVALCODEMARKERe3a6" + rows + model.generate([rows])[0].text
        print(seen), open("notes", "w").write(seen)
        if {fails}:
            raise RuntimeError(seen)
        return {{"accuracy": seen.count("MARKER") / 10, seen: 1, "label": seen}}
"""


def markers_in(data, markers):
    """Also looks inside base64 and hex, which is how a receipt would hide one."""
    blobs = re.findall(rb"[A-Za-z0-9+/]{200,}", data)
    data += b"".join(base64.b64decode(blob[: len(blob) // 4 * 4]) for blob in blobs)
    return {
        each for each in markers if each.encode() in data or each.encode().hex().encode() in data
    }


def contents(folder):
    paths = sorted(folder.rglob("*"))
    return b"".join(bytes(path) + (path.read_bytes() if path.is_file() else b"") for path in paths)


@pytest.mark.parametrize("fails", [False, True])
def test_no_marker_leaves_its_party_and_none_stays_on_disk(world, tmp_path, monkeypatch, fails):
    spare = tmp_path / "home-and-tmp"
    spare.mkdir()
    for name in ("HOME", "TMPDIR"):
        monkeypatch.setenv(name, str(spare))
    world.use_programs(MODEL, EVALUATION.format(fails=fails))
    world.weights = world.write("weights/SHARDNAMEMARKER55aa", "WEIGHTSMARKER7c1e").parent
    row = {"prompt": "PROMPTMARKER41d8", "answer": "ANSWERMARKER02fe"}
    world.prompts = world.write("prompts.jsonl", json.dumps(row))
    world.through("upload")
    assert markers_in(contents(world.state), EVERY_MARKER) == set(EVERY_MARKER)

    parties = [
        subprocess.Popen(
            command_line(f"blindeval-{role}", "run", "--yes", *world.flags(role)),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        for role in MARKERS
    ]
    printed = b"".join(party.communicate()[0] for party in parties)
    assert [party.returncode for party in parties] == [fails, fails]
    result = world.evaluator.collect()
    # 0.6 shows that the evaluation program really did hold all six markers.
    expected = ("evaluation_failed", None) if fails else ("completed", 0.6)
    assert (result.outcome, result.metrics["accuracy"]) == expected
    assert world.exit_code() == 0

    public = printed + result.receipt.read_bytes() + result.view.read_bytes()
    assert markers_in(public + contents(world.state) + contents(spare), EVERY_MARKER) == set()
    assert list(world.state.glob("blindeval-vault-*")) == []
    for role, other in (("owner", "evaluator"), ("evaluator", "owner")):
        assert markers_in(contents(world.folder / f"{role}.workspace"), MARKERS[other]) == set()


def peak_kib(pid):
    with open(f"/proc/{pid}/status") as status:
        return int(re.search(r"VmHWM:\s+(\d+)", status.read())[1])


def test_memory_does_not_grow_with_the_size_of_the_weights(new_world):
    def peaks(mebibytes):
        world = new_world().through("attest")
        world.weights = shutil.copytree(TINY / "weights", world.folder / "weights")
        with (world.weights / "padding").open("wb") as padding:
            padding.truncate(mebibytes * 2**20)
        words = command_line("blindeval-owner", "upload", *world.flags("owner"))
        # A child starts with its parent's peak, so a small process does the measuring.
        meter = "import os, subprocess, sys; print(os.wait4(subprocess.Popen(sys.argv[1:], "
        meter += "stdout=subprocess.DEVNULL).pid, 0)[2].ru_maxrss)"
        client = int(subprocess.check_output([words[0], "-c", meter, *words]))
        assert sum(map(os.path.getsize, world.vault_files())) > mebibytes * 2**20
        return client, peak_kib(world.launched.pid)

    for small, large in zip(peaks(64), peaks(640), strict=True):
        assert large - small < 64 * 1024
