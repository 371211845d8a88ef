import base64
import copy
import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator import Refused
from orchestrator.protocol.encoding import canonical_json
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.receipt import sign_receipt
from orchestrator.receipt.verification import (
    VerificationFailed,
    open_receipt,
    verify_opened,
    verify_receipt,
)
from tests.support import World, cli, refusal


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("receipt"), release={"responses_bytes": 100})
    try:
        world.results = dict(zip(Role, world.through("approve").collect(), strict=True))
    finally:
        world.close()
    world.receipt = world.results[Role.OWNER].receipt
    world.envelope = json.loads(world.receipt.read_bytes())
    return world


def verify_envelope(envelope, plan, views=()):
    return verify_opened(open_receipt(envelope), [plan], views, True)


def with_one_change(value):
    """Copies of a JSON value, one for each field changed, removed or added."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for inner in with_one_change(value[key]):
                changed = copy.copy(value)
                changed[key] = inner
                yield changed
            shorter = copy.copy(value)
            del shorter[key]
            yield shorter
        yield {**value, "extra": 1} if isinstance(value, dict) else [*value, "extra"]
    elif isinstance(value, bool):
        yield from (not value, int(value))
    elif isinstance(value, str):
        yield ("1" if value[:1] == "0" else "0") + value[1:]
        yield value + "00"
    else:
        yield from ((value or 0) + 0.001, (value or 0) + 1)


def test_verify_prints_a_line_for_each_check_and_one_verdict(run):
    view = run.results[Role.EVALUATOR].view
    words = ["verify", run.receipt, "--plan", run.plan_file, "--view", view, "--allow-simulated"]
    lines = cli("blindeval", *words).stdout.splitlines()
    checks = json.loads(cli("blindeval", *words, "--json").stdout)["checks"]
    assert sum(line.startswith("ok ") for line in lines) == len(checks) == 12
    assert lines[-1].startswith("VERIFIED (SIMULATED)")
    assert lines[-1].endswith("(attempt 1).")
    assert any(line.startswith("Not shown") for line in lines)


def test_a_simulated_receipt_fails_without_the_flag(run):
    lines = cli("blindeval", "verify", run.receipt, "--plan", run.plan_file, code=1).stdout
    assert "NOT VERIFIED [simulated_evidence]" in lines.splitlines()[-1]


def test_both_parties_hold_the_same_receipt(run):
    assert run.receipt.read_bytes() == run.results[Role.EVALUATOR].receipt.read_bytes()


def test_changing_any_field_of_the_receipt_fails(run):
    assert verify_envelope(run.envelope, run.plan).receipt.outcome == "completed"
    for envelope in with_one_change(run.envelope):
        with pytest.raises(Refused):
            verify_envelope(envelope, run.plan)
    statements = list(with_one_change(json.loads(base64.b64decode(run.envelope["payload"]))))
    assert len(statements) > 400
    for statement in statements:
        payload = base64.b64encode(canonical_json(statement)).decode()
        predicate = statement.get("predicate", {})
        with refusal("newer_format" if predicate.get("version") == 3 else "bad_signature"):
            verify_envelope({**run.envelope, "payload": payload}, run.plan)


@pytest.mark.parametrize("role", Role)
def test_changing_any_field_of_a_view_fails(run, role):
    fields = json.loads(run.results[role].view.read_bytes())
    assert verify_envelope(run.envelope, run.plan, [fields]).opened_views[0].party.role is role
    for changed in with_one_change(fields):
        with pytest.raises(VerificationFailed) as caught:
            verify_envelope(run.envelope, run.plan, [changed])
        assert caught.value.checks[-1].name == "view"


def test_a_receipt_signed_again_by_another_key_fails(run):
    forger = Ed25519PrivateKey.generate()
    changes = {
        "outcome": Outcome.ABORTED,
        "instance_key": forger.public_key().public_bytes_raw().hex(),
    }
    forged = sign_receipt(open_receipt(run.envelope).model_copy(update=changes), forger)
    assert open_receipt(json.loads(forged)).outcome == "aborted"
    with refusal("wrong_instance"):
        verify_envelope(json.loads(forged), run.plan)


@pytest.mark.parametrize("field", ["exchanges", "approvals", "views"])
def test_an_entry_under_an_id_that_the_plan_lacks_is_refused(run, field):
    """With only such an exchange, no evidence would be checked at all."""
    forger, real = Ed25519PrivateKey.generate(), open_receipt(run.envelope)
    key = forger.public_key().public_bytes_raw().hex()

    def forged(**changes):
        return json.loads(
            sign_receipt(real.model_copy(update={"instance_key": key, **changes}), forger)
        )

    assert open_receipt(forged()).instance_key == key
    renamed = {f"{party}-2": each for party, each in getattr(real, field).items()}
    with refusal("malformed", "not those of its plan"):
        open_receipt(forged(**{field: renamed}))


def test_a_receipt_must_be_tied_to_something_trusted(run, world):
    def verify(**anchor):
        return verify_receipt(run.receipt, allow_simulated=True, **anchor)

    key, image = run.keys["evaluator"].with_suffix(".pub"), run.plan.attestation.measurement
    assert verify(evaluator_key=key, measurement=image).receipt.plan == run.plan
    for anchor in ({}, {"evaluator_key": key}, {"measurement": image}):
        with refusal("no_anchor"):
            verify(**anchor)
    with refusal("wrong_plan"):
        verify(plan=world.plan_file)
    with refusal("wrong_key"):
        verify(evaluator_key=key.with_stem("owner"), measurement=image)
    with refusal("wrong_image"):
        verify(evaluator_key=key, measurement=image[:-1])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_reformatted_receipt_and_view_still_verify(run, tmp_path, encoding):
    for path in (run.receipt, run.results[Role.EVALUATOR].view):
        text = json.dumps(json.loads(path.read_bytes()), indent=4, sort_keys=True)
        (tmp_path / path.name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    views = [tmp_path / "evaluator.json"]
    verified = verify_receipt(
        tmp_path / "receipt.json", plan=run.plan_file, views=views, allow_simulated=True
    )
    assert verified.opened_views[0].metrics == {"accuracy": 0.75}


def test_a_view_with_two_values_for_one_key_is_refused(run, tmp_path):
    text = run.results[Role.EVALUATOR].view.read_text()
    (tmp_path / "view.json").write_text(text.replace('"accuracy"', '"accuracy": 1, "accuracy"'))
    with refusal("bad_json"):
        verify_receipt(run.receipt, plan=run.plan_file, views=[tmp_path / "view.json"])


def test_an_oidc_key_needs_a_partys_approval_behind_it(new_world):
    def verify(last_step):
        world = new_world(kind="confidential-space-oidc").through("review")
        getattr(world.owner, last_step)()
        world.owner.abort()
        return verify_receipt(
            world.collect()[0].receipt, plan=world.plan_file, allow_simulated=True
        )

    assert "token key" in [check.name for check in verify("approve").checks]
    with refusal("unvouched_key"):
        verify("status")
