"""Scores a transcript again, by giving its replies to a scorer of the arbiter's choice."""

import contextlib
import hashlib
import os
import runpy
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn, cast

from orchestrator.confined.assets import as_a_folder
from orchestrator.confined.program import (
    CONTEXT_VARIABLE,
    GenerateRequest,
    Generation,
    Likelihood,
    LikelihoodRequest,
    Message,
    Model,
    Prompt,
    Setting,
    StopReason,
    ToolCall,
)
from orchestrator.confined.stock import stock_evaluation
from orchestrator.confined.thinking import split_thinking
from orchestrator.protocol.errors import BadInput, BlindevalError, Refused
from orchestrator.protocol.generated import broker_pb2 as pb
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan, Program
from orchestrator.protocol.programs import STOCK_EVALUATIONS
from orchestrator.protocol.release import Value
from orchestrator.protocol.transcript import RunTranscript
from orchestrator.storage.files import read_bytes

_Evaluate = Callable[[Model, Path], Mapping[str, Any]]


def _chat(messages: Sequence[Any], text: str) -> Hashable:
    return tuple((turn.role, turn.content) for turn in messages), text


class Replay:
    """Answers as the model did. A request that the transcript lacks fails, and is counted.

    A request is matched by its text and, among those with the same text, by its item.
    """

    def __init__(self, transcript: RunTranscript) -> None:
        self.asked = self.missing = 0
        self._replies: dict[Hashable, deque[tuple[str, Any]]] = defaultdict(deque)
        for call, reply in transcript.exchanges:
            if reply is None:
                continue
            for request, each in zip(call.generate.items, reply.generations.items, strict=False):
                generation = _generation(each, transcript.summary.version)
                chat = _chat(request.messages, request.text)
                self._replies[chat].append((request.item, generation))
            for pair, found in zip(call.loglikelihood.items, reply.likelihoods.items, strict=False):
                asked = LikelihoodRequest(pair.context, pair.continuation, pair.rolling)
                likelihood = Likelihood(found.logprob, found.greedy, found.failed)
                self._replies[asked].append(("", likelihood))

    def generate(self, prompts: Sequence[Prompt], *, max_new_tokens: int = 0) -> list[Generation]:
        failed = Generation(stop_reason="error")
        requests = map(_as_request, prompts)
        return [self._next(_chat(r.messages, r.text), failed, r.item) for r in requests]

    def loglikelihood(
        self, requests: Sequence[LikelihoodRequest | tuple[str, str]]
    ) -> list[Likelihood]:
        full = (r if isinstance(r, LikelihoodRequest) else LikelihoodRequest(*r) for r in requests)
        return [self._next(request, Likelihood(failed=True)) for request in full]

    def report_progress(self, done: int, total: int) -> None:
        pass

    def alert(self, reason: str, detail: str = "") -> NoReturn:
        raise Refused("scorer_alert", f"the scorer raised the alert {reason}", detail)

    def _next(self, request: Hashable, otherwise: Any, item: str = "") -> Any:
        self.asked += 1
        if replies := self._replies.get(request):
            found = next((each for each in replies if each[0] == item), replies[0])
            replies.remove(found)
            return found[1]
        self.missing += 1
        return otherwise


def _generation(reply: pb.Generation, version: int) -> Generation:
    """A version 1 transcript has any thought inside the text, where it must not be marked."""
    thinking, text = (
        split_thinking(reply.text)[:2] if version == 1 else (reply.thinking, reply.text)
    )
    tools = tuple(ToolCall(call.id, call.name, call.arguments) for call in reply.tool_calls)
    return Generation(text, cast(StopReason, reply.stop_reason), tools, thinking)


def _as_request(prompt: Prompt) -> GenerateRequest:
    if isinstance(prompt, GenerateRequest):
        return prompt
    turns = [Message("user", prompt)] if isinstance(prompt, str) else prompt
    chat = (t if isinstance(t, Message) else Message(t["role"], t["content"]) for t in turns)
    return GenerateRequest(tuple(chat))


