"""`launch` and `stop`, against a stand-in for gcloud."""

import json
import os
import signal
import subprocess
import tomllib

import pytest
import tomli_w

from orchestrator import Refused
from orchestrator.launchers import confidential_space, gcloud, host
from orchestrator.launchers.deployment import PORT
from orchestrator.launchers.simulator import stop_and_keep
from orchestrator.party import connection
from tests.support import cli, command_line, eventually, with_own_ids

EVERYTHING = ["instances", "disks", "firewall-rules"]
FETCH = "Could not fetch resource:\n - "
LOGGED_OUT = (
    "You do not currently have an active account selected.\nPlease run:\n\n  $ gcloud auth login"
)
PREEMPTION = {"operationType": "compute.instances.preempted", "targetId": "42"}


def record(cloud):
    return cloud.folder / "enclave.workspace" / "confidential-space.json"


def test_a_launch_says_what_each_party_runs_and_stop_removes_it_all(cloud):
    cloud.enclave_listens()
    printed = cli("blindeval", "launch", *cloud.flags()).stdout
    for party in ("owner", "evaluator"):
        assert f"blindeval-{party} run --plan plan.toml --enclave {cloud.host}:8443" in printed
    assert "simulated" not in printed.lower()
    assert cloud.things == EVERYTHING
    cloud.enclave_exits()
    assert "no VM, disk or firewall rule blindeval-" in cli("blindeval", "stop").stdout
    assert cloud.things == [] and not record(cloud).exists()
    assert "[not_launched]" in cli("blindeval", "stop", code=2).stderr


def test_a_launch_waits_until_the_enclave_listens(cloud, monkeypatch):
    states, real = [], confidential_space.port_state

    def port_state(host):
        states.append(real(host))
        if len(states) == 2:
            cloud.enclave_listens()
        return states[-1]

    monkeypatch.setattr(confidential_space, "port_state", port_state)
    assert cloud.launch()["address"] == f"{cloud.host}:8443"
    assert states == ["closed", "closed", "open"]


@pytest.mark.parametrize(
    ("step", "said", "reason", "words"),
    [
        ("*", LOGGED_OUT, "not_logged_in", "gcloud auth login"),
        (
            "*",
            "There was a problem refreshing your current auth tokens: Reauthentication failed.",
            "not_logged_in",
            "expired",
        ),
        (
            "*",
            "Compute Engine API has not been used in project 1 before or it is disabled.",
            "api_disabled",
            "services enable",
        ),
        (
            "firewall-rules create",
            FETCH + "Required 'compute.firewalls.create' permission for 'projects/example-evals'",
            "permission_denied",
            "compute.firewalls.create",
        ),
        (
            "instances create",
            FETCH + "Quota 'GPUS_ALL_REGIONS' exceeded.  Limit: 0.0 globally.",
            "quota_exceeded",
            "GPUS_ALL_REGIONS",
        ),
        (
            "instances create",
            "Could not fetch resource:\n---\nmessage: The zone 'projects/p/zones/z' does\n  not "
            "have enough resources available to fulfill the request.",
            "no_capacity",
            "another zone",
        ),
        ("instances create", FETCH + "Something new.", "cloud_error", "Something new"),
    ],
)
def test_a_failure_gets_plain_words_and_leaves_nothing(cloud, step, said, reason, words):
    cloud.set(errors={step: said})
    result = cloud.launch()
    assert (result["reason"], result["code"]) == (reason, 1)
    assert words in result["message"] + result["advice"] and "WARNING" not in result["message"]
    assert cloud.things == [] and not record(cloud).exists()
    cloud.set(errors={})
    cloud.enclave_listens()
    assert cloud.launch()["code"] == 0


def test_one_lost_request_does_not_end_the_wait(cloud, monkeypatch):
    lost, real = [Refused("cloud_error", "connection reset")], gcloud.describe

    def describe(place, kind):
        if cloud["instances"] and lost:
            raise lost.pop()
        return real(place, kind)

    monkeypatch.setattr(gcloud, "describe", describe)
    cloud.enclave_listens()
    assert (cloud.launch()["code"], lost) == (0, [])


@pytest.mark.parametrize("said", ["Connection aborted.", "The resource 'x' already exists"])
def test_a_vm_that_was_created_although_gcloud_failed_is_removed(cloud, said):
    cloud.set(errors={"instances create": said}, acts_despite_error=True)
    assert cloud.launch()["code"] == 1
    assert ["instances", "delete"] in [call[1:3] for call in cloud["calls"]]
    assert cloud.things == []


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ({"status": "TERMINATED"}, "vm_stopped"),
        ({"status": "STOPPING", "operations": [PREEMPTION]}, "preempted"),
        ({"status": "TERMINATED", "operations": [{**PREEMPTION, "targetId": "7"}]}, "vm_stopped"),
        ({"status": "RUNNING"}, "launch_timed_out"),
    ],
)
def test_a_vm_that_never_listens_is_explained_and_removed(cloud, state, reason):
    cloud.set(**state)
    result = cloud.launch(wait_minutes=0)
    assert result["reason"] == reason and result["advice"].endswith("Nothing was left behind.")
    assert cloud.things == []


