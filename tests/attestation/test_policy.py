"""A policy waives nothing by omission, and says so whenever it is relaxed."""

import json
import re

import pytest
from pydantic import TypeAdapter, ValidationError

from attestation.describe import all_advice, describe_policy, relaxations
from attestation.platforms import AnyPolicy
from attestation.simulator.machine import FAULTS, KINDS
from tests.attestation.support import policy
from tests.support import ROOT

POLICY = TypeAdapter(AnyPolicy)
OTHER = "ab" * 48


@pytest.mark.parametrize("kind", KINDS)
def test_dump_has_no_null_or_float_and_loads_again(kind):
    text = policy(kind).model_dump_json()
    assert "null" not in text
    json.loads(text, parse_float=pytest.fail)
    assert POLICY.validate_json(text) == policy(kind)
    assert policy(kind).requires_gpu == kind.endswith("h100")
    assert any("SIMULATED" in line for line in describe_policy(policy(kind)))


@pytest.mark.parametrize(
    ("kind", "key"),
    [("tdx", key) for key in ("simulated", "mrtd", "rtmr3", "xfam", "machines", "gpu")]
    + [("tdx", "min_tcb_evaluation")]
    + [("confidential-space", key) for key in ("issuer", "image_digest", "zones", "gpu")],
)
def test_leaving_out_a_key_is_an_error(kind, key):
    with pytest.raises(ValidationError, match=key):
        POLICY.validate_json(policy(kind).model_dump_json(exclude={key}))


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("tdx", "mrtd", ""),
        ("tdx", "rtmr2", "any"),
        ("tdx", "mrtd", OTHER + "\n"),
        ("tdx", "machines", []),
        ("tdx", "tcb_statuses", []),
        ("tdx", "tcb_statuses", ["Revoked"]),
        ("tdx", "simulated", "false"),
        ("tdx", "allow_debug", True),
        ("confidential-space", "image_digest", ""),
        ("confidential-space", "image_digest", "any"),
        ("confidential-space", "min_os_version", 261001.0),
    ],
)
def test_empty_or_unknown_value_is_an_error(kind, key, value):
    with pytest.raises(ValidationError, match=key):
        policy(kind, **{key: value})


@pytest.mark.parametrize("key", ["mrtd", "rtmr0", "rtmr1", "rtmr2", "rtmr3", "mrconfigid"])
def test_measurement_covers_every_register_that_selects_code(key):
    assert policy("tdx", **{key: OTHER}).measurement != policy("tdx").measurement
    assert policy("tdx", **{key: OTHER.upper()}) == policy("tdx", **{key: OTHER})


def real(kind, **change):
    place = {"machines": ["ab" * 16]} if kind.startswith("tdx") else {"projects": ["neutral"]}
    return policy(kind, **{"simulated": False, **place, **change})


@pytest.mark.parametrize("kind", KINDS)
def test_the_simulators_own_policies_relax_nothing(kind):
    assert relaxations(policy(kind)) == []


@pytest.mark.parametrize(
    ("kind", "change", "word"),
    [
        ("tdx", {"tcb_statuses": ["UpToDate", "OutOfDate"]}, "OutOfDate"),
        ("tdx", {"advisories": "any"}, "any of Intel's security advisories"),
        ("tdx", {"advisories": ["INTEL-SA-00837"]}, "INTEL-SA-00837"),
        ("tdx", {"min_tcb_evaluation": 19}, "old TCB evaluation 19"),
        ("tdx", {"td_features": ["perfmon"]}, "perfmon"),
        ("tdx", {"mrconfigid": "any"}, "any MRCONFIGID"),
        ("tdx", {"mrowner": "any"}, "any MROWNER,"),
        ("tdx", {"mrownerconfig": "any"}, "any MROWNERCONFIG"),
        ("tdx", {"xfam": "any"}, "any XFAM"),
        ("confidential-space", {"tcb_statuses": ["SWHardeningNeeded"]}, "SWHardeningNeeded"),
        ("confidential-space", {"min_os_version": 260900}, "260900"),
    ],
)
@pytest.mark.parametrize("make", [policy, real])
def test_description_names_each_relaxation(make, kind, change, word):
    assert relaxations(make(kind)) == []
    (sentence,) = relaxations(make(kind, **change))
    assert word in sentence
    assert f"Relaxed: {sentence}" in describe_policy(make(kind, **change))


@pytest.mark.parametrize(
    ("kind", "change", "word"),
    [
        ("tdx-h100", {"machines": "any"}, "any machine"),
        ("tdx-8xh100", {}, "not encrypted"),
        ("confidential-space-h100", {"projects": "any"}, "any Google Cloud project"),
        ("confidential-space-oidc", {}, "parties' word"),
    ],
)
def test_a_real_policy_is_also_relaxed_by_its_place_wires_or_issuer(kind, change, word):
    (sentence,) = relaxations(real(kind, **change))
    assert word in sentence


def test_a_register_pinned_to_another_value_is_shown_and_relaxes_nothing():
    assert relaxations(real("tdx", mrowner=OTHER)) == []
    assert f"MROWNER is {OTHER}." in describe_policy(real("tdx", mrowner=OTHER))


def test_manual_lists_every_refusal_fault_and_key():
    quoted = set(re.findall("`([^`\n]+)`", (ROOT / "docs/design/attestation.md").read_text()))
    board, space = policy("tdx-8xh100"), policy("confidential-space")
    keys = {*board.model_dump(), *board.gpu.model_dump(), *space.model_dump()}
    assert not {*all_advice(), *FAULTS, *KINDS, *keys} - quoted
