"""A file from a later release gets one message, ahead of any other, and stays as it is."""

import base64
import contextlib
import json
import re
import shutil
import sqlite3
from pathlib import Path

import pytest

from orchestrator.ledger.cases.arbiter import RunTranscript
from orchestrator.party.approval import ApprovalBook
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.slots import Kind
from orchestrator.review.book import ProgramBook
from tests.formats.kept import read_json
from tests.support import ROOT, refusal

KEYS = "worthless-keys"
VERIFY = "blindeval verify completed/result/receipt.json --plan completed/plan.toml"
INIT = f"blindeval plan init --owner {KEYS}/owner.pub --evaluator {KEYS}/evaluator.pub"
SEAL = "blindeval-owner seal --workspace sealed/owner.workspace"
EVALUATOR = f"--key {KEYS}/evaluator.key"
WORKSPACE = "completed/evaluator.workspace"
STATUS = f"blindeval-evaluator status --workspace {WORKSPACE}"
REPLAY = "blindeval-evaluator replay"
LATER = {"version": 99, "a_later_key": True}


def as_json(path):
    path.write_text(json.dumps(read_json(path) | LATER))


def as_toml(path):
    rest = re.sub(r"(?m)^version = \d+\n", "", path.read_text("utf-8"))
    path.write_text(f"a_later_key = true\nversion = 99\n{rest}", "utf-8")


def as_line(path):
    line = re.search(rb"# blindeval-[a-z-]+ version ", path.read_bytes())[0]
    path.write_bytes(line + b"99\nAnything may follow.\n")


def as_first_line(path):
    heading = json.loads(path.read_text().splitlines()[0])
    path.write_text(json.dumps(heading | LATER) + "\nAnything may follow.\n")


def as_payload(path):
    payload = base64.b64encode(json.dumps({"predicate": LATER}).encode()).decode()
    path.write_text(json.dumps({"payload": payload, "signatures": ["two", "of another kind"]}))