def test_without_gcloud_it_says_what_to_install(cloud):
    (cloud.tools / "gcloud").unlink()
    assert cloud.launch("--dry-run")["code"] == 0
    assert cloud.launch()["reason"] == "needs_gcloud"


def start_slowly(cloud, step):
    cloud.set(slow_step=step)
    command = command_line("blindeval", "launch", *cloud.flags(), "--json")
    process = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
    eventually((cloud.tools / "began").exists)
    return process


@pytest.mark.parametrize(
    ("number", "step"),
    [
        (signal.SIGINT, "firewall-rules create"),
        (signal.SIGINT, "instances create"),
        (signal.SIGTERM, "instances create"),
    ],
)
def test_an_interruption_lets_the_step_finish_and_then_undoes_it(cloud, number, step):
    cloud.enclave_listens()
    with start_slowly(cloud, step) as process:
        for _ in range(2):
            os.killpg(process.pid, number)  # To the whole group, as a terminal does.
        (cloud.tools / "go on").touch()
        result = json.loads(process.stdout.read())
    assert (result["error"]["reason"], process.returncode) == ("interrupted", 1)
    assert [call[1:3] for call in cloud["calls"] if call[2] == "create"][-1] == step.split()
    assert cloud.things == [] and not record(cloud).exists()


def test_stop_removes_what_a_killed_launch_made(cloud):
    with start_slowly(cloud, "instances create") as process:
        process.kill()
    try:  # Its gcloud lives on, and Google does not list the VM yet.
        assert cloud.run("stop", "--force").get("reason") == "in_progress"
    finally:
        (cloud.tools / "go on").touch()
    assert eventually(lambda: cloud.run("stop").get("removed")) == ["VM", "firewall rule"]
    assert cloud.things == []


def test_stop_does_not_overtake_a_launch(cloud):
    cloud.enclave_listens()
    with start_slowly(cloud, "instances create") as process:
        early = cloud.run("stop", "--force")
        (cloud.tools / "go on").touch()
        process.communicate()
    assert (early.get("reason"), process.returncode) == ("in_progress", 0)
    assert cloud.run("stop", "--force")["removed"] == ["VM", "firewall rule"]


def test_a_clean_up_that_fails_says_so_and_stop_finishes_it(cloud):
    cloud.set(status="TERMINATED", errors={"instances delete": LOGGED_OUT}, disk_outlives_vm=True)
    result = cloud.launch()
    assert result["reason"] == "not_removed"
    assert "shut down" in result["message"] and "may still exist" in result["message"]
    assert cloud.things == ["instances"]
    cloud.set(errors={})
    assert cloud.run("stop")["removed"] == ["VM"]


def test_a_second_launch_never_touches_the_first_ones_vm(cloud, monkeypatch):
    cloud.enclave_listens()
    cloud.launch()
    assert cloud.launch()["reason"] == "already_running"
    assert cloud.run("launch")["reason"] == "already_running"
    assert cloud.launch(state="other")["reason"] == "already_running"
    with monkeypatch.context() as race:  # Both looked before either had created anything.
        race.setattr(gcloud, "describe", lambda place, kind: None)
        assert cloud.launch(state="other")["reason"] == "already_running"
    assert cloud.run("stop", "--state=other", "--force")["reason"] == "not_launched"
    assert cloud.things == EVERYTHING and record(cloud).exists()


@pytest.fixture
def launched(cloud):
    cloud.enclave_listens()
    assert cloud.launch()["code"] == 0
    return cloud


def test_stop_needs_force_while_the_enclave_may_hold_a_result(launched, monkeypatch):
    assert launched.run("stop")["reason"] == "uncollected"
    monkeypatch.setattr(confidential_space, "port_state", lambda host: "unknown")
    assert launched.run("stop")["reason"] == "uncollected"
    assert launched.things == EVERYTHING
    assert launched.run("stop", "--force")["was_running"] is True
    assert launched.things == []


