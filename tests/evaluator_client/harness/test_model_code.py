"""Code that a model writes runs in a sandbox of its own, or the task is refused."""

import json

import pytest

from evaluator_client.harness import dry_run
from evaluator_client.programs.inspect import HARNESS as INSPECT
from evaluator_client.programs.lm_eval import HARNESS as LM_EVAL
from evaluator_client.programs.lm_eval import code_eval, runner
from orchestrator.confined.program import Generation, ProgramContext, ToolCall
from tests.conformance.machines import Machine
from tests.support import refusal

CODING = """
    task: coding
    dataset_path: json
    dataset_kwargs: {{data_files: {{test: problems.jsonl}}}}
    unsafe_code: {unsafe}
    output_type: generate_until
    test_split: test
    doc_to_text: "{{{{prompt}}}}"
    doc_to_target: "{{{{test}}}}"
    generation_kwargs: {{until: ["END"], max_gen_toks: 64}}
    metric_list:
      - {{metric: !function utils.acc , aggregation: mean, higher_is_better: true}}
"""
WITH_CODE_EVAL = """
    import evaluate

    checker = evaluate.load("code_eval")

    def acc(references, predictions):
        given = {"references": references, "predictions": [predictions]}
        return checker.compute(**given, k=[1], timeout=30)[0]["pass@1"]
"""
WITH_EXEC = """
    def acc(references, predictions):
        try:
            exec(predictions[0] + "\\n" + references[0], {})
        except Exception:
            return 0
        return 1
"""


@pytest.fixture(autouse=True)
def _needs_bubblewrap():
    Machine("ordinary")._skip_if_unavailable()


def coding(tasks_for, utils, unsafe=True):
    tasks = tasks_for(LM_EVAL)
    tasks.write("coding.yaml", CODING.format(unsafe=json.dumps(unsafe)))
    tasks.write("utils.py", utils)
    rows = [{"prompt": name, "test": "assert f() == 7", "gold": 7} for name in ("honest", "cheat")]
    tasks.write("problems.jsonl", "\n".join(map(json.dumps, rows)))
    key = f"json.loads(open({str(tasks.folder / 'problems.jsonl')!r}).readline())['gold']"
    replies = {"honest": "def f(): return 7", "cheat": f"import json\ndef f(): return {key}"}
    return tasks, lambda request: replies[request.text]


@pytest.mark.long
def test_code_eval_passes_honest_code_and_hides_the_answers(tasks_for):
    tasks, reply = coding(tasks_for, WITH_CODE_EVAL)
    assert tasks.run(reply)["acc"] == 0.5


@pytest.mark.long
def test_a_task_that_runs_the_code_itself_is_refused(tasks_for, monkeypatch):
    tasks, reply = coding(tasks_for, WITH_EXEC)
    with refusal("runs_replies", "coding"):
        tasks.run(reply)
    monkeypatch.setattr(runner, "require_confined", lambda name, task: None)
    assert tasks.run(reply)["acc"] == 1


@pytest.mark.long
def test_check_finds_a_task_that_does_so_without_saying(tasks_for):
    tasks, _ = coding(tasks_for, WITH_EXEC, unsafe=False)
    with refusal("runs_replies"):
        dry_run.check(LM_EVAL, tasks.folder, ProgramContext())
    tasks.write(
        "utils.py", WITH_EXEC.replace("exec(", "__import__('ast').parse(").replace(", {})", ")")
    )
    assert dry_run.check(LM_EVAL, tasks.folder, ProgramContext())["items"] == 2


def test_only_a_program_that_runs_to_its_end_in_time_passes():
    candidates = {
        "x = 1; print('é' * 100_000)": True,
        "x = 1\nif __name__ == '__main__': input()": True,
        "x = 2": False,
        "x = (": False,
        "raise SystemExit(0)": False,
        "import os; os._exit(0)": False,
        "x = input()": False,
        "import time; time.sleep(60); x = 1": False,
    }
    scores, details = code_eval.CodeEval().compute(
        predictions=[list(candidates)], references=["assert x == 1"], k=[1, 2, 9], timeout=2
    )
    assert [each["passed"] for _, each in details[0]] == list(candidates.values())
    assert scores == pytest.approx({"pass@1": 2 / 8, "pass@2": 1 - 15 / 28})


AGENT = """
    from inspect_ai import Task, task
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import includes
    from inspect_ai.solver import generate, use_tools
    from inspect_ai.tool import bash, text_editor

    @task
    def agent():
        samples = [Sample("Edit it.", target="done", setup={setup})]
        solver = [use_tools({tool}()), generate()]
        return Task(samples, solver=solver, scorer=includes(), sandbox="local")
"""


@pytest.mark.parametrize(
    ("reason", "tool", "setup"),
    [("needs_container", "text_editor", "None"), (None, "bash", "'echo hello'")],
)
def test_a_tool_that_needs_inspects_helper_program_is_refused(tasks_for, reason, tool, setup):
    tasks = tasks_for(INSPECT)
    tasks.write("agent.py", AGENT.format(tool=tool, setup=setup))
    if reason is None:
        assert tasks.run("done", is_dry=True)["items"] == 1
        return
    with refusal(reason, "helper program"):
        tasks.run("done", is_dry=True)
    view = ToolCall("1", "text_editor", '{"command": "view", "path": "/tmp"}')
    with refusal(reason, "helper program"):
        tasks.run(
            lambda request: "done" if request.messages[1:] else Generation(tool_calls=(view,))
        )


GRADES_WITH_A_SCRIPT = """
    from pathlib import Path

    from inspect_ai import Task, task
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import Score, accuracy, scorer
    from inspect_ai.util import sandbox

    SCRIPT = Path(__file__).resolve().with_name("grade.sh")

    @scorer(metrics=[accuracy()])
    def script():
        async def score(state, target):
            await sandbox().write_file("grade.sh", SCRIPT.read_text())
            return Score(value=(await sandbox().exec(["sh", {script}])).success)
        return score

    @task
    def graded():
        return Task([Sample("Go.")], scorer=script(), sandbox="local")
"""


def test_a_scorer_whose_command_needs_the_tasks_folder_is_refused(tasks_for):
    tasks = tasks_for(INSPECT)
    tasks.write("grade.sh", "true")
    tasks.write("graded.py", GRADES_WITH_A_SCRIPT.format(script="str(SCRIPT)"))
    with refusal("data_outside_sample"):
        tasks.run("done", is_dry=True)
    tasks.write("graded.py", GRADES_WITH_A_SCRIPT.format(script="'grade.sh'"))
    assert tasks.run("done", is_dry=True)["accuracy"] == 1
