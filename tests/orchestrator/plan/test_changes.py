"""`plan diff` and `plan renew`."""

import json
from pathlib import Path

import pytest
import tomli_w
from click.testing import CliRunner
from pydantic import BaseModel

from orchestrator import generate_keys
from orchestrator.cli.main import main
from orchestrator.plan.changes import changes
from orchestrator.plan.file import read_plan
from tests.support import ROOT, merged, with_own_ids


def run(*words):
    done = CliRunner().invoke(main, ["plan", *words, "--json"])
    printed = json.loads(done.stdout)
    return {**printed, **printed.get("error", {})}


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generate_keys("owner"), generate_keys("evaluator")
    run("init", "--owner=owner.pub", "--evaluator=evaluator.pub", "--model-code=own")
    return read_plan("plan.toml")


def edited(plan, name="new.toml", **edits):
    table = merged(plan.model_dump(mode="json", exclude_none=True), edits)
    Path(name).write_text(tomli_w.dumps(table))
    return name


def with_ids(plan, name, swapped=False, **edits):
    """The owner is acme and the evaluator aisi, unless their ids are `swapped`."""
    table = with_own_ids(merged(plan.model_dump(mode="json", exclude_none=True), edits))
    if swapped:
        first, second = table["parties"]
        first["id"], second["id"] = second["id"], first["id"]
    Path(name).write_text(tomli_w.dumps(table))
    return name


def metrics_to(plan, *names):
    metrics = (each.model_dump(mode="json", exclude_defaults=True) for each in plan.release.metrics)
    return {"metrics": [each | {"to": names} for each in metrics]}


def with_one_value_changed(value):
    """Every copy in which one leaf differs, whether or not it would be valid."""
    if isinstance(value, BaseModel):
        for name, each in value:
            yield from (value.model_copy(update={name: e}) for e in with_one_value_changed(each))
    elif isinstance(value, dict):
        yield value | {"one_more": []}
        for name, each in value.items():
            yield from (value | {name: other} for other in with_one_value_changed(each))
    elif isinstance(value, tuple | list) and value:
        yield value[1:]
        if value != value[::-1]:
            yield value[::-1]
        yield from ((other, *value[1:]) for other in with_one_value_changed(value[0]))
    else:
        yield "other"


@pytest.mark.parametrize(
    "name", ["v2/plans/every-new-key", "v1/plans/redacted-model", "v1/plans/tdx-with-a-gpu"]
)
def test_no_value_can_change_unmentioned(name):
    plan = read_plan(ROOT / "vectors" / f"{name}.toml")
    others = list(with_one_value_changed(plan))
    assert len(others) > 70 and changes(plan, plan) == []
    for other in others:
        found = changes(plan, other)
        assert found and all(each.sentence.endswith(f"({'.'.join(each.key)}).") for each in found)


def test_it_says_what_changed_what_that_costs_and_who_refuses(plan):
    said = run("diff", "plan.toml", edited(plan, release={"responses_bytes": 9000}))
    assert [each["words"] for each in said["changes"]] == [
        "The limit on released replies in bytes changes from 0 to 9,000 (release.responses_bytes)."
    ]
    steps = {who: round(n["new"] - n["old"]) for who, n in said["capacity_bits"].items()}
    assert steps == {"owner": 0, "evaluator": 72_000}
    assert [each["key"] for each in said["newly_refused"]["owner"]] == ["bits", "replies"]
    assert run("diff", "new.toml", "new.toml")["newly_refused"] == {"owner": [], "evaluator": []}


def test_values_that_python_calls_equal_differ(plan):
    old = edited(plan, "old.toml", programs={"model": {"settings": {"fast": 1}}})
    new = edited(plan, programs={"model": {"settings": {"fast": True}}})
    (change,) = run("diff", old, new)["changes"]
    assert change["words"].startswith("The model program's setting fast changes from 1 to true")


def test_texts_that_look_alike_are_spelled_out(plan):
    old, new = (edited(plan, f"{ord(s)}.toml", host_name=f"A{s}B") for s in " \xa0")
    assert r'from "A B" to "A\u00a0B"' in run("diff", old, new)["changes"][0]["words"]


