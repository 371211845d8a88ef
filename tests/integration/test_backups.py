"""A key's files are restored from a backup, all together, as the guides advise."""

import json
import shutil

import pytest

from orchestrator.ledger.accounts import set_budget
from orchestrator.ledger.cases import events
from orchestrator.ledger.history import audit
from orchestrator.ledger.recovery import catch_up
from orchestrator.ledger.store import Ledger, create_ledger
from orchestrator.protocol.parties import Role
from tests.orchestrator.ledger.support import Keeper, standing, write
from tests.support import cli, refusal


def back_up(folder):
    """Returns what restores it."""
    kept = {path: path.read_bytes() for path in key_files(folder)}

    def restore():
        for path in key_files(folder):
            path.write_bytes(kept[path]) if path in kept else path.unlink()

    return restore


def key_files(folder):
    return [
        p for pattern in ("*.key.ledger", "*.key.approvals/**/*.json") for p in folder.glob(pattern)
    ]


def ledger(key, *words, code=0):
    done = cli("blindeval", "ledger", *words, "--key", key, "--json", code=code, cwd=key.parent)
    return json.loads(done.stdout)


@pytest.fixture
def keeper(tmp_path):
    return Keeper(tmp_path)


def test_the_mirror_shows_it_and_puts_back_every_entry(keeper):
    keeper.run()
    restore = back_up(keeper.folder)
    run = keeper.run()
    keeper.say(keeper.open_case(run), events.Suspended, role=Role.OWNER)
    write(keeper.ledger, set_budget, {"attempts": 2})
    latest, key = keeper.ledger.checkpoint, keeper.key_path("evaluator")
    restore()
    with refusal("ledger_shortened", "catch-up"):
        Ledger(key)
    assert ledger(key, "catch-up")["forked"] is False
    again = Keeper(keeper.folder)
    assert audit(again.ledger).checkpoint.root == latest.root and standing(again, run).cases
    with refusal("identity_suspended"):
        again.count()
    assert ledger(key, "catch-up")["entries_restored"] == 0
    assert again.ledger.mirror.path.stat().st_mode & 0o077 == 0


def test_a_key_alone_in_another_folder_starts_no_second_ledger(keeper, tmp_path_factory):
    keeper.count()
    copy = shutil.copy(keeper.key_path("evaluator"), tmp_path_factory.mktemp("copy"))
    with refusal("ledger_missing", "has had a ledger"):
        create_ledger(tmp_path_factory.getbasetemp() / copy, keeper.key())


def test_a_fork_that_has_happened_needs_consent_and_loses_no_mirror(keeper):
    restore, mirror = back_up(keeper.folder), keeper.ledger.mirror.path
    keeper.count(), keeper.count()
    restore()
    aside = mirror.rename(mirror.with_suffix(".aside"))
    Keeper(keeper.folder).count()
    aside.replace(mirror)
    behind = Ledger(keeper.key_path("evaluator"), is_behind=True)
    with refusal("ledger_forked", "--accept-fork"):
        catch_up(behind, [], accept_fork=False)
    assert catch_up(behind, [], accept_fork=True).forked
    assert Keeper(keeper.folder).number() == 2 and len(list(mirror.parent.glob("*.forked-*"))) == 1


def test_an_account_without_a_state_folder_keeps_its_ledger(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    assert [Keeper(tmp_path).number() for _ in range(2)] == [1, 2]


def test_on_another_machine_workspaces_and_receipts_show_it(world, tmp_path, monkeypatch):
    restore = back_up(world.folder)
    world.evaluate()
    before = {role: ledger(key, "list")["counts"] for role, key in world.keys.items()}
    restore()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another-machine"))
    for role in Role:
        with refusal("ledger_shortened", "tallied.json|receipt.json"):
            world.party(role).check()
    (world.folder / "owner.workspace/receipt.json").unlink()
    receipt = (world.folder / "evaluator.workspace/receipt.json").rename(tmp_path / "kept.json")
    shutil.rmtree(world.folder / "evaluator.workspace")
    assert world.evaluator.check()["attempt"] == 1  # Nothing is left that could show it.
    for role, places in (("owner", []), ("evaluator", [receipt])):
        key = world.keys[role]
        assert ledger(key, "catch-up", *places, code=1)["error"]["reason"] == "ledger_forked"
        assert ledger(key, "list")["counts"] == []
        assert len(ledger(key, "catch-up", *places, "--accept-fork")["recounted"]) == 1
        (was,), (now,) = before[role], ledger(key, "list")["counts"]
        assert now["spent"] == was["spent"] and ledger(key, "verify")["attempts"] == 1
        world.party(role).check()
