"""SmolLM2 through the enclave gives what the same engine and scorer give in one plain process."""

import json
import os
from unittest import mock

import pytest

from benchmarks import plain_process
from orchestrator import ProgramContext
from tests.support import ROOT, shared_data

QUESTIONS = ROOT / "examples" / "general-knowledge" / "prompts.csv"
GSM8K = "gsm8k_test_first200.jsonl"


@pytest.mark.long
@pytest.mark.parametrize(
    ("find_prompts", "max_new_tokens", "at_least"),
    [
        pytest.param(lambda: QUESTIONS, 32, 0.5, id="all questions"),
        # Short replies keep this affordable. Each of the 200 is compared, as well as the score.
        pytest.param(lambda: shared_data(GSM8K), 8, 0, id="GSM8K"),
    ],
)
def test_the_enclave_changes_no_answer(
    new_world, smollm2, capsys, find_prompts, max_new_tokens, at_least
):
    prompts = find_prompts()
    accuracy = {"name": "accuracy", "range": {"min": "0", "max": "1", "step": "0.001"}}
    world = new_world(
        programs={"model": {"code": "stock:transformers"}, "evaluation": {"code": "stock:prompts"}},
        interface={"max_new_tokens": max_new_tokens},
        budgets={"run_seconds": 1800},
        release={"metrics": [accuracy], "responses_bytes": 100_000},
    )
    world.weights = smollm2
    world.prompts = prompts
    result = world.evaluate()

    contexts = [
        ProgramContext(**world.plan.context_of(slot)).to_json() for slot in world.plan.slots
    ]
    with mock.patch.dict(os.environ):
        plain_process.main(*contexts, world.weights, prompts)
    plain = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert result.responses == plain["replies"]
    assert result.metrics["accuracy"] == round(plain["accuracy"], 3) >= at_least
