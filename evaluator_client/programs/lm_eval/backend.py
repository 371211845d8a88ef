"""The tested model as lm-eval sees it. A request holds the gold answer; only its `args` cross."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from lm_eval.api.instance import Instance
from lm_eval.api.model import LM
from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text

from evaluator_client.benchmark.workload import Workload
from evaluator_client.harness.adapter import Assignment
from evaluator_client.harness.results import NO_ANSWER, trouble_with
from evaluator_client.harness.rules import (
    Seeds,
    not_carried,
    require_call,
    require_no_effect,
    require_room,
)
from evaluator_client.programs.lm_eval import Settings
from evaluator_client.programs.lm_eval.tally import Tally
from orchestrator.confined.program import (
    GenerateRequest,
    Generation,
    Likelihood,
    LikelihoodRequest,
    Message,
)

_Request = TypeVar("_Request", GenerateRequest, LikelihoodRequest)
_Reply = TypeVar("_Reply")

_NO_TEMPLATE = "Run this task with apply_chat_template = false."


class BrokeredLM(LM):  # type: ignore[misc]
    tokenizer_name = "blindeval"

    def __init__(self, assignment: Assignment[Settings]) -> None:
        super().__init__()
        self.tasks: list[Any] = []
        self.tallies: dict[str, Tally] = {}
        self._earlier_documents: dict[str, int] = {}
        self._model = assignment.model
        self._context = assignment.context
        self._is_dry = assignment.is_dry
        self._uses_chat = assignment.settings.apply_chat_template
        self._chats: dict[str, tuple[Message, ...]] = {}
        self._seeds = Seeds()
        self._done = 0

    def add(self, name: str, task: Any) -> None:
        self._earlier_documents[name] = sum(len(each.eval_docs) for each in self.tasks)
        self.tallies[name] = Tally(task, self._is_dry)
        self.tasks.append(task)

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        """The template is the owner's, so this gives lm-eval a text that stands for the chat."""
        if not add_generation_prompt:
            raise not_carried("a reply that is already begun (gen_prefix)", _NO_TEMPLATE)
        text = json.dumps(chat_history)
        self._chats[text] = tuple(Message(turn["role"], turn["content"]) for turn in chat_history)
        return text

    def generate_until(self, requests: list[Instance]) -> list[str]:
        require_call(self._context, "generate")
        asked = [
            # The seed is made first: the model sees it, and must learn nothing of the document.
            replace(
                self._seeds.seeded(self._generation(*request.args)),
                item=f"{request.task_name}/{request.doc_id}",
                position=self._earlier_documents[request.task_name] + request.doc_id + 1,
            )
            for request in requests
        ]
        replies = self._in_batches(self._model.generate, asked)
        return list(map(self._answer, requests, asked, replies))

    def loglikelihood(self, requests: list[Instance]) -> list[tuple[float, bool]]:
        if self._uses_chat:
            raise not_carried("log-likelihoods under a chat template", _NO_TEMPLATE)
        return [(reply.logprob, reply.greedy) for reply in self._score(requests)]

    def loglikelihood_rolling(self, requests: list[Instance]) -> list[float]:
        return [reply.logprob for reply in self._score(requests)]

    def forecast(self, task: Any, work: Workload) -> None:
        """Adds the requests that a task has built."""
        for request in task.instances:
            place = f"document {request.doc_id + 1} of the task {task.task_name}"
            writes = request.request_type == "generate_until"
            asked = self._generation(*request.args) if writes else _likelihood(request)
            work.add(asked, place, times=request.repeats)

    def _answer(self, request: Instance, asked: GenerateRequest, reply: Generation) -> str:
        """As in lm-eval's own back ends, stop strings apply to what follows the thought."""
        whole = reply.text.lstrip() if reply.thinking else reply.text
        text: str = postprocess_generated_text(whole, list(asked.stop), None)
        if text != whole and reply.stop_reason not in ("error", "too_long"):
            reply = Generation(text)
        trouble, tally = trouble_with(reply), self.tallies[request.task_name]
        tally.troubles[request.doc_id].append(trouble)
        if self._is_dry and request.doc_id % 2 == 0:  # to see what a right answer scores
            return str(tally.task.doc_to_target(request.doc))
        return "" if trouble in NO_ANSWER else text

    def _generation(self, context: str, given: dict[str, Any]) -> GenerateRequest:
        options = dict(normalize_gen_kwargs(given))
        samples = options.pop("do_sample")
        temperature = float(options.pop("temperature", 1.0 if samples else 0.0))
        stop, room = options.pop("until"), options.pop("max_gen_toks")
        require_no_effect(options, temperature)
        require_room(self._context, room)
        if self._uses_chat and context not in self._chats:
            raise not_carried("a chat that is edited after its template", _NO_TEMPLATE)
        return GenerateRequest(
            messages=self._chats[context] if self._uses_chat else (),
            text="" if self._uses_chat else context,
            max_new_tokens=room,
            temperature=temperature,
            stop=tuple(filter(None, stop)),
        )

    def _score(self, requests: list[Instance]) -> list[Likelihood]:
        require_call(self._context, "loglikelihood")
        replies = self._in_batches(self._model.loglikelihood, list(map(_likelihood, requests)))
        for n, (request, reply) in enumerate(zip(requests, replies, strict=True)):
            has_failed = reply.failed or not math.isfinite(reply.logprob)
            troubles = self.tallies[request.task_name].troubles[request.doc_id]
            troubles.append("errors" if has_failed else None)
            if has_failed:
                replies[n] = Likelihood(failed=True)
        return replies

    def _in_batches(
        self, call: Callable[[Sequence[_Request]], list[_Reply]], asked: list[_Request]
    ) -> list[_Reply]:
        # Many tasks always list the right option first or last. Sorting hides which it is.
        order = sorted(range(len(asked)), key=lambda n: repr(asked[n]))
        total = sum(each.repeats for task in self.tasks for each in task.instances)
        replies: dict[int, _Reply] = {}
        for start in range(0, len(order), self._context.max_batch):
            batch = order[start : start + self._context.max_batch]
            replies.update(zip(batch, call([asked[n] for n in batch]), strict=True))
            self._done += len(batch)
            self._model.report_progress(self._done, total)
        return [replies[n] for n in range(len(asked))]


def _likelihood(request: Instance) -> LikelihoodRequest:
    if request.request_type == "loglikelihood_rolling":
        return LikelihoodRequest("", request.args[0], rolling=True)
    return LikelihoodRequest(*request.args)
