"""math-verify runs apart from the marker, where no reply can stall or end a run."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from evaluator_client.marking import maths
from evaluator_client.programs import prompts
from orchestrator.ledger.cases.arbiter import open_transcript, rescore
from orchestrator.receipt.verification import read_receipt
from orchestrator.storage.keys import read_private_key

ECHO = """
    class Echo:
        def generate(self, requests):
            return [request.messages[-1].content for request in requests]

    def load(weights_dir):
        return Echo()
"""


def test_a_formula_that_overruns_is_wrong_and_the_next_is_still_marked(bench, monkeypatch, capfd):
    monkeypatch.setattr(maths, "_FIRST_LIMIT", 0.5)
    replies = {"tower": r"\boxed{9^{9^{9^{9}}}}", "huge": r"\boxed{(10^{12})!}"}
    bench.save([{"prompt": prompt, "answer": r"\frac{1}{7}"} for prompt in replies])
    assert bench.run(replies.get)["correct"] == 0
    monkeypatch.setattr(maths, "_FIRST_LIMIT", 20)
    assert bench.run(r"\boxed{\frac{3}{21}}")["correct"] == 2
    assert capfd.readouterr() == ("", "")


def test_formulas_are_compared_without_fork_timers_or_limits(tmp_path, monkeypatch):
    as_on_windows = tmp_path / "worker.py"
    as_on_windows.write_text(
        "import os, runpy, signal, sys\n"
        "del os.fork, signal.setitimer, signal.SIGPROF\n"
        f"worker = runpy.run_path({str(maths._WORKER)!r})\n"
        "worker['main'].__globals__['_limit_memory'] = lambda: None\n"
        "worker['main']()\n"
    )
    monkeypatch.setattr(maths, "_WORKER", as_on_windows)
    worker = maths._Worker()
    monkeypatch.setattr(maths, "_FIRST_LIMIT", 0.5)
    assert not worker.compare("7", "9^{9^{9^{9}}}")
    monkeypatch.setattr(maths, "_FIRST_LIMIT", 60)
    assert [worker.compare(r"\sqrt{16}", found) for found in ("4", "5")] == [True, False]


def test_formulas_are_compared_off_the_main_thread():
    with ThreadPoolExecutor(2) as pool:
        verdicts = pool.map(maths.same_value, ["(y+1)^2"] * 2, ["y^2+2y+1", "y^2+1"])
    assert list(verdicts) == [True, False]


def test_plain_numbers_start_no_process(bench, monkeypatch):
    monkeypatch.setattr(maths, "_worker", None)
    bench.save([{"prompt": "?", "answer": "1,250"}])
    assert bench.run(r"So 25 * 50 = 1250, and we get $\boxed{1{,}250.0}$.")["correct"] == 1
    assert bench.run("She pays $1,205 in 3 days.")["correct"] == 0


def test_the_stock_program_does_not_import_sympy():
    script = f"import sys, {prompts.__name__}; sys.exit('sympy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.long
def test_formulas_are_marked_in_the_strict_sandbox(new_world):
    evaluation = {"code": "stock:prompts", "shown": "open", "sandbox": "strict"}
    world = new_world(
        programs={"evaluation": evaluation}, release={"metrics": prompts.default_metrics({})}
    )
    world.use_programs(model=ECHO)
    rows = [r"\boxed{9^{9^{9^{9}}}},\sqrt{15}", r"\boxed{4},\sqrt{16}", r"\boxed{4},\sqrt{17}"]
    world.prompts = world.write("prompts.csv", "\n".join(["prompt,answer", *rows]))
    assert world.evaluate().metrics["accuracy"] == 0.333


@pytest.mark.long
def test_an_arbiter_rescores_formulas_by_value(new_world):
    world = new_world(
        with_arbiter=True,
        programs={"evaluation": {"code": "stock:prompts", "shown": "open"}},
        release={"metrics": prompts.default_metrics({})},
        alerts={"transcript_bytes": 65_536},
    )
    world.use_programs(model=ECHO)
    rows = [r"\boxed{2\sqrt{2}},\sqrt{8}", r"\boxed{4},\sqrt{17}"]
    world.prompts = world.write("prompts.csv", "\n".join(["prompt,answer", *rows]))
    result = world.evaluate()
    key = read_private_key(world.keys["arbiter"], None)
    transcript = open_transcript(result.transcript, read_receipt(result.receipt), key)
    found = rescore(world.plan, transcript, world.prompts, "stock:prompts", {})
    assert (found.found["accuracy"], found.agrees) == (0.5, True)
