"""Makes a later release out of a copy of this one, and gives it this one's files."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from orchestrator.plan.file import read_plan
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.programs import PACKAGES
from tests.formats.kept import DECADES_LATER, FOLDER
from tests.support import ROOT, cli

_BASES = ("orchestrator/protocol/encoding.py", "attestation/policy.py", "attestation/evidence.py")
VERIFY = "verify completed/result/receipt.json --plan completed/plan.toml --allow-simulated"


def later_release(folder, field):
    """Every version is higher, and every kind of document has gained `field`."""

    def edit(name, pattern, new):
        text, count = re.subn(pattern, new, (folder / name).read_text(), flags=re.MULTILINE)
        assert count, name
        (folder / name).write_text(text)

    for package in PACKAGES:
        shutil.copytree(ROOT / package, folder / package)
    for name in _BASES:
        edit(name, r"^    model_config = .*$", rf"\g<0>\n    later: int = {field}")
    edit("orchestrator/protocol/encoding.py", r'^(    [A-Z_]+ = ".*", \d+)$', r"\1 + 1")
    edit("orchestrator/protocol/encoding.py", r"^PROTOCOL_VERSION = \d+$", r"\g<0> + 1")
    edit("orchestrator/receipt/verification.py", r"time\.time\(\)", str(DECADES_LATER))

    def run(line, code=0):
        environment = {**os.environ, "PYTHONPATH": str(folder)}
        done = cli("blindeval", *line.split(), "--json", code=code, env=environment)
        return json.loads(done.stdout)

    return run


def test_a_later_release_can_add_a_field_to_every_document(kept, tmp_path, run):
    later = later_release(tmp_path, "Field(default=0, exclude_if=lambda value: value == 0)")
    for line in (
        f"{VERIFY} --view completed/result/evaluator.json --ledger ledger.jsonl",
        "ledger verify --key worthless-keys/evaluator.key",
    ):
        assert later(line)["verified"]
    plan = Path("completed/plan.toml")
    digest = read_plan(plan).digest
    later_keys = f"version = {Format.PLAN.version + 1}\nlater = 5"
    plan.write_text(re.sub(r"(?m)^version = \d+$", later_keys, plan.read_text()))
    shown = later(f"plan show {plan}")
    assert shown["plan"]["later"] == 5 and digest not in shown.values()
    assert run(f"blindeval plan show {plan}", code=2)["error"]["reason"] == "newer_format"


def test_a_field_that_is_always_written_out_would_break_old_receipts(kept, tmp_path):
    said = later_release(tmp_path, "0")(VERIFY, code=1)["error"]
    assert (said["reason"], said["message"]) == (
        "malformed",
        "the statement is not in canonical form",
    )


def test_a_releases_fixtures_are_never_made_again():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert (FOLDER / version).is_dir(), "run `python -m tests.formats.make` for this version"
    command = [sys.executable, "-m", "tests.formats.make"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and "a release's fixtures never change" in done.stderr