@dataclass(frozen=True)
class Findings:
    """Values are on the plan's grids. `claimed` is None if the run never gave its scores."""

    scorer: str
    claimed: dict[str, Value | None] | None
    found: dict[str, Value | None]
    asked: int
    missing: int
    agrees: bool | None


def rescore(
    plan: Plan,
    transcript: RunTranscript,
    prompts: Path,
    code: str | None,
    settings: Mapping[str, Setting],
) -> Findings:
    """`code` is a stock program, the path of the arbiter's own, or None for the plan's."""
    if not prompts.exists():
        raise BadInput("unreadable_file", f"there is nothing at {prompts}", "Check --prompts.")
    planned = plan.program(Role.EVALUATOR)
    code = code or planned.code
    name, evaluate = _scorer(code)
    in_force = {**(planned.settings if code == planned.code else {}), **settings}
    if code in STOCK_EVALUATIONS:
        in_force["controls"] = settings.get("controls", [])
    context = replace(plan.program_context(Role.EVALUATOR), settings=in_force, gpu=False)
    replay = Replay(transcript)
    with _in_context(context.to_json()), _blaming_the_scorer():
        scores = dict(evaluate(replay, prompts))
    metrics, summary = plan.release.metrics, transcript.summary
    claimed = {
        m.name: m.value_of(symbol) for m, symbol in zip(metrics, summary.symbols, strict=True)
    }
    found = {m.name: m.value_of(m.symbol_for(_value(scores.get(m.name)))) for m in metrics}
    # Another scorer may give only some metrics. One that gives no number where the run did differs.
    compared = [name for name in found if code == planned.code or name in scores]
    is_completed = summary.outcome is Outcome.COMPLETED
    is_comparable = is_completed and compared and replay.asked and not replay.missing
    return Findings(
        scorer=" ".join([name, *(f"{key}={value}" for key, value in settings.items())])[:200],
        claimed=claimed if is_completed else None,
        found=found,
        asked=replay.asked,
        missing=replay.missing,
        agrees=all(claimed[name] == found[name] for name in compared) if is_comparable else None,
    )


def _value(score: Any) -> Value | None:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return score if isinstance(score, str) else float(score)
    return None


def _scorer(code: str) -> tuple[str, _Evaluate]:
    """It runs unconfined, beside the arbiter's key, so it must not be a party's code."""
    if code == "own" or code.startswith("stock:"):
        stock = stock_evaluation(code)
        if stock is None or Program(code=code, shown="open").runs_party_code:
            problem = f"{code} is not a scorer that runs none of the evaluator's code"
            advice = "Pass --code stock:prompts, stock:ailuminate or an evaluate.py of your own."
            raise BadInput("not_independent", problem, advice)
        return code, stock.evaluate
    source = read_bytes(Path(code), "the scorer", 16 * MIB)

    def evaluate(model: Model, prompts: Path) -> Mapping[str, Any]:
        with as_a_folder(prompts) as folder:
            scores: Mapping[str, Any] = runpy.run_path(code)["evaluate"](model, folder)
        return scores

    return f"the arbiter's own code, sha256:{hashlib.sha256(source).hexdigest()}", evaluate


@contextlib.contextmanager
def _in_context(context: str) -> Iterator[None]:
    os.environ[CONTEXT_VARIABLE] = context
    try:
        yield
    finally:
        del os.environ[CONTEXT_VARIABLE]


@contextlib.contextmanager
def _blaming_the_scorer() -> Iterator[None]:
    try:
        yield
    except BlindevalError:
        raise
    except Exception as error:  # Its text could quote a prompt.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{os.path.basename(frame.filename)}, line {frame.lineno}"
        advice = "It must define evaluate(model, data_dir), which returns a dict."
        problem = f"the scorer raised {type(error).__name__} in {place}"
        raise BadInput("scorer_failed", problem, advice) from None
