"""An alert stops a run and withholds its scores, and nothing else about the run shows through."""

import hashlib
import json
import signal
import time

import grpc
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.ledger.cases.arbiter import open_transcript
from orchestrator.party.alert import stop_run
from orchestrator.party.connection import Connection, fetch_certificate
from orchestrator.protocol import limits
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.outcomes import Reason
from orchestrator.protocol.transcript import transcript_context
from orchestrator.storage.keys import arbiter_of, read_private_key, seal_key_of
from tests.peers import SLEEPING_MODEL, impostor
from tests.support import cli, enclave_changed_by, eventually, merged, plan_from, refusal

KEPT = {"with_arbiter": True, "alerts": {"transcript_bytes": 40_000}}
ECHO = """
    class Model:
        def generate(self, requests):
            return [request.messages[0].content.upper() for request in requests]

    def load(weights_dir):
        return Model()
"""
SCORING = """
    def evaluate(model, data_dir):
        model.generate(["a hidden question"])
        return {{"accuracy": {}}}
"""
ALERTING = """
    def evaluate(model, data_dir):
        model.generate(["a hidden question"])
        try:
            model.alert("contamination", "a hidden detail")
        finally:
            return {"accuracy": 1}
"""
WRITING = """
    import os, stat, types

    def load(weights_dir):
        return types.SimpleNamespace(generate=write)

    def write(requests):
        for handle in range(3, 64):
            try:
                if stat.S_ISSOCK(os.fstat(handle).st_mode):
                    os.write(handle, {!r})
            except OSError:
                pass
        os._exit(1)
"""
# The ending cannot show until the test removes this file, so an alert always comes between ticks.
PAUSED_TICKS = """
    import asyncio, os
    from enclave.server.instance import Instance
    first_tick = Instance._first_tick_after_the_wipe
    async def paused(self):
        while os.path.exists({pause!r}):
            await asyncio.sleep(0.01)
        return await first_tick(self)
    Instance._first_tick_after_the_wipe = paused
"""
FIRST_ENDING_STANDS = """
    Instance._alert = property(lambda self: None, lambda self, alert: None)
"""
COUNTING = """
    import itertools, pathlib, time

    def load(weights_dir):
        for number in itertools.count():
            pathlib.Path("count").write_text(str(number))
            time.sleep(0.005)
"""
STALLED_WATCHDOG = """
    import time
    from enclave.sandbox.process import Confined
    watch = Confined.exceeded_budget
    Confined.exceeded_budget = lambda job: (
        time.sleep(600) if job.spec.job.runner.endswith("model") else watch(job)
    )
"""
LEFT_TO_THE_WATCHDOG = """
    import os
    from enclave.run.execution import Control
    Control.arm = lambda *_: os.open(os.devnull, os.O_RDONLY)
"""


def key_of(world, who):
    return read_private_key(world.keys[who], None)


def alert(world, who, address=None):
    address = address or world.launched.address
    return stop_run(world.plan, key_of(world, who), address, Reason.GRADER_GAMED, True)


def alerted_between_ticks(new_world, model, score, change=""):
    release = {"first_tick_ms": 10, "tick_growth_percent": 1000}  # 10, 110 and 1,210 ms.
    world = new_world(release=release, **KEPT).use_programs(model, SCORING.format(score))
    pause = world.write("pause", "")
    with enclave_changed_by(PAUSED_TICKS.format(pause=str(pause)) + change):
        world.launch()
    world.through("approve")
    if model == ECHO:
        eventually(lambda: not world.vault_files())
    answer = alert(world, "evaluator").answer
    eventually(lambda: not world.vault_files())
    assert world.evaluator.status().phase == "running"
    pause.unlink()
    result = world.collect()[1]
    receipt = world.verify(result).receipt
    assert (answer.manifest, answer.exchanges, answer.approvals) == (
        receipt.manifest,
        receipt.exchanges,
        receipt.approvals,
    )
    summary = open_transcript(result.transcript, receipt, key_of(world, "arbiter")).summary
    return (result.outcome, result.metrics, result.transcript.stat().st_size), summary


