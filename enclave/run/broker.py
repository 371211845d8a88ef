"""The only path between the two programs. It checks each frame and counts it against the plan."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator
from typing import get_args

from enclave.run.channel import Channel, ChannelBroken, FrameTooLarge, MalformedFrame
from enclave.run.gate import Ending, ProgramFault, Responses, over_budget
from orchestrator.protocol.generated import broker_pb2 as pb
from orchestrator.protocol.limits import ALERT_DETAIL_CHARACTERS, MIB
from orchestrator.protocol.outcomes import (
    CHOSEN_REASONS,
    CRASHES,
    FAILED,
    LOAD_CRASHES,
    Cause,
    Outcome,
    Reason,
)
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.programs import StopReason
from orchestrator.protocol.release import Value
from orchestrator.protocol.slots import Kind
from orchestrator.protocol.transcript import WITHHELD_THOUGHT, Recorder

_REPLY_KINDS = {"generate": "generations", "loglikelihood": "likelihoods"}
_CHAT_ROLES = {"system", "user", "assistant", "tool"}
_STOP_REASONS = set(get_args(StopReason))


class Broker:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._channels: dict[Kind, Channel] = {}
        self._spent: Counter[Cause] = Counter()
        self._limits = {
            Cause.CALLS: plan.budgets.calls,
            Cause.REQUEST_MIB: plan.budgets.request_mib * MIB,
            Cause.RESPONSE_MIB: plan.budgets.response_mib * MIB,
        }
        self._responses = Responses(plan.release)
        self.recorder = Recorder(plan.alerts.transcript_bytes)
        self.progress = 0

    def await_model(self, model: Channel) -> None:
        """Return once the model has loaded, or raise `ProgramFault`."""
        self._channels[Kind.MODEL] = model
        with self._blaming(Kind.MODEL):
            if not self._receive(Kind.MODEL).HasField("ready"):
                raise MalformedFrame("it spoke before it had loaded")

    def serve(self, evaluation: Channel) -> Ending:
        """Relay calls until the evaluation program gives its scores, or raise `ProgramFault`."""
        self._channels[Kind.EVALUATION] = evaluation
        with self._blaming(Kind.EVALUATION):
            while not (frame := self._receive(Kind.EVALUATION)).HasField("scores"):
                if frame.HasField("progress"):
                    self._note_progress(frame.progress)
                elif frame.HasField("alert"):
                    raise _alerted(frame.alert)
                else:
                    evaluation.send(self._relay(frame))
        scores = {score.name: _value(score) for score in frame.scores.items}
        return Ending(Outcome.COMPLETED, scores=scores, response_lines=self._responses.lines())

    @contextlib.contextmanager
    def _blaming(self, kind: Kind) -> Iterator[None]:
        try:
            yield
        except MalformedFrame as error:
            alert = Reason.MALFORMED_FRAME
            raise ProgramFault(FAILED[kind], str(error), alert, Cause.BAD_REPLY) from None
        except ChannelBroken:
            raise self._crash(kind) from None

    def _crash(self, kind: Kind, reported: str = "") -> ProgramFault:
        causes = CRASHES[kind] if Kind.EVALUATION in self._channels else LOAD_CRASHES
        cause = Cause(reported) if reported in causes else causes[0]
        return ProgramFault(FAILED[kind], "it exited or raised an exception", None, cause)

    def _receive(self, kind: Kind) -> pb.Frame:
        """Every frame counts as it was sent, whatever its kind and however it was padded."""
        channel = self._channels[kind]
        budget = Cause.RESPONSE_MIB if kind is Kind.MODEL else Cause.REQUEST_MIB
        try:
            frame = channel.receive(self._limits[budget])
        except FrameTooLarge as error:
            raise over_budget(kind, budget, str(error)) from None
        self._spend(kind, budget, channel.last_length)
        if frame.HasField("failure"):
            raise self._crash(kind, frame.failure.cause)
        return frame

    def _relay(self, call: pb.Frame) -> pb.Frame:
        method = call.WhichOneof("kind")
        if method is None or method not in self._plan.interface.calls:
            raise MalformedFrame("it made a call that the plan's interface does not offer")
        count = len(getattr(call, method).items)
        if not 0 < count <= self._plan.interface.max_batch:
            raise over_budget(Kind.EVALUATION, Cause.MAX_BATCH, "a batch was empty or too large")
        self._spend(Kind.EVALUATION, Cause.CALLS, count)
        requests = call.generate.items[:]
        for request in requests:
            self._fit_to_interface(request)
        self._record(call)
        releases_replies = self._plan.release.responses_bytes > 0
        places = [(each.position, each.item) for each in requests] if releases_replies else []
        for request in requests:
            # An item's name could tell the model its group, or which public question it is.
            request.position, request.item = 0, ""
        with self._blaming(Kind.MODEL):
            self._channels[Kind.MODEL].send(call)
            reply = self._receive(Kind.MODEL)
            self._record(reply)
            if len(getattr(reply, _REPLY_KINDS[method]).items) != count:
                raise MalformedFrame("it did not give exactly one reply to each request")
            if any(each.stop_reason not in _STOP_REASONS for each in reply.generations.items):
                raise MalformedFrame("it gave an unknown stop reason")
        self._responses.keep(places, reply.generations)
        for likelihood in reply.likelihoods.items:
            # NaN would break the evaluation program's arithmetic, and that program would be blamed.
            if math.isnan(likelihood.logprob) or likelihood.logprob == math.inf:
                likelihood.CopyFrom(pb.Likelihood(failed=True))
        return reply

    def _fit_to_interface(self, request: pb.GenerateRequest) -> None:
        """Refuse a bad request here, so that the model program is not blamed for it."""
        if any(message.role not in _CHAT_ROLES for message in request.messages):
            raise MalformedFrame("a message's role is not system, user, assistant or tool")
        if not (math.isfinite(request.temperature) and request.temperature >= 0):
            raise MalformedFrame("a temperature is negative or not a number")
        limit = self._plan.interface.max_new_tokens
        request.max_new_tokens = min(request.max_new_tokens or limit, limit)

    def _spend(self, kind: Kind, budget: Cause, amount: int) -> None:
        self._spent[budget] += amount
        if self._spent[budget] > self._limits[budget]:
            raise over_budget(kind, budget)

    def _note_progress(self, report: pb.Progress) -> None:
        steps = self._plan.release.progress_steps
        # The bit count assumes progress that never falls and never passes the last step.
        self.progress = max(self.progress, min(steps, steps * report.done // max(report.total, 1)))

    def _record(self, frame: pb.Frame) -> None:
        if self.recorder.complete:
            released = "arbiter" in self._plan.release.thinking_to
            self.recorder.keep(frame if released else _without_thinking(frame))


def _without_thinking(frame: pb.Frame) -> pb.Frame:
    """That there was a thought stays, so that the arbiter counts unfinished ones as the run did."""
    copy = pb.Frame()
    copy.CopyFrom(frame)
    turns = [turn for request in copy.generate.items for turn in request.messages]
    thinkers: list[pb.ChatMessage | pb.Generation] = [*turns, *copy.generations.items]
    for each in thinkers:
        each.thinking = each.thinking and WITHHELD_THOUGHT
    return copy


def _alerted(alert: pb.Alert) -> Exception:
    if alert.reason not in CHOSEN_REASONS:
        return MalformedFrame(f"an alert's reason is not one of {', '.join(CHOSEN_REASONS)}")
    return ProgramFault(Outcome.HELD, alert.detail[:ALERT_DETAIL_CHARACTERS], Reason(alert.reason))


def _value(score: pb.Score) -> Value | None:
    if score.HasField("number"):
        return score.number
    return score.label if score.HasField("label") else None
