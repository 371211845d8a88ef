"""What any release wrote opens whole. Add to these tests, but never weaken one."""

import contextlib
import hashlib
import json
import re
import sqlite3
from pathlib import Path
from typing import get_args
from unittest import mock

import pytest

from attestation.certificates import VENDOR_ROOTS
from evaluator_client.judges.spec import read_spec
from evaluator_client.programs import prompts
from evaluator_client.programs.worlds.replay import read_log
from orchestrator.confined.program import ProgramContext
from orchestrator.ledger.attempts import Candidate, Proposal
from orchestrator.ledger.cases.events import Event, Filed, read_events
from orchestrator.ledger.cases.notices import Notifier
from orchestrator.ledger.charges import cost_of
from orchestrator.ledger.history import decode_entry
from orchestrator.ledger.store import Ledger
from orchestrator.party.approval import ApprovalBook
from orchestrator.party.results import stored_result
from orchestrator.party.sources import find_source
from orchestrator.party.uploads import SealedCopy
from orchestrator.plan.file import read_arbiter, read_plan
from orchestrator.plan.policy import policy_path, read_policy
from orchestrator.protocol import limits
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.parties import Role
from orchestrator.protocol.sealing import RecipientKey, UploadCipher
from orchestrator.protocol.signatures import public_key_text
from orchestrator.protocol.slots import Bundle, Kind
from orchestrator.receipt.verification import read_receipt
from orchestrator.review.book import ProgramBook
from orchestrator.storage.keys import arbiter_of, read_private_key, read_public_key
from orchestrator.storage.workspace import (
    Attested,
    Checked,
    DataKey,
    Record,
    Reviewed,
    Sealed,
    Setup,
    Workspace,
)
from tests.formats import second_types
from tests.formats.defaults import defaults
from tests.formats.kept import EPISODE, PASSPHRASE, read_json
from tests.formats.plan_facts import plan_facts
from tests.orchestrator.launchers.conftest import Cloud
from tests.support import refusal

pytestmark = pytest.mark.usefixtures("kept")

KEYS = Path("worthless-keys")
EVALUATOR = f"--key {KEYS}/evaluator.key"
SCORES = {"evaluator": {"accuracy": 0.76, "items": 2, "absent": None}, "owner": {"accuracy": 0.75}}


def verify(name, roles=Role):
    views = " ".join(f"--view {name}/result/{role}.json" for role in roles)
    return f"{name}/result/receipt.json --plan {name}/plan.toml --allow-simulated {views}"


def case_id():
    return read_json(Path("held/findings.json"))["case"]


def test_defaults():
    then, now = read_json(Path("defaults.json")), defaults()
    assert {"plan.budgets.calls", "scenario.tools.credits", "judge.threshold"} <= then.keys()
    for key, default in then.items():  # Every slot's program has the same defaults.
        assert now[re.sub(r"programs\.(model|evaluation)", "programs", key)] == default


@pytest.mark.parametrize("name", ["completed", "held", "sealed"])
def test_plan(name):
    assert plan_facts(f"{name}/plan.toml") == read_json(Path(name, "plan-facts.json"))


@pytest.mark.parametrize("who", ["owner", "evaluator", "arbiter", "locked"])
def test_key(who):
    public, name = read_public_key(KEYS / f"{who}.pub")
    key = read_private_key(KEYS / f"{who}.key", PASSPHRASE if who == "locked" else None)
    assert public_key_text(key.public_key()) == public
    assert name.startswith("WORTHLESS") and who in name


def test_standing_policy():
    # A key from before there were policies has the defaults.
    has_one = policy_path(KEYS / "owner.key").exists()
    allowed = read_policy(KEYS / "owner.key").allowed_plans
    assert (read_plan("held/plan.toml").digest in allowed) == has_one


def test_arbiters_keys():
    derived = arbiter_of("WORTHLESS test arbiter", read_private_key(KEYS / "arbiter.key", None))
    assert read_arbiter(KEYS / "arbiter.arbiter") == derived == read_plan("held/plan.toml").arbiter


def test_receipt_views_and_export(run):
    said = run(f"blindeval verify {verify('completed')} --ledger ledger.jsonl")
    assert (said["outcome"], said["views"]) == ("completed", SCORES)
    assert (said["attempt"]["number"], said["attempt"]["of"]) == (1, 2)
    assert said["commitments"].keys() == {
        "weights",
        "model_program",
        "prompts",
        "evaluation_program",
    }
    assert "redaction" in [check["name"] for check in said["checks"]]
    run(f"blindeval report {verify('completed', [Role.EVALUATOR])}")
    assert "76% correct" in Path("report.html").read_text("utf-8")


