import json
import math
import subprocess
import sys

import pytest

from examples.tiny.evaluate import evaluate
from examples.tiny.model import load
from orchestrator.confined.program import GenerateRequest, LikelihoodRequest
from tests.support import TINY
from tests.tiny import Direct


def saved_weights(folder):
    return json.loads((folder / "model.json").read_text())


def test_it_knows_what_it_was_taught_and_nothing_else():
    assert evaluate(Direct(TINY / "weights"), TINY) == {"accuracy": 0.75, "unanswered": 0.0}


def test_the_answers_come_from_the_weights(tmp_path):
    saved = saved_weights(TINY / "weights")
    saved["weights"]["france"], saved["weights"]["peru"] = (
        saved["weights"]["peru"],
        saved["weights"]["france"],
    )
    (tmp_path / "model.json").write_text(json.dumps(saved))
    assert evaluate(Direct(tmp_path), TINY)["accuracy"] == 0.65


def test_training_reproduces_the_weights(tmp_path):
    subprocess.run([sys.executable, "-B", TINY / "train.py", tmp_path], check=True)
    assert saved_weights(tmp_path) == saved_weights(TINY / "weights")


def test_failed_replies_count_against_the_model():
    assert evaluate(Direct(TINY / "weights", "error"), TINY) == {"accuracy": 0, "unanswered": 1}


@pytest.mark.parametrize("text", ["", "{0} %s", "你好", "zebra " * 10_000], ids=range(4))
def test_any_prompt_gets_a_reply(text):
    assert load(TINY / "weights").generate([GenerateRequest(text=text)]) == ["unknown"]


def test_likelihoods_form_a_distribution_led_by_the_reply():
    model = load(TINY / "weights")
    requests = [LikelihoodRequest("The capital of Peru is", f" {a}") for a in model.answers]
    scores = dict(zip(model.answers, model.loglikelihood(requests), strict=True))
    assert sum(math.exp(score.logprob) for score in scores.values()) == pytest.approx(1)
    assert [answer for answer, score in scores.items() if score.greedy] == ["lima"]
