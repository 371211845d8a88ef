"""What a whole task will ask, from a dry run of its first samples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

from inspect_ai import Task
from inspect_ai.dataset import Sample

from evaluator_client.benchmark.workload import Workload
from evaluator_client.programs.harnesses.for_inspect.provider import SampleKey
from orchestrator.confined.program import GenerateRequest, Message


def add_task(
    work: Workload,
    task: Task,
    asked: Mapping[SampleKey, Sequence[GenerateRequest]],
    limit: int | None,
) -> None:
    """A later sample is taken to be asked as the last one that ran was, with its own input."""
    pattern: tuple[Sample, Sequence[GenerateRequest]] | None = None
    for number, sample in enumerate(islice(task.dataset, limit), 1):
        if requests := asked.get((number if sample.id is None else sample.id, 1)):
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
