"""Every RPC in the service's definition, in every phase, from every kind of caller."""

import contextlib
import os
import time

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.party.connection import Connection, fetch_certificate
from orchestrator.protocol import rpc
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase
from orchestrator.protocol.parties import Role
from orchestrator.protocol.sealing import RecipientKey
from tests.peers import SLEEPING_MODEL, reason_of
from tests.support import World, enclave_changed_by, eventually, refusal

# The one unsigned call has its tests in test_sealed_results.py.
METHODS = [
    method.name
    for method in pb.DESCRIPTOR.services_by_name["Enclave"].methods
    if method.name != "ReadSealed"
]
# Two phases pass in a moment, so each is held for as long as a file of its name exists.
HELD_PHASES = """
    import asyncio, pathlib, time
    from enclave.server.front import Front
    from enclave.sandbox.vault import Vault
    folder, wipe, stop = pathlib.Path({folder!r}), Vault.wipe, Front.stop
    def slow_wipe(self):
        while (folder / "wiping").exists():
            time.sleep(0.01)
        wipe(self)
    async def slow_stop(self):
        while (folder / "closed").exists():
            await asyncio.sleep(0.01)
        await stop(self)
    Vault.wipe, Front.stop = slow_wipe, slow_stop
"""

# What a party's well-signed request with an empty body gets. Anything but `out_of_order` shows that
# the phase let it through. Abort, where it would end the phase, has tests of its own.
_UPLOADS = dict.fromkeys(["BeginUpload", "SendSegments", "FinishUpload"], "not_yours")
ALLOWED = {
    "uploading": {"Attest": "ok", "Status": "ok", "Abort": None, **_UPLOADS},
    "approving": {
        "Attest": "ok",
        "Status": "ok",
        "Abort": None,
        **_UPLOADS,
        "ReadProgram": "not_shown",
        "Approve": "malformed",
    },
    "running": {"Status": "ok", "Abort": None},
    "load_failed": {"Attest": "ok", "Status": "ok", "Abort": None, "ReadLog": "not_yours"},
    "wiping": {"Status": "ok", "Abort": "ok"},
    "releasing": {
        "Status": "ok",
        "Collect": "ok",
        "Acknowledge": "wrong_receipt",
        "ReadLog": "not_yours",
    },
    "closed": {"Status": "ok"},
}
REPLIES = {"Collect": pb.Delivery, "ReadLog": pb.LoadLog}
STRANGERS = {
    "stranger": "wrong_plan",
    "stranger with the plan": "bad_signature",
    "other party in disguise": "bad_signature",
}


def invoke(world, connection, method, version=1):
    if method == "Attest":
        challenge = pb.Challenge(
            version=version,
            plan_digest=bytes.fromhex(world.plan.digest),
            nonce=os.urandom(32),
            result_key=RecipientKey.generate().public,
            clock=int(time.time()),
        )
        request = connection.sign(method, challenge)
        attest = pb.AttestRequest(plan=world.plan.encode(), request=request)
        connection.send(method, attest, pb.AttestReply)
    elif method == "SendSegments":
        connection.send_segments(pb.UploadName(), iter([]))
    elif method == "ReadProgram":
        list(connection.read_program())
    else:
        connection.call(method, b"", REPLIES.get(method, pb.State))


def connect(world, role, caller):
    """Strangers get everything of the party's but its key, its exchange's name included."""
    party = getattr(world, role)
    other = world.evaluator if party is world.owner else world.owner
    keys = {
        "party": party._inputs.key,
        "other party in disguise": other._inputs.key,
    }
    digest = "0" * 64 if caller == "stranger" else world.plan.digest
    attested = party._link.attested()
    key = keys.get(caller) or Ed25519PrivateKey.generate()
    connection = Connection(
        world.launched.address, attested.certificate, digest, party.party.id, key
    )
    connection.exchange = attested.exchange.transcript.digest
    return contextlib.closing(connection)


def phase_of(world):
    with connect(world, Role.OWNER, "party") as connection:
        return connection.call("Status", b"", pb.State).phase


