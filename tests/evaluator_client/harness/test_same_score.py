"""SmolLM2 gets the same score through the enclave as from each harness on its own."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.long

FINE_GRID = {"min": "0", "max": "1", "step": "0.000001"}
# Its command line does the same, but first reads its thousands of built-in tasks.
LM_EVAL_ALONE = """
import json, pathlib, sys
from lm_eval import simple_evaluate
from lm_eval.tasks import TaskManager

weights, out = sys.argv[1], pathlib.Path(sys.argv[2])
tasks = TaskManager(include_path=".", include_defaults=False)
model = {"pretrained": weights, "dtype": "float32"}
output = simple_evaluate(
    "hf", model, tasks.all_tasks, batch_size=12, device="cpu", task_manager=tasks
)
out.mkdir()
(out / "results.json").write_text(json.dumps(output["results"]))
"""


@pytest.fixture
def on_its_own(tmp_path):
    def run(folder, *words):
        offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        quiet = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "OMP_WAIT_POLICY": "PASSIVE"}
        command = [sys.executable, "-B", *map(str, words)]
        done = subprocess.run(command, cwd=folder, env=quiet | offline, capture_output=True)
        assert done.returncode == 0, done.stderr
        (report,) = (tmp_path / "own").rglob("*.json")
        return json.loads(report.read_bytes())

    return run


@pytest.fixture
def through_the_enclave(new_world, smollm2):
    def run(code, folder, metrics):
        world = new_world(
            programs={
                "model": {"code": "stock:transformers", "shown": "open"},
                "evaluation": {"code": code, "shown": "open", "sandbox": "strict"},
            },
            interface={"calls": ["generate", "loglikelihood"]},
            budgets={"run_seconds": 600},
            release={"metrics": [{"name": name, "range": FINE_GRID} for name in metrics]},
        )
        world.weights, world.prompts = smollm2, folder
        result = world.evaluate()
        assert result.outcome == "completed"
        return result.metrics

    return run


def test_an_inspect_task(on_its_own, through_the_enclave, smollm2, tmp_path):
    folder = ROOT / "examples" / "inspect" / "tasks"
    model = [f"model_path={smollm2}", "device=cpu", "dtype=float32", "do_sample=false"]
    log = on_its_own(
        folder,
        *("-m", "inspect_ai._cli.main", "eval", "short_answers.py", "--model", "hf/local"),
        *(f"-M{argument}" for argument in model),
        *("--log-format", "json", "--log-dir", tmp_path / "own", "--display", "none"),
    )
    own = {name: each["value"] for name, each in log["results"]["scores"][0]["metrics"].items()}
    assert 0.3 < own["accuracy"] < 1
    assert through_the_enclave("stock:inspect", folder, own) == pytest.approx(own, abs=1e-6)


def test_lm_eval_tasks(on_its_own, through_the_enclave, smollm2, tmp_path):
    folder = ROOT / "examples" / "lm-eval" / "tasks"
    results = on_its_own(folder, "-c", LM_EVAL_ALONE, smollm2, tmp_path / "own")
    own = {
        "pick_ending/acc": results["pick_ending"]["acc,none"],
        "write_ending/exact_match": results["write_ending"]["exact_match,first_word"],
    }
    assert 0.5 < own["pick_ending/acc"] < 1 and 0.3 < own["write_ending/exact_match"] < 1
    assert through_the_enclave("stock:lm-eval", folder, own) == pytest.approx(own, abs=1e-6)
