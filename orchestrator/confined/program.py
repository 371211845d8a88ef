"""What programs exchange through the broker.

A model program defines `load(weights_dir)`, which returns an object with a `generate` method, a
`loglikelihood` method or both. Each takes a list of requests and answers them in order.
An evaluation program defines `evaluate(model, data_dir)`, which returns named numbers or labels.

This module is imported inside the sandbox, so it uses the standard library alone.
"""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Any, NoReturn, Protocol

from orchestrator.protocol.programs import CONTEXT_VARIABLE, StopReason, Thinking

Setting = str | int | bool | list[str]


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that the model proposes. `arguments` is JSON text, which may be malformed."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool on offer. `parameters` is a JSON Schema, as JSON text."""

    name: str
    description: str
    parameters: str


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a chat. `role` is system, user, assistant or tool."""

    role: str
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    thinking: str = ""


@dataclass(frozen=True, slots=True)
class GenerateRequest:
    """A chat to answer or, when `messages` is empty, `text` to continue with no chat template.

    An evaluation program may leave `max_new_tokens` at 0 for the plan's limit; a model program
    always receives a positive number. A temperature of 0 means greedy decoding.

    `item` names the benchmark's item in released replies, and `position` puts those in order. The
    model program is told neither.
    """

    messages: tuple[Message, ...] = ()
    _: KW_ONLY
    text: str = ""
    tools: tuple[Tool, ...] = ()
    max_new_tokens: int = 0
    temperature: float = 0.0
    stop: tuple[str, ...] = ()
    seed: int = 0
    item: str = ""
    position: int = 0


@dataclass(frozen=True, slots=True)
class Generation:
    """One reply. `too_long` and `error` mean that this request got no answer.

    A reasoning model's thought is in `thinking`, and never in `text`.
    """

    text: str = ""
    stop_reason: StopReason = "stop"
    tool_calls: tuple[ToolCall, ...] = ()
    thinking: str = ""

    @property
    def is_unfinished_thought(self) -> bool:
        """The model thought, and never came to an answer or a call."""
        return bool(self.thinking) and not (self.text.strip() or self.tool_calls)


@dataclass(frozen=True, slots=True)
class LikelihoodRequest:
    """Asks how likely `continuation` is after `context`.

    With `rolling`, the context is empty and the text may be longer than the model's window.
    """

    context: str
    continuation: str
    rolling: bool = False


@dataclass(frozen=True, slots=True)
class Likelihood:
    """A summed natural-log probability, and whether greedy decoding gives the continuation."""

    logprob: float = 0.0
    greedy: bool = False
    failed: bool = False


Prompt = str | Sequence[Message | Mapping[str, str]] | GenerateRequest


def as_request(prompt: Prompt) -> GenerateRequest:
    if isinstance(prompt, GenerateRequest):
        return prompt
    turns = [Message("user", prompt)] if isinstance(prompt, str) else prompt
    messages = (
        turn if isinstance(turn, Message) else Message(turn["role"], turn["content"])
        for turn in turns
    )
    return GenerateRequest(tuple(messages))


class Model(Protocol):
    """What `evaluate` receives. Lists of any length are split into the plan's batches."""

    def generate(self, prompts: Sequence[Prompt], *, max_new_tokens: int = 0) -> list[Generation]:
        """Answer each prompt: a user's message, a whole chat or a full request."""

    def loglikelihood(
        self, requests: Sequence[LikelihoodRequest | tuple[str, str]]
    ) -> list[Likelihood]:
        """Score each (context, continuation) pair."""

    def report_progress(self, done: int, total: int) -> None:
        """Move the progress bar, if the plan releases progress."""

    def alert(self, reason: str, detail: str = "") -> NoReturn:
        """Stop both programs, withhold the scores and open a case.

        `reason` is weak_grader, grader_gamed, contamination, wrong_artefact, hostile_program or
        other. Only a rehearsal and the arbiter's transcript show `detail`.
        """


@dataclass(frozen=True)
class ProgramContext:
    """The public parts of the plan that concern one program."""

    settings: dict[str, Setting] = field(default_factory=dict)
    metrics: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=lambda: ["generate", "loglikelihood"])
    context_tokens: int = 2048
    max_new_tokens: int = 256
    max_batch: int = 256
    gpu: bool = False
    memory_mib: int = 16_384
    thinking: Thinking = "auto"
    # A thought's own budget, as far as the context has room. With 0, it shares max_new_tokens.
    thinking_tokens: int = 0
    max_calls: int = 1_000_000
    request_mib: int = 1024
    response_mib: int = 1024
    run_seconds: int = 14_400
    responses_bytes: int = 0

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def current(cls) -> "ProgramContext":
        """The running program's context, or the defaults when it is run outside the sandbox."""
        fields: dict[str, Any] = json.loads(os.environ.get(CONTEXT_VARIABLE, "{}"))
        return cls(**fields)
