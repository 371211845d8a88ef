"""Finds the folder's tasks, and runs lm-eval's `simple_evaluate` with the broker as its model.

It refuses a task that would show the model a gold answer.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml
from lm_eval import evaluator
from lm_eval.tasks import TaskManager
from lm_eval.tasks._yaml_loader import load_yaml

from evaluator_client.harness.adapter import Assignment
from evaluator_client.harness.results import Results
from evaluator_client.harness.rules import not_carried, require_inside, require_tasks
from evaluator_client.programs.lm_eval import Settings
from evaluator_client.programs.lm_eval.backend import BrokeredLM
from evaluator_client.programs.lm_eval.code_eval import in_place_of_the_original, require_confined
from evaluator_client.programs.lm_eval.tally import results_of
from orchestrator.protocol.errors import BadInput

_BOOTSTRAP_ROUNDS = 100_000  # lm-eval's default
_PROMPTING = {"apply_chat_template", "fewshot_as_multiturn", "system_instruction"}

_SEND_THE_TARGET = ("loglikelihood", "loglikelihood_rolling")


def run(assignment: Assignment[Settings]) -> Results:
    settings = assignment.settings
    backend = BrokeredLM(assignment)
    prompting = settings.model_dump(include=_PROMPTING)
    releases_stderr = any(name.endswith("_stderr") for name in assignment.context.metrics)
    # To describe the machine, which nobody here reads, it would import torch and run `pip list`.
    evaluator.add_env_info = lambda results: None
    with in_place_of_the_original(assignment.folder):
        tasks = _FolderTasks(assignment.folder, settings, on_load=backend.add)
        output = evaluator.simple_evaluate(
            model=backend,
            tasks=tasks.chosen(),
            task_manager=tasks,
            limit=assignment.limit,
            num_fewshot=settings.num_fewshot,
            bootstrap_iters=_BOOTSTRAP_ROUNDS if releases_stderr and not assignment.is_dry else 0,
            log_samples=False,
            # Only the model would use it, and it needs torch.
            torch_random_seed=None,
            # Such a task is refused unless it runs each reply in a sandbox of its own.
            confirm_run_unsafe_code=True,
            **prompting,
        )
        if assignment.work:
            template = backend.apply_chat_template if settings.apply_chat_template else None
            for task in backend.tasks:  # A dry run has built only the first documents' requests.
                task.build_all_requests(limit=settings.limit, chat_template=template, **prompting)
                backend.forecast(task, assignment.work)
    return results_of(output, backend.tallies, settings.limit)


class _FolderTasks(TaskManager):  # type: ignore[misc]
    """lm-eval loads tasks only once it has set its seeds. `on_load` gets each of them then."""

    def __init__(
        self, folder: Path, settings: Settings, on_load: Callable[[str, Any], None]
    ) -> None:
        _require_readable(folder)
        super().__init__(include_path=folder, include_defaults=False)
        self._folder = folder
        self._settings = settings
        self._on_load = on_load

    def chosen(self) -> list[str]:
        """The tasks that the plan names, or else all that are not part of a group."""
        unknown = [name for name in self._settings.tasks if name not in self.all_tasks]
        require_tasks(".yaml file with an lm-eval task", self.all_tasks, unknown)
        groups = [self.task_index[name].cfg for name in self.all_groups]
        members = {name for group in groups for name in _texts(group.get("task"))}
        tags = [self.task_index[tag] for tag in self.all_tags if tag in members]
        members |= {name for tag in tags for name in tag.tags}
        everything = [*self.all_groups, *self.all_subtasks]
        return self._settings.tasks or [name for name in everything if name not in members]

    def load(self, task_list: Any) -> Any:
        loaded = super().load(task_list)
        for name, task in loaded["tasks"].items():
            self._require_fit(name, task)
            self._on_load(name, task)
        return loaded

    def _require_fit(self, name: str, task: Any) -> None:
        options = task.config.dataset_kwargs or {}
        places = [task.config.dataset_path, options.get("data_files"), options.get("data_dir")]
        for location in _texts(places):
            # The folder lies elsewhere in the enclave.
            require_inside(self._folder, location, may_be_absolute=False)
        require_confined(name, task)
        if getattr(task, "MULTIMODAL", False):
            raise not_carried("images or audio")
        if self._settings.reveal_answers:
            return
        if task.OUTPUT_TYPE in _SEND_THE_TARGET:
            raise _revealed(name, "asks how likely its gold answers are", "Use multiple_choice")
        # A task's own 0 overrides the setting, as it does in lm-eval.
        own, wanted = task.config.num_fewshot, self._settings.num_fewshot
        shots = own if own == 0 or wanted is None else wanted
        if shots and _shares_examples(task):
            fault = "takes its few-shot examples from the documents that it scores"
            raise _revealed(name, fault, "Give it a separate fewshot_split")


def _require_readable(folder: Path) -> None:
    """lm-eval passes over an unreadable file or a second of one name, and scores the rest."""
    files: dict[str, Path] = {}
    for file in sorted(folder.rglob("*.yaml")):
        try:
            config = load_yaml(file, resolve_func=False)
        except (yaml.YAMLError, OSError, ValueError) as error:
            mark = getattr(error, "problem_mark", None)
            cause = f"line {mark.line + 1}" if mark else type(error).__name__
            problem = f"{file.relative_to(folder)}, or a file it includes, is unreadable ({cause})"
            raise BadInput("bad_task_file", problem, "Correct it or remove it.") from None
        name = config.get("task")
        if isinstance(name, str) and (first := files.setdefault(name, file)) != file:
            both = f"{first.relative_to(folder)} and {file.relative_to(folder)}"
            problem = f"{both} both define the task {name}"
            raise BadInput("duplicate_task", problem, "Give each its own name.")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _shares_examples(task: Any) -> bool:
    examples = {repr(doc) for doc in task.fewshot_docs() or []}
    return any(repr(doc) in examples for doc in task.eval_docs)


def _revealed(name: str, fault: str, remedy: str) -> BadInput:
    return BadInput(
        "reveals_answers",
        f"the task {name} {fault}, so the model program would see gold answers",
        f"{remedy}, or set reveal_answers = true if you accept that.",
    )
