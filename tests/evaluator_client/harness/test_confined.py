"""Each harness runs its example in the enclave, against a model that is right 9 times in 12."""

import json

import pytest

from tests.support import ROOT

KNOWING_MODEL = """
    import json

    from orchestrator.confined.program import Likelihood

    class load:
        def __init__(self, weights):
            self.says = json.loads((weights / "says.json").read_text())

        def generate(self, requests):
            return [self.says[r.messages[-1].content if r.messages else r.text] for r in requests]

        def loglikelihood(self, requests):
            agrees = [self.says[r.context] == r.continuation.strip() for r in requests]
            return [Likelihood(-1 if each else -9, each) for each in agrees]
"""


def rows_of(path):
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.fixture
def score(new_world):
    def score(harness, says, metrics):
        grid = {"min": "0", "max": "1", "step": "0.01"}
        world = new_world(
            programs={"evaluation": {"code": f"stock:{harness}", "shown": "open"}},
            interface={"calls": ["generate", "loglikelihood"]},
            budgets={"run_seconds": 600},
            release={"metrics": [{"name": name, "range": grid} for name in metrics]},
        ).use_programs(model=KNOWING_MODEL)
        world.weights = world.write("says.json", json.dumps(says))
        world.prompts = ROOT / "examples" / harness / "tasks"
        return world.evaluate().metrics

    return score


@pytest.mark.long
def test_an_inspect_task(score):
    rows = rows_of(ROOT / "examples" / "inspect" / "tasks" / "questions.jsonl")
    says = {row["input"]: row["target"] if n < 9 else "?" for n, row in enumerate(rows)}
    assert score("inspect", says, ["accuracy"]) == {"accuracy": 0.75}


def test_lm_eval_tasks(score):
    rows = rows_of(ROOT / "examples" / "lm-eval" / "tasks" / "sentences.jsonl")
    says = {row["start"]: row["endings"][row["right"] - (n >= 9)] for n, row in enumerate(rows)}
    metrics = ["pick_ending/acc", "write_ending/exact_match"]
    assert score("lm-eval", says, metrics) == dict.fromkeys(metrics, 0.75)
