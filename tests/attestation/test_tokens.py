"""One test for each mistake that token verifiers make, on simulated tokens."""

import json
from contextlib import contextmanager
from datetime import timedelta
from unittest.mock import patch

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from attestation import verify
from attestation.confidential_space import simulator
from attestation.confidential_space.collector import (
    KEY_SET_URLS,
    TOKEN_AUDIENCE,
    parse_key_set,
    token_nonce,
)
from attestation.confidential_space.documents import TokenEvidence, TokenKey
from attestation.confidential_space.simulator import Launcher, h100_claim
from attestation.confidential_space.verifier import confirm_issuer
from attestation.evidence import LAUNCH_VARIABLE
from attestation.fetch import Response
from tests.attestation.support import (
    BINDING,
    LAUNCH,
    changed,
    judge,
    now,
    policy,
    refused,
    serving,
    simulated,
)

STRICT = policy("confidential-space-h100")
NONCE = token_nonce(BINDING)
ABSENT = object()


def claims(**changes):
    """A good token's claims. A double underscore in a name steps into an object."""
    launcher = Launcher(False, STRICT.image_digest, {LAUNCH_VARIABLE: LAUNCH}, [], h100_claim())
    result = launcher.claims(TOKEN_AUDIENCE, [NONCE])
    for path, value in changes.items():
        *parents, name = path.split("__")
        target = result
        for parent in parents:
            target = target[parent]
        if value is ABSENT:
            del target[name]
        else:
            target[name] = value
    return result


def signed(**changes):
    return TokenEvidence(token=simulator.sign_token("google-pki", claims(**changes)), keys=())


def self_made(bits=2048):
    """A token under a key that no issuer has ever seen, but with the name of one that it has."""
    key = rsa.generate_private_key(65537, bits)
    numbers = RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)
    kid = simulator.key_set("google-oidc")["keys"][0]["kid"]
    header = {"kid": kid, "jku": "https://keys.invalid"}
    archived = TokenKey(kid=kid, alg="RS256", n=numbers["n"], e=numbers["e"])
    return TokenEvidence(token=jwt.encode(claims(), key, "RS256", header), keys=(archived,))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"eat_nonce": [NONCE]},
        {"tdx": [{"gcp_attester_tcb_status": "UpToDate"}]},
        {"submods__confidential_space__support_attributes": ["STABLE", "USABLE"]},
        {"submods__container__env__HOSTNAME": "another"},
        {"submods__container__image_reference": "whatever:latest"},
        {"a_claim_added_later": 1.5},
    ],
    ids=str,
)
def test_harmless_variation_passes(changes):
    assert judge(signed(**changes), STRICT).measurement == STRICT.image_digest


