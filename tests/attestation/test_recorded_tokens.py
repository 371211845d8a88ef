"""Tokens that Google and Intel really issued."""

import json
from datetime import UTC, datetime

import pytest

from attestation.certificates import TEST_ROOTS, VENDOR_ROOTS
from attestation.checks import Checklist
from attestation.confidential_space import simulator
from attestation.confidential_space.collector import parse_key_set
from attestation.confidential_space.verifier import Claims, appraise_token, authenticate_token
from tests.attestation.support import (
    checklist,
    needs_vectors,
    policy,
    recorded,
    recorded_case,
    refused,
    vector,
)

pytestmark = needs_vectors
REFUSALS = {
    "gca-pki-tdx-prod-2026-10.jwt": "environment_overridden",
    "gca-pki-tdx-prod-2026-10-b.jwt": None,
    "gca-oidc-tdx-prod-2026-10.jwt": None,
    "gca-pki-tdx-debug-2025-04.jwt": "debug_mode",
    "gca-pki-sev-debug-2024-11.jwt": "debug_mode",
    "gca-oidc-sev-debug-2024-11.jwt": "debug_mode",
    "ita-generic-tdx-ps384-2023-12.jwt": "wrong_issuer",
    "ita-cs-tdx-prod-2025-10.UNVERIFIED.jwt": "token_key_missing",
}


def issuer_of(entry):
    name = entry["file"]
    return "intel" if name.startswith("ita") else f"google-{name.split('-')[1]}"


def authenticate(entry, token=None, keys=None, roots=VENDOR_ROOTS):
    trust = entry["trust_file"] or "intel-jwks-2023.json"
    keys = keys or (parse_key_set(vector("tokens", trust)) if trust.endswith("json") else [])
    token = token or vector("tokens", entry["file"]).decode().strip()
    at = datetime.fromtimestamp(entry["verify_at"], UTC)
    return authenticate_token(Checklist(at, roots), token, keys, issuer_of(entry))


def appraise(entry, claims, overrides=None, **changes):
    settings = {"issuer": issuer_of(entry), "min_os_version": 260900}
    settings["image_digest"] = claims.submods.container.image_digest
    wanted, checks = policy("confidential-space", **settings | changes), checklist()
    options = {"audience": claims.aud, "nonces": claims.nonces, "overrides": overrides or {}}
    appraise_token(checks, claims, wanted, **options)
    return checks.checks


@pytest.mark.parametrize("entry", recorded("tokens", "tokens"))
def test_token(entry):
    if reason := REFUSALS[entry["file"]]:
        with refused(reason) as caught:
            appraise(entry, authenticate(entry))
        if reason == "wrong_issuer":
            assert "token signature" in [check.name for check in caught.value.checks[:-1]]
        return
    claims = authenticate(entry)
    assert claims == Claims.model_validate_json(json.dumps(entry["expected_claims"]))
    assert appraise(entry, claims)[-1].name == "binding"


def test_default_os_floor_refuses_an_image_from_before_the_fix():
    entry = recorded_case("tokens", "tokens", "gca-pki-tdx-prod-2026-10-b.jwt")
    with refused("os_not_accepted", "expected 261001 or later, found 260900"):
        appraise(entry, authenticate(entry), min_os_version=261001)


def test_restart_policy_is_refused_once_the_override_is_expected():
    entry = recorded_case("tokens", "tokens", "gca-pki-tdx-prod-2026-10.jwt")
    claims = authenticate(entry)
    with refused("restart_allowed"):
        appraise(entry, claims, overrides=claims.submods.container.env_override)


def test_real_intel_claims_under_a_test_signature_are_judged_by_intels_status():
    entry = recorded_case("tokens", "tokens", "ita-cs-tdx-prod-2025-10.UNVERIFIED.jwt")
    token = simulator.sign_token("intel", entry["expected_claims"])
    keys = parse_key_set(json.dumps(simulator.key_set("intel")))
    claims = authenticate(entry, token, keys, TEST_ROOTS)
    with refused("tcb_not_accepted", "Intel's"):
        appraise(entry, claims)
    with refused("os_not_accepted", "found EXPERIMENTAL"):
        appraise(entry, claims, tcb_statuses=["UpToDate", "OutOfDate"], min_os_version=250501)
