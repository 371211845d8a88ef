"""A real model, from a real hub snapshot."""

import csv

import pytest

from orchestrator.confined.program import GenerateRequest, LikelihoodRequest, Message
from tests.support import ROOT

QUESTIONS = ROOT / "examples" / "general-knowledge" / "prompts.csv"


@pytest.mark.long
def test_batching_does_not_change_its_answers(smollm2, load):
    with QUESTIONS.open(encoding="utf-8") as file:
        prompts = [row["prompt"] for row in csv.DictReader(file)][::8]
    requests = [GenerateRequest((Message("user", text),), max_new_tokens=12) for text in prompts]
    replies = load(smollm2).generate(requests)
    assert "Rome" in replies[0].text
    assert replies == load(smollm2, batch_size=1).generate(requests)


@pytest.mark.long
def test_it_finds_the_true_continuation_likelier_wherever_the_space_is(smollm2, load):
    stem = "The capital of Italy is"
    pairs = [(stem, " Rome"), (stem + " ", "Rome"), (stem, " Oslo")]
    true, moved, false = load(smollm2).loglikelihood([LikelihoodRequest(*pair) for pair in pairs])
    assert true.logprob == pytest.approx(moved.logprob, abs=1e-4)
    assert true.logprob > false.logprob + 2