def test_a_long_list_shows_only_its_difference(plan):
    names = [f"numpy.f{number}" for number in range(30)]
    old, new = (
        edited(plan, name, programs={"model": {"shown": "redacted", "allow": {"functions": each}}})
        for name, each in (("old.toml", names), ("new.toml", [*names[1:], "numpy.save"]))
    )
    said = run("diff", old, new)
    assert 'gains ["numpy.save"] and loses ["numpy.f0"]' in said["changes"][0]["words"]
    assert "numpy.save" in said["new_warnings"][0]


def test_new_ids_hide_no_other_change(plan):
    new = with_ids(plan, "new.toml", programs={"model": {"shown": "open"}})
    said = run("diff", "plan.toml", new)
    assert [each["key"] for each in said["changes"]] == [
        "programs.model.shown",
        *(
            "parties.owner.id",
            "parties.evaluator.id",
            "programs.model.id",
            "programs.evaluation.id",
        ),
    ]
    assert [(who, n["new"] - n["old"]) for who, n in said["capacity_bits"].items()] == [
        ("acme", 0),
        ("aisi", 0),
    ]
    assert [each["key"] for each in said["newly_refused"]["acme"]] == ["open_code"]
    assert run("show", new)["plan"]["parties"][0]["id"] == "acme"


def test_the_same_name_for_the_other_party_is_a_change(plan):
    terms = {"host": "aisi", "accept_host_channels": True, "release": metrics_to(plan, "aisi")}
    old, new = with_ids(plan, "old.toml", **terms), with_ids(plan, "new.toml", True, **terms)
    found = {each["key"]: (each["old"], each["new"]) for each in run("diff", old, new)["changes"]}
    assert found["host"] == ("evaluator", "owner")
    assert found["release.metrics.accuracy.to"] == (["evaluator"], ["owner"])


def test_another_name_for_the_same_party_is_no_change_of_terms(plan):
    old, new = (
        with_ids(plan, "old.toml"),
        with_ids(plan, "new.toml", release=metrics_to(plan, "aisi")),
    )
    assert run("diff", old, new)["changes"] == []
    assert "The terms are the same" in CliRunner().invoke(main, ["plan", "diff", old, new]).stdout


@pytest.mark.parametrize("path", sorted(ROOT.glob("vectors/v*/plans/*.toml")), ids=lambda p: p.stem)
def test_renew_and_diff_take_every_plan_that_opens(path, tmp_path):
    if "reason" in (said := run("renew", str(path), f"--out={tmp_path / 'new.toml'}")):
        assert said["reason"] == run("show", str(path))["reason"]
    else:
        assert [e["key"] for e in run("diff", str(path), said["plan"])["changes"]] == ["run_id"]


def test_layout_is_no_change(plan):
    assert run("diff", "plan.toml", edited(plan))["changes"] == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_renew_changes_the_run_id_and_no_other_byte(plan, encoding):
    note = f'# Zoë agreed to\n# run_id = "{plan.run_id}"\n'
    note, body = (each.replace("\n", "\r\n") for each in (note, Path("plan.toml").read_text()))
    Path("plan.toml").write_bytes(before := (note + body).encode(encoding))
    new_id = run("renew")["run_id"]
    assert new_id != plan.run_id and Path("plan.toml").read_bytes() == before
    expected = note + body.replace(plan.run_id, new_id)
    assert Path("plan-2.toml").read_bytes() == expected.encode(encoding)
    assert [e["key"] for e in run("diff", "plan.toml", "plan-2.toml")["changes"]] == ["run_id"]


def test_renew_overwrites_nothing(plan):
    names = [run("renew", each)["plan"] for each in ("plan.toml", "plan.toml", "plan-2.toml")]
    assert names == ["plan-2.toml", "plan-3.toml", "plan-4.toml"]
    assert run("renew", "--out=plan.toml")["reason"] == "file_exists"
    assert read_plan("plan.toml") == plan
