"""The rules that a harness's tasks and requests must meet, to mean the same through the broker."""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.confined.program import GenerateRequest, ProgramContext
from orchestrator.protocol.errors import BadInput

_WITHOUT_EFFECT: dict[str, Any] = {
    "top_p": 1,
    "min_p": 0,
    "best_of": 1,
    "num_beams": 1,
    "repetition_penalty": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logprobs": False,
    "parallel_tool_calls": True,
}
_FOR_SAMPLING_ONLY = {"top_p", "top_k", "min_p"}


def not_carried(what: str, advice: str = "Take it out of the task.") -> BadInput:
    return BadInput("not_carried", f"a task uses {what}, which the broker does not carry", advice)


def require_call(context: ProgramContext, call: str) -> None:
    if call not in context.calls:
        problem = f"a task needs the call {call}, which the plan's model does not offer"
        raise BadInput("call_not_offered", problem, "Add it to the plan's calls.")


def require_no_effect(options: Mapping[str, Any], temperature: float) -> None:
    """`options` are the decoding options that a request has no field for."""
    for name, value in options.items():
        is_moot = name in _FOR_SAMPLING_ONLY and temperature == 0
        if not (value is None or is_moot or value == _WITHOUT_EFFECT.get(name)):
            raise not_carried(f"the generation option {name}")


def require_room(context: ProgramContext, max_new_tokens: int) -> None:
    """The broker would cut the reply short, and the score would differ with no sign of why."""
    if max_new_tokens > context.max_new_tokens:
        raise BadInput(
            "replies_too_short",
            f"a task asks for {max_new_tokens} new tokens; the plan allows "
            f"{context.max_new_tokens}",
            "Raise the plan's max_new_tokens, or lower the task's limit.",
        )


def require_inside(folder: Path, location: str, *, may_be_absolute: bool = True) -> None:
    # Links are not resolved: an upload follows them.
    is_inside = Path(os.path.normpath(folder / location)).is_relative_to(folder)
    if "://" in location or not is_inside or (Path(location).is_absolute() and not may_be_absolute):
        problem = f"a task reads {location}, which the enclave would not have"
        advice = "Put the data in the tasks' folder, and name it by a relative path."
        raise BadInput("data_outside_folder", problem, advice)


class Seeds:
    """Gives each repeat of a sampled request its own seed, from nothing but the request itself."""

    def __init__(self) -> None:
        self._repeats: Counter[bytes] = Counter()

    def seeded(self, request: GenerateRequest) -> GenerateRequest:
        if request.temperature == 0:
            return request
        digest = hashlib.sha256(ascii(request).encode()).digest()
        self._repeats[digest] += 1
        # Some servers take only a signed 32-bit seed.
        return replace(request, seed=(int.from_bytes(digest) + self._repeats[digest]) % 2**31)


def require_tasks(kind_of_file: str, found: Sequence[str], unknown: Sequence[str]) -> None:
    """`unknown` are the names in the setting `tasks` that match none of those `found`."""
    if not found:
        advice = "Pass the folder that holds the tasks and their data."
        raise BadInput("no_tasks", f"the prompts hold no {kind_of_file}", advice)
    if unknown:
        problem = f"the folder has no task {', '.join(unknown)}"
        raise BadInput("unknown_task", problem, f"Choose from {', '.join(found)}.")
