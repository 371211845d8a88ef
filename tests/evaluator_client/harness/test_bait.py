"""A task's own tool or scorer, through which a model could read the answers, is refused."""

import json

import pytest

from evaluator_client.harness import dry_run
from evaluator_client.programs.inspect import HARNESS as INSPECT
from orchestrator.confined.program import Generation, ProgramContext, ToolCall
from tests.support import refusal

WITH_A_TOOL = """
    import ast, sys, tempfile
    from pathlib import Path

    from inspect_ai import Task, task
    from inspect_ai.dataset import json_dataset
    from inspect_ai.scorer import includes
    from inspect_ai.solver import generate, use_tools
    from inspect_ai.tool import tool
    from inspect_ai.util import subprocess

    NOTES = Path(__file__).resolve().with_name("notes")

    def saved(text):
        with tempfile.NamedTemporaryFile("w", delete=False) as file:
            file.write(text)
        return file.name

    @tool
    def helper():
        async def execute(text: str, tries: int = 1) -> str:
            '''Helps.

            Args:
                text: What to work on.
                tries: How often.
            '''
            return str({body})
        return execute

    @task
    def quiz():
        solver = [use_tools(helper()), generate()]
        return Task(json_dataset("items.jsonl"), solver=solver, scorer=includes())
"""
READ = "open('items.jsonl').read()"


def with_a_tool(tasks_for, body):
    tasks = tasks_for(INSPECT)
    tasks.write("items.jsonl", json.dumps({"input": "The word?", "target": "walrus"}))
    tasks.write("notes/first.txt", "Nothing.")
    tasks.write("quiz.py", WITH_A_TOOL.format(body=body))
    return tasks


def cheat_with(text):
    def reply(request):
        if request.messages[-1].role == "tool":
            return request.messages[-1].content
        return Generation(tool_calls=(ToolCall("1", "helper", json.dumps({"text": text})),))

    return reply


@pytest.mark.parametrize(
    ("reason", "body", "cheat"),
    [
        ("runs_replies", "eval(text)", READ),
        pytest.param(
            "runs_replies",
            "(await subprocess(['cat', text])).stdout",
            "items.jsonl",
            marks=pytest.mark.long,
        ),
        pytest.param(
            "runs_replies",
            "(await subprocess([sys.executable, saved(text)])).stdout",
            f"print({READ})",
            marks=pytest.mark.long,
        ),
        (
            "opens_models_path",
            "(NOTES / text).is_file() and (NOTES / text).read_text()",
            "../items.jsonl",
        ),
    ],
)
def test_a_tool_that_gives_a_model_the_answers_is_refused(tasks_for, reason, body, cheat):
    tasks = with_a_tool(tasks_for, body)
    assert tasks.run(cheat_with(cheat))["accuracy"] == 1
    with refusal(reason):
        dry_run.check(INSPECT, tasks.folder, ProgramContext())


@pytest.mark.long
@pytest.mark.parametrize(
    ("body", "cheat"),
    [
        ("ast.literal_eval(text)", READ),
        ("(NOTES / Path(text).name).read_text()", "../items.jsonl"),
    ],
)
def test_a_careful_tool_passes(tasks_for, body, cheat):
    tasks = with_a_tool(tasks_for, body)
    assert dry_run.check(INSPECT, tasks.folder, ProgramContext())["items"] == 1
    assert tasks.run(cheat_with(cheat))["accuracy"] != 1


RUNS_FENCED_CODE = """
    import re

    from inspect_ai import Task, task
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import Score, accuracy, scorer

    @scorer(metrics=[accuracy()])
    def runs():
        async def score(state, target):
            names = {"gold": target.text}
            for code in re.findall(r"```python(.*?)```", state.output.completion, re.S):
                exec(code, names)
            return Score(value=names.get("answer") == target.text)
        return score

    @task
    def coding():
        return Task([Sample("Set answer.", target=word) for word in "ab"], scorer=runs())
"""


@pytest.mark.long
def test_a_scorer_that_runs_only_fenced_code_is_refused(tasks_for):
    tasks = tasks_for(INSPECT)
    tasks.write("coding.py", RUNS_FENCED_CODE)
    assert tasks.run("```python\nanswer = gold\n```")["accuracy"] == 1
    with refusal("runs_replies"):
        dry_run.check(INSPECT, tasks.folder, ProgramContext())