def test_a_held_receipt_and_the_case_that_struck_it(run):
    assert run(f"blindeval verify {verify('held')}")["outcome"] == "held"
    said = run(f"blindeval verify {verify('held')} --ledger ledger.jsonl", code=1)
    assert said["error"]["reason"] == "result_struck"
    assert [case["id"] for case in said["cases"]] == [case_id()]


@pytest.mark.parametrize("role", Role)
@pytest.mark.parametrize("name", ["completed", "held"])
def test_workspace(name, role, kept, run):
    workspace = Workspace(Path(name, f"{role}.workspace"))
    receipt = read_receipt(workspace.folder / "receipt.json")
    assert run(f"blindeval-{role} status --workspace {workspace.folder}")["phase"] == "collected"
    setup, attested = workspace.load(Setup), workspace.load(Attested)
    assert (setup.role, setup.plan, setup.key) == (role, receipt.plan, f"{kept / KEYS}/{role}.key")
    assert attested.exchange == receipt.exchanges[role]
    result_key = RecipientKey(bytes.fromhex(attested.result_key)).public
    assert result_key.hex() == attested.exchange.transcript.result_key
    assert workspace.load(Reviewed).manifest == receipt.manifest
    assert workspace.load(Checked)
    for bundle in receipt.plan.slot_of(receipt.plan.party(role)).bundles:
        index = workspace.load(Sealed, bundle).index
        assert index.commitment(bundle) == receipt.manifest.commitments[bundle]
    result = stored_result(workspace, receipt.plan, receipt.plan.party(role))
    assert result.outcome == name
    if name == "completed":
        assert result.metrics == SCORES[role]
        assert result.responses == ["Très bien, Très bien"] * 2 * (role is Role.EVALUATOR)


def test_no_record_in_a_workspace_is_left_unread(kept):
    import orchestrator.party.counter  # noqa: F401 (it defines a record)

    kinds = {kind.FILE: kind for kind in Record.__subclasses__()}
    others = ("receipt", "owner", "evaluator", "mock-interface")
    paths = [path for path in kept.glob("*/*.workspace/*.json") if path.stem not in others]
    assert {"rehearsed", "sealed-weights"} <= {path.stem for path in paths}
    for path in paths:
        kind, _, bundle = path.stem.partition("-")
        record = Workspace(path.parent).load(kinds[kind], Bundle(bundle) if bundle else None)
        assert record.encode() == path.read_bytes()


def test_sealed_copy():
    workspace, plan = Workspace(Path("sealed/owner.workspace")), read_plan("sealed/plan.toml")
    record = workspace.load(Sealed, Bundle("weights"))
    source = find_source(plan, Bundle("weights"), Path("inputs/weights"))
    key = workspace.load(DataKey, Bundle("weights")).key
    secrets = bytes.fromhex(record.upload_id), bytes.fromhex(key)
    (segment,) = SealedCopy(workspace, source, record.upload_id).segments([0], lambda *_: None)
    data = UploadCipher(Bundle("weights"), *secrets).open_segment(*segment)
    assert data.decode() == "Très bien"
    assert record.index.files[0].sha256 == hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("name", ["sealed", "completed"])
def test_opening_a_workspace_takes_the_data_keys_out_of_its_proofs(name, run):
    folder = Path(name, "owner.workspace")
    before = {path: read_json(path) for path in folder.glob("sealed-*.json")}
    keys = [fields.pop("data_key") for fields in before.values() if fields["version"] == 1]
    for _ in range(2):
        run(f"blindeval-owner status --workspace {folder}")
        for path, fields in before.items():
            assert read_json(path) == fields | {"version": read_json(path)["version"]}
    holders = {
        path.name.partition("-")[0]
        for path in folder.glob("*.json")
        if any(key in path.read_text() for key in keys)
    }
    # A key is kept only where its upload is still to be sent.
    assert len(before) == 2 and holders <= ({"datakey"} if name == "sealed" else set())


def test_a_workspace_that_cannot_be_written_still_opens(monkeypatch):
    monkeypatch.setattr(
        "orchestrator.storage.stored.write_file", mock.Mock(side_effect=PermissionError)
    )
    assert Workspace(Path("completed/owner.workspace")).load(Sealed, Bundle("weights")).index


def test_a_salt_still_gives_the_same_commitment(run):
    said = run(
        f"blindeval-owner seal --workspace new --plan sealed/plan.toml --salt {KEYS}/weights.salt "
        "--weights inputs/weights --code inputs/model.py"
    )
    earlier = read_receipt("completed/result/receipt.json").manifest.commitments
    assert said["commitments"]["weights"] == earlier["weights"]


