"""The tested model as Inspect sees it, and the rule that it never grades.

Chats are converted both ways here. A message's metadata never crosses to the model.
"""

import asyncio
import functools
import json
from collections import defaultdict
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from inspect_ai import Task
from inspect_ai.log._samples import sample_active
from inspect_ai.model import (
    ChatCompletionChoice,
    ChatMessage,
    ChatMessageAssistant,
    ChatMessageTool,
    Content,
    ContentReasoning,
    ContentText,
    GenerateConfig,
    ModelAPI,
    ModelInfo,
    ModelOutput,
    StopReason,
    get_model,
    modelapi,
    set_model_info,
)
from inspect_ai.model._call_tools import parse_tool_call
from inspect_ai.scorer import Scorer
from inspect_ai.tool import ToolChoice, ToolInfo

from evaluator_client.harness.adapter import Assignment, StandIn
from evaluator_client.harness.results import trouble_with
from evaluator_client.harness.rules import Seeds, not_carried, require_no_effect, require_room
from orchestrator.confined.program import (
    GenerateRequest,
    Generation,
    Message,
    Model,
    Tool,
    ToolCall,
)
from orchestrator.protocol.errors import BadInput

_TESTED, _NO_GRADER, _STAND_IN = "tested", "no-grader", "stand-in"
_BYTES_PER_TOKEN = 4

# A sample's id and its epoch.
SampleKey = tuple[int | str, int]

_is_scoring = ContextVar("is_scoring", default=False)

_QUIET_SECONDS = 0.05

_CARRIED = {"max_tokens", "temperature", "stop_seqs", "seed", "num_choices"}
# Inspect applies these itself, or they concern a connection that is not there.
_NOT_FOR_THE_MODEL = set(
    """
    system_message max_tool_output reasoning_history fail_on_refusal cache cache_prompt batch
    internal_tools max_connections adaptive_connections max_retries timeout attempt_timeout
    stream_idle_timeout
    """.split()
)
_STOP_REASONS: dict[str, StopReason] = {
    "stop": "stop",
    "length": "max_tokens",
    "tool_calls": "tool_calls",
    "too_long": "model_length",
}


class ModelFailed(Exception):
    """The model program could not answer. Inspect records it as the sample's error."""


def kept_from_the_model(scorer: Scorer) -> Scorer:
    """A scorer knows the gold answer, so nothing that it starts may reach the tested model."""

    @functools.wraps(scorer)  # which carries over the name and metrics that Inspect registered
    async def score(*arguments: Any, **named: Any) -> Any:
        token = _is_scoring.set(True)
        try:
            return await scorer(*arguments, **named)
        finally:
            _is_scoring.reset(token)

    return score


class Provider:
    """Makes the models of one run. It keeps refusals, which Inspect turns into samples' errors."""

    def __init__(self, assignment: Assignment[Any]) -> None:
        self.context = assignment.context
        self.refusals: list[BadInput] = []
        # Of the task that is running: what was wrong with each sample's last reply, if anything,
        # and in a dry run what it asked.
        self.troubles: dict[SampleKey, str | None] = {}
        self.asked: dict[SampleKey, list[GenerateRequest]] = defaultdict(list)
        self._positions: dict[int | str, int] = {}
        self._earlier_samples = 0
        self._is_dry = assignment.is_dry
        self._batcher = _Batcher(assignment.model, self.context.max_batch)
        self._seeds = Seeds()
        # Inspect writes a model's arguments to its log, so the provider cannot be one of them.
        modelapi(name="blindeval")(type("BrokeredAPI", (_BrokeredAPI,), {"provider": self}))
        info = ModelInfo(context_length=self.context.context_tokens)
        set_model_info(f"blindeval/{_TESTED}", info)
        self.tested = get_model(f"blindeval/{_TESTED}", memoize=False)
        self.no_grader = get_model(f"blindeval/{_NO_GRADER}", memoize=False)
        self.stand_in = get_model(f"blindeval/{_STAND_IN}", memoize=False)

    def begin(self, task: Task) -> None:
        self.troubles.clear()
        self.asked.clear()
        self._positions = {
            number if sample.id is None else sample.id: self._earlier_samples + number
            for number, sample in enumerate(task.dataset, 1)
        }
        self._earlier_samples += len(task.dataset)

    async def ask(self, request: GenerateRequest, config: GenerateConfig) -> list[Generation]:
        """One reply for each choice. It notes what was wrong with them, for the active sample."""
        requests = [self._seeded(request, config, n) for n in range(config.num_choices or 1)]
        active = sample_active()
        if active is None or active.sample.id is None:
            return await asyncio.gather(*map(self._batcher.ask, requests))
        key, position = (active.sample.id, active.epoch), self._positions.get(active.sample.id, 0)
        item = f"{active.task}/{active.sample.id}" + f"/epoch {active.epoch}" * (active.epoch > 1)
        # The seeds are made first: the model sees them, and must learn nothing of the item.
        requests = [replace(each, item=item, position=position) for each in requests]
        self.troubles.setdefault(key, "blank")  # A sample can run out of time while it waits.
        replies = await asyncio.gather(*map(self._batcher.ask, requests))
        if self._is_dry:
            self.asked[key] += requests
            if position % 2 and active.sample.target:  # to see what a right answer scores
                target = active.sample.target
                gold = target if isinstance(target, str) else target[0]
                replies = [replace(each, text=f"ANSWER: {gold}") for each in replies]
        failed = [reply for reply in replies if reply.stop_reason == "error"]
        if self.troubles[key] != "errors":  # which another of the sample's calls may have met
            self.troubles[key] = trouble_with((failed or replies)[0])
        return replies

    def _seeded(self, request: GenerateRequest, config: GenerateConfig, n: int) -> GenerateRequest:
        if config.seed is None:
            return self._seeds.seeded(request)
        return replace(request, seed=(request.seed + n) % 2**64)


