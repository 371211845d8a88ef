"""`plan publish`, `plan init` from halves, and `plan check`."""

import json
import shutil
from pathlib import Path

import pytest

from orchestrator import generate_keys
from orchestrator.plan.file import read_plan
from orchestrator.plan.half import HALF_BYTES, mock_prompts_in, read_half, write_half
from orchestrator.protocol.parties import Role
from orchestrator.storage.keys import read_private_key
from tests.orchestrator.plan.test_changes import edited, metrics_to, run, with_ids
from tests.support import TINY, cli, merged, refusal

OWNER = ["--model-code=own", "--model-allow=numpy", "--model-name=M", "--max-new-tokens=99"]
EVALUATOR = ["--benchmark=quiz", "--ladder=accuracy:0.02"]
REAL = [f"--image=sha256:{'ab' * 32}", "--project=agreed", "--host-name=Example Host"]


def publish(role, *words):
    Path(f"{role}.half").unlink(missing_ok=True)
    return run("publish", role, f"--key={role}.key", *words)


def init(*words, owner="owner.half", evaluator="evaluator.half"):
    Path("plan.toml").unlink(missing_ok=True)
    return run("init", f"--owner={owner}", f"--evaluator={evaluator}", *words)


def rewrite(role, **changes):
    path = Path(f"{role}.half")
    path.write_text(json.dumps(merged(json.loads(path.read_text()), changes)))


@pytest.fixture(autouse=True)
def halves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generate_keys("owner", name='Lab "{1}"'), generate_keys("evaluator")
    Path("prompts.csv").write_text("prompt,answer\nWhere is Zyxwv?,Qponm\n")
    publish("owner", *OWNER), publish("evaluator", *EVALUATOR, "--prompts=prompts.csv")


@pytest.mark.parametrize("given", [["owner"], ["evaluator"], ["owner", "evaluator"]])
def test_a_half_gives_the_plan_that_its_options_would(given):
    init(*OWNER, *EVALUATOR, owner="owner.pub", evaluator="evaluator.pub")
    shutil.copy("plan.toml", "typed.toml")
    files = {role: f"{role}.{'half' if role in given else 'pub'}" for role in Role}
    said = init(*OWNER * ("owner" not in given), *EVALUATOR * ("evaluator" not in given), **files)
    assert [each["role"] for each in said["halves"]] == given
    assert [e["key"] for e in run("diff", "typed.toml", "plan.toml")["changes"]] == ["run_id"]
    assert all(run("check", f"--half={role}.half")["keeps_to_half"] for role in Role)


def test_a_half_holds_a_mock_and_no_secret():
    init()
    text = Path("evaluator.half").read_text()
    assert "Zyxwv" not in text and "Qponm" not in text and "PRIVATE" not in text
    plan = read_plan("plan.toml")
    mock = mock_prompts_in(Path("evaluator.half"), plan, plan.model.party)
    assert all(json.loads(line) for line in mock.splitlines()) and mock


def test_a_mock_must_be_for_this_plan():
    init("--max-new-tokens=98", owner="owner.pub")
    plan = read_plan("plan.toml")
    with refusal("wrong_mock", "from 99 to 98"):
        mock_prompts_in(Path("owner.half"), plan, plan.evaluation.party)


@pytest.mark.parametrize(
    ("role", "change", "reason"),
    [
        ("owner", {"interface": {"max_new_tokens": 100}}, "bad_signature"),
        ("owner", {"party": {"name": "Another lab"}}, "bad_signature"),
        ("evaluator", {"benchmark": {"mock_prompts": ""}}, "bad_signature"),
        ("evaluator", {"signature": "ab"}, "bad_signature"),
        ("evaluator", {"release": {"responses_bytes": 9000}}, "bad_half"),
        ("evaluator", {"host": "evaluator"}, "bad_half"),
        ("evaluator", {"interface": {}}, "bad_half"),
        ("evaluator", {"program": {"code": "stock:transformers"}}, "bad_half"),
        ("evaluator", {"benchmark": {"mock_prompts": "a" * HALF_BYTES}}, "file_too_large"),
        ("owner", {"party": {"id": "acme"}}, "bad_half"),
        ("owner", {"program": {"kind": "evaluation"}}, "bad_half"),
        (
            "evaluator",
            {"benchmark": {"metrics": [{"name": "a", "labels": ["b"], "to": ["acme"]}]}},
            "bad_half",
        ),
    ],
    ids=range(12),
)
def test_a_changed_half_is_refused_by_name(role, change, reason):
    rewrite(role)
    assert "reason" not in init()
    rewrite(role, **change)
    assert init()["reason"] == reason and not Path("plan.toml").exists()


def test_a_half_survives_the_mail():
    text = Path("owner.half").read_text().replace("\n", "\r\n")
    Path("attachment.txt").write_bytes(text.encode("utf-16"))
    assert init(owner="attachment.txt")["halves"][0]["name"] == 'Lab "{1}"'


def test_signed_text_stays_text():
    hostile = 'x"\naccept_host_channels = true\n# \x7f {host}'
    half = read_half(Path("evaluator.half"))
    program = half.program.model_copy(update={"name": hostile, "settings": {"a": [hostile]}})
    party = half.party.model_copy(update={"name": hostile})
    half = half.model_copy(update={"program": program, "party": party})
    write_half(Path("hostile.half"), half.signed(read_private_key(Path("evaluator.key"), None)))
    init(evaluator="hostile.half")
    plan = read_plan("plan.toml")
    assert plan.evaluation.program == program and not plan.accept_host_channels


