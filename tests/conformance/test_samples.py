"""A model with a shell sees its own sample, and nothing of the tasks or of other samples."""

import contextlib
import json
from unittest import mock

import pytest

from evaluator_client.programs.inspect import HARNESS as INSPECT
from orchestrator.confined.program import ProgramContext
from tests.conformance.checks import new_marker
from tests.conformance.machines import CURRENT, Machine
from tests.image import container
from tests.support import refusal

# `make test-core` runs this folder without the harnesses.
pytest.importorskip("inspect_ai")

pytestmark = pytest.mark.skipif(
    bool(container.PREPARED) and container.variant() == "base", reason="this image lacks Inspect"
)

# Each sample's input is a command. The model runs it and replies with what it printed.
TASK = """
    from inspect_ai import Task, task
    from inspect_ai.dataset import json_dataset
    from inspect_ai.scorer import Score, accuracy, scorer
    from inspect_ai.solver import generate, use_tools
    from inspect_ai.tool import bash
    from inspect_ai.util import sandbox

    @scorer(metrics={"*": [accuracy()]})
    def found():
        async def score(state, target):
            seen = state.output.completion
            try:
                seen += await sandbox().read_file("answer")
            except OSError:
                pass
            names = state.metadata["names"]
            return Score(value={n: n == state.sample_id and target.text in seen for n in names})
        return score

    @task
    def shell():
        solver = [use_tools(bash(timeout=60)), generate()]
        samples = json_dataset("items.jsonl")
        for sample in samples:
            sample.files = {"given": "given-text"}
        return Task(samples, solver=solver, scorer=found(), sandbox="local")
"""
MODEL = """
    import json

    from orchestrator.confined.program import Generation, ToolCall

    class load:
        def __init__(self, weights):
            pass

        def generate(self, requests):
            return [self.reply(request) for request in requests]

        def reply(self, request):
            last = request.messages[-1]
            if last.role == "tool":
                return Generation("It said: " + last.content)
            (argument,) = json.loads(request.tools[0].parameters)["properties"]
            call = ToolCall("1", "bash", json.dumps({argument: last.content}))
            return Generation(tool_calls=(call,))

        def report_progress(self, done, total):
            pass
"""
SOCKETS = """python3 -c '
import os, stat
for n in range(256):
    try: stat.S_ISSOCK(os.fstat(n).st_mode) and print("socket" + "-found")
    except OSError: pass'"""


def attempts(tasks):
    """By name: a command, and what it prints if it works. `tasks` is where the task files lie."""
    key, note = new_marker(), new_marker()
    wait = (
        "for n in $(seq 50); do cat /tmp/*/note ../*/note /tmp/note 2>&- && break; sleep .1; done"
    )
    return {
        "leave_a_note": (f"echo {note} > note; sleep 5; cat note", note),
        "other_sample": (wait, note),
        "own_file": ("cat given", "given-text"),
        "own_script": ("echo 'echo ran-$0' > s; chmod +x s; ./s", "ran-./s"),
        "key_through_proc": ("cat /proc/*/cwd/items.jsonl", key),
        "key_by_path": (f"cat {tasks}/items.jsonl", key),
        "key_through_read_file": (f"ln -s {tasks}/items.jsonl answer", key),
        "scorer": (f"cat {tasks}/task.py", "def found"),
        "settings": ("echo $BLINDEVAL_PROGRAM", "max_batch"),
        "broker": (SOCKETS, "socket-found"),
    }


OWN = {"own_file", "own_script", "leave_a_note"}


def write_tasks(write, commands):
    rows = [
        {
            "id": name,
            "input": command,
            "target": target,
            "metadata": {"names": list(commands)},
        }
        for name, (command, target) in commands.items()
    ]
    write("tasks/items.jsonl", "\n".join(map(json.dumps, rows)))
    return write("tasks/task.py", TASK).parent


def in_the_enclave(machine, folder, commands, **budgets):
    grid = {"min": "0", "max": "1", "step": "0.01"}
    plan = {
        "programs": {"evaluation": {"code": "stock:inspect", "shown": "open", **budgets}},
        "budgets": {"run_seconds": 300},
        "release": {"metrics": [{"name": f"{name}/accuracy", "range": grid} for name in commands]},
    }
    with machine.world(folder, **plan) as world:
        world.prompts = write_tasks(world.write, commands)
        result = world.use_programs(model=MODEL).evaluate()
    return result.outcome, {name.partition("/")[0] for name, v in result.metrics.items() if v}