def _require_no_grading(name: str) -> None:
    if name != _TESTED or _is_scoring.get():
        raise BadInput(
            "self_grading",
            "a task would have the tested model grade itself, which shows it the gold answer",
            'Put a grader in the tasks\' folder, set model_roles = ["grader=ITS_FOLDER"], and '
            "have the scorer ask for that role.",
        )


class _BrokeredAPI(ModelAPI):
    provider: Provider

    def __init__(self, model_name: str, **options: Any) -> None:
        super().__init__(model_name)

    async def generate(
        self,
        input: list[ChatMessage],
        tools: list[ToolInfo],
        tool_choice: ToolChoice,
        config: GenerateConfig,
    ) -> ModelOutput:
        name = self.model_name
        if name == _STAND_IN:
            return ModelOutput.from_content(name, "GRADE: I")
        try:
            _require_no_grading(name)
            request = _to_request(input, tools, tool_choice, config)
            require_room(self.provider.context, request.max_new_tokens)
        except BadInput as refusal:
            self.provider.refusals.append(refusal)
            raise
        replies = await self.provider.ask(request, config)
        if any(reply.stop_reason == "error" for reply in replies):
            raise ModelFailed
        return ModelOutput(model=name, choices=[_to_choice(reply, tools) for reply in replies])

    async def count_text_tokens(self, text: str) -> int:
        """An estimate: the tokenizer is the owner's secret, and Inspect's own is a download."""
        return -(-len(text.encode(errors="replace")) // _BYTES_PER_TOKEN)

    def max_connections(self) -> int:
        return self.provider.context.max_batch


class _Batcher:
    """Gathers the requests of concurrent samples into the broker's batches."""

    def __init__(self, model: Model | StandIn, max_batch: int) -> None:
        self._model = model
        self._max_batch = max_batch
        self._waiting: list[tuple[GenerateRequest, asyncio.Future[Generation]]] = []
        self._sender: asyncio.Task[None] | None = None

    def ask(self, request: GenerateRequest) -> asyncio.Future[Generation]:
        reply: asyncio.Future[Generation] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, reply))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())
        return reply

    async def _send_all(self) -> None:
        while self._waiting:
            seen = 0
            while seen < len(self._waiting) < self._max_batch:  # until it is full, or none comes
                seen = len(self._waiting)
                await asyncio.sleep(_QUIET_SECONDS)
            batch = self._waiting[: self._max_batch]
            del self._waiting[: self._max_batch]
            await self._send([(request, reply) for request, reply in batch if not reply.done()])

    async def _send(self, batch: list[tuple[GenerateRequest, asyncio.Future[Generation]]]) -> None:
        try:
            answers = await asyncio.to_thread(self._model.generate, [each for each, _ in batch])
        except Exception as error:  # Every sample that waits must hear of it, or it would hang.
            for _, reply in batch:
                if not reply.done():
                    reply.set_exception(error)
            return
        for (_, reply), answer in zip(batch, answers, strict=True):
            if not reply.done():  # A sample that ran out of time has stopped waiting.
                reply.set_result(answer)


def _to_request(
    chat: list[ChatMessage], tools: list[ToolInfo], choice: ToolChoice, config: GenerateConfig
) -> GenerateRequest:
    temperature = config.temperature or 0.0
    require_no_effect(config.model_dump(exclude=_CARRIED | _NOT_FOR_THE_MODEL), temperature)
    if tools and choice not in ("auto", "none"):
        raise not_carried("a forced tool choice")
    return GenerateRequest(
        messages=tuple(map(to_message, chat)),
        tools=tuple(map(_to_tool, tools)) if choice == "auto" else (),
        max_new_tokens=config.max_tokens or 0,
        temperature=temperature,
        stop=tuple(config.stop_seqs or ()),
        seed=(config.seed or 0) % 2**64,
    )


def to_message(message: ChatMessage) -> Message:
    parts = (
        [ContentText(text=message.content)] if isinstance(message.content, str) else message.content
    )
    thoughts = [part for part in parts if isinstance(part, ContentReasoning)]
    text = "\n".join(_as_text(part) for part in parts if not isinstance(part, ContentReasoning))
    if isinstance(message, ChatMessageTool):
        text = f"Error: {message.error.message}" if message.error else text
        return Message("tool", text, tool_call_id=message.tool_call_id or "")
    proposed = message.tool_calls if isinstance(message, ChatMessageAssistant) else None
    calls = (ToolCall(c.id, c.function, json.dumps(c.arguments)) for c in proposed or ())
    thinking = "\n".join(thought.reasoning for thought in thoughts if not thought.redacted)
    return Message(message.role, text, tuple(calls), thinking=thinking)


def _to_choice(reply: Generation, tools: list[ToolInfo]) -> ChatCompletionChoice:
    content: str | list[Content] = reply.text
    if reply.thinking:  # which Inspect leaves out of the completion that a scorer reads
        content = [ContentReasoning(reasoning=reply.thinking), ContentText(text=reply.text)]
    calls = [parse_tool_call(c.id, c.name, c.arguments, tools) for c in reply.tool_calls]
    message = ChatMessageAssistant(content=content, tool_calls=calls or None, source="generate")
    return ChatCompletionChoice(message=message, stop_reason=_STOP_REASONS[reply.stop_reason])


def _as_text(part: Content) -> str:
    if isinstance(part, ContentText):
        return part.text
    raise not_carried(f"{part.type} content")


def _to_tool(tool: ToolInfo) -> Tool:
    return Tool(tool.name, tool.description, tool.parameters.model_dump_json(exclude_none=True))
