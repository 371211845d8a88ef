"""Every simulated kind passes the production verifier, and every fault is refused by name."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import TypeAdapter, ValidationError

from attestation.platforms import AnyEvidence
from attestation.simulator.machine import FAULTS, KINDS, kind_of, measure, policy_for, simulate
from attestation.tdx.documents import MAX_QUOTE
from tests.attestation.support import (
    BINDING,
    LAUNCH,
    SOURCE,
    changed,
    judge,
    policy,
    refused,
    simulated,
)

EVIDENCE = TypeAdapter(AnyEvidence)


@pytest.mark.parametrize("kind", KINDS)
def test_kind_verifies_after_a_trip_through_json(kind):
    text = simulated(kind).model_dump_json()
    json.loads(text, parse_float=pytest.fail)
    verified = judge(EVIDENCE.validate_json(text), policy(kind))
    assert (verified.simulated, verified.measurement) == (True, policy(kind).measurement)
    assert "SIMULATED" in verified.checks[0].detail
    assert kind_of(policy(kind)) == kind


@pytest.mark.parametrize(
    ("kind", "fault"), [(kind, name) for name, fault in FAULTS.items() for kind in fault.kinds]
)
def test_fault_is_refused_by_name(kind, fault):
    evidence = simulated(kind, fault)
    with refused(FAULTS[fault].reason) as caught:
        judge(evidence, policy(kind))
    *earlier, last = caught.value.checks
    assert not last.passed
    assert all(check.passed for check in earlier)


@pytest.mark.parametrize("kind", KINDS)
def test_test_roots_need_both_the_plan_and_the_flag(kind):
    with refused("simulated_evidence"):
        judge(simulated(kind), policy(kind), allow_simulated=False)
    with refused("untrusted_root"):
        judge(simulated(kind), policy(kind, simulated=False), allow_simulated=True)


@pytest.mark.parametrize("kind", ["tdx", "confidential-space"])
def test_an_empty_expectation_is_a_refusal(kind):
    with refused("binding_mismatch"):
        judge(simulated(kind), policy(kind), binding=b"")
    with refused("launch_mismatch"):
        judge(simulated(kind), policy(kind), launch="")


def test_evidence_of_another_kind():
    with refused("wrong_evidence_kind"):
        judge(simulated("confidential-space"), policy("tdx"))
    with refused("gpu_unexpected"):
        judge(simulated("tdx-h100"), policy("tdx"))
    with refused("gpu_unexpected"):
        judge(simulated("tdx-8xh100"), policy("tdx-h100"))
    with refused("gpu_missing"):
        judge(simulated("tdx-h100"), policy("tdx-8xh100"))


def test_oversized_evidence_does_not_load():
    oversized = changed(simulated("tdx"), quote=bytes(MAX_QUOTE + 1)).model_dump_json()
    with pytest.raises(ValidationError, match="at most 32768"):
        EVIDENCE.validate_json(oversized)


def test_one_changed_line_of_source_is_refused(tmp_path):
    (tmp_path / "code/__pycache__").mkdir(parents=True)
    (tmp_path / "code/main.py").write_text("keep = True\n")
    reviewed = measure(tmp_path, ["code"])
    (tmp_path / "code/__pycache__/main.pyc").write_bytes(b"compiled")
    assert measure(tmp_path, ["code"]) == reviewed
    (tmp_path / "code/main.py").write_text("keep = False\n")
    wanted, actual = policy_for("tdx", reviewed), measure(tmp_path, ["code"])
    with simulate(wanted, source_digest=actual, launch=LAUNCH, state_dir=tmp_path, fault=None) as c:
        evidence = c.collect(wanted, BINDING)
    with refused("measurement_mismatch", "RTMR2"):
        judge(evidence, wanted)
    assert judge(evidence, policy_for("tdx", actual)).simulated
    with pytest.raises(FileNotFoundError):
        measure(tmp_path, ["code", "absent"])


def test_launcher_socket_works_under_a_long_path_and_is_removed(tmp_path):
    folder, wanted = tmp_path / ("long" * 40), policy("confidential-space")
    folder.mkdir()
    with simulate(wanted, source_digest=SOURCE, launch=LAUNCH, state_dir=folder, fault=None) as c:
        assert (folder / "launcher.sock").is_socket()
        assert judge(c.collect(wanted, BINDING), wanted).simulated
    assert not list(folder.iterdir())


def test_simulator_refuses_a_hardware_plan_and_a_fault_of_another_kind(tmp_path):
    options = {"source_digest": SOURCE, "launch": LAUNCH, "state_dir": tmp_path}
    with refused("wrong_evidence_kind"):
        simulate(policy("tdx", simulated=False), fault=None, **options).__enter__()
    with pytest.raises(ValueError, match="no fault named 'devtools'"):
        simulate(policy("tdx"), fault="devtools", **options).__enter__()


def modules_after(code: str, stdin: str = "") -> set[str]:
    command = [sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, cwd=root)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


def test_another_process_verifies_a_quote_without_the_simulator_or_other_kinds_libraries():
    loaded = modules_after(
        "import datetime, attestation.platforms;"
        "from attestation import verify as v; from attestation.tdx import documents as e;"
        "v.verify(e.TdxEvidence.model_validate_json(input()),"
        f"e.TdxPolicy.model_validate_json(input()), binding={BINDING!r}, launch={LAUNCH!r},"
        "at=datetime.datetime.now(datetime.UTC), allow_simulated=True)",
        f"{simulated('tdx').model_dump_json()}\n{policy('tdx').model_dump_json()}\n",
    )
    assert "dcap_qvl" in loaded
    assert not loaded & {"attestation.simulator", "lxml", "jwt", "pynvml", "http.client"}


def test_policy_evidence_and_catalog_load_no_cryptography():
    loaded = modules_after("import attestation.evidence, attestation.simulator.machine")
    assert "attestation.policy" in loaded
    assert not loaded & {"cryptography", "dcap_qvl"}


def test_the_enclave_loads_no_verifier_of_tokens_and_nothing_of_another_platform():
    loaded = modules_after("import enclave.main, attestation.confidential_space.collector")
    unwanted = {"attestation.verify", "attestation.confidential_space.verifier", "attestation.tdx"}
    assert not loaded & {*unwanted, "dcap_qvl", "lxml"}
