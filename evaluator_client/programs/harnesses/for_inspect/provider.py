"""The tested model as Inspect sees it, and the rule that it never grades."""

import asyncio
import functools
from collections import defaultdict
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from inspect_ai import Task
from inspect_ai.log._samples import ActiveSample, sample_active
from inspect_ai.model import (
    ChatMessage,
    GenerateConfig,
    ModelAPI,
    ModelInfo,
    ModelOutput,
    get_model,
    modelapi,
    set_model_info,
)
from inspect_ai.model import Model as InspectModel
from inspect_ai.scorer import Scorer
from inspect_ai.tool import ToolChoice, ToolInfo

from evaluator_client.programs.harnesses.for_inspect.batcher import Batcher
from evaluator_client.programs.harnesses.for_inspect.chats import to_choice, to_request
from evaluator_client.programs.harnesses.harness import Assignment
from evaluator_client.programs.harnesses.requests import Seeds, require_room
from evaluator_client.programs.harnesses.results import trouble_with
from orchestrator.confined.program import GenerateRequest, Generation
from orchestrator.protocol.errors import BadInput

_TESTED, _NO_GRADER, _STAND_IN = "tested", "no-grader", "stand-in"
_BYTES_PER_TOKEN = 4

# A sample's id and its epoch.
SampleKey = tuple[int | str, int]

_is_scoring = ContextVar("is_scoring", default=False)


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
    """Makes the models of one run. Inspect turns a refusal into a sample's error; this keeps it."""

    def __init__(self, assignment: Assignment) -> None:
        self.context = assignment.context
        self.refusals: list[BadInput] = []
        # Of the task that is running: what was wrong with each sample's last reply, if anything,
        # and in a dry run what it asked.
        self.troubles: dict[SampleKey, str | None] = {}
        self.asked: dict[SampleKey, list[GenerateRequest]] = defaultdict(list)
        self._positions: dict[int | str, int] = {}
        self._earlier_samples = 0
        self._is_dry = assignment.is_dry
        self._batcher = Batcher(assignment.model, self.context.max_batch)
        self._seeds = Seeds()
        modelapi(name="blindeval")(self._api_type())
        set_model_info(
            f"blindeval/{_TESTED}", ModelInfo(context_length=self.context.context_tokens)
        )
        self.tested = self._model(_TESTED)
        self.no_grader = self._model(_NO_GRADER)
        self.stand_in = self._model(_STAND_IN)

    def begin(self, task: Task) -> None:
        self.troubles.clear()
        self.asked.clear()
        self._positions = {
            number if sample.id is None else sample.id: self._earlier_samples + number
            for number, sample in enumerate(task.dataset, 1)
        }
        self._earlier_samples += len(task.dataset)

    def _model(self, name: str) -> InspectModel:
        return get_model(f"blindeval/{name}", memoize=False)

    def _api_type(self) -> type[ModelAPI]:
        # Inspect writes a model's arguments to its log, so the provider cannot be one of them.
        return type("BrokeredAPI", (_BrokeredAPI,), {"provider": self})

    async def answer(
        self,
        name: str,
        chat: list[ChatMessage],
        tools: list[ToolInfo],
        choice: ToolChoice,
        config: GenerateConfig,
    ) -> ModelOutput:
        if name == _STAND_IN:
            return ModelOutput.from_content(name, "GRADE: I")
        try:
            _require_no_grading(name)
            request = to_request(chat, tools, choice, config)
            require_room(self.context, request.max_new_tokens)
        except BadInput as refusal:
            self.refusals.append(refusal)
            raise
        requests = [self._seeded(request, config, n) for n in range(config.num_choices or 1)]
        replies = await self._ask(requests, sample_active())
        if any(reply.stop_reason == "error" for reply in replies):
            raise ModelFailed
        return ModelOutput(model=name, choices=[to_choice(reply, tools) for reply in replies])

    async def _ask(
        self, requests: list[GenerateRequest], active: ActiveSample | None
    ) -> list[Generation]:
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
        return await self.provider.answer(self.model_name, input, tools, tool_choice, config)

    async def count_text_tokens(self, text: str) -> int:
        """An estimate: the tokenizer is the owner's secret, and Inspect's own is a download."""
        return -(-len(text.encode(errors="replace")) // _BYTES_PER_TOKEN)

    def max_connections(self) -> int:
        return self.provider.context.max_batch
