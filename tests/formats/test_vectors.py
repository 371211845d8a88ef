"""`verify`, a verifier written from the specification, and others' libraries, on the vectors."""

import ast
import base64
import json
import re
import tomllib
from dataclasses import astuple
from pathlib import Path

import pytest
import rfc8785
from click.testing import CliRunner
from google.protobuf import json_format
from in_toto_attestation.v1 import statement, statement_pb2
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey

from attestation.certificates import TEST_OIDC_KEY, TEST_ROOTS, VENDOR_ROOTS
from orchestrator.cli.main import main
from orchestrator.plan.file import read_plan
from orchestrator.protocol.encoding import canonical_json
from orchestrator.protocol.index import Index
from orchestrator.protocol.slots import Bundle, Kind
from tests.formats import second_types, second_verifier
from tests.formats.kept import RELEASES, VECTORS, read_json
from tests.support import ROOT

INDEXES = {folder: read_json(folder / "index.json") for folder in sorted(VECTORS.parent.glob("v*"))}
# Version 1's newer files are of version 2, so only a reader of version 1 refuses them.
CASES = [
    vector | {"folder": folder, "clock": index["clock"]}
    for folder, index in INDEXES.items()
    for vector in index["receipts"]
    if (index["version"], vector["refusal"]) != (1, "newer_format")
]
PLANS = [plan | {"folder": folder} for folder, index in INDEXES.items() for plan in index["plans"]]
SPECIFICATION = "".join(
    (ROOT / "docs/reference" / name).read_text() for name in ("receipt.md", "protocol.md")
)
RECEIPTS = [path for release in RELEASES for path in sorted(release.glob("*/result/receipt.json"))]

each_vector = pytest.mark.parametrize(
    "vector", CASES, ids=lambda each: f"{each['folder'].name}/{each['name']}"
)
each_real_receipt = pytest.mark.parametrize(
    "path", RECEIPTS, ids=lambda path: "/".join(path.parts[-4:-2])
)


@each_vector
def test_verify_gives_each_vector_its_verdict(vector, monkeypatch):
    monkeypatch.chdir(vector["folder"])
    monkeypatch.setattr("time.time", lambda: vector["clock"])
    given = {name: vector.get(name) for name in ("plan", "evaluator_key", "measurement", "ledger")}
    words = [f"--{name.replace('_', '-')}={value}" for name, value in given.items() if value]
    words += [f"--view={view}" for view in vector["views"]]
    words += ["--allow-simulated"] * vector["allow_simulated"]
    done = CliRunner().invoke(main, ["verify", vector["receipt"], *words, "--json"])
    said = json.loads(done.stdout)
    if vector["refusal"]:
        failed = [check["name"] for check in said.get("checks", []) if not check["passed"]]
        assert said["error"]["reason"] == vector["refusal"], said["error"]
        assert (failed, done.exit_code) == (([vector["check"]], 1) if vector["check"] else ([], 2))
    else:
        assert done.exit_code == 0, said
        assert (said["outcome"], said["views"]) == (vector["outcome"], vector["metrics"])
        if "ledger" in vector:
            shown = said["attempt"] or {"of": 0, "cases": []}
            assert shown["of"] == vector["attempts"]
            assert [case["state"] for case in shown["cases"]] == vector["cases"]


def second_opinion(vector):
    def text(name):
        return (vector["folder"] / vector[name]).read_text("utf-8") if name in vector else None

    receipt = second_verifier.verify(
        second_verifier.parse(text("receipt")),
        plan=text("plan") and second_verifier.plan_from_toml(text("plan")),
        evaluator_key=text("evaluator_key"),
        image=vector.get("measurement"),
        views=[read_json(vector["folder"] / view) for view in vector["views"]],
        allow_simulated=vector["allow_simulated"],
    )
    return text("ledger") and second_verifier.count_attempts(
        receipt, text("ledger"), vector["clock"]
    )


@each_vector
def test_the_second_verifier_agrees(vector):
    if vector["refusal"] and "needs" not in vector:
        with pytest.raises(second_verifier.Refusal, match=f"^{vector['refusal']}$"):
            second_opinion(vector)
    elif vector["refusal"]:
        second_opinion(vector)  # The fault is in what it leaves out, and nowhere else.
    else:
        assert second_opinion(vector) == vector.get("attempts")


@each_real_receipt
def test_the_second_verifier_accepts_what_the_enclave_itself_signed(path):
    run = path.parents[1]
    receipt = second_verifier.verify(
        read_json(path),
        plan=second_verifier.plan_from_toml((run / "plan.toml").read_text("utf-8")),
        views=[read_json(path.with_name(f"{role}.json")) for role in second_types.ROLES],
        allow_simulated=True,
    )
    export = (run.parent / "ledger.jsonl").read_text("utf-8")
    assert second_verifier.count_attempts(receipt, export, 2**40) == 2


