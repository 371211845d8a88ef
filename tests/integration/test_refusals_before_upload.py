"""A party that cannot trust the enclave sends it nothing."""

import os
import shutil

import pytest
import tomli_w

from attestation.simulator.machine import FAULTS, KINDS
from orchestrator.protocol.programs import PACKAGES
from tests.support import ROOT, cli, merged, refusal


def assert_both_refuse(world, reason):
    for party in (world.owner, world.evaluator):
        with refusal(reason):
            party.run(lambda review: True, rehearse=False)
        with refusal("out_of_order", "`attest`"):
            party.upload()
    assert list(world.state.glob("blindeval-vault-*/*")) == []


@pytest.mark.parametrize("kind", KINDS)
def test_the_whole_protocol_runs_on_each_kind_of_evidence(new_world, kind):
    world = new_world(kind=kind)
    result = world.evaluate()
    assert result.metrics == {"accuracy": 0.75}
    verified = world.verify(result)
    assert verified.receipt.simulated


@pytest.mark.parametrize(
    ("fault", "kind"),
    sorted({(name, fault.kinds[end]) for name, fault in FAULTS.items() for end in (0, -1)}),
)
def test_each_fault_is_refused_by_name(new_world, fault, kind):
    assert_both_refuse(new_world(kind=kind).launch(fault=fault), FAULTS[fault].reason)


def test_changing_one_line_of_the_enclave_makes_both_refuse(new_world, tmp_path, monkeypatch):
    for package in PACKAGES:
        shutil.copytree(ROOT / package, tmp_path / "source" / package)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "source"))
    assert new_world().launch().owner.attest().checks

    with (tmp_path / "source" / "enclave" / "run" / "gate.py").open("a") as gate:
        gate.write("CHANGED = True\n")
    assert_both_refuse(new_world().launch(), "measurement_mismatch")


def test_simulated_evidence_needs_the_flag(world):
    world.launch()
    with refusal("simulated_evidence", "--allow-simulated"):
        world.party("owner", allow_simulated=False).attest()
    assert world.owner.attest().simulated


def test_the_enclave_accepts_only_the_plan_it_was_launched_with(world):
    world.launch()
    kinder = world.write(
        "other.toml", tomli_w.dumps(merged(world.table, {"budgets": {"calls": 9}}))
    )
    with refusal("wrong_plan"):
        world.party("owner", plan=kinder).attest()
    assert world.owner.attest().checks


def test_a_key_that_the_plan_does_not_name_is_refused(world):
    world.launch()
    with refusal("wrong_key"):
        world.party("owner", key=world.keys["evaluator"]).attest()
    assert world.owner.attest().checks


def test_a_weak_sandbox_stops_the_simulator_unless_allowed_and_the_receipt_says_so(world):
    nothing = ["bubblewrap", "landlock", "seccomp", "uid"]
    with refusal("sandbox_failed", "--allow-weak-sandbox"):
        world.launch(without=nothing)
    result = world.launch(without=nothing, allow_weak_sandbox=True).evaluate()
    words = ["verify", result.receipt, "--plan", world.plan_file, "--allow-simulated"]
    printed = cli("blindeval", *words).stdout
    assert "FAILED its self-test (read_file" in printed
    assert printed.endswith("in a sandbox that FAILED its self-test (attempt 1).\n")


@pytest.mark.parametrize("digest", ["", "not hex"])
def test_the_production_entry_point_needs_a_plan_digest(digest):
    environment = {**os.environ, "BLINDEVAL_PLAN_DIGEST": digest}
    assert "[no_plan_digest]" in cli("blindeval-enclave", env=environment, code=2).stderr


@pytest.mark.parametrize("flag", ["--simulate", "--allow-weak-sandbox", "--log", "--without=uid"])
def test_the_production_entry_point_has_no_switch_that_weakens_it(flag):
    assert "unrecognized arguments" in cli("blindeval-enclave", flag, code=2).stderr
