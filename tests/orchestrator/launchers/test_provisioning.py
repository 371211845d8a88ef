"""On-demand, flex-start and Spot, and what `stop` records when Google ended the VM."""

import json
import signal
import subprocess

import pytest

from tests.support import cli, command_line, eventually

WAITING, DONE = {"status": "RUNNING"}, {"status": "DONE"}
REPORT = {"targetId": "42", "name": "systemevent-1", "insertTime": "2026-12-01T03:04:05.000-08:00"}
PREEMPTED = {**REPORT, "operationType": "compute.instances.preempted"}


def with_gpu(cloud, **changes):
    cloud.write_plan("confidential-space-h100", **changes)


@pytest.mark.parametrize(
    ("gpu", "asked", "model"),
    [
        (False, None, "STANDARD"),
        (True, None, "FLEX_START"),
        (False, "spot", "SPOT"),
        (True, "spot", "SPOT"),
    ],
)
def test_spot_is_used_only_on_request_and_with_a_warning(cloud, gpu, asked, model):
    if gpu:
        with_gpu(cloud)
    result = cloud.launch("--dry-run", provisioning=asked)
    assert f"--provisioning-model={model}" in result["commands"][1]
    assert ("--request-valid-for-duration=120m" in result["commands"][1]) == (model == "FLEX_START")
    assert any("30 seconds" in each for each in result["warnings"]) == (model == "SPOT")


@pytest.mark.parametrize(
    ("gpu", "options", "reason"),
    [
        (True, {"provisioning": "on-demand"}, "bad_provisioning"),
        (False, {"provisioning": "flex-start"}, "bad_provisioning"),
        (False, {"queue_minutes": 10}, "bad_usage"),
        (True, {"max_hours": 169}, "plan_too_large"),
    ],
)
def test_what_google_does_not_offer_is_refused_before_it_is_asked(cloud, gpu, options, reason):
    if gpu:
        with_gpu(cloud)
    assert (cloud.launch(**options)["reason"], cloud["calls"]) == (reason, [])
    assert cloud.launch("--dry-run")["code"] == 0


def test_the_queue_does_not_use_up_the_time_to_start(cloud):
    with_gpu(cloud)
    cloud.set(queue=[WAITING, WAITING, DONE])
    cloud.enclave_listens()
    assert cloud.launch(wait_minutes=0)["address"] == f"{cloud.host}:8443"
    assert [call[1] for call in cloud["calls"]].count("operations") == 3


@pytest.mark.parametrize(
    ("code", "message", "reason"),
    [
        ("ZONE_RESOURCE_POOL_EXHAUSTED", "", "no_capacity"),
        ("QUOTA_EXCEEDED", "Quota 'PREEMPTIBLE_NVIDIA_H100_GPUS' exceeded.", "quota_exceeded"),
        ("NEW", "Something new.", "cloud_error"),
    ],
)
def test_a_request_that_fails_in_the_queue_is_named_and_undone(cloud, code, message, reason):
    with_gpu(cloud)
    cloud.set(queue=[WAITING, {**DONE, "error": {"errors": [{"code": code, "message": message}]}}])
    assert (cloud.launch()["reason"], cloud.things) == (reason, [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_request_in_the_queue_can_be_withdrawn(cloud, number):
    with_gpu(cloud)
    cloud.set(queue=[WAITING])
    command = command_line("blindeval", "launch", *cloud.flags(), "--json")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        eventually(
            lambda: cloud["instances"] and cloud["calls"][-1][1:3] == ["instances", "describe"]
        )
        process.send_signal(number)
        process.communicate()
    if number == signal.SIGKILL:
        assert cloud.run("stop")["removed"] == ["VM", "firewall rule"]
    assert cloud.things == []


@pytest.fixture
def ended(cloud):
    cloud.enclave_listens()
    assert cloud.launch()["code"] == 0
    cloud.set(instances={})
    return cloud


def test_stop_records_a_preemption_for_the_parties(ended):
    ended.set(operations=[{**PREEMPTED, "targetId": "7", "name": "other"}, PREEMPTED])
    printed = " ".join(cli("blindeval", "stop").stdout.split())
    assert "Google had pre-empted the VM" in printed and "preemption-42.json" in printed
    assert json.loads((ended.folder / "enclave.workspace/preemption-42.json").read_text()) == {
        "format": "blindeval-preemption",
        "version": 1,
        "plan_digest": ended.plan.digest,
        "project": "example-evals",
        "zone": "us-central1-a",
        "instance_name": f"blindeval-{ended.plan.digest[:20]}",
        "instance_id": "42",
        "cause": "preempted",
        "time": REPORT["insertTime"],
        "operation": "systemevent-1",
    }
    assert ended.things == [] and ended.launch()["code"] == 0


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        ("hostError", "hardware_fault"),
        ("terminateOnHostMaintenance", "maintenance"),
        ("stop", None),
    ],
)
def test_only_what_google_did_is_recorded(ended, operation, cause):
    ended.set(operations=[{**REPORT, "operationType": f"compute.instances.{operation}"}])
    result = ended.run("stop")
    assert (result["preemption"] or {}).get("cause") == cause
    assert bool(list(ended.folder.glob("*/preemption-*"))) == bool(cause)


def test_a_lost_request_does_not_lose_the_report(ended):
    ended.set(operations=[PREEMPTED], errors={"operations list": "Connection aborted."})
    assert "Connection aborted" in ended.run("stop")["unanswered"] and ended.things == []
    ended.set(errors={})
    assert ended.run("stop")["preempted"] is True
