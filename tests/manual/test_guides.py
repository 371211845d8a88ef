"""The commands in the README and the guides work as they are printed."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from orchestrator import stop
from tests.manual.snippets import MANUALS, commands
from tests.support import ROOT

UIDS = {"owner": 61_001, "evaluator": 61_002, "reader": 61_003}


class Person:
    """Has a private home with only the examples in it and, where we are root, a uid of its own."""

    def __init__(self, home, port, uid=None):
        self.home, self.port = home, str(port)
        self.uid = uid if os.geteuid() == 0 else None
        home.mkdir(mode=0o700)
        (home / "examples").symlink_to(ROOT / "examples")
        self.environment = {
            "HOME": str(home),
            "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
            "PYTHONPATH": str(ROOT),
            "PYTHONDONTWRITEBYTECODE": "1",
        }

    def types(self, line, code=0):
        """Answers yes to any question."""
        words = ["/bin/sh", "-ec", f"cd\n{line}".replace("18443", self.port)]
        if self.uid:
            become = [sys.executable, ROOT / "tests/conformance/become.py", str(self.uid)]
            words = [*become, self.home, *words]
        done = subprocess.run(
            words, env=self.environment, input="y\n", capture_output=True, text=True, timeout=300
        )
        assert done.returncode == code, line + done.stdout + done.stderr
        return done.stdout

    def sends(self, other, *names):
        for name in names:
            shutil.copyfile(self.home / name, other.home / Path(name).name)
            (other.home / Path(name).name).chmod(0o644)


@pytest.fixture
def person(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    yield lambda name="user": Person(tmp_path / name, port, UIDS.get(name))
    for state in tmp_path.glob("*/enclave.workspace"):
        stop(state, force=True)


def verdict(printed):
    return printed.splitlines()[-1]


def test_an_owner_an_evaluator_and_a_reader_on_separate_accounts(manual, person):
    owner, evaluator, reader = map(person, UIDS)
    first, second = commands(manual, "owner"), commands(manual, "evaluator")
    assert len(first) == 4
    assert not re.search(r"[;&|]|\$\(", "".join(first + second))

    owner.types(first[0])
    owner.sends(evaluator, "owner.pub")
    evaluator.types("\n".join(second[:3]))
    evaluator.sends(owner, "plan.toml")
    owner.types(first[1])
    with ThreadPoolExecutor() as pool:
        owners, evaluators = pool.map(Person.types, (owner, evaluator), (first[2], second[3]))
    assert "with Example Institute as the evaluator" in owners
    assert "accuracy: 0.75" in evaluators and "0.75" not in owners
    for who, printed, last in ((owner, owners, first[3]), (evaluator, evaluators, second[4])):
        assert verdict(printed).split() == f"To check it: {last}".split()
        assert verdict(who.types(last)).startswith("VERIFIED (SIMULATED)")
        assert (who.home / "results").stat().st_uid == (who.uid or os.geteuid())

    evaluator.sends(reader, "results/receipt.json")
    for verb in ("verify", "report"):
        alone = reader.types(f"blindeval {verb} receipt.json", code=2)
        assert "NOT CHECKED" in alone and "evaluator: Example Institute" in alone
        assert not re.search("VERIFIED|completed|ssh-ed25519|tdx:", alone)

    evaluator.types(second[5])
    evaluator.sends(reader, "plan.toml", "evaluator.pub", "results/evaluator.json", "ledger.jsonl")
    shown = json.loads(evaluator.types("blindeval plan show --json"))
    reader.environment["MEASUREMENT"] = shown["measurement"]
    printed = reader.types("\n".join(commands(manual, "reader")))
    assert printed.count("\nVERIFIED (SIMULATED)") == 2
    assert "evaluator's accuracy: 0.75 (attempt 1 of 1)" in printed
    assert (reader.home / "report.html").exists()


@pytest.mark.long
def test_the_steps_one_by_one(manual, person):
    printed = person().types("\n".join(commands(manual, "commands")))
    assert printed.count("Outcome: completed.") == 2
    assert printed.count("verify results/receipt.json --plan plan.toml") == 2
    assert "accuracy: 0.75" in printed


def first_screen():
    lines = commands(MANUALS["today"], "README")
    return lines[: next(n for n, line in enumerate(lines) if line.startswith("make "))]


def test_the_readme_once_installed(person):
    printed = person().types("\n".join(x for x in first_screen() if x.startswith("blindeval ")))
    assert verdict(printed).startswith("VERIFIED (SIMULATED)")
    (bits,) = re.findall(
        r"at most ([0-9.]+) bits reach the owner", (ROOT / "README.md").read_text()
    )
    assert f"The owner can receive at most {bits} bits" in printed


@pytest.mark.long
def test_the_readme_from_a_fresh_copy(person):
    user = person()
    clutter = shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__", "build")
    shutil.copytree(ROOT, user.home / "clone", ignore=clutter)
    # pip keeps this machine's own settings.
    user.environment = {**os.environ, **user.environment, "PYTHONPATH": ""}
    printed = user.types("\n".join(["cd clone", *first_screen(), "command -v blindeval"]))
    assert printed.splitlines()[-2].startswith("VERIFIED (SIMULATED)")
    assert verdict(printed) == str(user.home / "clone/.venv/bin/blindeval")


@pytest.mark.long
@pytest.mark.usefixtures("smollm2")
def test_make_demo_once_installed(person):
    from huggingface_hub.constants import HF_HOME

    user = person()
    user.environment = {**os.environ, "HF_HOME": HF_HOME, "HOME": str(user.home)}
    installed = f"BIN={Path(sys.executable).parent} -o .venv/.demo"
    printed = user.types(f"make -s -f {ROOT / 'Makefile'} VENV=.venv {installed} demo")
    assert "The evaluator: outcome completed, accuracy 0.75" in printed