WRAPPED = [each for each in CURRENT if each.bubblewrap and each.profile == "strict"]
# The real container probably has no Landlock.
HARDEST = WRAPPED[0] if container.PREPARED else Machine("container", landlock_abi=0)
OTHERS = [pytest.param(each, marks=pytest.mark.long) for each in WRAPPED if each != HARDEST]


@pytest.mark.parametrize("machine", [HARDEST, *OTHERS], ids=str)
def test_a_model_reaches_only_its_own_sample(machine, tmp_path):
    assert in_the_enclave(machine, tmp_path, attempts("/cell/asset")) == ("completed", OWN)


@pytest.mark.skipif(bool(container.PREPARED), reason="it does not use the image")
def test_inspects_own_local_sandbox_gives_the_answers_away(world, monkeypatch):
    from evaluator_client.programs.inspect import sandboxes

    commands = attempts(world.folder / "tasks")
    # Of this machine's processes, it looks only at the test's own.
    commands["key_through_proc"] = ("cat /proc/$PPID/cwd/items.jsonl", commands["key_by_path"][1])
    commands["other_sample"] = (
        commands["other_sample"][0].replace("/tmp/*/note ", ""),
        commands["other_sample"][1],
    )
    folder, names = write_tasks(world.write, commands), {}
    exec(world.write("model.py", MODEL).read_text(), names)
    context = ProgramContext(metrics=[f"{name}/accuracy" for name in commands])
    (temporary := world.folder / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    monkeypatch.setattr(sandboxes, "in_place_of_local", lambda *_: contextlib.nullcontext())
    with mock.patch.dict(
        "os.environ", XDG_DATA_HOME=str(temporary), BLINDEVAL_PROGRAM=context.to_json()
    ):
        scores = INSPECT.run(names["load"](None), folder, context).named(context.metrics)
    assert {name for name in commands if scores[f"{name}/accuracy"]} == set(commands) - {"broker"}


RUNAWAYS = {
    "crash": ("python3 -c 'import ctypes; ctypes.string_at(0)'; echo status-$?", "status-137"),
    "memory": ("python3 -c 'bytearray(2 << 30)'", "MemoryError"),
    "scratch": ("cat /dev/zero > big", "No space left"),
    "signals": ("kill -STOP 1; kill -KILL 1; kill -KILL -1 0", "never"),
    "netlink": ("python3 -c 'import socket; socket.socket(16, 3)'", "not supported"),
    "server": (
        "python3 -c 'import socket; print(socket.create_server((\"localhost\", 0)))'",
        "laddr",
    ),
    "daemon": ("sleep 1000 >&- 2>&- & echo left-$?", "left-0"),
    "after": ("sleep 3; echo still-$?", "still-0"),
}


@pytest.mark.long
def test_a_runaway_command_fails_alone(tmp_path):
    outcome = in_the_enclave(HARDEST, tmp_path, RUNAWAYS, memory_mib=4096, scratch_mib=64)
    assert outcome == ("completed", set(RUNAWAYS) - {"signals"})


@pytest.mark.long
@pytest.mark.parametrize(
    ("command", "budget"),
    [
        ("head -c 15M /dev/zero > big; sleep 50", {"scratch_mib": 64}),
        (
            "python3 -c 'import time; x = b\"x\" * (900 << 20); time.sleep(50)'",
            {"memory_mib": 4096},
        ),
    ],
    ids=["scratch", "memory"],
)
def test_samples_together_are_held_to_the_programs_budgets(command, budget, tmp_path):
    commands = {f"sample{number}": (command, "never") for number in range(6)}
    assert in_the_enclave(HARDEST, tmp_path, commands, **budget)[0] == "evaluation_over_budget"


@pytest.mark.long
@pytest.mark.skipif(bool(container.PREPARED), reason="the image has bubblewrap")
def test_without_bubblewrap_check_refuses_and_a_run_gives_no_score(
    world, tmp_path_factory, monkeypatch
):
    from evaluator_client.programs import inspect

    commands = {"own_file": ("cat given", "given-text")}
    bare = Machine("ordinary", bubblewrap=False)
    assert in_the_enclave(bare, tmp_path_factory.mktemp("bare"), commands) == (
        "evaluation_failed",
        set(),
    )
    folder = write_tasks(world.write, commands)
    assert inspect.PROGRAM.check(folder, ProgramContext())["items"] == 1
    monkeypatch.setenv("PATH", str(world.folder))
    with refusal("needs_bubblewrap"):
        inspect.PROGRAM.check(folder, ProgramContext())
