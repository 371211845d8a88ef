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
from tests.orchestrator.ledger.support import Desk, write
from tests.support import ROOT, refusal


def writer_command(desk, attempts):
    desk.plan()  # Makes every key.
    return [sys.executable, "-m", "tests.orchestrator.ledger.writer", desk.folder, str(attempts)]


@contextlib.contextmanager
def writers(desk, count, attempts):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    started = [subprocess.Popen(writer_command(desk, attempts), **pipes) for _ in range(count)]
    try:
        assert [each.stdout.readline() for each in started] == ["ready\n"] * count
        for each in started:
            each.stdin.close()
        yield started
    finally:
        for each in started:
            each.kill()
            each.wait()


def audited_attempts(desk):
    (series,) = audit(desk.ledger).disclosed_series()
    return {attempt.number: plan for plan, attempt in series.attempts.items()}


def test_concurrent_writers_lose_nothing_and_cannot_overspend(desk):
    write(desk.ledger, set_budget, {"attempts": 50})
    with writers(desk, 4, 15) as started:
        lines = [line.split() for each in started for line in each.stdout]
    assert lines.count(["budget_spent"]) == 10
    told = {int(line[0]): line[1] for line in lines if len(line) == 2}
    assert sorted(told) == list(range(1, 51))
    assert audited_attempts(desk) == told


def test_writers_killed_at_random_lose_nothing_that_they_were_told(desk):
    with writers(desk, 4, 10**6) as started:
        lines = []
        for each in started:
            lines.append(each.stdout.readline())
            time.sleep(0.037)
            each.kill()
            lines += each.stdout
    told = {int(line.split()[0]): line.split()[1] for line in lines if line.endswith("\n")}
    recorded = audited_attempts(desk)
    assert told.items() <= recorded.items()
    assert 4 <= len(told) <= len(recorded) <= len(told) + 4
    assert desk.number() == len(recorded) + 1


def test_a_kill_at_any_statement_counts_the_attempt_once_when_it_is_repeated(desk):
    done = subprocess.run(
        writer_command(desk, "crashing"), capture_output=True, text=True, cwd=ROOT
    )
    assert done.returncode == 0, done.stderr
    numbers, survived = zip(*map(str.split, done.stdout.splitlines()), strict=True)
    assert [*map(int, numbers)] == [*audited_attempts(desk)] == [*range(1, len(numbers) + 1)]
    assert survived.count("False") > 30
    assert survived.count("True") > 1


def test_a_key_without_its_ledger_does_not_start_again(desk, tmp_path):
    desk.count()
    key, elsewhere = desk.key_path("evaluator"), tmp_path / "elsewhere"
    elsewhere.mkdir()
    shutil.copy(key, elsewhere)
    with refusal("ledger_missing"):
        Ledger(elsewhere / key.name)
    moved = desk.ledger.path.rename(elsewhere / "moved")
    with refusal("ledger_missing"):
        Ledger(key)
    with refusal("ledger_missing", "has had a ledger"):
        create_ledger(key, desk.key())
    moved.rename(desk.ledger.path)
    assert Desk(tmp_path).number() == 2


def test_a_link_to_the_key_finds_the_same_ledger(desk, tmp_path):
    counted = desk.count()
    (tmp_path / "link.key").symlink_to(desk.key_path("evaluator"))
    with Ledger(tmp_path / "link.key") as ledger:
        assert ledger.attempt(counted.attempt.terms.plan_digest) == counted.attempt


def test_a_restored_backup_is_refused(desk, tmp_path):
    path = desk.ledger.path
    desk.count()
    backup = path.read_bytes()
    desk.count()
    path.write_bytes(backup)
    with refusal("ledger_shortened"):
        Desk(tmp_path)
    witness_path(desk.key_path("evaluator")).unlink()
    with refusal("ledger_shortened", "catch-up"):
        Desk(tmp_path)
    desk.ledger.mirror.path.unlink()
    assert Desk(tmp_path).number() == 2


def test_a_copy_that_went_its_own_way_is_refused(desk, tmp_path_factory):
    desk.count()
    copy = Desk(shutil.copytree(desk.folder, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True))
    desk.count()
    with refusal("ledger_shortened"):
        copy.count()
    copy.ledger.mirror.path = None  # As on another machine.
    copy.count(), copy.count()
    shutil.copy(copy.ledger.path, desk.ledger.path)
    with refusal("ledger_forked"):
        Desk(desk.folder)


def test_another_keys_ledger_is_refused(desk):
    plan = desk.plan()
    shutil.copy(desk.folder / "owner.key.ledger", desk.ledger.path)
    with refusal("wrong_ledger"):
        Desk(desk.folder).count(plan)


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
def test_sql_cannot_change_a_row_and_a_forced_change_is_found(desk, change, reason):
    desk.count(), desk.count()
    with contextlib.closing(sqlite3.connect(desk.ledger.path)) as database, database:
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            database.execute(change)
        assert len(audited_attempts(desk)) == 2
        triggers = "SELECT name FROM sqlite_master WHERE type = 'trigger'"
        for (name,) in database.execute(triggers).fetchall():
            database.execute(f"DROP TRIGGER {name}")
        database.execute(change)
    with refusal(reason):
        audit(Desk(desk.folder).ledger)


@pytest.mark.parametrize("content", [b"", b"not a database" * 99])
def test_an_emptied_or_overwritten_file_is_named(desk, content):
    desk.ledger.path.write_bytes(content)
    with refusal("ledger_damaged"):
        Desk(desk.folder)


def test_only_its_keeper_can_read_the_ledger(desk):
    desk.count()
    assert desk.ledger.path.stat().st_mode & 0o777 == 0o600