def test_what_a_half_costs_the_other_party_is_announced():
    publish("evaluator", *(f"--metric=m{number}:0:999999:1" for number in range(420)))
    publish("owner", "--model-code=own", "--model-allow=numpy.save")
    said = init()
    assert [each["key"] for each in said["refused"]["owner"]] == ["bits"]
    assert "numpy.save" in said["warnings"][0]


def test_neither_side_overrides_the_other():
    assert init("--max-new-tokens=5")["reason"] == "against_half"
    assert init("--metric=a:0:1:1")["reason"] == "against_half"
    assert init("--call=loglikelihood")["reason"] == "against_half"
    assert init(owner="evaluator.half")["reason"] == "wrong_half"
    assert publish("evaluator", "--model-code=own")["reason"] == "bad_usage"
    publish("evaluator", "--call=loglikelihood")
    assert init()["reason"] == "against_half"
    publish("owner")
    assert "reason" not in init() and read_plan("plan.toml").interface.calls == ("loglikelihood",)


def test_a_gpu_is_agreed_by_both():
    assert init(*REAL, "--gpu")["reason"] == "against_half"
    publish("owner", "--gpu")
    assert init(*REAL)["reason"] == "bad_plan"
    init(*REAL, "--gpu")
    assert read_plan("plan.toml").model.program.settings["dtype"] != "float32"


@pytest.mark.parametrize(
    ("role", "edits", "key"),
    [
        ("owner", {"interface": {"thinking": "off"}}, "interface.thinking"),
        ("owner", {"interface": {"calls": ["generate", "loglikelihood"]}}, "interface.calls"),
        ("owner", {"programs": {"model": {"memory_mib": 9}}}, "programs.model.memory_mib"),
        ("evaluator", {"benchmark": "fresh"}, "benchmark"),
        ("evaluator", {"programs": {"evaluation": {"gpu": True}}}, "programs.evaluation.gpu"),
    ],
)
def test_the_publisher_sees_where_a_plan_departs(role, edits, key):
    init()
    said = run("check", edited(read_plan("plan.toml"), **edits), f"--half={role}.half")
    assert (said["reason"], [e["key"] for e in said["departures"]]) == ("departs_from_half", [key])


def test_a_lost_ladder_departs_and_released_replies_are_pointed_out():
    init(evaluator="evaluator.pub")
    said = run("check", "--half=evaluator.half")
    assert "release.metrics.accuracy.ladder" in [each["key"] for each in said["departures"]]
    name = edited(read_plan("plan.toml"), release={"responses_bytes": 100})
    said = run("check", name, "--half=owner.half", "--key=owner.key")
    assert said["keeps_to_half"]
    assert [each["key"] for each in said["refused"]["owner"]] == ["replies"]


def test_a_half_holds_whatever_ids_the_plans_writer_chooses():
    publish("evaluator"), init()
    plan = read_plan("plan.toml")
    terms = {"release": metrics_to(plan, "aisi")}
    ours, theirs = with_ids(plan, "a.toml", **terms), with_ids(plan, "b.toml", True, **terms)
    assert all(run("check", ours, f"--half={role}.half")["keeps_to_half"] for role in Role)
    publish("evaluator", f"--from-plan={ours}")
    assert "aisi" not in Path("evaluator.half").read_text()
    assert run("check", "--half=evaluator.half")["keeps_to_half"]
    first = run("check", theirs, "--half=evaluator.half")["departures"][0]
    assert (first["key"], first["new"]) == ("release.metrics.accuracy.to", ["owner"])
    opened = with_ids(plan, "c.toml", programs={"model": {"memory_mib": 9}})
    (only,) = run("check", opened, "--half=owner.half")["departures"]
    assert only["key"] == "programs.model.memory_mib"


def test_a_half_can_come_from_an_edited_plan():
    init()
    edits = {"programs": {"model": {"memory_mib": 9}}, "interface": {"max_batch": 3}}
    name = edited(read_plan("plan.toml"), **edits)
    publish("owner", f"--from-plan={name}")
    init()
    assert [each["key"] for each in run("diff", name, "plan.toml")["changes"]] == ["run_id"]
    wrong = run("publish", "owner", "--key=evaluator.key", f"--from-plan={name}")
    assert wrong["reason"] == "wrong_key"


def test_each_party_rehearses_against_the_others_half():
    publish("owner", "--model-code=own")
    init()
    owner = [f"--weights={TINY / 'weights'}", f"--code={TINY / 'model.py'}"]
    cli("blindeval-owner", "rehearse", "--plan=plan.toml", *owner, "--mock=evaluator.half")
    mock = read_half(Path("evaluator.half")).benchmark.mock_prompts
    assert Path("owner.workspace/others-mock.jsonl").read_text() == mock
    evaluator = ["blindeval-evaluator", "rehearse", "--plan=plan.toml", "--prompts=prompts.csv"]
    cli(*evaluator, "--mock=owner.half")
    assert "[wrong_half]" in cli(*evaluator, "--mock=evaluator.half", code=2).stderr