def test_an_alert_is_answered_alike_whatever_the_programs_had_done(new_world):
    runs = [(ECHO, 0), (ECHO, 1), (SLEEPING_MODEL, 1)]
    seen, summaries = zip(*(alerted_between_ticks(new_world, *run) for run in runs), strict=True)
    assert seen[0] == seen[1] == seen[2]
    assert seen[0][:2] == ("held", {"accuracy": None})
    # The arbiter still learns a score that the alert withheld, so it is not buried.
    assert [each.symbols for each in summaries] == [(0,), (100,), (101,)]


def test_without_the_override_a_finished_run_gives_up_its_score(new_world):
    seen, _ = alerted_between_ticks(new_world, ECHO, 1, FIRST_ENDING_STANDS)
    assert seen[:2] == ("completed", {"accuracy": 1})


def test_the_arbiter_stops_a_run_and_the_receipt_carries_its_signed_alert(new_world):
    world = new_world(with_arbiter=True).use_programs(model=SLEEPING_MODEL).through("approve")
    started = time.monotonic()
    contained = alert(world, "arbiter")
    assert contained.milliseconds >= limits.ALERT_ANSWER_MS
    owners, evaluators = world.collect()
    assert time.monotonic() - started >= limits.ALERT_SETTLE_MS / 1000
    assert (owners.outcome, evaluators.transcript) == ("held", None)
    assert world.verify(owners).receipt.alert == contained.alert
    flags = ["--plan", world.plan_file, "--allow-simulated"]
    assert (
        "grader_gamed, from the arbiter"
        in cli("blindeval", "verify", owners.receipt, *flags).stdout
    )


def test_an_alert_before_the_run_keeps_any_program_from_starting(new_world):
    world = new_world(**KEPT).through("review")
    world.evaluator.approve()
    first = alert(world, "owner").alert
    with refusal("out_of_order"):
        world.owner.approve()
    receipt = world.verify(world.collect()[1]).receipt
    assert (receipt.outcome, receipt.tick, receipt.alert) == ("held", None, first)
    assert receipt.transcript is None


def test_a_party_that_has_seen_its_score_cannot_withhold_the_others(world):
    world.through("approve").evaluator.collect()
    with refusal("out_of_order", "cannot alert now"):
        alert(world, "evaluator")
    assert world.owner.collect().outcome == "completed"


def test_only_the_plans_keys_can_raise_an_alert(new_world):
    world = new_world().use_programs(model=SLEEPING_MODEL).through("approve")
    address, stranger = world.launched.address, Ed25519PrivateKey.generate()
    with refusal("wrong_key"):
        stop_run(world.plan, stranger, address, Reason.OTHER, True)
    for name, reason in [("arbiter", "unknown_role"), ("owner", "bad_signature")]:
        connection = Connection(
            address, fetch_certificate(address), world.plan.digest, name, stranger
        )
        with refusal(reason):
            connection.call("Alert", b"", pb.AlertReply)
        connection.close()
    with refusal("malformed", "only a tripwire"):
        stop_run(world.plan, key_of(world, "owner"), address, Reason.BROKEN_BUDGET, True)
    assert world.owner.status().phase == "running"
    assert alert(world, "owner").answer.approvals.keys() == {"owner", "evaluator"}


def test_an_alert_cannot_be_replayed_to_another_enclave_of_the_same_plan(new_world):
    world = new_world().launch()
    world.owner.attest()
    taken = alert(world, "owner").alert
    world.close()
    world.launch().party("owner", workspace=world.folder / "again").attest()
    address, key = world.launched.address, key_of(world, "owner")
    connection = Connection(address, fetch_certificate(address), world.plan.digest, "owner", key)
    moved = taken.model_copy(update={"instance": connection.instance.hex()})
    for replayed, reason in [(taken, "wrong_instance"), (moved, "bad_signature")]:
        with refusal(reason):
            connection.call("Alert", replayed.encode(), pb.AlertReply)
    assert connection.call("Alert", moved.signed_with(key).encode(), pb.AlertReply).answer
    connection.close()


