import itertools
import json
import re

import pytest

from orchestrator import generate_keys
from orchestrator.plan.file import read_plan
from orchestrator.plan.summary import sections, warnings
from tests.support import cli, plan_from, with_own_ids


@pytest.fixture
def init(tmp_path):
    generate_keys(tmp_path / "lab", name='Google "Deep" {Mind} \\ é')
    generate_keys(tmp_path / "institute")
    keys = ["--owner=lab.pub", "--evaluator=institute.pub"]
    return lambda *words, code=0: cli(
        "blindeval", "plan", "init", *keys, *words, code=code, cwd=tmp_path
    )


def test_a_new_plan_is_commented_valid_and_never_overwritten(init, tmp_path):
    init("--model-setting=batch_size=8", "--metric=correct:0:50:1")
    text = (tmp_path / "plan.toml").read_text()
    plan = read_plan(tmp_path / "plan.toml")
    assert text.count("# ") > 15
    assert plan.parties[0].name == 'Google "Deep" {Mind} \\ é'
    assert plan.model.program.settings == {
        "batch_size": 8,
        "dtype": "float32",
        "chat_template": "model",
    }
    assert [(metric.name, metric.levels) for metric in plan.release.metrics] == [("correct", 51)]
    assert "[file_exists]" in init(code=2).stderr
    assert (tmp_path / "plan.toml").read_text() == text


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["--metric=accuracy"], "bad_metric"),
        (["--metric=accuracy:0:1:0.3"], "bad_plan"),
        (["--simulate=sev"], "unknown_platform"),
        (["--host=owner", "--model-code=own"], "bad_plan"),
        (["--owner=lab.key"], "bad_public_key"),
    ],
)
def test_options_that_make_no_valid_plan_write_nothing(init, tmp_path, words, reason):
    assert f"[{reason}]" in init(*words, code=2).stderr
    assert not (tmp_path / "plan.toml").exists()


def test_show_gives_each_partys_bits_and_warns_of_an_issuer_and_a_host(init, tmp_path):
    init("--simulate=confidential-space", "--host=owner", "--accept-host-channels")
    words = cli("blindeval", "plan", "show", cwd=tmp_path).stdout
    facts = json.loads(cli("blindeval", "plan", "show", "--json", cwd=tmp_path).stdout)
    for role, bits in facts["capacity_bits"].items():
        assert f"The {role} can receive at most {bits} bits" in words
    assert "SIMULATED" in words
    assert [warning in words for warning in facts["warnings"]] == [True, True]
    assert "token's issuer" in facts["warnings"][1]


@pytest.mark.parametrize(
    ("seconds", "shown"), [(7200, "2 hours"), (5400, "90 minutes"), (61, "61 seconds")]
)
def test_show_gives_times_in_the_largest_exact_unit(init, tmp_path, seconds, shown):
    init()
    plan = tmp_path / "plan.toml"
    plan.write_text(re.sub(r"run_seconds = \S+", f"run_seconds = {seconds}", plan.read_text()))
    words = " ".join(cli("blindeval", "plan", "show", cwd=tmp_path).stdout.split())
    assert f"and take {shown}." in words
    assert "lapses after 14 days" in words


def test_the_other_partys_text_cannot_steer_a_terminal(init, tmp_path):
    init()
    plan = tmp_path / "plan.toml"
    plan.write_text(plan.read_text().replace('"institute"', '"in\\u001b[2J\\u202e\\nstitute"'))
    assert "in\\x1b[2J\\u202e\\nstitute" in cli("blindeval", "plan", "show", plan).stdout


def test_ids_change_no_word_but_the_list_of_parties(world):
    def table(owner):
        metrics = [each | {"to": [owner]} for each in world.table["release"]["metrics"]]
        release = {"metrics": metrics, "progress_steps": 2, "progress_to": [owner]}
        return world.table | {"host": owner, "accept_host_channels": True, "release": release}

    usual, named = plan_from(table("owner")), plan_from(with_own_ids(table("acme")))
    assert warnings(usual) == warnings(named)
    words, with_ids = ([*itertools.chain(*sections(plan).values())] for plan in (usual, named))
    assert with_ids[0].startswith("The owner, with the id acme, is Test owner")
    assert with_ids[2:] == words[2:] and words[2].startswith("The owner hosts.")