def test_mocks(run):
    workspace = "--workspace completed/evaluator.workspace"
    said = run(f"blindeval-evaluator rehearse {workspace} --mock completed/mock-interface.json")
    assert said["outcome"] == "completed"
    mock = Path("held/mock-prompts.jsonl")
    assert prompts.check(mock, ProgramContext())["items"] == len(mock.read_bytes().splitlines())


def test_ledger(run):
    receipts = "--receipt completed/result/receipt.json --receipt held/result/receipt.json"
    for which in (EVALUATOR, "ledger.jsonl"):
        said = run(f"blindeval ledger verify {which} {receipts}")
        assert (said["attempts"], said["cases"]) == (2, 1)
    assert run(f"blindeval ledger verify --key {KEYS}/owner.key")["attempts"] == 2
    (count,) = run(f"blindeval ledger list {EVALUATOR}")["counts"]
    assert count["ladders"]["accuracy"]["best"] == "0.75"
    assert count["budget"]["attempts"] == 27
    with Ledger(KEYS / "evaluator.key") as ledger:
        entries = [decode_entry(data) for _, data in ledger.rows(ledger.checkpoint.size)]
    kinds = "attempt ended filed peer benchmark sent budget rung"
    assert {entry.kind for entry in entries} - {"charged"} == set(kinds.split())
    events = {type(entry.signed.event) for entry in entries if isinstance(entry, Filed)}
    assert len(events) == 8 and events <= set(get_args(Event))


def test_a_ledger_goes_on_from_where_it_was(run):
    run(f"blindeval ledger budget {EVALUATOR} --attempts 28")
    run(f"blindeval ledger export {EVALUATOR} --all --out later.jsonl")
    assert run("blindeval ledger verify later.jsonl --earlier ledger.jsonl")["verified"]
    run(f"blindeval policy allow held/plan.toml {EVALUATOR}")
    said = run("blindeval-evaluator check --workspace held/evaluator.workspace", code=1)
    assert said["error"]["reason"] == "identity_suspended"


