"""A model program in torch. The evaluator reads all of it but the marked lines."""

import json
import re

import torch
import torch.nn.functional as F


# syft-restrict: obfuscate-start
def gated_evidence(word_counts, word_table):
    """Weighs each answer by the words of the question, and damps the weak ones."""
    evidence = torch.matmul(torch.clamp(word_counts, 0.0, 1.0), word_table)
    # syft-restrict: hide-start
    squelch_level = 0.0625731
    evidence = evidence * torch.sigmoid(evidence / squelch_level)
    # syft-restrict: hide-end
    return F.log_softmax(evidence * 1.41873, dim=-1)


# syft-restrict: obfuscate-end


def forward(features, weights):
    scores = gated_evidence(features, weights)  # syft-restrict: obfuscate
    return torch.argmax(scores, dim=-1)


class Model:
    def __init__(self, answers, weights):
        self.answers = answers
        self.vocabulary = list(weights)
        self.weights = torch.tensor(list(weights.values()))

    def generate(self, requests):
        questions = [re.findall(r"\w+", each.messages[-1].content.lower()) for each in requests]
        counts = [[float(words.count(word)) for word in self.vocabulary] for words in questions]
        return [self.answers[best] for best in forward(torch.tensor(counts), self.weights).tolist()]


def load(weights_dir):
    saved = json.loads((weights_dir / "model.json").read_text(encoding="utf-8"))
    return Model(saved["answers"], saved["weights"])
