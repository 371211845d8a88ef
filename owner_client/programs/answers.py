"""Finds the answer in what a model wrote: after its thought, and before a stop string."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.confined.program import GenerateRequest, Generation, StopReason
from orchestrator.confined.thinking import channel_calls, split_thinking, thought_starts
from owner_client.programs.transformers.tools import tool_call


@dataclass(frozen=True)
class Answer:
    """`has_thought` holds for an empty thought too. `calls` are those in harmony's channels."""

    thinking: str
    text: str
    calls: list[dict[str, str]]
    has_thought: bool
    is_open: bool
    is_stopped: bool

    @property
    def has_begun(self) -> bool:
        return bool(self.text.strip() or self.calls)


def read_answer(written: str, opened: bool, stops: Sequence[str]) -> Answer:
    """`opened` says that the prompt left the model inside a thought."""
    # A model that was not stopped may have answered, passed a stop and begun to think again.
    for end in [*thought_starts(written), len(written)]:
        thinking, text, is_open = split_thinking(written[:end], opened)
        cut = min((text.find(stop) for stop in stops if stop in text), default=None)
        if cut is not None and text[:cut].strip():
            break
    calls = [{"name": name, "arguments": body} for name, body in channel_calls(written[:end])]
    has_thought = is_open or text != written[:end]
    return Answer(thinking, text[:cut], calls, has_thought, is_open, cut is not None)


def generation(
    request: GenerateRequest, thinking: str, text: str, found: Sequence[Any], reason: StopReason
) -> Generation:
    calls = tuple(tool_call(call, len(request.messages), n) for n, call in enumerate(found))
    if calls:
        return Generation(text.strip(), "tool_calls", calls, thinking)
    return Generation(text, reason, thinking=thinking)