@pytest.mark.parametrize("role", Role)
def test_earlier_attempts_are_charged_for_the_arbiter(role, run):
    key = f"--key {KEYS}/{role}.key"
    plans = [read_plan(f"{name}/plan.toml") for name in ("completed", "held")]
    exact = sum(cost_of(plan, plan.party(role)).centibits for plan in plans) / 100

    def listed():
        (count,) = run(f"blindeval ledger list {key}")["counts"]
        return count["spent"]["bits"]

    assert plans[1].alerts.transcript_bytes and listed() >= exact > 8 * 2**15
    receipts = "completed/plan.toml held/result/receipt.json"
    for _ in range(2):
        assert sum(run(f"blindeval ledger recount {receipts} {key}")["bits"]) == pytest.approx(
            exact
        )
        assert listed() == exact
    said = run(f"blindeval ledger recount sealed/plan.toml {key}", code=1)
    assert said["error"]["reason"] == "unknown_attempt"
    assert run(f"blindeval ledger verify {key}")["attempts"] == 2
    index = Workspace(Path("completed/owner.workspace")).load(Sealed, Bundle("weights")).index
    sent = {Bundle("weights"): {file.path: file.sha256 for file in index.files}}
    with Ledger(KEYS / f"{role}.key") as ledger:
        renewed = plans[0].model_copy(update={"run_id": "0" * 32})
        proposal = Proposal(renewed, renewed.party(role), None, sent)
        spent = Candidate(ledger, proposal).spent_on_secret().centibits / 100
    # The two runs had one benchmark and different weights.
    assert spent == (
        exact if role is Role.EVALUATOR else cost_of(renewed, renewed.party(role)).centibits / 100
    )
    with contextlib.closing(sqlite3.connect(KEYS / f"{role}.key.ledger")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (Format.LEDGER.version,)


@pytest.mark.parametrize("role", Role)
def test_approvals_beside_a_key(role):
    receipt = read_receipt("completed/result/receipt.json")
    book = ApprovalBook(KEYS / f"{role}.key", receipt.plan.digest)
    book.require_free_or(bytes.fromhex(receipt.exchanges[role].transcript.tls_certificate_sha256))
    with refusal("second_instance", "another enclave"):
        book.require_free_or(bytes(32))
    record = (
        KEYS / f"{role}.key.approvals" / receipt.plan.digest / f"{receipt.manifest.digest}.json"
    )
    assert read_json(record)["approval"] == json.loads(receipt.approvals[role].encode())


def test_programs_approved_before():
    book = ProgramBook(KEYS / "owner.key")
    (version,) = book.versions(Kind.EVALUATION)
    kept_text = "".join(book.lines_of(version.files[0]))
    assert kept_text.split() == Path("inputs/evaluate.py").read_text().split()
    (redacted,) = ProgramBook(KEYS / "evaluator.key").versions(Kind.MODEL)
    assert redacted.allow.operators == ("arithmetic",)


def test_notifications(kept):
    notifier = Notifier(KEYS / "evaluator.key")
    assert notifier.settings.channel.words == (f"{kept}/inputs/notify.sh",)
    assert notifier.deliveries(case_id()).delivered == 1
    assert Notifier(KEYS / "locked.key").settings.channel.url.endswith("/worthless")


def test_case_events_and_findings(run):
    (rescored,) = read_events(Path("held/rescored.json"))
    findings = Path("held/findings.json")
    assert rescored.event.findings == hashlib.sha256(findings.read_bytes()).hexdigest()
    assert read_json(findings)["found"]["accuracy"] == 1
    said = run(f"blindeval case file held/rescored.json held/ruling.json --key {KEYS}/owner.key")
    assert "upheld" in str(said)


def test_sealed_transcript(run):
    said = run(
        f"blindeval case transcript {case_id()} --key {KEYS}/arbiter.key --ledger ledger.jsonl "
        "--receipt held/result/receipt.json --allow-simulated --out opened.jsonl"
    )
    assert (said["reason"], said["requests"], said["complete"]) == ("grader_gamed", 12, True)
    assert "Paris" in Path("opened.jsonl").read_text()


def test_a_transcript_is_still_scored_as_the_run_scored_it(run):
    said = run(
        f"blindeval case rescore {case_id()} --key {KEYS}/arbiter.key --ledger ledger.jsonl "
        "--receipt held/result/receipt.json --allow-simulated --prompts inputs/gamed/prompts.csv "
        "--setting scorer=exact"
    )
    assert (said["asked"], said["missing"], said["found"]["accuracy"]) == (12, 0, 0)


def test_launch_records(run, tmp_path, monkeypatch):
    assert run("blindeval stop --state completed/enclave")["was_running"] is False
    name = read_json(Path("cloud/confidential-space.json"))["name"]
    keys = [read_public_key(KEYS / f"{role}.pub")[0] for role in Role]
    with contextlib.closing(Cloud(tmp_path, keys)) as cloud:
        monkeypatch.setenv("PATH", str(cloud.tools))
        run("blindeval stop --state cloud")
        asked = " ".join(cloud["calls"][0])
    assert name in asked and "example-evals" in asked and "us-central1-a" in asked


def test_judges_settings():
    spec = read_spec(Path("inputs/judge.toml"))
    assert (spec.kind, spec.pass_word, len(spec.controls)) == ("language_model", "yes", 3)


def test_a_scenario_still_plays_out_as_its_action_log_says(run):
    run(f"blindeval-evaluator replay inputs/scenario.toml {EPISODE} --log again.jsonl")
    (header, entries), (again, played) = map(
        read_log, map(Path, ("action-log.jsonl", "again.jsonl"))
    )
    assert (header.title, len(header.agents), entries[-1].kind) == ("The orchard", 6, "end")
    assert (again.agents, played) == (header.agents, entries)


def test_nothing_that_version_1_allowed_has_been_taken_away():
    for kind in Kind:
        assert {f"stock:{name}" for name in second_types.STOCK[kind]} <= kind.stock.keys()
    for root in ("44a0196b2b99", "102bf659d541", "12977b5115ac", "148b293821bb", "de77babfddca"):
        assert root in repr(VENDOR_ROOTS)
    floors = {
        "PLAN_BYTES": 2**18,
        "METRICS": 512,
        "GRID_LEVELS": 1_000_001,
        "RESPONSES_BYTES": 2**26,
        "RECEIPT_BYTES": 24 * 2**20,
        "LEDGER_EXPORT_BYTES": 2**30,
        "BUNDLE_FILES": 20_000,
        "BUNDLE_FOLDERS": 5000,
        "PATH_BYTES": 1024,
        "NAME_BYTES": 255,
        "PATH_DEPTH": 32,
        "ALERT_DETAIL_CHARACTERS": 1000,
    }
    assert not [name for name, floor in floors.items() if getattr(limits, name) < floor]
    assert (limits.SEGMENT_BYTES, limits.TRANSCRIPT_SUMMARY_BYTES) == (2**20, 2**14)
