"""The only path between the two programs. It checks each frame and counts it against the plan."""

import contextlib
import math
from collections.abc import Iterator
from typing import get_args

from enclave.run.channel import Channel, ChannelBroken, FrameTooLarge, MalformedFrame
from enclave.run.responses import Responses
from orchestrator.confined.program import StopReason
from orchestrator.protocol.generated import broker_pb2 as pb
from orchestrator.protocol.limits import ALERT_DETAIL_CHARACTERS, MIB
from orchestrator.protocol.outcomes import (
    CHOSEN_REASONS,
    CRASHES,
    FAILED,
    LOAD_CRASHES,
    OVER_BUDGET,
    Cause,
    Outcome,
    Reason,
)
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.release import Value
from orchestrator.protocol.transcript import WITHHELD_THOUGHT, Recorder

_REPLY_KINDS = {"generate": "generations", "loglikelihood": "likelihoods"}
_CHAT_ROLES = {"system", "user", "assistant", "tool"}
_STOP_REASONS = set(get_args(StopReason))


class ProgramFault(Exception):
    """`cause` is for a rehearsal or the arbiter, and `diagnosis` for the program's own party.

    A plain crash has no `alert`.
    """

    def __init__(
        self,
        outcome: Outcome,
        cause: str,
        alert: Reason | None = None,
        diagnosis: Cause | None = None,
    ) -> None:
        super().__init__(outcome, cause)
        self.outcome = outcome
        self.cause = cause
        self.alert = alert
        self.diagnosis = diagnosis


def over_budget(role: Role, budget: str, detail: str = "") -> ProgramFault:
    cause = f"it went over the plan's {budget}{detail and ': '}{detail}"
    return ProgramFault(OVER_BUDGET[role], cause, Reason.BROKEN_BUDGET, Cause(budget))


class Broker:
    def __init__(self, plan: Plan, model: Channel, recorder: Recorder) -> None:
        self._plan = plan
        self._recorder = recorder
        self._channels = {Role.OWNER: model}
        self.model_is_ready = False
        self._left = {
            "calls": plan.budgets.calls,
            "request_mib": plan.budgets.request_mib * MIB,
            "response_mib": plan.budgets.response_mib * MIB,
        }
        self._responses = Responses(plan.release)
        self.progress = 0

    @property
    def response_lines(self) -> bytes:
        return self._responses.lines()

    def await_model(self) -> None:
        """Return once the model has loaded, or raise `ProgramFault`."""
        with self._blaming(Role.OWNER):
            if not self._receive(Role.OWNER).HasField("ready"):
                raise MalformedFrame("it spoke before it had loaded")
        self.model_is_ready = True

    def serve(self, evaluation: Channel) -> dict[str, Value | None]:
        """Relay calls until the evaluation program gives its scores, or raise `ProgramFault`."""
        self._channels[Role.EVALUATOR] = evaluation
        with self._blaming(Role.EVALUATOR):
            while not (frame := self._receive(Role.EVALUATOR)).HasField("scores"):
                if frame.HasField("progress"):
                    self._note_progress(frame.progress)
                elif frame.HasField("alert"):
                    raise _alerted(frame.alert)
                else:
                    evaluation.send(self._relay(frame))
        return {score.name: _value(score) for score in frame.scores.items}

    @contextlib.contextmanager
    def _blaming(self, role: Role) -> Iterator[None]:
        try:
            yield
        except MalformedFrame as error:
            alert = Reason.MALFORMED_FRAME
            raise ProgramFault(FAILED[role], str(error), alert, Cause.BAD_REPLY) from None
        except ChannelBroken:
            raise self._crash(role) from None

    def _crash(self, role: Role, reported: str = "") -> ProgramFault:
        causes = CRASHES[role] if self.model_is_ready else LOAD_CRASHES
        diagnosis = Cause(reported) if reported in causes else causes[0]
        return ProgramFault(FAILED[role], "it exited or raised an exception", None, diagnosis)

    def _receive(self, role: Role) -> pb.Frame:
        """Every frame counts as it was sent, whatever its kind and however it was padded."""
        channel = self._channels[role]
        budget = "response_mib" if role is Role.OWNER else "request_mib"
        try:
            frame = channel.receive(getattr(self._plan.budgets, budget) * MIB)
        except FrameTooLarge as error:
            raise over_budget(role, budget, str(error)) from None
        self._spend(role, budget, channel.last_length)
        if frame.HasField("failure"):
            raise self._crash(role, frame.failure.cause)
        return frame

    def _relay(self, call: pb.Frame) -> pb.Frame:
        kind = call.WhichOneof("kind")
        if kind is None or kind not in self._plan.interface.calls:
            raise MalformedFrame("it made a call that the plan's interface does not offer")
        count = len(getattr(call, kind).items)
        if not 0 < count <= self._plan.interface.max_batch:
            raise over_budget(Role.EVALUATOR, "max_batch", "a batch was empty or too large")
        self._spend(Role.EVALUATOR, "calls", count)
        for request in call.generate.items:
            self._fit_to_interface(request)
        self._record(call)
        places = [_take_place(request) for request in call.generate.items]
        with self._blaming(Role.OWNER):
            self._channels[Role.OWNER].send(call)
            reply = self._receive(Role.OWNER)
            self._record(reply)
            if len(getattr(reply, _REPLY_KINDS[kind]).items) != count:
                raise MalformedFrame("it did not give exactly one reply to each request")
            if any(each.stop_reason not in _STOP_REASONS for each in reply.generations.items):
                raise MalformedFrame("it gave an unknown stop reason")
        if self._plan.release.responses_bytes:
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

    def _spend(self, role: Role, budget: str, amount: int) -> None:
        self._left[budget] -= amount
        if self._left[budget] < 0:
            raise over_budget(role, budget)

    def _note_progress(self, report: pb.Progress) -> None:
        steps = self._plan.release.progress_steps
        # The capacity is counted for progress that never falls and never passes the last step.
        self.progress = max(self.progress, min(steps, steps * report.done // max(report.total, 1)))

    def _record(self, frame: pb.Frame) -> None:
        if self._recorder.complete:
            released = "arbiter" in self._plan.release.thinking_to
            self._recorder.keep(frame if released else _without_thinking(frame))


def _take_place(request: pb.GenerateRequest) -> tuple[int, str]:
    """An item's name could tell the model its group, or which public question it is."""
    place = request.position, request.item
    request.position, request.item = 0, ""
    return place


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
