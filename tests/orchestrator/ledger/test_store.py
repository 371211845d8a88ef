"""The file itself: crashes, concurrent writers, and a ledger that is moved, restored or edited."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
import time

import pytest

from orchestrator.ledger.accounts import set_budget
from orchestrator.ledger.history import audit
from orchestrator.ledger.store import Ledger, create_ledger
from orchestrator.storage.keys import witness_path
from tests.orchestrator.ledger.support import Keeper, write
from tests.support import ROOT, refusal


def writer_command(keeper, attempts):
    keeper.plan()  # Makes every key.
    return [sys.executable, "-m", "tests.orchestrator.ledger.writer", keeper.folder, str(attempts)]


@contextlib.contextmanager
def writers(keeper, count, attempts):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    started = [subprocess.Popen(writer_command(keeper, attempts), **pipes) for _ in range(count)]
    try:
        assert [each.stdout.readline() for each in started] == ["ready\n"] * count
        for each in started:
            each.stdin.close()
        yield started
    finally:
        for each in started:
            each.kill()
            each.wait()


def audited_attempts(keeper):
    (series,) = audit(keeper.ledger).disclosed_series()
    return {attempt.number: plan for plan, attempt in series.attempts.items()}


def test_concurrent_writers_lose_nothing_and_cannot_overspend(keeper):
    write(keeper.ledger, set_budget, {"attempts": 50})
    with writers(keeper, 4, 15) as started:
        lines = [line.split() for each in started for line in each.stdout]
    assert lines.count(["budget_spent"]) == 10
    told = {int(line[0]): line[1] for line in lines if len(line) == 2}
    assert sorted(told) == list(range(1, 51))
    assert audited_attempts(keeper) == told


def test_writers_killed_at_random_lose_nothing_that_they_were_told(keeper):
    with writers(keeper, 4, 10**6) as started:
        lines = []
        for each in started:
            lines.append(each.stdout.readline())
            time.sleep(0.037)
            each.kill()
            lines += each.stdout
    told = {int(line.split()[0]): line.split()[1] for line in lines if line.endswith("\n")}
    recorded = audited_attempts(keeper)
    assert told.items() <= recorded.items()
    assert 4 <= len(told) <= len(recorded) <= len(told) + 4
    assert keeper.number() == len(recorded) + 1


def test_a_kill_at_any_statement_counts_the_attempt_once_when_it_is_repeated(keeper):
    done = subprocess.run(
        writer_command(keeper, "crashing"), capture_output=True, text=True, cwd=ROOT
    )
    assert done.returncode == 0, done.stderr
    numbers, survived = zip(*map(str.split, done.stdout.splitlines()), strict=True)
    assert [*map(int, numbers)] == [*audited_attempts(keeper)] == [*range(1, len(numbers) + 1)]
    assert survived.count("False") > 30
    assert survived.count("True") > 1


def test_a_key_without_its_ledger_does_not_start_again(keeper, tmp_path):
    keeper.count()
    key, elsewhere = keeper.key_path("evaluator"), tmp_path / "elsewhere"
    elsewhere.mkdir()
    shutil.copy(key, elsewhere)
    with refusal("ledger_missing"):
        Ledger(elsewhere / key.name)
    moved = keeper.ledger.path.rename(elsewhere / "moved")
    with refusal("ledger_missing"):
        Ledger(key)
    with refusal("ledger_missing", "has had a ledger"):
        create_ledger(key, keeper.key())
    moved.rename(keeper.ledger.path)
    assert Keeper(tmp_path).number() == 2


def test_a_link_to_the_key_finds_the_same_ledger(keeper, tmp_path):
    counted = keeper.count()
    (tmp_path / "link.key").symlink_to(keeper.key_path("evaluator"))
    with Ledger(tmp_path / "link.key") as ledger:
        assert ledger.attempt(counted.attempt.terms.plan_digest) == counted.attempt


def test_a_restored_backup_is_refused(keeper, tmp_path):
    path = keeper.ledger.path
    keeper.count()
    backup = path.read_bytes()
    keeper.count()
    path.write_bytes(backup)
    with refusal("ledger_shortened"):
        Keeper(tmp_path)
    witness_path(keeper.key_path("evaluator")).unlink()
    with refusal("ledger_shortened", "catch-up"):
        Keeper(tmp_path)
    keeper.ledger.mirror.path.unlink()
    assert Keeper(tmp_path).number() == 2


def test_a_copy_that_went_its_own_way_is_refused(keeper, tmp_path_factory):
    keeper.count()
    copy = Keeper(
        shutil.copytree(keeper.folder, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
    )
    keeper.count()
    with refusal("ledger_shortened"):
        copy.count()
    copy.ledger.mirror.path = None  # As on another machine.
    copy.count(), copy.count()
    shutil.copy(copy.ledger.path, keeper.ledger.path)
    with refusal("ledger_forked"):
        Keeper(keeper.folder)


def test_another_keys_ledger_is_refused(keeper):
    plan = keeper.plan()
    shutil.copy(keeper.folder / "owner.key.ledger", keeper.ledger.path)
    with refusal("wrong_ledger"):
        Keeper(keeper.folder).count(plan)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("DELETE FROM entries WHERE position = 7", "ledger_damaged"),
        ("DELETE FROM entries WHERE position = 3", "ledger_shortened"),
        ("UPDATE entries SET entry = CAST(entry || ' ' AS BLOB)", "ledger_rewritten"),
        ("UPDATE nodes SET hash = zeroblob(32) WHERE level = 0", "ledger_damaged"),
        ("DELETE FROM names WHERE name LIKE 'first in%' AND position = 7", "ledger_damaged"),
        ("DELETE FROM names WHERE kind = 'peer'", "ledger_damaged"),
    ],
)
def test_sql_cannot_change_a_row_and_a_forced_change_is_found(keeper, change, reason):
    keeper.count(), keeper.count()
    with contextlib.closing(sqlite3.connect(keeper.ledger.path)) as database, database:
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            database.execute(change)
        assert len(audited_attempts(keeper)) == 2
        triggers = "SELECT name FROM sqlite_master WHERE type = 'trigger'"
        for (name,) in database.execute(triggers).fetchall():
            database.execute(f"DROP TRIGGER {name}")
        database.execute(change)
    with refusal(reason):
        audit(Keeper(keeper.folder).ledger)


@pytest.mark.parametrize("content", [b"", b"not a database" * 99])
def test_an_emptied_or_overwritten_file_is_named(keeper, content):
    keeper.ledger.path.write_bytes(content)
    with refusal("ledger_damaged"):
        Keeper(keeper.folder)


def test_only_its_keeper_can_read_the_ledger(keeper):
    keeper.count()
    assert keeper.ledger.path.stat().st_mode & 0o777 == 0o600
