"""A model program: `load` returns an object that answers the broker's calls.

The model is a softmax regression from the words of a question to a one-word answer.
All that it knows is in `weights/model.json`, which `train.py` writes.
"""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path

from orchestrator import GenerateRequest, Likelihood, LikelihoodRequest

UNKNOWN = "unknown"


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


@dataclass
class TinyModel:
    answers: list[str]
    weights: dict[str, list[float]]  # for each known word, one weight per answer

    def generate(self, requests: list[GenerateRequest]) -> list[str]:
        """Reply to each request, in order. Return a `Generation` to say more than the text."""
        return [self.best_answer(question_in(request)) for request in requests]

    def loglikelihood(self, requests: list[LikelihoodRequest]) -> list[Likelihood]:
        """Score each continuation, in order. A model may leave this call out."""
        return [self.score(request.context, request.continuation) for request in requests]

    def best_answer(self, question: str) -> str:
        logprobs = self.logprobs(question)
        return max(logprobs, key=logprobs.__getitem__)

    def score(self, question: str, answer: str) -> Likelihood:
        logprobs = self.logprobs(question)
        total = sum(logprobs.get(word, logprobs[UNKNOWN]) for word in words(answer))
        return Likelihood(total, greedy=words(answer) == [self.best_answer(question)])

    def logprobs(self, question: str) -> dict[str, float]:
        rows = [self.weights[word] for word in sorted(set(words(question))) if word in self.weights]
        logits = [sum(row[index] for row in rows) for index in range(len(self.answers))]
        top = max(logits)
        norm = top + math.log(sum(math.exp(logit - top) for logit in logits))
        return {answer: logit - norm for answer, logit in zip(self.answers, logits, strict=True)}


def question_in(request: GenerateRequest) -> str:
    return request.messages[-1].content if request.messages else request.text


def load(weights_dir: Path) -> TinyModel:
    """The entry point. It runs once, confined, with `weights_dir` read-only."""
    saved = json.loads((weights_dir / "model.json").read_text(encoding="utf-8"))
    return TinyModel(saved["answers"], saved["weights"])
