import math
from types import SimpleNamespace

import pytest

from enclave.run.broker import Broker, ProgramFault
from enclave.run.channel import ChannelBroken, count_fields
from enclave.runner.evaluation import BrokeredModel
from orchestrator.confined.program import Message
from orchestrator.protocol import limits
from orchestrator.protocol.generated import broker_pb2 as pb

READY, SCORES = pb.Frame(ready=pb.Ready()), pb.Frame(scores=pb.Scores())


class Scripted:
    """A program that says these frames and then exits."""

    def __init__(self, *frames):
        self._frames, self.heard = list(frames), []
        self.send = self.heard.append

    def receive(self, budget=None):
        if not self._frames:
            raise ChannelBroken("it exited")
        self.last_length = self._frames[0].ByteSize()
        return self._frames.pop(0)


def call(count=1, **fields):
    return pb.Frame(
        version=1, generate=pb.GenerateCall(items=[pb.GenerateRequest(**fields)] * count)
    )


def reply(count=1, stop_reason="stop", **fields):
    items = [pb.Generation(stop_reason=stop_reason, **fields)] * count
    return pb.Frame(generations=pb.Generations(items=items))


LIKELIHOOD_CALL = pb.Frame(loglikelihood=pb.LikelihoodCall(items=[pb.LikelihoodRequest()] * 4))


@pytest.fixture
def serve(new_world):
    def serve(evaluation_frames, model_frames, **plan_changes):
        model, evaluation = Scripted(*model_frames), Scripted(*evaluation_frames)
        broker = Broker(new_world(**plan_changes).plan)
        broker.await_model(model)
        broker.serve(evaluation)
        return SimpleNamespace(broker=broker, calls=model.heard, replies=evaluation.heard)

    return serve


@pytest.mark.parametrize(
    ("evaluation", "model", "outcome", "detail"),
    [
        ([], [READY], "evaluation_failed", "exited"),
        ([reply()], [READY], "evaluation_failed", "does not offer"),
        ([LIKELIHOOD_CALL], [READY], "evaluation_failed", "does not offer"),
        ([call(messages=[pb.ChatMessage(role="root")])], [READY], "evaluation_failed", "role"),
        ([call(temperature=math.nan)], [READY], "evaluation_failed", "temperature"),
        ([pb.Frame(alert=pb.Alert(reason="a secret"))], [READY], "evaluation_failed", "reason"),
        (
            [pb.Frame(alert=pb.Alert(reason="broken_budget"))],
            [READY],
            "evaluation_failed",
            "reason",
        ),
        ([call()], [READY, pb.Frame(alert=pb.Alert(reason="other"))], "model_failed", "one reply"),
        ([call(0)], [READY], "evaluation_over_budget", "max_batch"),
        ([call(257)], [READY], "evaluation_over_budget", "max_batch"),
        ([SCORES], [], "model_failed", "exited"),
        ([call()], [READY], "model_failed", "exited"),
        ([call()], [reply()], "model_failed", "before it had loaded"),
        ([call()], [READY, reply(2)], "model_failed", "exactly one reply"),
        ([call()], [READY, SCORES], "model_failed", "exactly one reply"),
        ([call()], [READY, reply(stop_reason="a secret")], "model_failed", "stop reason"),
    ],
)
def test_a_fault_is_blamed_on_the_program_that_made_it(serve, evaluation, model, outcome, detail):
    with pytest.raises(ProgramFault, match=detail) as fault:
        serve(evaluation, model)
    assert fault.value.outcome == outcome
    tripped = "broken_budget" if outcome.endswith("budget") else "malformed_frame"
    assert fault.value.alert == (None if detail == "exited" else tripped)


@pytest.mark.parametrize(("asked", "given"), [(0, 256), (7, 7), (10**6, 256)])
def test_the_model_is_never_asked_for_more_tokens_than_the_plan_allows(serve, asked, given):
    (heard,) = serve([call(max_new_tokens=asked), SCORES], [READY, reply()]).calls
    assert heard.generate.items[0].max_new_tokens == given


def test_calls_are_counted_by_request_across_batches(serve):
    frames = [call(2), call(2), SCORES], [READY, reply(2), reply(2)]
    assert len(serve(*frames, budgets={"calls": 4}).replies) == 2
    with pytest.raises(ProgramFault, match="calls"):
        serve(*frames, budgets={"calls": 3})


def test_a_likelihood_that_is_no_probability_arrives_as_failed(serve):
    items = [pb.Likelihood(logprob=each) for each in (math.nan, math.inf, -math.inf, -1)]
    frames = [LIKELIHOOD_CALL, SCORES], [READY, pb.Frame(likelihoods=pb.Likelihoods(items=items))]
    (heard,) = serve(*frames, interface={"calls": ["loglikelihood"]}).replies
    results = [(each.logprob, each.failed) for each in heard.likelihoods.items]
    assert results == [(0, True), (0, True), (-math.inf, False), (-1, False)]


@pytest.mark.parametrize(
    ("reports", "shown"), [([(7, 10)], 2), ([(7, 10), (0, 10)], 2), ([(2**64 - 1, 0)], 4)]
)
def test_progress_never_falls_or_passes_the_last_step(serve, reports, shown):
    frames = [pb.Frame(progress=pb.Progress(done=done, total=total)) for done, total in reports]
    served = serve([*frames, SCORES], [READY], release={"progress_steps": 4})
    assert served.broker.progress == shown


@pytest.mark.parametrize(
    "prompt", ["x" * 3 * limits.MIB, [Message("user", "")] * (limits.FRAME_FIELDS // 5)], ids=type
)
def test_the_runner_splits_a_list_that_would_overfill_a_frame(prompt):
    broker = Scripted(*[reply()] * 3)
    assert len(BrokeredModel(broker, max_batch=256).generate([prompt] * 3)) == 3
    for frame in broker.heard:
        assert frame.ByteSize() <= limits.FRAME_BYTES
        assert count_fields(frame.SerializeToString(), frame.DESCRIPTOR) <= limits.FRAME_FIELDS


def test_progress_frames_count_against_the_byte_budget(serve):
    report = pb.Frame(progress=pb.Progress(done=2**60, total=2**60))
    frames = [report] * (limits.MIB // report.ByteSize() + 1) + [SCORES]
    assert serve(frames, [READY], budgets={"request_mib": 2})
    with pytest.raises(ProgramFault, match="request_mib"):
        serve(frames, [READY], budgets={"request_mib": 1})
