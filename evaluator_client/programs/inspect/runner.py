"""Loads the folder's tasks, and runs Inspect's own `eval` on each, with the broker as its model.

It refuses a task that would not mean the same in the enclave.
"""

import ast
import itertools
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import inspect_ai
import yaml
from inspect_ai import Task, list_tasks
from inspect_ai._eval.list import task_files
from inspect_ai._eval.loader import load_tasks
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalSample, read_eval_log
from inspect_ai.model import ContentReasoning, ContentText, Model, ModelOutput, get_model
from inspect_ai.solver import TaskState

from evaluator_client.benchmark.workload import Workload
from evaluator_client.harness.adapter import Assignment, StandIn
from evaluator_client.harness.results import Results
from evaluator_client.harness.rules import not_carried, require_call, require_inside, require_tasks
from evaluator_client.programs.inspect import Settings, sandboxes
from evaluator_client.programs.inspect.provider import Provider, kept_from_the_model, to_message
from evaluator_client.programs.inspect.tally import tally
from orchestrator.confined.assets import files_under
from orchestrator.confined.extras import require_extra
from orchestrator.confined.program import GenerateRequest, Message
from orchestrator.confined.thinking import ThoughtDecoder, opens_thought, split_thinking
from orchestrator.protocol.errors import BadInput, Refused

# A stand-in or a null model never finishes an agent's job.
_DRY_RUN_TURNS = 4
# Whatever the model replies, these would come back. A hosted grader raises the first.
_LASTING_ERRORS = ("PrerequisiteError", "ModuleNotFoundError", "ImportError", "FileNotFoundError")


def run(assignment: Assignment[Settings]) -> Results:
    settings = assignment.settings
    require_call(assignment.context, "generate")
    provider = Provider(assignment)
    roles = {
        role: _local_model(assignment, provider, name)
        for role, name in _as_table(settings.model_roles).items()
    }
    loaded = _load(assignment.folder, settings)
    results = Results({task.name: _size(task, settings.limit) for task in loaded})
    finished, total = itertools.count(1), sum(results.items.values())
    for task in loaded:
        task.scorer = [kept_from_the_model(scorer) for scorer in task.scorer or []]
        task.model_roles = {"grader": provider.no_grader, **(task.model_roles or {}), **roles}
        _after_each_sample(task, lambda: assignment.model.report_progress(next(finished), total))
        provider.begin(task)
        samples = _evaluate(task, provider.tested, assignment)
        if assignment.is_dry:
            _look_for_faults(task, samples, provider, results)
        if len(samples) != _size(task, assignment.limit):
            raise Refused("task_failed", f"Inspect did not finish the task {task.name}")
        tally(task, samples, provider.troubles, assignment, results)
        if assignment.work:
            _forecast(assignment.work, task, provider, settings.limit)
    return results


def _evaluate(task: Task, model: Model, assignment: Assignment[Settings]) -> list[EvalSample]:
    # A request waits for its whole batch, so a timeout meant for an API would retry for ever.
    task.config.attempt_timeout = task.config.stream_idle_timeout = None
    is_stand_in = assignment.is_dry or isinstance(assignment.model, StandIn)
    with (
        tempfile.TemporaryDirectory() as logs,
        patch.object(os, "truncate", _truncate),
        sandboxes.in_place_of_local(assignment.folder if assignment.is_dry else None),
    ):
        (log,) = inspect_ai.eval(
            task,
            model=model,
            limit=assignment.limit,
            turn_limit=_DRY_RUN_TURNS if is_stand_in else None,
            fail_on_error=False,
            max_connections=assignment.context.max_batch,
            log_dir=logs,
            log_realtime=False,
            display="none",
            ctl_server=False,
        )
        unread = {"events", "attachments", "messages"}
        return read_eval_log(log.location, exclude_fields=unread).samples or []


def _as_table(pairs: list[str]) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in pairs)


def _truncate(path: Any, length: int) -> None:
    """Inspect truncates a file by its path, which the sandbox refuses before Landlock ABI 3."""
    with open(path, "r+b", closefd=not isinstance(path, int)) as file:
        file.truncate(length)


def _size(task: Task, limit: int | None) -> int:
    samples = len(task.dataset)
    return min(samples, limit or samples) * (task.epochs or 1)


def _local_model(assignment: Assignment[Settings], provider: Provider, name: str) -> Model:
    require_inside(assignment.folder, name)
    path = Path(assignment.folder, name)
    if not ((path / "config.json").is_file() and any(path.glob("*.safetensors"))):
        problem = f"model_roles names {name}, which lacks config.json or safetensors weights"
        advice = "Put a Hugging Face model in a folder of that name, inside the tasks' folder."
        raise BadInput("no_role_model", problem, advice)
    require_extra("hf", "a grader", "transformers")
    from orchestrator.confined.hugging_face.network import require_complete  # It loads torch.

    require_complete(path)
    if assignment.is_dry:
        return provider.stand_in
    device = "cuda" if assignment.context.gpu else "cpu"
    model = get_model(
        "hf/local", model_path=str(path), device=device, do_sample=False, memoize=False
    )
    return _read_after_its_thought(model)


