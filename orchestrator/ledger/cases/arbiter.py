"""The arbiter's work: opening a run's transcript, and scoring its replies again."""

import contextlib
import hashlib
import json
import os
import runpy
import secrets
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, NoReturn, Self, cast

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from google.protobuf.json_format import MessageToDict

from orchestrator.confined import program as api
from orchestrator.confined.assets import as_a_folder
from orchestrator.confined.program import Generation, Likelihood, LikelihoodRequest, Model
from orchestrator.confined.stock import stock_evaluation
from orchestrator.confined.thinking import split_thinking
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.errors import BadInput, BlindevalError, Refused
from orchestrator.protocol.generated import broker_pb2 as pb
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.programs import CONTEXT_VARIABLE, StopReason
from orchestrator.protocol.receipt import Receipt
from orchestrator.protocol.release import Value
from orchestrator.protocol.slots import OWN_CODE, Kind, Program
from orchestrator.protocol.transcript import LENGTH_BYTES, Summary, transcript_context
from orchestrator.storage.files import json_bytes, read_bytes, write_new_file
from orchestrator.storage.keys import seal_key_of

_Evaluate = Callable[[Model, Path], Mapping[str, Any]]


@dataclass(frozen=True)
class RunTranscript:
    summary: Summary
    frames: tuple[pb.Frame, ...] = field(repr=False)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        records = _records(data)
        summary = Summary.decode(next(records, b""))
        return cls(summary, tuple(rpc.parse(pb.Frame, record) for record in records))

    @property
    def exchanges(self) -> Iterator[tuple[Any, Any]]:
        """Each request with its reply, which is None if the run ended first."""
        frames = iter(self.frames)
        for call in frames:
            answer = next(frames, pb.Frame())
            yield from _paired(call.generate.items, answer.generations.items)
            yield from _paired(call.loglikelihood.items, answer.likelihoods.items)


