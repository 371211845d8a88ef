"""The stock engine and the stock scorer in one process, with no protocol and no sandbox.

It prints the accuracy and the replies as JSON.
"""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from evaluator_client.programs import prompts as scorer
from orchestrator.confined.program import GenerateRequest, Generation, Model
from orchestrator.protocol.programs import CONTEXT_VARIABLE
from owner_client.programs import transformers as transformers_engine


class _Direct:
    def __init__(self, engine: Any, max_new_tokens: int) -> None:
        self._engine = engine
        self._max_new_tokens = max_new_tokens
        self.replies: list[str] = []

    def generate(self, requests: Sequence[GenerateRequest]) -> list[Generation]:
        limited = [replace(each, max_new_tokens=self._max_new_tokens) for each in requests]
        replies: list[Generation] = self._engine.generate(limited)
        self.replies += [reply.text for reply in replies]
        return replies

    def report_progress(self, done: int, total: int) -> None:
        pass


def main(owners_context: str, evaluators_context: str, weights: str, prompts: str) -> None:
    os.environ[CONTEXT_VARIABLE] = owners_context
    engine = transformers_engine.load(Path(weights))
    model = _Direct(engine, json.loads(owners_context)["max_new_tokens"])
    os.environ[CONTEXT_VARIABLE] = evaluators_context
    scores = scorer.evaluate(cast(Model, model), Path(prompts))
    print(json.dumps({"accuracy": scores["accuracy"], "replies": model.replies}))


if __name__ == "__main__":
    main(*sys.argv[1:])
