"""Ceilings on what peers send, and what strangers can and cannot cost the parties."""

import contextlib
import os
import re
import resource
import socket
import threading

import grpc
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from enclave.server import sessions
from orchestrator import Refused, verify_receipt
from orchestrator.party.connection import (
    Connection,
    decode_refusal,
    fetch_certificate,
    split_address,
)
from orchestrator.plan.file import read_plan
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.generated import enclave_pb2 as pb
from tests.peers import impostor, reason_of
from tests.support import ROOT, enclave_changed_by, eventually, refusal


def test_the_manual_gives_every_limit_its_value():
    manual = (ROOT / "docs/reference/formats.md").read_text()
    listed = dict(re.findall(r"^\| `([A-Z_]+)` \| ([\d,]+(?: [KM]iB)?)", manual, re.MULTILINE))

    def value(text):
        number, _, unit = text.replace(",", "").partition(" ")
        return int(number) * {"": 1, "KiB": limits.KIB, "MiB": limits.MIB}[unit]

    defined = {k: v for k, v in vars(limits).items() if k.isupper() and k not in ("KIB", "MIB")}
    assert {name: value(text) for name, text in listed.items()} == defined


def test_an_oversized_request_is_refused(world):
    with world.through("attest").owner._link.connect() as connection:
        with refusal("too_large"):
            connection.call("Approve", bytes(limits.REQUEST_BYTES), pb.State)
        with refusal("out_of_order"):
            connection.call("Approve", bytes(limits.REQUEST_BYTES - 1000), pb.State)


@pytest.mark.parametrize(("spare", "reason"), [(0, "too_large"), (1000, "ok")])
def test_an_oversized_reply_is_refused(spare, reason):
    with impostor(lambda _: pb.AttestReply(exchange=bytes(limits.REPLY_BYTES - spare))) as address:
        key = Ed25519PrivateKey.generate()
        connection = Connection(address, fetch_certificate(address), "", "owner", key)
        with contextlib.closing(connection):
            attest = pb.AttestRequest()
            assert reason_of(lambda: connection.send("Attest", attest, pb.AttestReply)) == reason


def test_a_call_past_the_connections_limit_waits(world):
    world.through("attest")
    with world.owner._link.connect() as connection:
        seen = pb.StatusQuery(seen=connection.call("Status", b"", pb.State))
        stub = connection._channel.unary_unary(f"/{rpc.SERVICE}/Status")

        def ask(query=b"", seconds=60):
            request = connection.sign("Status", query).SerializeToString()
            return stub.future(request, metadata=connection._headers, timeout=seconds)

        held = [ask(seen) for _ in range(limits.STREAMS_PER_CONNECTION - 1)]
        assert ask().code() is grpc.StatusCode.OK
        held.append(ask(seen))
        assert ask(seconds=0.5).code() is grpc.StatusCode.DEADLINE_EXCEEDED
        waiting = ask()
        held.pop().cancel()
        assert waiting.code() is grpc.StatusCode.OK
        assert not any(call.done() for call in held)


def test_one_party_cannot_spend_the_token_quota_or_the_others_share(new_world):
    world = new_world(kind="confidential-space").launch()
    for _ in range(limits.EXCHANGES_PER_PARTY):
        world.owner.attest()
    with refusal("too_many_exchanges"):
        world.owner.attest()
    assert world.evaluator.attest().checks
    assert world.owner.upload()


def test_the_request_rate_is_limited_for_each_party_apart(monkeypatch):
    now = 0.0
    monkeypatch.setattr(sessions.time, "monotonic", lambda: now)
    limit = sessions.Sessions("", None, None, None)._limit_rate
    for _ in range(limits.REQUESTS_PER_SECOND):
        limit("owner")
    with refusal("too_many_requests"):
        limit("owner")
    assert reason_of(lambda: limit("evaluator")) == "ok"
    now = 1.0
    assert reason_of(lambda: limit("owner")) == "ok"


def test_strangers_starve_nobody_and_spend_no_quota(new_world):
    world = new_world(kind="confidential-space").launch()
    address, digest = world.launched.address, world.plan.digest
    certificate, done = fetch_certificate(address), threading.Event()

    def silence():
        done.wait()
        yield from ()

    def stranger(stack):
        connection = Connection(address, certificate, digest, "owner", Ed25519PrivateKey.generate())
        return stack.enter_context(contextlib.closing(connection))

    with contextlib.ExitStack() as stack:
        stack.callback(done.set)
        for _ in range(50):
            stack.enter_context(socket.create_connection(split_address(address)))
        held = []
        for connection in [stranger(stack) for _ in range(8)]:
            for method in ["Attest", "Status", "SendSegments", "ReadProgram"] * 4:
                stub = connection._channel.stream_unary(f"/{rpc.SERVICE}/{method}")
                held.append(stub.future(silence(), metadata=[(rpc.PLAN_HEADER, digest)]))
        forger = stranger(stack)
        attest = pb.AttestRequest(plan=world.plan.encode(), request=forger.sign("Attest"))
        for _ in range(2 * limits.REQUESTS_PER_SECOND):
            with refusal("bad_signature"):
                forger.send("Attest", attest, pb.AttestReply)
        assert world.evaluate().outcome == "completed"


