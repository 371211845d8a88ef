"""`check`, which runs the tasks in a process of their own."""

import json
import socket

import pytest

from evaluator_client.programs import inspect, lm_eval
from evaluator_client.programs.lm_eval import HARNESS as LM_EVAL
from orchestrator.confined.program import ProgramContext
from tests.evaluator_client.harness import test_lm_eval
from tests.support import ROOT, cli, refusal

TASK = """\
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import accuracy, grouped, match

@task
def quiz():
    {line}
    samples = [Sample("SECRET", target="a", metadata={{"n": f"g{{n // 21}}"}}) for n in range(22)]
    return Task(samples, scorer=match(), metrics=[grouped(accuracy(), "n")])
"""


def check(tmp_path, line="pass", metrics=()):
    file = tmp_path / "quiz.py"
    file.write_text(TASK.format(line=line))
    return inspect.PROGRAM.check(file, ProgramContext(metrics=list(metrics)))


@pytest.mark.long
def test_a_metric_that_no_item_gives_is_refused_with_those_that_all_items_give(tmp_path):
    with refusal("unknown_metric", "releases g2, which.*quiz/match/g1"):
        check(tmp_path, metrics=["g1", "g2"])


@pytest.mark.long
def test_a_late_sample_that_cannot_fit_the_context_is_refused(tmp_path):
    file = tmp_path / "quiz.py"
    file.write_text(
        TASK.format(line="pass").replace('"SECRET"', '"SECRET " * (n // 21 * 3000 + 1)')
    )
    with refusal("prompt_too_long", "sample 22 of the task quiz") as caught:
        inspect.PROGRAM.check(file, ProgramContext(metrics=["all"]))
    assert "SECRET" not in str(caught.value)
    facts = inspect.PROGRAM.check(file, ProgramContext(metrics=["all"], context_tokens=8192))
    assert facts["estimates"]["calls"] == 22


@pytest.mark.long
def test_a_late_document_that_cannot_fit_the_context_is_refused(tasks_for):
    tasks = tasks_for(LM_EVAL)
    test_lm_eval.save(tasks)
    rows = [{"text": "word " * (n // 21 * 3000 + 1), "gold": "a"} for n in range(22)]
    for name in ("test", "train"):
        tasks.write(f"{name}.jsonl", "\n".join(map(json.dumps, rows)))
    test_lm_eval.define(tasks, test_lm_eval.WRITING)
    with refusal("prompt_too_long", "document 22 of the task quiz"):
        lm_eval.PROGRAM.check(tasks.folder, ProgramContext(metrics=["exact_match"]))


def test_an_error_gives_its_place_and_one_file_has_no_neighbours(tmp_path):
    (tmp_path / "SECRET.txt").touch()
    with refusal("task_failed", "FileNotFoundError at quiz.py, line 7") as caught:
        check(tmp_path, "open('SECRET.txt')")
    assert "SECRET" not in str(caught.value)


def test_a_task_that_needs_the_network_is_refused_before_it_connects(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        connect = f"import socket; socket.create_connection({server.getsockname()}).close()"
        with refusal("needs_network"):
            check(tmp_path, connect)
        with pytest.raises(BlockingIOError):
            server.accept()
        exec(connect)
        server.accept()[0].close()


def test_the_command_describes_the_tasks_and_leaves_no_copy_at_home(
    new_world, tmp_path, monkeypatch
):
    program = {"code": "stock:lm-eval", "shown": "open"}
    world = new_world(
        programs={"evaluation": program},
        interface={"calls": ["generate", "loglikelihood"]},
        release={"metrics": [{"name": "acc", "range": {"min": "0", "max": "1", "step": "0.1"}}]},
    )
    # An upload follows a link and leaves a hidden file at home. lm-eval itself does neither.
    world.prompts = world.write("tasks/.draft.yaml", "task: [").parent
    (world.prompts / "linked").symlink_to(example := ROOT / "examples" / "lm-eval" / "tasks")
    (world.prompts / "sentences.jsonl").symlink_to(example / "sentences.jsonl")
    for name in ("HOME", "HF_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    facts = json.loads(
        cli("blindeval-evaluator", "check", *world.flags("evaluator"), "--json").stdout
    )
    assert facts["tasks"] == {"pick_ending": 12, "write_ending": 12}
    assert "write_ending/first_word/exact_match" in facts["metrics"]
    assert not (tmp_path / "home").exists()