def test_a_record_lists_the_parties_only_if_their_ids_are_their_own(cloud, monkeypatch):
    asked = []
    monkeypatch.setattr(host, "keep_for_the_parties", lambda *given: asked.append(given[2]) or {})
    cloud.enclave_listens()
    assert cloud.launch()["code"] == 0 and "parties" not in json.loads(record(cloud).read_text())
    assert cloud.run("stop")["code"] == 0
    plan = cloud.folder / "plan.toml"
    plan.write_text(tomli_w.dumps(with_own_ids(tomllib.loads(plan.read_text()))))
    assert cloud.launch()["code"] == cloud.run("stop")["code"] == 0
    assert asked == [
        {"owner": "owner", "evaluator": "evaluator"},
        {"acme": "owner", "aisi": "evaluator"},
    ]


def test_stop_keeps_a_simulators_results_under_the_parties_own_ids(new_world):
    world = new_world(ids=True).through("approve")
    world.evaluator.collect()
    assert set(stop_and_keep(world.state, force=False)[1]) == {"acme", "aisi"}


def test_stop_keeps_both_results_before_it_deletes_the_vm(launched, world, monkeypatch):
    """A simulated enclave, for a plan of its own, takes the place of the VM's."""
    monkeypatch.setattr(connection, "_CONNECT_SECONDS", 15)
    launched.close()
    fields = json.loads(record(launched).read_text())
    record(launched).write_text(json.dumps(fields | {"plan_digest": world.plan.digest}))
    world.launch(listen=f"{launched.host}:{PORT}").through("review")
    assert "no result yet" in launched.run("stop")["message"]
    world.owner.approve(), world.evaluator.approve()
    first = world.evaluator.collect()
    kept = launched.run("stop")["kept"]
    assert launched.things == [] and set(kept) == {"owner", "evaluator"}
    world.signal(signal.SIGKILL)
    assert world.verify(first, world.owner.collect(file=kept["owner"]))


@pytest.mark.parametrize(
    "trouble",
    [
        {"undeletable": ["firewall-rules"]},
        {"errors": {"firewall-rules describe": "Internal error."}},
        {"errors": {"firewall-rules describe": FETCH + "The resource 'projects/x' was not found"}},
    ],
)
def test_stop_succeeds_only_once_google_says_that_each_is_gone(launched, trouble):
    launched.set(**trouble)
    result = launched.run("stop", "--force")
    assert result["reason"] == "not_removed" and "firewall rule" in result["message"]
    assert launched.things == ["firewall-rules"]
    launched.set(undeletable=[], errors={})
    assert launched.run("stop")["removed"] == ["firewall rule"]


def test_an_old_record_spares_a_later_launch_of_the_same_plan(launched):
    launched.set(**{kind: {} for kind in EVERYTHING})  # Deleted in Google's console.
    assert launched.launch(state="later")["code"] == 0
    printed = cli("blindeval", "stop", "--force").stdout
    assert "Another launch made the VM, disk, firewall rule" in printed
    assert launched.things == EVERYTHING and not record(launched).exists()
    assert launched.run("stop", "--force", "--state=later")["removed"] == ["VM", "firewall rule"]


def test_a_launch_that_loses_a_race_and_then_fails_spares_the_winner(launched, monkeypatch):
    monkeypatch.setattr(confidential_space, "_require_nothing_there", lambda place, state: None)
    launched.set(errors={"firewall-rules create": "Connection aborted."})
    assert launched.launch(state="other")["reason"] == "cloud_error"
    assert launched.things == EVERYTHING


def test_a_path_that_gcloud_would_split_is_refused(cloud):
    cloud.write_plan("confidential-space-intel")
    (cloud.folder / "key").write_text("s3cret")
    intel = {"intel_api_key_file": "key", "intel_region": "EU"}
    assert cloud.launch("--dry-run", state="a,b=c", **intel)["reason"] == "bad_option"
    assert cloud.launch("--dry-run", state="a b=c", **intel)["code"] == 0


def test_stop_deletes_only_what_launch_names(launched):
    fields = json.loads(record(launched).read_text())
    record(launched).write_text(json.dumps({**fields, "name": "production-database"}))
    assert launched.run("stop", "--force")["reason"] == "bad_record"


@pytest.mark.parametrize(
    "saved", [b"s3cret", b"\xef\xbb\xbfs3cret\r\n", "s3cret\n".encode("utf-16")]
)
def test_intels_key_reaches_the_vm_and_no_command_line(cloud, saved):
    cloud.write_plan("confidential-space-intel")
    (cloud.folder / "api key").write_bytes(saved)
    cloud.enclave_listens()
    result = cloud.launch(intel_api_key_file="api key", intel_region="EU")
    (vm,) = cloud["instances"].values()
    assert vm["secret"] == ["s3cret", 0o600] and "ita-region=EU" in vm["metadata"]
    assert "s3cret" not in json.dumps([result, cloud["calls"]])
    assert list(record(cloud).parent.iterdir()) == [record(cloud)]
