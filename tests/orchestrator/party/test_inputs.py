"""What a party's own files and options can get wrong. None of this needs an enclave."""

import json
import os
import shutil

import pytest

from evaluator_client import Evaluator
from owner_client import Owner
from tests.support import TINY, cli, refusal


def test_a_missing_option_is_named(world):
    workspace = world.folder / "fresh"
    with refusal("missing_input", "--plan"):
        Owner(workspace).attest()
    with refusal("missing_input", "--weights"):
        Owner(workspace, plan=world.plan_file, code=world.model_code).check()
    with refusal("missing_input", "--code"):
        Owner(workspace, plan=world.plan_file, weights=world.weights).check()
    with refusal("missing_input", "--enclave"):
        world.owner.attest()


def test_a_workspace_is_private_remembers_and_belongs_to_one_party(world):
    facts = world.owner.check()
    workspace = world.folder / "owner.workspace"
    assert Owner(workspace).check() == facts
    assert not any(path.stat().st_mode & 0o077 for path in [workspace, *workspace.iterdir()])
    with refusal("wrong_workspace"):
        Evaluator(workspace)


def test_a_mistyped_path_is_not_remembered(world):
    facts = world.owner.check()
    with refusal("not_found"):
        world.party("owner", weights=world.folder / "typo").check()
    assert Owner(world.folder / "owner.workspace").check() == facts


@pytest.mark.parametrize(
    ("reason", "spoil"),
    [
        ("not_a_file", lambda folder: (folder / "shard").symlink_to("gone")),
        ("not_a_file", lambda folder: os.mkfifo(folder / "pipe")),
        ("link_loop", lambda folder: (folder / "again").symlink_to(folder)),
        ("bad_file_name", lambda folder: (folder / "a\x1b[2Jb").touch()),
        ("empty_folder", lambda folder: (folder / "model.json").unlink()),
        ("secret_in_upload", lambda folder: (folder / "key").symlink_to("../owner.key")),
        ("over_budget", lambda folder: (folder / "big").write_bytes(bytes(2**20))),
    ],
)
def test_a_folder_that_cannot_be_uploaded_is_refused_at_home(new_world, reason, spoil):
    world = new_world(budgets={"weights_mib": 1})
    world.weights = shutil.copytree(TINY / "weights", world.folder / "weights")
    assert world.owner.check()["files"] == 1
    spoil(world.weights)
    with refusal(reason):
        world.owner.check()


def test_open_code_may_not_carry_the_asset_to_the_other_party(new_world):
    sealed, shown = (new_world(programs={"model": {"shown": way}}) for way in ("sealed", "open"))
    assert sealed.party("owner", code=TINY).check()["files"] == 1
    with refusal("secret_in_upload", "your weights"):
        shown.party("owner", code=TINY).check()


def test_open_code_is_listed_and_may_hold_no_copy_of_a_secret(new_world):
    world = new_world(programs={"model": {"shown": "open"}}).use_programs(model="load = None")
    code = world.model_code = world.model_code.parent
    world.write("model-code/config/.env", "TOKEN=stays-home")
    phrase = world.write("model-code/phrase.txt", "correct horse")
    assert world.owner.check()["shown_to_other_party"] == ["model.py", "phrase.txt"]
    with refusal("secret_in_upload", "passphrase"):
        world.party("owner", passphrase=phrase).check()
    shutil.copy(world.weights / "model.json", code / "backup")
    with refusal("secret_in_upload", "backup"):
        world.owner.check()


def test_a_wrong_key_is_found_before_launch(world):
    for step in ("check", "mock"):
        with refusal("wrong_key"):
            getattr(world.party("owner", key=world.keys["evaluator"]), step)()
        assert getattr(world.owner, step)()


def test_code_that_the_plan_would_ignore_is_refused(new_world):
    world = new_world(programs={"evaluation": {"code": "stock:prompts"}})
    assert world.evaluator.check()["items"] == 20
    with refusal("code_not_in_plan"):
        world.party("evaluator", code=TINY / "evaluate.py").check()


def test_check_needs_no_plan_and_leaves_no_workspace(tmp_path):
    done = cli("blindeval-evaluator", "check", TINY / "prompts.jsonl", "--json", cwd=tmp_path)
    facts = json.loads(done.stdout)
    assert facts["items"] == 20
    assert facts["content_digest"]
    assert list(tmp_path.iterdir()) == []


def test_a_mock_overwrites_nothing_and_must_match_the_plan(new_world):
    world, other = new_world(), new_world(interface={"max_batch": 7})
    private = world.write("mine.jsonl", "keep me")
    with refusal("file_exists"):
        world.evaluator.mock(private)
    assert private.read_text() == "keep me"
    with refusal("wrong_mock"):
        world.evaluator.rehearse(other.owner.mock())
    assert world.evaluator.rehearse(world.owner.mock()).succeeded


def test_a_rehearsal_keeps_the_traceback_in_a_private_log(world):
    world.use_programs(model="def load(weights): raise KeyError('the \\x1b[2J cause')")
    quiet = cli("blindeval-owner", "rehearse", *world.flags("owner"), code=1)
    assert "model_failed" in quiet.stderr
    assert "KeyError" not in quiet.stdout + quiet.stderr
    assert (world.folder / "owner.workspace" / "rehearsal.log").stat().st_mode & 0o077 == 0
    shown = cli("blindeval-owner", "rehearse", "--show-log", *world.flags("owner"), code=1)
    assert "KeyError" in shown.stdout
    assert "\x1b" not in shown.stdout


def test_a_rehearsal_warns_of_a_metric_that_would_be_lost(world):
    world.use_programs(evaluation="def evaluate(model, data): return {'accuracy': 75}")
    assert "no value on the plan's grid for accuracy" in world.evaluator.rehearse().warnings[0]
