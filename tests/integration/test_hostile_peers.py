"""Replays, impostors and double dealing."""

import contextlib
import hashlib
import time

import pytest

from orchestrator import launch, stop
from orchestrator.ledger.store import Ledger
from orchestrator.party.connection import Connection, fetch_certificate
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.parties import Role
from orchestrator.protocol.sealing import RecipientKey, view_context
from tests.peers import HandMadeUpload, Wire, impostor, send_approval
from tests.support import TINY, refusal


@pytest.fixture
def twin(world):
    """The address of a second instance for the same plan."""
    address = launch(world.plan_file, world.folder / "twin").address
    yield address
    stop(world.folder / "twin", force=True)


def unattested(world, address=None):
    address = address or world.launched.address
    key = world.owner._inputs.key
    connection = Connection(address, fetch_certificate(address), world.plan.digest, "owner", key)
    return contextlib.closing(connection)


def recorded_attestation(world, monkeypatch):
    """The owner attests, and this returns the request and the reply."""
    calls, send = [], Connection.send

    def record(self, method, request, reply):
        calls.append((request, send(self, method, request, reply)))
        return calls[-1][1]

    with monkeypatch.context() as patch:
        patch.setattr(Connection, "send", record)
        world.owner.attest()
    return calls[0]


def test_a_request_works_once_for_one_method_and_one_exchange(world):
    world.through("attest")
    first = world.owner._link.attested().exchange.transcript.digest
    world.owner.attest()
    with world.owner._link.connect() as connection:
        request = connection.sign("Status")
        moved = pb.SignedRequest.FromString(request.SerializeToString())
        moved.exchange = first
        for method, replayed in (("Abort", request), ("Status", moved)):
            with refusal("bad_signature"):
                connection.send(method, replayed, pb.State)
        assert connection.send("Status", request, pb.State).phase == "uploading"
        with refusal("replayed_request"):
            connection.send("Status", request, pb.State)


def test_a_party_cannot_use_the_others_exchange(world):
    world.through("attest")
    with world.owner._link.connect() as connection:
        assert connection.call("Status", b"", pb.State).phase == "uploading"
        connection.exchange = world.evaluator._link.attested().exchange.transcript.digest
        with refusal("unknown_exchange"):
            connection.call("Status", b"", pb.State)


def test_a_party_with_an_id_of_its_own_is_known_by_that_alone(new_world):
    world = new_world(ids=True).launch()
    world.owner.attest()
    with world.owner._link.connect() as connection:
        with refusal("not_yours"):
            HandMadeUpload(world.owner, connection, {"a": b"x"}, "weights").begin()
        upload = HandMadeUpload(world.owner, connection, {"a": b"x"}, world.plan.model.asset)
        assert upload.complete().uploaded == ["llama.weights"]
    with unattested(world) as as_its_role, refusal("unknown_role"):
        attest = pb.AttestRequest(plan=world.plan.encode(), request=as_its_role.sign("Attest"))
        as_its_role.send("Attest", attest, pb.AttestReply)


def test_nothing_signed_for_one_instance_works_on_another(world, twin, monkeypatch):
    challenge, _ = recorded_attestation(world.launch(), monkeypatch)
    world.party("owner", workspace=world.folder / "twin.workspace", enclave=twin).attest()
    with world.owner._link.connect() as genuine, unattested(world, twin) as other:
        abort = genuine.sign("Abort")
        with refusal("bad_signature"):
            other.send("Attest", challenge, pb.AttestReply)
        with refusal("unknown_exchange"):
            other.send("Abort", abort, pb.State)
        assert genuine.send("Abort", abort, pb.State).phase == "wiping"


def test_a_replayed_challenge_displaces_no_session_and_draws_no_new_evidence(world, monkeypatch):
    challenge, answer = recorded_attestation(world.launch(), monkeypatch)
    world.through("upload")
    with unattested(world) as connection:
        for _ in range(40):
            assert connection.send("Attest", challenge, pb.AttestReply) == answer
    assert world.owner.review()
    assert world.evaluate().outcome == "completed"


def test_a_data_key_opens_only_in_the_exchange_it_was_wrapped_for(world):
    world.through("attest")
    with world.owner._link.connect() as earlier:
        upload = HandMadeUpload(world.owner, earlier, {"a": b"x"})
        world.owner.attest()
        with world.owner._link.connect() as later, refusal("bad_seal"):
            later.call("BeginUpload", upload.opening(), pb.UploadProgress)
        assert "weights" in upload.complete().uploaded


def test_recorded_evidence_is_no_bearer_token(world, monkeypatch):
    _, answer = recorded_attestation(world.launch(), monkeypatch)
    with impostor(lambda request: answer) as address, refusal("stale_evidence"):
        world.party("owner", enclave=address).attest()
    assert world.owner.attest().checks


@pytest.mark.parametrize(
    ("holds_the_key", "reason"), [(False, "bad_signature"), (True, "relayed_evidence")]
)
def test_a_proxy_that_ends_tls_is_caught_at_either_end(world, holds_the_key, reason):
    def relay(attest):
        with unattested(world) as onward:
            if holds_the_key:
                attest.request.CopyFrom(onward.sign("Attest", attest.request.body))
            return onward.send("Attest", attest, pb.AttestReply)

    world.launch()
    with impostor(relay) as address, refusal(reason):
        world.party("owner", enclave=address).attest()
    assert world.owner.attest().checks


def test_a_proxy_that_arrives_after_attestation_gets_no_request(world):
    world.through("attest")
    with impostor(lambda request: None) as address, refusal("other_enclave"):
        world.party("owner", enclave=address).upload()
    assert world.owner.upload()