def as_database(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA user_version = 99; DROP TABLE secret")


def as_plan_inside(path):
    setup = read_json(path)
    path.write_text(json.dumps(setup | {"plan": setup["plan"] | LATER}))


def as_judge(path):
    as_toml(path)
    Path("judged/judge").mkdir(parents=True)
    shutil.copy(path, "judged/judge")
    shutil.copy("inputs/gamed/prompts.csv", "judged")
    plan = Path("held/plan.toml").read_text("utf-8")
    Path("judged.toml").write_text(plan.replace('"contains"', '"judge"'), "utf-8")


def approvals(path):
    ApprovalBook(Path(KEYS, "owner.key"), path.parent.name).require_free_or(bytes(32))


def programs(path):
    ProgramBook(Path(KEYS, "owner.key")).versions(Kind.EVALUATION)


READERS = [
    (Format.PLAN, "completed/plan.toml", as_toml, "blindeval plan show {}"),
    (Format.PLAN, f"{WORKSPACE}/setup.json", as_plan_inside, STATUS),
    (Format.RECEIPT, "completed/result/receipt.json", as_payload, VERIFY),
    (Format.VIEW, "completed/result/owner.json", as_json, f"{VERIFY} --view {{}}"),
    (Format.VIEW, f"{WORKSPACE}/evaluator.json", as_json, STATUS),
    (Format.KEY, f"{KEYS}/owner.pub", as_line, INIT),
    (Format.KEY, f"{KEYS}/evaluator.key", as_line, "blindeval ledger export --all --key {}"),
    (Format.SALT, f"{KEYS}/weights.salt", as_line, f"{SEAL} --salt {{}}"),
    (Format.WORKSPACE, f"{WORKSPACE}/setup.json", as_json, STATUS),
    (Format.WORKSPACE, "sealed/*/checked.json", as_json, SEAL.replace("seal ", "check ")),
    (Format.WORKSPACE, "sealed/*/sealed-weights.json", as_json, SEAL),
    (Format.SEALED_COPY, "sealed/*/weights-*.segments", as_line, SEAL),
    (
        Format.INTERFACE,
        "completed/mock-interface.json",
        as_json,
        f"blindeval-evaluator rehearse --workspace {WORKSPACE} --mock {{}}",
    ),
    (
        Format.LEDGER,
        f"{KEYS}/evaluator.key.ledger",
        as_database,
        f"blindeval ledger list {EVALUATOR}",
    ),
    (Format.LEDGER_EXPORT, "ledger.jsonl", as_first_line, "blindeval ledger list {}"),
    (Format.LEDGER_EXPORT, "ledger.jsonl", as_first_line, f"blindeval ledger export {EVALUATOR}"),
    (
        Format.KEY_RECORD,
        f"{KEYS}/evaluator.key.approvals/checkpoint.json",
        as_json,
        f"blindeval ledger budget {EVALUATOR} --attempts 1",
    ),
    (
        Format.KEY_RECORD,
        f"{KEYS}/evaluator.key.notify/settings.json",
        as_json,
        f"blindeval case notify --off {EVALUATOR}",
    ),
    (Format.KEY_RECORD, f"{KEYS}/owner.key.approvals/*/instance.json", as_json, approvals),
    (Format.KEY_RECORD, f"{KEYS}/owner.key.approvals/programs/*.json", as_json, programs),
    (Format.ARBITER, f"{KEYS}/arbiter.arbiter", as_line, f"{INIT} --arbiter {{}}"),
    (Format.CASE_EVENTS, "held/ruling.json", as_json, f"blindeval case file {{}} {EVALUATOR}"),
    (Format.LAUNCH, "held/enclave/enclave.json", as_json, "blindeval stop --state held/enclave"),
    (
        Format.LAUNCH,
        "held/enclave/enclave.json",
        as_json,
        "blindeval launch --plan held/plan.toml --state held/enclave",
    ),
    (Format.LAUNCH, "cloud/confidential-space.json", as_json, "blindeval stop --state cloud"),
    (
        Format.JUDGE,
        "inputs/judge.toml",
        as_judge,
        "blindeval-evaluator check --workspace new --plan judged.toml --prompts judged",
    ),
    (Format.SCENARIO, "inputs/scenario.toml", as_toml, f"{REPLAY} {{}}"),
    (Format.ACTION_LOG, "action-log.jsonl", as_first_line, f"{REPLAY} {{}}"),
    (
        Format.ACTION_LOG,
        "action-log.jsonl",
        as_first_line,
        f"{REPLAY} inputs/scenario.toml --log {{}}",
    ),
]


@pytest.mark.parametrize(
    ("form", "pattern", "make_newer", "reader"), READERS, ids=[each[0].name for each in READERS]
)
def test_a_newer_file(form, pattern, make_newer, reader, kept, run, monkeypatch):
    monkeypatch.setenv("PATH", str(kept / "no-gcloud-here"))
    path = min(Path().glob(pattern))
    make_newer(path)
    before = path.read_bytes()
    if callable(reader):
        with refusal("newer_format") as caught:
            reader(path)
        said = vars(caught.value)
    else:
        said = run(reader.format(path), code=2)["error"]
    assert said["reason"] == "newer_format"
    assert f"the {form.words} in " in said["message"] and path.name in said["message"]
    assert f"its version is 99, and this one reads up to {form.version}" in said["message"]
    assert said["advice"].startswith("Upgrade blindeval")
    assert path.read_bytes() == before


def test_a_newer_policy(kept, run):
    (path := Path(KEYS, "owner.key.policy")).write_text(later := "version = 99\nlater = true\n")
    for verb in ("show", "set --bits 1"):
        said = run(f"blindeval policy {verb} --key {KEYS}/owner.key", code=2)["error"]
        assert said["reason"] == "newer_format" and path.name in said["message"]
    assert path.read_text() == later


def test_a_newer_half(kept, run):
    Path("later.half").write_text(json.dumps({"format": Format.HALF.tag, "version": 99}))
    said = run("blindeval plan check completed/plan.toml --half later.half", code=2)["error"]
    assert said["reason"] == "newer_format" and "later.half" in said["message"]


def test_a_newer_sealed_result(kept, run):
    Path("later.json").write_text(json.dumps({"format": Format.SEALED_RESULT.tag, "version": 99}))
    said = run(f"{STATUS.replace('status', 'collect')} --from later.json", code=2)["error"]
    assert said["reason"] == "newer_format" and "later.json" in said["message"]


def test_a_newer_preemption(kept, run):
    Path("later.json").write_text(json.dumps(Format.PREEMPTION.heading | LATER))
    said = run(f"blindeval ledger preempted later.json {EVALUATOR}", code=2)["error"]
    assert said["reason"] == "newer_format" and "later.json" in said["message"]


def test_a_newer_transcript():
    summary = json.dumps(LATER).encode()
    with refusal("newer_format", "transcript"):
        RunTranscript.decode(len(summary).to_bytes(4, "big") + summary)


def test_every_format_is_tried_and_is_in_the_manual():
    # The findings are never read back.
    apart = {Format.TRANSCRIPT, Format.POLICY, Format.HALF, Format.FINDINGS, Format.PREEMPTION}
    apart |= {Format.SEALED_RESULT}
    assert {each[0] for each in READERS} | apart == set(Format)
    page = (ROOT / "docs/reference/formats.md").read_text().lower()
    for form in Format:
        assert re.search(rf"^\| {form.words} \| {form.version} \|", page, re.MULTILINE), form
