"""`stock:mock`: a model that follows the plan's interface and knows nothing.

An evaluator rehearses against it. It ignores the weights folder.
"""

from pathlib import Path

from orchestrator.confined.program import GenerateRequest, Likelihood, LikelihoodRequest
from orchestrator.confined.stock import StockModel


class MockModel:
    def generate(self, requests: list[GenerateRequest]) -> list[str]:
        return ["This is a mock reply." for _ in requests]

    def loglikelihood(self, requests: list[LikelihoodRequest]) -> list[Likelihood]:
        return [Likelihood(-float(len(request.continuation))) for request in requests]


def load(weights_dir: Path) -> MockModel:
    return MockModel()


PROGRAM = StockModel(load=load, check=lambda path, context: {})