def test_a_proxy_that_only_forwards_works_and_sees_no_secret(world):
    with Wire(world.launch().launched.address) as wire:
        world.owner = world.party("owner", enclave=wire.address)
        assert world.evaluate().outcome == "completed"
    weights = (TINY / "weights" / "model.json").read_bytes()
    assert len(wire.recording) > len(weights)
    assert weights[:32] not in wire.recording


def test_a_new_upload_voids_an_approval(world):
    before = world.through("review").owner.review().manifest
    world.owner.approve()
    world.prompts = world.write("easier.jsonl", '{"prompt": "Hello?", "answer": "unknown"}')
    world.evaluator = world.party("evaluator")
    world.evaluator.upload()
    world.evaluator.review()
    assert world.evaluator.approve().waiting_for == "the owner to `approve`"
    with refusal("out_of_order", "manifest has changed"):
        world.owner.approve()
    with refusal("wrong_manifest"):
        send_approval(world.owner, before)
    world.owner.review()
    assert world.owner.approve().phase == "running"


def test_nothing_can_be_uploaded_after_both_approve(world):
    with world.through("review").owner._link.connect() as connection:
        upload = HandMadeUpload(world.owner, connection, {"a": b"x"})
        world.owner.approve()
        world.evaluator.approve()
        with refusal("out_of_order"):
            upload.begin()
    assert world.collect()[1].metrics == {"accuracy": 0.75}


def test_parties_shown_different_manifests_start_nothing(world):
    genuine = world.through("review").owner.review().manifest
    forged = Manifest(
        **{
            **dict(genuine),
            "commitments": {**genuine.commitments, world.plan.evaluation.asset: "0" * 64},
        }
    )
    send_approval(world.evaluator, genuine)
    with refusal("wrong_manifest"):
        send_approval(world.owner, forged)
    evaluator = world.evaluator
    transcript = evaluator._link.attested().exchange.transcript
    with refusal("wrong_manifest", "prompts"):
        evaluator._reviewer.review(None, transcript, forged.encode(), since=None)
    assert send_approval(world.owner, genuine).phase == "running"


def test_an_approval_is_for_the_callers_own_exchange_and_a_believable_clock(new_world):
    world = new_world(kind="confidential-space").through("review")
    manifest = world.owner.review().manifest
    with refusal("wrong_exchange"):
        send_approval(world.owner, manifest, exchange=world.evaluator._link.attested().exchange)
    # Such an approval would leave the other party with a receipt that never verifies.
    with refusal("token_expired"):
        send_approval(world.owner, manifest, clock=int(time.time()) + 86_400)
    assert list(send_approval(world.owner, manifest).approved) == ["owner"]


@pytest.mark.parametrize("kind", ["tdx", "confidential-space"])
def test_a_challenge_with_a_false_clock_stays_out_of_the_receipt(new_world, monkeypatch, kind):
    world = new_world(kind=kind).through("attest")
    genuine, later = world.owner._link.attested().exchange, time.time() + 90 * 86_400
    with monkeypatch.context() as patch, pytest.raises(Refused, match="is valid from"):
        patch.setattr(time, "time", lambda: later)
        world.owner.attest()
    world.evaluator.abort()
    assert world.verify(world.evaluator.collect()).receipt.exchanges["owner"] == genuine


def test_a_key_never_approves_a_second_instance_for_one_plan(world, twin):
    def on_twin(role, name):
        return world.party(role, workspace=world.folder / f"{role}.{name}", enclave=twin)

    owner, evaluator = on_twin("owner", "twin"), on_twin("evaluator", "twin")
    for step in ("attest", "upload", "review"):
        getattr(owner, step)(), getattr(evaluator, step)()
    world.through("review").evaluator.approve()
    with refusal("second_instance"):
        evaluator.approve()
    with refusal("second_instance"):
        on_twin("evaluator", "fresh").attest()
    assert owner.approve().waiting_for == "the evaluator to `approve`"


def test_another_launchs_ending_is_not_entered_as_the_attempts(world, twin):
    elsewhere = world.party("evaluator", workspace=world.folder / "evaluator.twin", enclave=twin)
    elsewhere.attest()
    world.through("approve")
    elsewhere.abort()
    assert elsewhere.collect().outcome == "aborted"
    with Ledger(world.keys["evaluator"]) as ledger:
        assert not ledger.outcome(world.plan.digest)
    world.evaluator.collect()
    with Ledger(world.keys["evaluator"]) as ledger:
        assert ledger.outcome(world.plan.digest) == "completed"


def test_a_host_cannot_collect_out_of_turn_even_by_stopping_the_enclave(new_world):
    world = new_world(host="owner", accept_host_channels=True).through("approve")
    with refusal("not_your_turn"):
        world.owner.collect()
    world.signal()
    with world.evaluator._link.connect() as evaluator, world.owner._link.connect() as owner:
        delivery = evaluator.call("Collect", b"", pb.Delivery)
        received = hashlib.sha256(delivery.receipt).digest()
        for method, body in (("Collect", b""), ("Acknowledge", received)):
            with refusal("not_your_turn"):
                owner.call(method, body, pb.State)
        evaluator.call("Acknowledge", received, pb.State)
    assert world.owner.collect().outcome == "completed"


def test_a_view_opens_only_for_its_recipient(world):
    world.through("approve").evaluator.collect()
    with world.evaluator._link.connect() as connection:
        sealed = connection.call("Collect", b"", pb.Delivery).sealed_view
    context = view_context(connection.exchange, "evaluator")
    keys = {role: bytes.fromhex(getattr(world, role)._link.attested().result_key) for role in Role}
    assert RecipientKey(keys["evaluator"]).open(sealed, context)
    with refusal("bad_seal"):
        RecipientKey(keys["owner"]).open(sealed, context)
