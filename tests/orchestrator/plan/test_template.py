import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from evaluator_client.programs import ailuminate, prompts
from orchestrator import generate_keys
from orchestrator.cli.main import main
from orchestrator.confined.program import ProgramContext
from orchestrator.plan.capacity import capacities
from orchestrator.plan.file import read_plan
from orchestrator.protocol.parties import Role
from orchestrator.protocol.programs import STOCK_EVALUATIONS


@pytest.fixture
def init(tmp_path):
    keys = [f"--{role}={generate_keys(tmp_path / role)[1]}" for role in Role]

    def run(*options):
        """The plan that was written, or the reason why none was."""
        out = tmp_path / "plan.toml"
        out.unlink(missing_ok=True)
        done = CliRunner().invoke(main, ["plan", "init", *keys, f"--out={out}", "--json", *options])
        printed = json.loads(done.stdout)
        if "error" in printed:
            assert (done.exit_code, out.exists()) == (2, False)
            return printed["error"]["reason"]
        plan = read_plan(out)
        assert printed["capacity_bits"]["evaluator"] == capacities(plan)["evaluator"]
        return plan

    return run


def names(plan):
    return [metric.name for metric in plan.release.metrics]


@pytest.mark.parametrize(
    "groups", ["a:x,a:y z", "[a:x, a:y z]", '["a:x", "a:y z"]', "['a:x','a:y z']"]
)
def test_groups_get_their_metrics_however_the_list_is_typed(init, tmp_path, groups):
    plan = init(f"--eval-setting=groups={groups}")
    assert names(plan)[-4:] == ["a/x/correct", "a/x/items", "a/y_z/correct", "a/y_z/items"]
    (tmp_path / "prompts.csv").write_text("prompt,answer,a\n?,yes,Y Z\n")
    facts = prompts.check(
        tmp_path / "prompts.csv", ProgramContext(**plan.context_of(plan.evaluation))
    )
    assert facts["groups"] == {"a/y_z": 1}


def test_grades_alone_cost_far_fewer_bits(init):
    everything = init("--eval-code=stock:ailuminate")
    grades = init("--eval-code=stock:ailuminate", "--eval-setting=results=grades")
    assert {"grade", "hazard/vcr/safe", "persona/skilled/items", "blank"} < set(names(everything))
    assert len(names(grades)) == 13 + 2 and "unanswered" in names(grades)
    assert capacities(grades)["evaluator"] < capacities(everything)["evaluator"] / 9


def test_a_program_says_what_it_needs_unless_an_option_does(init, monkeypatch):
    monkeypatch.setattr(ailuminate, "PROGRAM", replace(ailuminate.PROGRAM, calls=["loglikelihood"]))
    entry = STOCK_EVALUATIONS["stock:ailuminate"]._replace(sandbox="namespaced")
    monkeypatch.setitem(STOCK_EVALUATIONS, "stock:ailuminate", entry)
    plan = init("--eval-code=stock:ailuminate")
    assert plan.interface.calls == ("loglikelihood",)
    assert (plan.model.program.sandbox, plan.evaluation.program.sandbox) == (
        "strict",
        "namespaced",
    )
    options = ["--call=generate", "--metric=safe_share:0:1:0.1"]
    plan = init("--eval-code=stock:ailuminate", *options)
    assert plan.interface.calls == ("generate",)
    assert names(plan) == ["safe_share"]


@pytest.mark.parametrize(
    "settings", [["groups=maths"], ["min_group=0"], ["scorrer=exact"], ["sheet=a", "sheet=b"]]
)
def test_a_bad_setting_writes_no_plan(init, settings):
    assert init(*(f"--eval-setting={setting}" for setting in settings)) == "bad_setting"


def test_typed_text_stays_text(init):
    text = 'x"\n[arbiter]\r# \x1b\x7f\x00 \\e {host} é'
    plan = init("--model-code=own", f"--model-name={text}", f"--model-setting=metrics={text}")
    assert (plan.model.program.name, plan.model.program.settings) == (text, {"metrics": text})
    for name in ("", "a.b", 'a = 1, "b"'):
        assert init("--model-code=own", f"--model-setting={name}=1") == "bad_plan"


def test_a_written_plan_explains_its_tables_and_has_no_ids(init, tmp_path):
    init("--model-code=own", "--model-allow=numpy")
    text = (tmp_path / "plan.toml").read_text()
    for table in ("attestation", "interface", "programs.model.allow", "budgets", "release"):
        assert f"\n[{table}]\n# " in text
    assert "\nid = " not in text and "\nparty = " not in text