def test_a_stranger_is_refused_before_its_body_is_read(world):
    address, done = world.launch().launched.address, threading.Event()
    key = Ed25519PrivateKey.generate()
    connection = Connection(address, fetch_certificate(address), "", "owner", key)

    def body_that_never_comes():
        done.wait()
        yield b""

    with contextlib.closing(connection):
        stub = connection._channel.stream_unary(f"/{rpc.SERVICE}/Attest")
        error = stub.future(body_that_never_comes()).exception(timeout=60)
        done.set()
    assert error.code() is grpc.StatusCode.FAILED_PRECONDITION
    assert decode_refusal(error.details()).reason == "wrong_plan"
    assert world.plan.digest not in error.details()


@pytest.mark.parametrize("details", ['"abc"', '{"a":1,"b":2,"c":3}', "[1,2,3]", '["a"]', "", "["])
def test_only_a_list_of_three_texts_is_a_refusal(details):
    assert decode_refusal(details) is None


def test_a_peers_refusal_is_cut_short():
    sent = rpc.encode_refusal(Refused("reason", "m" * 1001, "advice"))
    assert decode_refusal(sent).parts == ["reason", "m" * 1000, "advice"]


def test_oversized_or_deeply_nested_files_are_refused(world):
    huge = world.write("huge", "")
    os.truncate(huge, 2**40)
    with refusal("file_too_large"):
        read_plan(huge)
    with refusal("file_too_large"):
        verify_receipt(huge, plan=world.plan_file)
    with refusal("toml_too_large"):
        read_plan(world.write("deep.toml", "a = " + "[" * 100_000))
    with refusal("bad_json"):
        verify_receipt(world.write("deep.json", "[" * 100_000), plan=world.plan_file)


def shortened(name, value=1):
    return enclave_changed_by(f"from orchestrator.protocol import limits; limits.{name} = {value}")


@pytest.mark.parametrize(
    ("work", "outcome"),
    [
        ("[open(str(name), 'w').close() for name in range(50)]", "completed"),
        ("[open(str(name), 'w').close() for name in range(51)]", "evaluation_over_budget"),
        ("[os.dup(0) for _ in range(51)]", "evaluation_over_budget"),
    ],
    ids=["at the limit", "files", "handles"],
)
def test_too_many_scratch_entries_or_handles_are_an_overrun(world, work, outcome):
    world.use_programs(
        evaluation=f"import os, time\ndef evaluate(*_): {work}; time.sleep(0.5); return {{}}"
    )
    with shortened("SCRATCH_ENTRIES", 50):
        assert world.evaluate().outcome == outcome


OPENS_ALL_IT_CAN = """
    import contextlib, os

    def evaluate(model, data_dir):
        with contextlib.suppress(OSError):
            for _ in range(9000):
                last = os.dup(0)
        return {"files": last + 1}
"""


def test_a_program_can_open_only_so_many_files(new_world):
    files = {"name": "files", "range": {"min": "0", "max": "10000", "step": "1"}}
    world = new_world(release={"metrics": [files]}).use_programs(evaluation=OPENS_ALL_IT_CAN)
    allowed = min(limits.OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    assert world.evaluate().metrics == {"files": allowed}


def test_an_enclave_that_nobody_attests_exits(world):
    with shortened("UNUSED_SECONDS"):
        world.launch()
    assert world.exit_code() == 0


def test_a_stopped_enclave_does_not_wait_for_ever_to_be_collected_from(world):
    with shortened("SHUTDOWN_SECONDS"):
        world.launch()
    world.through("upload").signal()
    assert world.exit_code() == 0
    assert world.vault_files() == []


def test_a_repeated_signal_does_not_keep_a_stopped_enclave_alive(world):
    with shortened("SHUTDOWN_SECONDS", 2):
        world.launch()
    world.through("attest")
    exited = os.WEXITED | os.WNOHANG | os.WNOWAIT
    eventually(lambda: world.signal() or os.waitid(os.P_PID, world.launched.pid, exited))


def test_a_stream_without_a_signed_first_frame_is_dropped(world):
    with shortened("FIRST_FRAME_SECONDS"):
        world.launch()
    done = threading.Event()
    with world.through("attest").owner._link.connect() as connection:
        stub = connection._channel.stream_unary(f"/{rpc.SERVICE}/SendSegments")
        call = stub.future(iter(done.wait, True), metadata=connection._headers)
        error = call.exception(timeout=60)
        done.set()
    assert decode_refusal(error.details()).reason == "too_slow"
    assert world.owner.upload()


@pytest.mark.parametrize(("seconds", "outcome"), [(1, "timed_out"), (100, "completed")])
def test_the_deadline_ends_a_run_that_would_otherwise_finish(new_world, seconds, outcome):
    world = new_world(budgets={"run_seconds": seconds})
    world.use_programs(evaluation="import time\ndef evaluate(*_): time.sleep(2); return {}")
    assert world.evaluate().outcome == outcome
