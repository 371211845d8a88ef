"""SmolLM2 on GSM8K, beside the same code in a plain process and beside lm-evaluation-harness."""

import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench, Row, Samples, note, require, run_module, timed
from benchmarks.stage import Stage
from orchestrator.cli.demo import download
from orchestrator.plan.file import read_plan
from orchestrator.protocol.parties import Role

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"
_ROWS, _NEW_TOKENS = 200, 128
_BATCH_SIZES = (128, 64, 200)


class _Contest:
    """Each contender's time is that of whole commands, from their start to their exit."""

    def __init__(self, bench: Bench, folder: Path, prompts: Path) -> None:
        self._bench, self._folder, self._prompts = bench, folder, prompts
        self._weights = download(_MODEL)
        self._contexts: list[str] = []
        self._accuracy = -1.0
        self._replies: list[str] = []
        self._batch_sizes = itertools.cycle(_BATCH_SIZES)

    def enclave(self) -> float:
        with self._bench.folder() as folder:
            stage = Stage(folder, f"--max-new-tokens={_NEW_TOKENS}")
            stage.bring(Role.OWNER, self._weights)
            stage.bring(Role.EVALUATOR, self._prompts)
            plan = read_plan(stage.plan)
            self._contexts = [json.dumps(plan.context_of(slot)) for slot in plan.slots]
            elapsed, metrics = timed(stage.launch_to_verified_receipt)
        self._accuracy = metrics["accuracy"]
        return elapsed

    def plain(self) -> float:
        elapsed, printed = self._run("plain_process", *self._contexts, self._weights, self._prompts)
        require(abs(printed["accuracy"] - self._accuracy) < 0.001, "the enclave's score")
        self._replies = printed["replies"]
        return elapsed

    def harness(self) -> float:
        size = next(self._batch_sizes)
        elapsed, printed = self._run("lm_eval_job", self._weights, self._prompts, _NEW_TOKENS, size)
        same = sum(map(str.__eq__, printed["replies"], map(str.strip, self._replies)))
        note(f"at batch size {size}, {same} of its {len(self._replies)} replies equal ours")
        require(same >= 0.9 * len(self._replies), "lm-eval to do the same work")
        return elapsed

    def _run(self, module: str, *words: object) -> tuple[float, dict[str, Any]]:
        offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(self._folder / "datasets")}
        elapsed, printed = run_module(module, *words, **offline)
        return elapsed, json.loads(printed.splitlines()[-1])


def measure(bench: Bench) -> Iterator[Row]:
    rows = Path(os.environ.get("BLINDEVAL_DATA", ""), "gsm8k_test_first200.jsonl")
    require(rows.is_file(), f"{rows.name} in the folder that BLINDEVAL_DATA names")
    count = min(_ROWS, bench.scaled(_ROWS))
    with bench.folder() as folder:
        prompts = folder / "questions.jsonl"
        prompts.write_bytes(b"".join(rows.read_bytes().splitlines(keepends=True)[:count]))
        contest = _Contest(bench, folder, prompts)
        ours, plain, harness = bench.in_turn(
            {"enclave": contest.enclave, "plain process": contest.plain, "lm-eval": contest.harness}
        )
    work = f"SmolLM2-135M on {count} GSM8K rows, launch to verified receipt"
    yield Row(work, "s", ours, plain, at_most=1.05)
    # It takes another batch size in each round, and its fastest round stands for it.
    fastest, size = min(zip(harness.values, itertools.cycle(_BATCH_SIZES)))
    yield Row(
        "The same", "s", ours, Samples(f"lm-eval at batch size {size}", (fastest,)), at_most=1
    )
