"""Takes the place of Hugging Face's `code_eval`, which would run a model's code beside the answers.

Each candidate runs with its own tests in a sandbox of its own. Nothing else may run a model's code.
"""

import contextlib
import importlib
import math
import os
import re
import secrets
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

from evaluator_client.sample_sandbox import client
from orchestrator.protocol.errors import BadInput

# The program comes after a token, which is printed only if the program runs to its end. As in the
# original, exiting early is a failure, input cannot be read, and the time is the program's alone.
_CHECKER = """
import os, signal, sys
def check():
    token, program = sys.stdin.buffer.read().split(b"\\n", 1)
    report, write, leave = os.dup(1), os.write, os._exit
    sys.stdin.close()
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    signal.setitimer(signal.ITIMER_REAL, float(sys.argv.pop()))
    try:
        exec(program.decode(errors="surrogatepass"), {})
        write(report, token)
    finally:
        leave(0)
check()
"""
_START_SECONDS = 20


def _passes(program: str, timeout: float) -> bool:
    token = secrets.token_hex(16).encode()
    with contextlib.closing(client.SampleSandbox()) as sandbox, sandbox.call() as call:
        done = call.run(
            [sys.executable, "-I", "-c", _CHECKER, str(timeout)],
            data=token + b"\n" + program.encode(errors="surrogatepass"),
            env={"OMP_NUM_THREADS": "1"},
            timeout=timeout + _START_SECONDS,
            limit=len(token),
        )
    return done.stdout == token


def _pass_at(k: int, passed: Sequence[bool]) -> float:
    """The chance that k candidates, drawn without replacement, include one that passed."""
    return 1 - math.comb(passed.count(False), k) / math.comb(len(passed), k)


class CodeEval:
    def compute(
        self,
        *,
        predictions: Sequence[Sequence[str]],
        references: Sequence[str],
        k: Sequence[int] = (1, 10, 100),
        num_workers: int = 4,
        timeout: float = 3.0,
    ) -> tuple[dict[str, float], dict[int, list[tuple[int, dict[str, Any]]]]]:
        # With more workers than processors, the load would use up a candidate's time.
        workers = min(num_workers, client.at_once(), len(os.sched_getaffinity(0)))
        with ThreadPoolExecutor(workers) as pool:
            runs = [
                [pool.submit(_passes, f"{candidate}\n{tests}", timeout) for candidate in candidates]
                for candidates, tests in zip(predictions, references, strict=True)
            ]
        passed = [[run.result() for run in each] for each in runs]
        scores = {
            f"pass@{size}": fmean(_pass_at(size, each) for each in passed)
            for size in k
            if all(len(each) >= size for each in passed)
        }
        details = {
            task: [(number, _detail(task, number, one)) for number, one in enumerate(each)]
            for task, each in enumerate(passed)
        }
        return scores, details


def _detail(task: int, number: int, passed: bool) -> dict[str, Any]:
    result = "passed" if passed else "failed"
    return {"task_id": task, "completion_id": number, "passed": passed, "result": result}


def require_confined(name: str, task: Any) -> None:
    """lm-eval has a task say that it runs the model's code. It must then do so with ours."""
    if not (task.config.unsafe_code or getattr(task, "UNSAFE_CODE", False)):
        return
    metrics = [entry.get("metric") for entry in task.config.metric_list or []]
    modules = [getattr(each, "__globals__", {}) for each in (*metrics, task.config.process_results)]
    if not any(isinstance(value, CodeEval) for names in modules for value in names.values()):
        raise BadInput(
            "runs_replies",
            f"the task {name} runs the model's code itself, where that could read the answers",
            'Load evaluate.load("code_eval") at the top of its module and score with that, as '
            "humaneval does. Each candidate then runs in a sandbox of its own.",
        )


@contextlib.contextmanager
def in_place_of_the_original(folder: Path) -> Iterator[None]:
    """A task may name the metric as the hub does, or by the path of a copy."""
    files = [*folder.rglob("*.py"), *folder.rglob("*yaml")]
    if not any(re.search(rb"code_eval|unsafe_code", f.read_bytes()) for f in files if f.is_file()):
        yield
        return
    evaluate = importlib.import_module("evaluate")  # It loads torch, which takes seconds.
    original = evaluate.load

    def load(path: str, *arguments: Any, **options: Any) -> Any:
        if Path(path).stem == "code_eval":
            client.at_once()
            return CodeEval()
        return original(path, *arguments, **options)

    with patch.object(evaluate, "load", load):
        yield