def survey(world, phase):
    eventually(lambda: phase_of(world) == phase)
    found = {}
    for role in Role:
        for caller in ("party", *STRANGERS):
            with connect(world, role, caller) as connection:
                for method in METHODS:
                    if caller != "party" or ALLOWED[phase].get(method, "") is not None:
                        found[phase, role, caller, method] = reason_of(
                            lambda method=method: invoke(world, connection, method)
                        )
    assert phase_of(world) == phase
    return found


def survey_brief_phases(world):
    with contextlib.closing(world), contextlib.ExitStack() as held:
        wiping, closed = world.write("wiping", ""), world.write("closed", "")
        for file in (wiping, closed):
            held.callback(file.unlink, missing_ok=True)
        with enclave_changed_by(HELD_PHASES.format(folder=str(world.folder))):
            world.through("attest").owner.abort()
        found = survey(world, "wiping")
        wiping.unlink()
        world.collect()
        return found | survey(world, "closed")


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("every-rpc")).use_programs(model=SLEEPING_MODEL)
    with contextlib.closing(world):
        found = survey(world.through("attest"), "uploading")
        found |= survey(world.through("upload"), "approving")
        found |= survey(world.through("approve"), "running")
        world.owner.abort()
        found |= survey(world, "releasing")
        assert [result.outcome for result in world.collect()] == ["aborted", "aborted"]
    world = World(tmp_path_factory.mktemp("failed-load"), budgets={"reloads": 1})
    with contextlib.closing(world.use_programs(model="raise ValueError")):
        found |= survey(world.through("approve"), "load_failed")
    return found | survey_brief_phases(World(tmp_path_factory.mktemp("brief-phases")))


def test_before_anyone_attests_only_attest_gets_through(world):
    address, key = world.launch().launched.address, world.owner._inputs.key
    connection = Connection(address, fetch_certificate(address), world.plan.digest, "owner", key)
    with contextlib.closing(connection):
        found = {m: reason_of(lambda m=m: invoke(world, connection, m)) for m in METHODS[::-1]}
    assert found == {**dict.fromkeys(METHODS, "unknown_exchange"), "Attest": "ok"}


@pytest.mark.parametrize("phase", Phase)
@pytest.mark.parametrize("role", Role)
def test_a_party_gets_through_only_in_the_right_phase(answers, phase, role):
    expected = {method: ALLOWED[phase].get(method, "out_of_order") for method in METHODS}
    expected["Alert"] = "malformed"  # Its body is read first. test_alerts.py covers its phases.
    if (phase, role) == ("releasing", Role.OWNER):
        expected |= {
            "Collect": "not_your_turn",
            "Acknowledge": "not_your_turn",
            "ReadLog": "no_log",
        }
    if (phase, role) == ("load_failed", Role.OWNER):
        expected |= {"ReadLog": "ok", "BeginUpload": "not_yours"}
    assert {method: answers.get((phase, role, "party", method)) for method in METHODS} == expected


@pytest.mark.parametrize("phase", Phase)
@pytest.mark.parametrize("caller", STRANGERS)
def test_nobody_else_gets_through_at_all(answers, phase, caller):
    found = {answers[phase, role, caller, method] for role in Role for method in METHODS}
    assert found == {STRANGERS[caller]}


def test_another_version_is_named_as_the_cause(world, monkeypatch):
    world.through("attest")
    with connect(world, Role.OWNER, "party") as connection:
        with refusal("wrong_version", "speaks version 1"):
            invoke(world, connection, "Attest", version=2)
        with refusal("wrong_version"):
            invoke(world, connection, "ALaterCall")
    monkeypatch.setattr(rpc, "SERVICE", rpc.SERVICE.replace(".v1.", ".v2."))
    with refusal("wrong_version", "release of blindeval"):
        world.owner.attest()
    # Another version would give the plan another digest, which must not hide the cause.
    with connect(world, Role.OWNER, "stranger") as connection:
        found = {reason_of(lambda m=m: invoke(world, connection, m)) for m in METHODS}
    assert found == {"wrong_version"}