@pytest.mark.parametrize("ids", [False, True])
def test_the_second_verifier_accepts_this_releases_receipt_and_replies(new_world, ids):
    world = new_world(
        ids=ids,
        interface={"thinking": "on", "thinking_tokens": 64},
        programs={"model": {"name": "Caf\u00e9 1B"}},
        release={"responses_bytes": 120, "thinking_to": ["evaluator"]},
    )
    results = world.through("approve").collect()
    views = [read_json(result.view) for result in results]
    assert views[1]["responses"] and views[1]["responses_omitted"]
    plan = second_verifier.plan_from_toml(world.plan_file.read_text("utf-8"))
    envelope = read_json(results[0].receipt)
    receipt = second_verifier.verify(envelope, plan=plan, views=views, allow_simulated=True)
    assert (receipt["outcome"], receipt["plan"]["version"]) == ("completed", 2)


@pytest.mark.parametrize("module", [second_types, second_verifier])
def test_the_second_verifier_imports_nothing_of_ours(module):
    nodes = list(ast.walk(ast.parse(Path(module.__file__).read_text())))
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    for node in (each for each in nodes if isinstance(each, ast.ImportFrom)):
        names |= {f"{node.module}.{alias.name}" for alias in node.names}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    ours = (*project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"], "tests")
    assert "base64" in names
    assert {name for name in names if name.startswith(ours)} <= {"tests.formats.second_types"}


@pytest.mark.parametrize("vector", PLANS, ids=lambda each: Path(each["toml"]).stem)
def test_a_plan_keeps_its_bytes_digest_ticks_and_measurement(vector):
    plan = read_plan(vector["folder"] / vector["toml"])
    assert plan.encode() == (vector["folder"] / vector["canonical"]).read_bytes()
    assert (plan.digest, plan.attestation.measurement) == (vector["digest"], vector["measurement"])
    assert (len(plan.ticks_ms), plan.ticks_ms[-1]) == (vector["ticks"], vector["last_tick_ms"])


@pytest.mark.parametrize("folder", INDEXES, ids=lambda folder: folder.name)
def test_an_index_keeps_its_commitment(folder):
    (vector,) = INDEXES[folder]["commitments"]
    index = Index.decode(canonical_json(vector["index"]))
    assert index.commitment(Bundle(vector["bundle"])) == vector["commitment"]


def test_each_refusal_in_the_specification_has_a_vector():
    named = set(re.findall(r"\| `([a-z]+_[a-z_]+|malformed)` \|$", SPECIFICATION, re.MULTILINE))
    shown = {vector["refusal"] for vector in CASES if vector.get("needs") != "appraisal"}
    assert named - {"sandbox_failed"} == shown - {None}


def test_the_specification_gives_every_root():
    page = (ROOT / "docs/design/attestation.md").read_text()
    for vendors, test in zip(astuple(VENDOR_ROOTS), astuple(TEST_ROOTS), strict=True):
        assert f"| `{vendors}` | `{test}` |" in page
    assert TEST_OIDC_KEY in page


def test_the_specification_names_every_key_of_a_receipt_and_every_stock_program():
    def keys(value):
        inner = value.values() if isinstance(value, dict) else value
        own = set(value) if isinstance(value, dict) else set()
        return own.union(*(keys(each) for each in inner if isinstance(each, dict | list)))

    accepted = [each["folder"] / each["receipt"] for each in CASES if not each["refusal"]]
    found = keys([json.loads(base64.b64decode(read_json(path)["payload"])) for path in accepted])
    found -= {"most", "on", "words", "whole", "decimal"}  # the names of settings
    found -= {"acme", "safety-1", "exam", "exam.prompts"}  # the vectors' own ids
    assert len(found) > 150
    for name in found.union(*(kind.stock for kind in Kind)):
        assert re.search(rf'[`"]{name}[`"]', SPECIFICATION), name


@each_real_receipt
def test_securesystemslib_accepts_our_envelope_and_refuses_a_changed_one(path):
    keyid = read_json(path)["signatures"][0]["keyid"]
    key = SSlibKey(keyid, "ed25519", "ed25519", {"public": keyid})
    envelope = Envelope.from_dict(read_json(path))
    assert envelope.verify([key], 1) == {keyid: key}
    payload = envelope.payload.replace(b'"simulated":true', b'"simulated":false')
    for changed in (
        Envelope(payload, envelope.payload_type, envelope.signatures),
        Envelope(envelope.payload, "application/json", envelope.signatures),
    ):
        with pytest.raises(VerificationError):
            changed.verify([key], 1)


@each_real_receipt
def test_our_payload_is_an_in_toto_statement_in_rfc_8785s_form(path):
    payload = base64.b64decode(read_json(path)["payload"])
    assert rfc8785.dumps(json.loads(payload)) == payload
    parsed = statement.Statement.copy_from_pb(json_format.Parse(payload, statement_pb2.Statement()))
    parsed.validate()
    assert parsed.pb.predicate_type == "urn:blindeval:receipt:v1"
    assert {"plan", "weights", "prompts"} <= {subject.name for subject in parsed.pb.subject}
    parsed.pb.subject[0].digest.clear()
    with pytest.raises(ValueError, match="digest"):
        parsed.validate()