@pytest.mark.parametrize(
    ("path", "value", "reason"),
    [
        ("iss", "https://accounts.example", "wrong_issuer"),
        ("dbgstat", ABSENT, "debug_mode"),
        ("dbgstat", "disabled", "debug_mode"),
        ("swname", ABSENT, "not_confidential_space"),
        ("secboot", False, "not_confidential_space"),
        ("secboot", "false", "malformed_evidence"),
        ("hwmodel", "GCP_SHIELDED_VM", "wrong_hardware"),
        ("hwmodel", "GCP_AMD_SEV", "wrong_hardware"),
        ("tdx", ABSENT, "tcb_not_accepted"),
        ("swversion", ["9"], "os_not_accepted"),
        ("swversion", ["261001", "240100"], "os_not_accepted"),
        ("swversion", ABSENT, "os_not_accepted"),
        ("submods", ABSENT, "os_not_accepted"),
        ("submods__confidential_space__support_attributes", ["USABLE"], "os_not_accepted"),
        ("submods__confidential_space__monitoring_enabled__memory", True, "monitoring_enabled"),
        ("submods__confidential_space__monitoring_enabled", ABSENT, "monitoring_enabled"),
        ("submods__container__image_digest", ABSENT, "measurement_mismatch"),
        ("submods__container__args", ABSENT, "command_overridden"),
        ("submods__container__env_override__PYTHONPATH", "/tmp", "environment_overridden"),
        ("submods__container__env", {}, "launch_mismatch"),
        ("submods__container__restart_policy", "OnFailure", "restart_allowed"),
        ("submods__nvidia_gpu__gpus", [], "gpu_missing"),
        ("submods__nvidia_gpu__gpus", [{"hwmodel": "GCP_NVIDIA_L4"}], "gpu_model_mismatch"),
        ("submods__nvidia_gpu__cc_mode", ABSENT, "gpu_not_confidential"),
        ("submods__nvidia_gpu__cc_feature", "MPT", "gpu_not_confidential"),
        ("aud", "https://sts.googleapis.com", "wrong_audience"),
        ("aud", [TOKEN_AUDIENCE, "another"], "wrong_audience"),
        ("eat_nonce", f"x{NONCE}x", "binding_mismatch"),
        ("eat_nonce", [NONCE, "chosen by a caller"], "binding_mismatch"),
        ("eat_nonce", ABSENT, "binding_mismatch"),
        ("exp", ABSENT, "malformed_evidence"),
        ("iat", ABSENT, "malformed_evidence"),
        ("exp", 10**30, "malformed_evidence"),
        ("nbf", 4_000_000_000, "token_expired"),
    ],
    ids=lambda value: "absent" if value is ABSENT else str(value)[:48],
)
def test_genuine_token_with_an_unacceptable_claim(path, value, reason):
    with refused(reason):
        judge(signed(**{path: value}), STRICT)


def test_image_signature_and_reference_do_not_stand_in_for_the_digest():
    evidence = signed(
        submods__container__image_digest="sha256:" + "0" * 64,
        submods__container__image_signatures=[{"key_id": "0" * 64, "signature": "AA=="}],
    )
    with refused("measurement_mismatch"):
        judge(evidence, STRICT)


@pytest.mark.parametrize("key", ["project", "zone"])
def test_pinned_place(key):
    assert judge(signed(), changed(STRICT, **{f"{key}s": (f"simulated-{key}",)}))
    with refused("machine_not_allowed"):
        judge(signed(), changed(STRICT, **{f"{key}s": ("simulated",)}))


def test_token_is_judged_by_the_callers_clock():
    assert judge(signed(), STRICT, at=now() - timedelta(minutes=1))
    assert judge(signed(), STRICT, at=now() + timedelta(minutes=59))
    for offset in (-6, 61):
        with refused("token_expired"):
            judge(signed(), STRICT, at=now() + timedelta(minutes=offset))


@pytest.mark.parametrize(
    ("algorithm", "key"),
    [("none", None), ("HS256", b"k" * 32), ("PS384", simulator.rsa_key("google-pki"))],
    ids=["none", "HS256", "PS384"],
)
def test_token_cannot_choose_its_algorithm(algorithm, key):
    chain = {"x5c": jwt.get_unverified_header(signed().token)["x5c"]}
    with refused("bad_token_algorithm"):
        judge(changed(signed(), token=jwt.encode(claims(), key, algorithm, chain)), STRICT)


def test_token_cannot_bring_its_own_root_or_key():
    other_chain = {"x5c": simulator.key_set("intel")["keys"][0]["x5c"]}
    token = jwt.encode(claims(), simulator.rsa_key("intel"), "RS256", other_chain)
    with refused("untrusted_root"):
        judge(changed(signed(), token=token), STRICT)
    with refused("token_key_missing"):
        judge(self_made(), STRICT)


def test_genuine_chain_under_another_keys_signature():
    chain = {"x5c": jwt.get_unverified_header(signed().token)["x5c"]}
    token = jwt.encode(claims(), simulator.rsa_key("intel"), "RS256", chain)
    with refused("bad_signature"):
        judge(changed(signed(), token=token), STRICT)


