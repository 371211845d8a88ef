import json

import pytest
import tomli_w

from orchestrator.plan.file import read_plan
from orchestrator.protocol.plan import Plan
from tests.support import plan_from, refusal

SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "comments": lambda text: ("# Agreed on Monday\n" + text.replace("\n", "  # ok\n")).encode(),
    "bare decimal": lambda text: text.replace('"0.01"', "0.010").encode(),
    "default written out": lambda text: (text + "\n[interface]\nmax_batch = 256\n").encode(),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_the_digest_ignores_how_the_file_was_saved(table, tmp_path, way):
    (tmp_path / "plan.toml").write_bytes(SAVED_AS[way](tomli_w.dumps(table)))
    assert read_plan(tmp_path / "plan.toml").digest == plan_from(table).digest


def test_the_digest_covers_every_default_and_no_float(plan_with):
    def no_floats(text):
        raise AssertionError(text)

    fields = json.loads(plan_with().encode(), parse_float=no_floats)
    assert fields["interface"]["max_batch"] == 256
    assert fields["release"]["tick_growth_percent"] == 2
    assert plan_with(interface={"max_batch": 255}).digest != plan_with().digest


def test_each_program_is_told_its_own_memory(plan_with):
    plan = plan_with(programs={"model": {"memory_mib": 512}})
    assert plan.context_of(plan.model)["memory_mib"] == 512
    assert plan.context_of(plan.evaluation)["memory_mib"] == 16_384


def test_only_the_canonical_form_decodes(plan_with):
    plan = plan_with()
    assert Plan.decode(plan.encode()) == plan
    fields = json.loads(plan.encode())
    del fields["budgets"]["calls"]
    for other in (plan.encode() + b" ", json.dumps(fields, separators=(",", ":")).encode()):
        with refusal("malformed", "canonical"):
            Plan.decode(other)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"colour": "blue"}, "colour: unknown key"),
        ({"budgets": {"call": 1}}, "budgets.call: unknown key"),
        ({"budgets": {"calls": 0}}, "budgets.calls"),
        ({"budgets": {"calls": "5"}}, "budgets.calls"),
        ({"host": ""}, "host"),
        ({"version": True}, "version"),
        ({"attestation": {"mrtd": ""}}, "mrtd"),
        ({"release": {"metrics": []}}, "release.metrics"),
        ({"interface": {"max_new_tokens": 2048}}, "below context_tokens"),
        ({"programs": {"model": {"code": "stock:prompts"}}}, "must be one of"),
        ({"programs": {"model": {"code": "stock:server"}}}, "namespaced"),
        ({"programs": {"model": {"gpu": True}, "evaluation": {"gpu": True}}}, "at most one"),
        ({"programs": {"model": {"gpu": True}}, "attestation": {"simulated": False}}, "require"),
        ({"programs": {"model": {"settings": {"seed": 2**60}}}}, "settings"),
    ],
)
def test_a_bad_plan_is_refused_with_the_place(plan_with, changes, named):
    with refusal("bad_plan", named):
        plan_with(**changes)


@pytest.mark.parametrize("key", ["host", "attestation", "programs", "release", "run_id", "parties"])
def test_nothing_is_waived_by_leaving_it_out(table, key):
    del table[key]
    with refusal("bad_plan", f"{key}: missing"):
        plan_from(table)


def test_the_parties_are_one_of_each_with_different_keys(table, plan_with):
    owner, evaluator = table["parties"]
    with refusal("bad_plan", "one owner and one evaluator"):
        plan_with(parties=[owner, {**evaluator, "role": "owner"}])
    with refusal("bad_plan", "different keys"):
        plan_with(parties=[owner, {**evaluator, "public_key": owner["public_key"] + " alias"}])


@pytest.mark.parametrize(
    ("host", "side", "pinned", "hosted"),
    [
        ("owner", "model", "stock:transformers", "stock:server"),
        ("evaluator", "evaluation", "stock:prompts", "stock:inspect"),
    ],
)
def test_a_host_with_code_of_its_own_must_accept_host_channels(
    plan_with, host, side, pinned, hosted
):
    for code in ("own", hosted):
        programs = {side: {"code": code, "sandbox": "namespaced"}}
        with refusal("bad_plan", "accept_host_channels"):
            plan_with(host=host, programs=programs)
        assert plan_with(host=host, programs=programs, accept_host_channels=True).host == host
    assert plan_with(host=host, programs={side: {"code": pinned}}).collection_order[-1].id == host


def test_a_plan_from_a_newer_version_says_so(plan_with):
    with refusal("newer_format", "Upgrade"):
        plan_with(version=3)
