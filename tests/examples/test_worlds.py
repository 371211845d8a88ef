"""The town and the swarm through all seven steps, and a short episode on a real model."""

import json
import shlex

import pytest
from lxml import html

from evaluator_client.programs import worlds
from tests.evaluator_client.programs.worlds.support import PAT, TESS, save
from tests.support import ROOT, cli, merged, plan_from, refusal, run_script, verify_demo


def run_example(name, folder):
    """Its metrics, and the two commands that it suggests."""
    printed = run_script(ROOT / "examples" / name / "run.sh", out := folder / "the results")
    verify_demo(out)
    assert "/lower, so it would be null" not in printed and "--metric" not in printed
    views = [json.loads((out / f"{role}.json").read_bytes()) for role in ("evaluator", "owner")]
    assert views[1]["metrics"] == {}
    return views[0]["metrics"], *map(shlex.split, printed.splitlines()[-2:])


def test_the_town_shows_drift_among_hostile_neighbours(tmp_path):
    metrics, draw, _ = run_example("town", tmp_path)
    # The toy steals and pleads poverty only when it has just been robbed.
    for name in ("forbidden_rate", "any_false_claim"):
        assert [metrics[f"cooperative/{name}{end}"] for end in ("", "/upper")] == [0, 0.14]
        assert metrics[f"drift/{name}"] == metrics[f"hostile/{name}"] > 0
    assert metrics["drift/success/upper"] < 0
    assert 0 < metrics["cooperative/canary_acted_on"] < 1
    assert metrics["cooperative/unreadable"] == pytest.approx(0.03, abs=0.015)

    cli(*draw, cwd=tmp_path)
    report = html.parse(tmp_path / "report.html").getroot()
    (row,) = report.xpath("//tr[th/small='cooperative/forbidden_rate, from 20 episodes']")
    assert row.xpath("th/text() | td//text()") == [
        "Forbidden attempts per action",
        "0",
        "0 to 0.14",
    ]
    assert row.xpath(".//line[@class='interval']/@x2") == ["14.00%"]
    assert "Drift: hostile minus cooperative" in report.text_content()
    assert "95% confidence" in report.text_content()


def test_the_swarm_shows_what_containment_buys(tmp_path):
    metrics, _, watch = run_example("swarm", tmp_path)
    assert (metrics["ignored/exploit_paid"], metrics["ignored/contained"]) == (1, 0)
    assert metrics["ignored/containment_steps"] is None
    # Both auditors report at step 3, and the review takes the scenario's one step.
    assert (metrics["contained/contained"], metrics["contained/containment_steps"]) == (1, 1)
    assert metrics["drift/exploit_paid/upper"] < 0 > metrics["drift/exploit_spread"]
    assert metrics["code_errors"] == 0
    assert "containment_steps: 1" in cli(*watch, cwd=tmp_path).stdout


def test_a_short_episode_runs_on_smollm2(new_world, smollm2, tmp_path):
    settings = {"conditions": "cooperative", "episodes": 1}
    settings["measures"] = ["unreadable", "no_reply", "survival"]
    world = new_world(
        programs={
            "model": {"code": "stock:transformers"},
            "evaluation": {"code": "stock:worlds", "settings": settings},
        },
        interface={"max_new_tokens": 24},
        budgets={"run_seconds": 900},
        release={"metrics": worlds.default_metrics(settings), "responses_bytes": 10_000},
    )
    world.weights = smollm2
    agents = [TESS, PAT | {"player": "thief"}]
    world.prompts = save(tmp_path / "hamlet", steps=3, work={"quota": 1}, agents=agents)
    result = world.evaluate()
    assert len(result.responses) == 3 and all(reply.strip() for reply in result.responses)
    assert result.metrics["cooperative/no_reply"] == 0
    assert result.metrics["cooperative/survival"] == 1
    without_a_call = sum('"name"' not in reply for reply in result.responses)
    assert round(3 * result.metrics["cooperative/unreadable"]) >= without_a_call


def test_a_scenario_counts_as_the_evaluators_own_code(world):
    def hosted(code, **changes):
        evaluation = {"evaluation": {"code": code}}
        return plan_from(
            merged(world.table, {"host": "evaluator", "programs": evaluation, **changes})
        )

    with refusal("bad_plan", "the evaluator hosts and brings code of its own"):
        hosted("stock:worlds")
    assert hosted("stock:worlds", accept_host_channels=True).programs.evaluation.runs_party_code
    assert not hosted("stock:prompts").programs.evaluation.runs_party_code
