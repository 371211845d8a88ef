"""Runs Inspect's own `eval` on each task, with the broker as its model."""

import itertools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import inspect_ai
from inspect_ai import Task
from inspect_ai.log import EvalLog, read_eval_log
from inspect_ai.model import Model, get_model
from inspect_ai.solver import TaskState

from evaluator_client.benchmark.controls import Null
from evaluator_client.programs.harnesses.for_inspect import forecast, sandboxes, tasks
from evaluator_client.programs.harnesses.for_inspect.graders import read_after_its_thought
from evaluator_client.programs.harnesses.for_inspect.provider import Provider, kept_from_the_model
from evaluator_client.programs.harnesses.for_inspect.tally import Tally
from evaluator_client.programs.harnesses.harness import Assignment
from evaluator_client.programs.harnesses.requests import require_call, require_inside
from evaluator_client.programs.harnesses.results import Results
from evaluator_client.programs.harnesses.settings import InspectSettings, as_table
from orchestrator.protocol.errors import BadInput

# A stand-in or a null model never finishes an agent's job.
_DRY_RUN_TURNS = 4
# Whatever the model replies, these would come back. A hosted grader raises the first.
_LASTING_ERRORS = ("PrerequisiteError", "ModuleNotFoundError", "ImportError", "FileNotFoundError")


def run(assignment: Assignment, settings: InspectSettings) -> Results:
    require_call(assignment.context, "generate")
    provider = Provider(assignment)
    roles = {
        role: _local_model(assignment, provider, name)
        for role, name in as_table(settings.model_roles).items()
    }
    loaded = tasks.load(assignment.folder, settings)
    results = Results({task.name: _size(task, settings, settings.limit) for task in loaded})
    finished, total = itertools.count(1), sum(results.items.values())
    for task in loaded:
        task.scorer = [kept_from_the_model(scorer) for scorer in task.scorer or []]
        task.model_roles = {"grader": provider.no_grader, **(task.model_roles or {}), **roles}
        _after_each_sample(task, lambda: assignment.model.report_progress(next(finished), total))
        provider.begin(task)
        watched = assignment.folder if assignment.is_dry else None
        with patch.object(os, "truncate", _truncate), sandboxes.in_place_of_local(watched):
            log = _evaluate(task, provider.tested, assignment, settings)
        if assignment.is_dry:
            _look_for_faults(task, log, provider, results)
        expected = _size(task, settings, assignment.limit)
        tally = Tally(task, log, provider.troubles, settings.failed_score)
        tally.add_to(results, expected, assignment.is_dry)
        if assignment.work:
            forecast.add_task(assignment.work, task, provider.asked, settings.limit)
    return results


def _evaluate(
    task: Task, model: Model, assignment: Assignment, settings: InspectSettings
) -> EvalLog:
    # A request waits for its whole batch, so a timeout meant for an API would retry for ever.
    task.config.attempt_timeout = task.config.stream_idle_timeout = None
    task.epochs = settings.epochs or task.epochs
    (log,) = inspect_ai.eval(
        task,
        model=model,
        limit=assignment.limit,
        turn_limit=_DRY_RUN_TURNS
        if assignment.is_dry or isinstance(assignment.model, Null)
        else None,
        fail_on_error=False,
        max_connections=assignment.context.max_batch,
        log_dir=str(assignment.scratch),
        log_realtime=False,
        display="none",
        ctl_server=False,
    )
    return read_eval_log(log.location, exclude_fields={"events", "attachments", "messages"})


def _truncate(path: Any, length: int) -> None:
    """Inspect truncates a file by its path, which the sandbox refuses before Landlock ABI 3."""
    with open(path, "r+b", closefd=not isinstance(path, int)) as file:
        file.truncate(length)


def _size(task: Task, settings: InspectSettings, limit: int | None) -> int:
    samples = len(task.dataset)
    return min(samples, limit or samples) * (settings.epochs or task.epochs or 1)


def _local_model(assignment: Assignment, provider: Provider, name: str) -> Model:
    require_inside(assignment.folder, name)
    path = Path(assignment.folder, name)
    if not ((path / "config.json").is_file() and any(path.glob("*.safetensors"))):
        problem = f"model_roles names {name}, which lacks config.json or safetensors weights"
        advice = "Put a Hugging Face model in a folder of that name, inside the tasks' folder."
        raise BadInput("no_role_model", problem, advice)
    if assignment.is_dry:
        return provider.stand_in
    device = "cuda" if assignment.context.gpu else "cpu"
    model = get_model(
        "hf/local", model_path=str(path), device=device, do_sample=False, memoize=False
    )
    return read_after_its_thought(model)


def _after_each_sample(task: Task, then: Callable[[], None]) -> None:
    own_cleanup = task.cleanup

    async def cleanup(state: TaskState) -> None:
        then()
        if own_cleanup:
            await own_cleanup(state)

    task.cleanup = cleanup


def _look_for_faults(task: Task, log: EvalLog, provider: Provider, results: Results) -> None:
    if provider.refusals:
        raise provider.refusals[0]
    offered = {tool.name for each in provider.asked.values() for ask in each for tool in ask.tools}
    if tasks.uses_a_sandbox(task) and offered & sandboxes.NEED_THE_HELPER_PROGRAM:
        raise sandboxes.needs_helper_program()
    errors = [sample.error for sample in log.samples or [] if sample.error]
    for error in errors:
        for kind in re.findall(rf"^[\w.]*?({'|'.join(_LASTING_ERRORS)})\b", error.traceback, re.M):
            raise BadInput(
                "task_failed",
                f"the task {task.name} needs a file, a package or a service that it lacks ({kind})",
                "Put what it needs in the tasks' folder. Bring a grader with model_roles.",
            )
    if errors:
        results.notes.append(
            f"{task.name}: its own code failed on {len(errors)} mock replies. If it fails on more "
            "than 1 in 100 real ones, it gets no score."
        )
    if task.time_limit or task.working_limit:
        results.notes.append(f"{task.name}: its time limit includes the wait for a whole batch.")
