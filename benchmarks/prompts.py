"""Many prompts on a model that does nothing, so that all the time is blindeval's own."""

import json
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import Bench, Row, Samples, require, timed
from benchmarks.stage import Stage
from orchestrator.protocol.parties import Role

_FEW, _MANY = 12_000, 120_000
_IDLE_MODEL = """
class load:
    def __init__(self, weights_dir): pass
    def generate(self, requests): return ["even"] * len(requests)
"""


def _line(number: int) -> str:
    question = f"What is the parity of {number}? Answer in a word."
    return json.dumps({"prompt": question, "answer": "odd" if number % 2 else "even"}) + "\n"


def _seconds(bench: Bench, count: int) -> float:
    with bench.folder() as folder:
        stage = Stage(folder, "--model-code=own", f"--eval-setting=max_items={_MANY}")
        stage.bring(Role.OWNER, stage.write("weights.bin"), stage.write("model.py", _IDLE_MODEL))
        stage.bring(Role.EVALUATOR, stage.write("prompts.jsonl", "".join(map(_line, range(count)))))
        elapsed, metrics = timed(stage.launch_to_verified_receipt)
    require((metrics["items"], metrics["accuracy"]) == (count, 0.5), "every prompt to be scored")
    return elapsed


def measure(bench: Bench) -> Iterator[Row]:
    counts = bench.scaled(_MANY), bench.scaled(_FEW)
    many, few = bench.in_turn({f"{n:,} prompts": n for n in counts}, partial(_seconds, bench))
    yield Row("A model that does nothing, launch to verified receipt", "s", many, few, at_most=11)
    rate = Samples(many.name, tuple(counts[0] / seconds for seconds in many.values))
    yield Row("The same", "prompts/s", rate, at_least=10_000)