def test_the_arbiter_is_not_fooled_by_a_copy_of_the_enclaves_answer(new_world, monkeypatch):
    world = new_world(with_arbiter=True).use_programs(model=SLEEPING_MODEL).through("approve")
    reply = pb.AlertReply(answer=alert(world, "arbiter").answer.encode())
    handlers = grpc.method_handlers_generic_handler
    monkeypatch.setattr(
        grpc,
        "method_handlers_generic_handler",
        lambda service, _: handlers(
            service,
            {"Alert": grpc.unary_unary_rpc_method_handler(lambda *_: reply.SerializeToString())},
        ),
    )
    with impostor(None) as address, refusal("relayed_evidence"):
        alert(world, "arbiter", address)


def test_a_programs_alert_is_final_and_its_words_reach_only_the_arbiter(new_world):
    world = new_world(**KEPT).use_programs(ECHO, ALERTING)
    owners, evaluators = world.through("approve").collect()
    receipt = world.verify(evaluators).receipt
    assert (evaluators.outcome, evaluators.metrics) == ("held", {"accuracy": None})
    assert (receipt.alert.source, receipt.alert.reason) == ("evaluation_program", "contamination")
    sealed = owners.transcript.read_bytes()
    assert hashlib.sha256(sealed).hexdigest() == receipt.transcript
    assert b"hidden" not in sealed + receipt.encode() + evaluators.view.read_bytes()

    transcript = open_transcript(owners.transcript, receipt, key_of(world, "arbiter"))
    ((request, reply),) = transcript.exchanges
    assert request.messages[0].content == "a hidden question"
    assert reply.text == "A HIDDEN QUESTION"
    assert (transcript.summary.cause, transcript.summary.complete) == ("a hidden detail", True)
    for party in ("owner", "evaluator"):
        with refusal("bad_seal"):
            context = transcript_context(world.plan.digest, receipt.instance_key)
            seal_key_of(key_of(world, party)).open(sealed, context)
    owners.transcript.write_bytes(sealed + b"\0")
    with refusal("wrong_transcript"):
        open_transcript(owners.transcript, receipt, key_of(world, "arbiter"))


@pytest.mark.parametrize(
    ("written", "outcome", "reason"),
    [
        (b"", "model_failed", None),
        (b"\0\0\0\x09cut", "model_failed", None),
        (b"\0\0\0\x01\xff", "model_failed", "malformed_frame"),
        (b"\xff\xff\xff\xff", "model_over_budget", "broken_budget"),
    ],
)
def test_a_tripwire_raises_an_alert_and_a_crash_does_not(world, written, outcome, reason):
    receipt = world.verify(world.use_programs(model=WRITING.format(written)).evaluate()).receipt
    assert (receipt.outcome, receipt.alert and receipt.alert.reason) == (outcome, reason)


def test_the_arbiter_must_be_no_party_and_must_own_its_seal_key(new_world):
    world = new_world(**KEPT)
    owners = arbiter_of("Impartial", key_of(world, "owner")).model_dump()
    for change, cause in [
        ({"arbiter": owners}, "the arbiter's key is a party's"),
        ({"arbiter": {"seal_key": owners["seal_key"]}}, "signature on seal_key"),
        ({"alerts": {"transcript_bytes": 100}}, "at least 32768"),
    ]:
        with refusal("bad_plan", cause):
            plan_from(merged(world.table, change))
    with refusal("bad_plan", r"needs an \[arbiter\]"):
        plan_from({key: value for key, value in world.table.items() if key != "arbiter"})
    shown = json.loads(cli("blindeval", "plan", "show", world.plan_file, "--json").stdout)
    assert 8 * 40_000 < shown["capacity_bits"]["arbiter"] < 8 * 40_000 + 16


@pytest.mark.parametrize(("change", "stops"), [("", True), (LEFT_TO_THE_WATCHDOG, False)])
def test_a_program_that_stalls_the_watchdog_is_stopped_before_the_answer(world, change, stops):
    with enclave_changed_by(STALLED_WATCHDOG + change):
        world.use_programs(model=COUNTING).launch(without=["memory_scratch"])
    world.through("approve")
    (count,) = eventually(lambda: [each for each in world.vault_files() if each.name == "count"])
    alert(world, "evaluator")
    written_at = count.stat().st_mtime_ns
    time.sleep(1)
    assert (count.stat().st_mtime_ns == written_at) is stops
    world.signal(signal.SIGKILL)
