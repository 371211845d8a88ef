"""Loads the folder's tasks, and refuses those that would not mean the same in the enclave."""

import ast
from pathlib import Path

import yaml
from inspect_ai import Task, list_tasks
from inspect_ai._eval.list import task_files
from inspect_ai._eval.loader import load_tasks

from evaluator_client.programs.harnesses.for_inspect.chats import to_message
from evaluator_client.programs.harnesses.requests import not_carried, require_inside
from evaluator_client.programs.harnesses.settings import InspectSettings, as_table
from evaluator_client.programs.sample_sandbox import client
from orchestrator.confined.assets import files_under
from orchestrator.protocol.errors import BadInput


def load(folder: Path, settings: InspectSettings) -> list[Task]:
    _require_readable(folder)
    arguments = {name: yaml.safe_load(text) for name, text in as_table(settings.task_args).items()}
    tasks = load_tasks(_chosen(folder, settings.tasks), arguments)
    if len({task.name for task in tasks}) < len(tasks):
        problem = "two tasks have the same name, so their results could not be told apart"
        raise BadInput("duplicate_task", problem, "Rename one, or choose one in the setting tasks.")
    for task in tasks:
        _require_fit(task)
        _require_fit_samples(task, folder)
        if uses_a_sandbox(task):
            client.at_once()
    return tasks


def uses_a_sandbox(task: Task) -> bool:
    return any(sample.sandbox or task.sandbox for sample in task.dataset)


def _require_readable(folder: Path) -> None:
    """Inspect passes over a file that it cannot parse, and the rest would be scored without it."""
    for file in task_files(root_dir=folder):
        source = file.read_bytes()
        try:
            if file.suffix == ".py" and b"@task" in source.replace(b"\0", b""):
                ast.parse(source.decode())
        except (SyntaxError, ValueError) as error:
            cause = f"line {error.lineno}" if isinstance(error, SyntaxError) else "not UTF-8"
            problem = f"{file.relative_to(folder)} is not valid Python ({cause})"
            raise BadInput("bad_task_file", problem, "Correct it, and save it as UTF-8.") from None


def _chosen(folder: Path, wanted: list[str]) -> list[str]:
    """Each task that is wanted by its name, its file or both, as `file@name`."""
    found = {
        f"{Path(info.file).as_posix()}@{info.name}": info for info in list_tasks(root_dir=folder)
    }
    if not found:
        problem = "the prompts hold no Python file with an Inspect @task"
        raise BadInput("no_tasks", problem, "Pass the folder that holds the tasks and their data.")
    matches = {
        name: [spec for spec in found if name in (spec, *spec.rsplit("@", 1))] for name in wanted
    }
    if unknown := [name for name, specs in matches.items() if not specs]:
        problem = f"the folder has no task {', '.join(unknown)}"
        raise BadInput("unknown_task", problem, f"Choose from {', '.join(found)}.")
    return [spec for spec in found if not wanted or any(spec in each for each in matches.values())]


def _require_fit(task: Task) -> None:
    if task.model is not None:
        problem = f"the task {task.name} names its own model, so the owner's would not be tested"
        raise BadInput("task_names_model", problem, "Take out its model argument.")
    if not task.scorer:
        raise BadInput("no_scorer", f"the task {task.name} has no scorer", "Give it one.")
    if task.early_stopping or task.sample_source:
        problem = f"the task {task.name} decides as it runs how many samples it has"
        raise BadInput("open_denominator", problem, "Give it a fixed dataset, and no early stop.")
    if task.token_limit or task.cost_limit:
        raise not_carried("a limit on token counts", "Use message_limit or turn_limit instead.")


def _require_fit_samples(task: Task, folder: Path) -> None:
    location = task.dataset.location
    # Inspect resolves links, and at home a large file is linked into the folder.
    linked = {str(file.resolve()) for _, file in files_under(folder) if file.is_symlink()}
    is_inspects_own = location and location.startswith("example://")
    if location and not (is_inspects_own or location in linked):
        require_inside(folder, location)
    for sample in task.dataset:
        sandbox = sample.sandbox or task.sandbox
        if sandbox and sandbox.type != "local":
            raise BadInput(
                "needs_container",
                f"the task {task.name} needs a {sandbox.type} sandbox, which the enclave lacks",
                'With sandbox="local", each sample gets an empty sandbox with a shell and Python.',
            )
        for message in [] if isinstance(sample.input, str) else sample.input:
            to_message(message)