def _after_each_sample(task: Task, then: Callable[[], None]) -> None:
    own_cleanup = task.cleanup

    async def cleanup(state: TaskState) -> None:
        then()
        if own_cleanup:
            await own_cleanup(state)

    task.cleanup = cleanup


def _look_for_faults(
    task: Task, samples: list[EvalSample], provider: Provider, results: Results
) -> None:
    if provider.refusals:
        raise provider.refusals[0]
    offered = {tool.name for each in provider.asked.values() for ask in each for tool in ask.tools}
    sandboxes.require_runnable(task, offered)
    errors = [sample.error for sample in samples if sample.error]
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


def _load(folder: Path, settings: Settings) -> list[Task]:
    _require_readable(folder)
    arguments = {name: yaml.safe_load(text) for name, text in _as_table(settings.task_args).items()}
    tasks = load_tasks(_chosen(folder, settings.tasks), arguments)
    if len({task.name for task in tasks}) < len(tasks):
        problem = "two tasks have the same name, so their results could not be told apart"
        raise BadInput("duplicate_task", problem, "Rename one, or choose one in the setting tasks.")
    for task in tasks:
        task.epochs = settings.epochs or task.epochs
        _require_fit(task, folder)
    return tasks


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
    listed = list_tasks(root_dir=folder)
    found = list(dict.fromkeys(f"{Path(each.file).as_posix()}@{each.name}" for each in listed))
    names = {spec: {spec, *spec.rsplit("@", 1)} for spec in found}
    unknown = [name for name in wanted if not any(name in each for each in names.values())]
    require_tasks("Python file with an Inspect @task", found, unknown)
    return [spec for spec in found if not wanted or names[spec].intersection(wanted)]


def _require_fit(task: Task, folder: Path) -> None:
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
    location = task.dataset.location
    # Inspect resolves links, and at home a large file is linked into the folder.
    linked = {str(file.resolve()) for _, file in files_under(folder) if file.is_symlink()}
    is_inspects_own = location and location.startswith("example://")
    if location and not (is_inspects_own or location in linked):
        require_inside(folder, location)
    for sample in task.dataset:
        for message in [] if isinstance(sample.input, str) else sample.input:
            to_message(message)
    sandboxes.require_available(task)


def _read_after_its_thought(model: Model) -> Model:
    """Inspect's `hf` provider leaves a grader's thought in the text, where a grade could be."""
    api: Any = model.api
    own_generate, chat = api.generate, [{"role": "user", "content": "Hello."}]
    opened = bool(api.tokenizer.chat_template) and opens_thought(
        api.tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    )
    decode = ThoughtDecoder(api.tokenizer)
    api.tokenizer.batch_decode = lambda sequences, **options: list(map(decode, sequences))

    async def generate(*arguments: Any, **named: Any) -> ModelOutput:
        output: ModelOutput = await own_generate(*arguments, **named)
        split = split_thinking(output.completion, opened)
        if split.text != output.completion:
            thought = ContentReasoning(reasoning=split.thinking)
            output.message.content = [thought, ContentText(text=split.text)]
            output.completion = split.text
        return output

    api.generate = generate
    return model


def _forecast(work: Workload, task: Task, provider: Provider, limit: int | None) -> None:
    """Adds a whole task's requests. A sample that did not run copies the last one that did."""
    pattern: tuple[Sample, Sequence[GenerateRequest]] | None = None
    for number, sample in enumerate(itertools.islice(task.dataset, limit), 1):
        if requests := provider.asked.get((number if sample.id is None else sample.id, 1)):
            pattern = sample, requests
        elif pattern:
            requests = [_with_input(each, pattern[0], sample) for each in pattern[1]]
        for turn, request in enumerate(requests or ()):
            # How many turns follow the first may depend on the replies.
            place = f"sample {number} of the task {task.name}"
            work.add(request, place, times=task.epochs or 1, is_certain=not turn)


def _with_input(request: GenerateRequest, old: Sample, new: Sample) -> GenerateRequest:
    text = "\n".join(turn.content for turn in request.messages)
    text = text.replace(_input_of(old), _input_of(new), 1)
    return replace(request, messages=(Message("user", text),))


def _input_of(sample: Sample) -> str:
    if isinstance(sample.input, str):
        return sample.input
    return "\n".join(message.text for message in sample.input)