def test_intels_key_is_chosen_by_name_and_algorithm():
    wanted, evidence = policy("confidential-space-intel"), simulated("confidential-space-intel")
    listed = parse_key_set(json.dumps(simulator.key_set("intel")))
    assert [key.alg for key in listed] == ["PS384", "RS256"]
    assert evidence.keys == (listed[1],)
    with refused("token_key_missing"):
        judge(changed(evidence, keys=(listed[0],)), wanted)


@contextmanager
def publishing(issuer, body=None):
    """Moves the issuer's key set to a loopback port."""
    body = body or json.dumps(simulator.key_set(issuer)).encode()
    with serving(lambda _: Response(200, body)) as url, patch.dict(KEY_SET_URLS, {issuer: url}):
        yield


def test_made_up_oidc_key_passes_offline_with_a_warning_and_fails_at_the_issuer():
    wanted, forged = policy("confidential-space-oidc-h100", simulated=False), self_made()
    (check,) = [check for check in judge(forged, wanted).checks if check.name == "token key"]
    assert "vouched for only by the parties" in check.detail
    with publishing("google-oidc"):
        confirm_issuer(simulated("confidential-space-oidc"), wanted)
        for evidence in (forged, changed(forged, keys=()), simulated("tdx")):
            with refused("token_key_not_published"):
                confirm_issuer(evidence, wanted)
    with refused("untrusted_root"):
        judge(forged, policy("confidential-space-oidc-h100"))


def test_intels_published_numbers_do_not_vouch_for_another_chain():
    wanted = policy("confidential-space-intel", simulated=False)
    evidence = simulated("confidential-space-intel")
    swapped = changed(evidence.keys[0], x5c=tuple(reversed(evidence.keys[0].x5c)))
    with publishing("intel"):
        confirm_issuer(evidence, wanted)
        with refused("token_key_not_published"):
            confirm_issuer(changed(evidence, keys=(swapped,)), wanted)


@pytest.mark.filterwarnings("ignore:The RSA key is")
def test_weak_key():
    with refused("bad_token_algorithm", "2048"):
        judge(self_made(1024), policy("confidential-space-oidc-h100", simulated=False))


def test_issuer_that_sends_no_key_set_confirms_nothing():
    wanted = policy("confidential-space-oidc", simulated=False)
    with publishing("google-oidc", b"<html>"), refused("service_unavailable"):
        confirm_issuer(simulated("confidential-space-oidc"), wanted)


def test_other_evidence_needs_no_network(monkeypatch):
    requests, oidc = [], "confidential-space-oidc"
    with serving(lambda request: requests.append(request) or Response(200, b'{"keys": []}')) as url:
        for issuer in KEY_SET_URLS:
            monkeypatch.setitem(KEY_SET_URLS, issuer, url)
        for kind in ("tdx", "confidential-space"):
            verify.confirm_issuer(simulated(kind), policy(kind, simulated=False))
        verify.confirm_issuer(simulated(oidc), policy(oidc))
        assert not requests
        with refused("token_key_not_published"):
            verify.confirm_issuer(simulated(oidc), policy(oidc, simulated=False))


@pytest.mark.parametrize("kind", ["confidential-space", "confidential-space-intel"])
@pytest.mark.parametrize(("fault", "word"), [("old-tcb", "as OutOfDate"), ("old-os", "261000")])
def test_accepted_token_gives_its_project_and_how_it_is_worse_than_current(kind, fault, word):
    lenient = policy(kind, tcb_statuses=["UpToDate", "OutOfDate"], min_os_version=250000)
    platform = judge(simulated(kind, fault), lenient).platform
    (weakness,) = platform.weaknesses
    assert word in weakness and "project simulated-project" in platform.place
    assert judge(simulated(kind), lenient).platform.weaknesses == ()