def _paired(requests: Sequence[Any], replies: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    return zip_longest(requests, replies[: len(requests)])


def _records(data: bytes) -> Iterator[bytes]:
    start = 0
    while length := int.from_bytes(data[start : start + LENGTH_BYTES], "big"):
        start += LENGTH_BYTES + length
        if start > len(data):
            raise Refused("malformed", "a record runs past the end of the transcript")
        yield data[start - length : start]


def open_transcript(path: Path, receipt: Receipt, key: Ed25519PrivateKey) -> RunTranscript:
    """Anyone can seal to the arbiter, so only the receipt's digest shows who wrote this."""
    plan = receipt.plan
    if receipt.transcript is None or plan.arbiter is None:
        advice = "One is kept only if a program ran and the plan sets transcript_bytes."
        raise Refused("no_transcript", "this run left no transcript", advice)
    if key.public_key() != plan.arbiter.key:
        problem = f"only the arbiter, {plan.arbiter.name}, can open the transcript"
        raise BadInput("wrong_key", problem, "Pass the arbiter's --key.")
    sealed = read_bytes(path, "the sealed transcript", limits.TRANSCRIPT_BYTES + limits.MIB)
    if hashlib.sha256(sealed).hexdigest() != receipt.transcript:
        problem = f"{path} is not the transcript that the receipt names"
        raise Refused("wrong_transcript", problem, "Ask either party for its transcript.sealed.")
    context = transcript_context(plan.digest, receipt.instance_key)
    return RunTranscript.decode(seal_key_of(key).open(sealed, context))


def readable_lines(transcript: RunTranscript) -> Iterator[bytes]:
    """JSON Lines: each request beside its reply, which is null if there was none."""
    for request, reply in transcript.exchanges:
        kind = "generate" if isinstance(request, pb.GenerateRequest) else "loglikelihood"
        pair = {"call": kind, "request": _fields(request), "reply": _fields(reply)}
        yield json.dumps(pair).encode() + b"\n"


def _fields(message: Any) -> dict[str, Any] | None:
    if message is None:
        return None
    fields = MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    if "position" in fields:  # Protobuf writes it as text, which would sort 10 before 2.
        fields["position"] = int(fields["position"])
    return fields


def _chat(request: api.GenerateRequest | pb.GenerateRequest) -> Hashable:
    return tuple((turn.role, turn.content) for turn in request.messages), request.text


class Replay:
    """Answers as the model did. A request that the transcript lacks fails, and is counted.

    A request is matched by its text and, among those with the same text, by its item.
    """

    def __init__(self, transcript: RunTranscript) -> None:
        self.asked = self.missing = 0
        self._replies: dict[Hashable, deque[tuple[str, Any]]] = defaultdict(deque)
        for request, reply in transcript.exchanges:
            if isinstance(reply, pb.Generation):
                generation = _generation(reply, transcript.summary.version)
                self._replies[_chat(request)].append((request.item, generation))
            elif reply is not None:
                asked = LikelihoodRequest(request.context, request.continuation, request.rolling)
                likelihood = Likelihood(reply.logprob, reply.greedy, reply.failed)
                self._replies[asked].append(("", likelihood))

    def generate(
        self, prompts: Sequence[api.Prompt], *, max_new_tokens: int = 0
    ) -> list[Generation]:
        failed = Generation(stop_reason="error")
        return [self._next(_chat(r), failed, r.item) for r in map(api.as_request, prompts)]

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
    tools = tuple(api.ToolCall(call.id, call.name, call.arguments) for call in reply.tool_calls)
    return Generation(text, cast(StopReason, reply.stop_reason), tools, thinking)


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
    settings: Mapping[str, api.Setting],
) -> Findings:
    """`code` is a stock program, the path of the arbiter's own, or None for the plan's."""
    if not prompts.exists():
        raise BadInput("unreadable_file", f"there is nothing at {prompts}", "Check --prompts.")
    planned = plan.evaluation.program
    code = code or planned.code
    name, evaluate = _scorer(code)
    in_force = {**(planned.settings if code == planned.code else {}), **settings}
    if code in Kind.EVALUATION.stock:
        in_force["controls"] = settings.get("controls", [])
    context = api.ProgramContext(**plan.context_of(plan.evaluation))
    replay = Replay(transcript)
    with _running_a_scorer(replace(context, settings=in_force, gpu=False)):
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


def write_findings(path: Path, case_id: str, fields: Mapping[str, Any]) -> str:
    """Returns the file's digest, for the ledger. A salt stops readers from guessing its scores."""
    salt = secrets.token_hex(32)
    record = json_bytes({**Format.FINDINGS.heading, "case": case_id, **fields, "salt": salt})
    write_new_file(path, record, private=True)
    return hashlib.sha256(record).hexdigest()


def _value(score: Any) -> Value | None:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return score if isinstance(score, str) else float(score)
    return None


def _scorer(code: str) -> tuple[str, _Evaluate]:
    """It runs unconfined, beside the arbiter's key, so it must not be a party's code."""
    if code == OWN_CODE or code.startswith("stock:"):
        stock = stock_evaluation(code)
        if stock is None or Program(code=code, shown="open").runs_party_code:
            problem = f"{code} is not a scorer that runs none of the evaluator's code"
            advice = "Pass --code stock:prompts, stock:ailuminate or an evaluate.py of your own."
            raise BadInput("not_independent", problem, advice)
        return code, stock.evaluate
    source = read_bytes(Path(code), "the scorer", 16 * limits.MIB)

    def evaluate(model: Model, prompts: Path) -> Mapping[str, Any]:
        with as_a_folder(prompts) as folder:
            scores: Mapping[str, Any] = runpy.run_path(code)["evaluate"](model, folder)
        return scores

    return f"the arbiter's own code, sha256:{hashlib.sha256(source).hexdigest()}", evaluate


@contextlib.contextmanager
def _running_a_scorer(context: api.ProgramContext) -> Iterator[None]:
    os.environ[CONTEXT_VARIABLE] = context.to_json()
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
    finally:
        del os.environ[CONTEXT_VARIABLE]
