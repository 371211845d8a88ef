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


def _run(folder: Path, module: str, *words: object) -> tuple[float, dict[str, Any]]:
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(folder / "datasets")}
    elapsed, printed = run_module(module, *words, **offline)
    return elapsed, json.loads(printed.splitlines()[-1])


def _round(bench: Bench, weights: Path, prompts: Path, size: int) -> tuple[float, float, float]:
    """The enclave, the plain process and lm-eval. Each time is that of whole commands."""
    with bench.folder() as folder:
        stage = Stage(folder, f"--max-new-tokens={_NEW_TOKENS}")
        stage.bring(Role.OWNER, weights)
        stage.bring(Role.EVALUATOR, prompts)
        plan = read_plan(stage.plan)
        ours, metrics = timed(stage.launch_to_verified_receipt)
    contexts = [json.dumps(plan.context_of(slot)) for slot in plan.slots]
    plain, direct = _run(prompts.parent, "plain_process", *contexts, weights, prompts)
    require(abs(direct["accuracy"] - metrics["accuracy"]) < 0.001, "the enclave's score")
    harness, theirs = _run(prompts.parent, "lm_eval_job", weights, prompts, _NEW_TOKENS, size)
    same = sum(map(str.__eq__, theirs["replies"], map(str.strip, direct["replies"])))
    note(f"{ours:.3g}, {plain:.3g} and {harness:.3g} s; at batch size {size}, {same} replies agree")
    require(same >= 0.9 * len(direct["replies"]), "lm-eval to do the same work")
    return ours, plain, harness


def measure(bench: Bench) -> Iterator[Row]:
    rows = Path(os.environ.get("BLINDEVAL_DATA", ""), "gsm8k_test_first200.jsonl")
    require(rows.is_file(), f"{rows.name} in the folder that BLINDEVAL_DATA names")
    count, weights = min(_ROWS, bench.scaled(_ROWS)), download(_MODEL)
    # lm-eval takes another batch size in each round, and its fastest round stands for it.
    sizes = list(itertools.islice(itertools.cycle(_BATCH_SIZES), bench.repeats))
    with bench.folder() as folder:
        prompts = folder / "questions.jsonl"
        prompts.write_bytes(b"".join(rows.read_bytes().splitlines(keepends=True)[:count]))
        times = zip(*(_round(bench, weights, prompts, size) for size in sizes), strict=True)
    ours, plain, harness = map(Samples, ("enclave", "plain process", "lm-eval"), times)
    work = f"SmolLM2-135M on {count} GSM8K rows, launch to verified receipt"
    yield Row(work, "s", ours, plain, at_most=1.05)
    fastest, size = min(zip(harness.values, sizes, strict=True))
    best = Samples(f"lm-eval at batch size {size}", (fastest,))
    yield Row("The same", "s", ours, best, at_most=1)
