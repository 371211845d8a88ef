"""From `plan init --image` to the commands that `launch` would run."""

import shlex

import pytest

from attestation.describe import describe_policy
from orchestrator.plan.file import read_plan
from tests.support import cli

IMAGE = "sha256:" + "ab" * 32
GIB = 1024
HOSTED = ["--project=agreed", "--host-name=Example Host"]


def flags_of(command):
    return dict(word.partition("=")[::2] for word in command if word.startswith("--"))


def vm_flags(cloud, **options):
    return flags_of(cloud.launch("--dry-run", **options)["commands"][1])


@pytest.fixture
def init(cloud, public_keys):
    def run(*words):
        (cloud.folder / "plan.toml").unlink(missing_ok=True)
        keys = [f"--owner={public_keys[0]}", f"--evaluator={public_keys[1]}"]
        return cloud.run("plan", "init", *keys, *words)

    return run


@pytest.mark.parametrize("typed", [IMAGE, f" {IMAGE.upper()}\r\n", f"registry.invalid/a/b@{IMAGE}"])
def test_plan_init_writes_the_strict_production_policy(init, typed):
    assert init(f"--image={typed}", *HOSTED)["simulated"] is False
    plan = read_plan("plan.toml")
    assert plan.attestation.model_dump(mode="json") == {
        "kind": "confidential-space",
        "simulated": False,
        "image_digest": IMAGE,
        "issuer": "google-pki",
        "tcb_statuses": ["UpToDate"],
        "min_os_version": 261001,
        "projects": ["agreed"],
        "zones": "any",
        "gpu": "none",
    }
    assert not any("Relaxed" in line for line in describe_policy(plan.attestation))


def test_a_plan_with_a_gpu_and_a_place_needs_neither_said_again(cloud, init):
    init(f"--image={IMAGE}", "--gpu", *HOSTED, "--zone=europe-west4-c")
    plan = read_plan("plan.toml")
    assert (plan.model.program.gpu, plan.evaluation.program.gpu) == (True, False)
    flags = vm_flags(cloud, project=None, zone=None)
    assert (flags["--project"], flags["--zone"]) == ("agreed", "europe-west4-c")
    assert flags["--machine-type"] == "a3-highgpu-1g"
    assert "tee-install-gpu-driver=true" in flags["--metadata"].split(",")
    assert cloud.launch("--dry-run", project="other", zone=None)["reason"] == "machine_not_allowed"


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["--image=blindeval:latest"], "bad_digest"),
        (["--image="], "bad_digest"),
        ([f"--image={IMAGE[:-1]}"], "bad_digest"),
        ([f"--image={IMAGE}", "--simulate=tdx"], "bad_usage"),
        ([f"--image={IMAGE}", "--project=two words"], "bad_option"),
        ([f"--image={IMAGE}", "--project=123456789012"], "bad_option"),  # A number, not the id.
        ([f"--image={IMAGE}", "--zone=us-central1"], "bad_option"),  # A region.
        (["--gpu"], "bad_usage"),
        ([f"--image={IMAGE}", HOSTED[0]], "missing_option"),
        ([f"--image={IMAGE}", HOSTED[1]], "missing_option"),
    ],
)
def test_plan_init_refuses_what_pins_nothing(cloud, init, words, reason):
    assert init(*words)["reason"] == reason
    assert not (cloud.folder / "plan.toml").exists()


def test_plan_show_warns_where_a_party_hosts(cloud, init):
    init(f"--image={IMAGE}", *HOSTED, "--model-code=own")
    assert cloud.run("plan", "show")["warnings"] == []
    init(f"--image={IMAGE}", HOSTED[0], "--host=evaluator")
    (warning,) = cloud.run("plan", "show")["warnings"]
    assert "signal to the host through load" in warning


def test_a_dry_run_prints_exactly_what_a_launch_runs(cloud):
    printed = cli("blindeval", "launch", *cloud.flags(), "--dry-run").stdout
    assert cloud["calls"] == [] and not (cloud.folder / "enclave.workspace").exists()
    shown = [shlex.split(line) for line in printed.splitlines() if line.startswith("gcloud")]
    cloud.enclave_listens()
    cloud.launch()
    ran = [["gcloud", *call[:-1]] for call in cloud["calls"] if call[2] != "describe"]
    assert len(shown) == 2 and ran == shown


def test_the_vm_is_a_production_tdx_one_for_this_plan_alone(cloud):
    rule, vm = map(flags_of, cloud.launch("--dry-run")["commands"])
    assert vm["--metadata"].split(",") == [
        f"tee-image-reference=registry.invalid/example-evals/images/blindeval@{IMAGE}",
        "tee-restart-policy=Never",
        f"tee-env-BLINDEVAL_PLAN_DIGEST={cloud.plan.digest}",
    ]
    assert (vm["--confidential-compute-type"], vm["--image-family"]) == (
        "TDX",
        "confidential-space",
    )
    assert "--shielded-secure-boot" in vm and vm["--instance-termination-action"] == "DELETE"
    assert (rule["--allow"], rule["--target-tags"]) == ("tcp:8443", vm["--tags"])


def test_the_rule_admits_only_the_given_sources(cloud):
    more = ["--allow-from=198.51.100.7, 192.0.2.0/28", "--allow-from=203.0.113.0/24"]
    rule = flags_of(cloud.launch("--dry-run", *more)["commands"][0])
    assert rule["--source-ranges"] == "203.0.113.0/24,198.51.100.7/32,192.0.2.0/28"


@pytest.mark.parametrize(
    ("weights_gib", "memory_gib", "disk", "machine"),
    [
        (10, 3, "45GB", "c3-standard-4"),
        (10, 4, "45GB", "c3-standard-8"),  # Only the copies of a frame do not fit.
        (1000, 4, "1134GB", "c3-standard-8"),
        (10, 100, "45GB", "c3-standard-88"),
    ],
)
def test_the_disk_and_the_machine_hold_the_budgets(cloud, weights_gib, memory_gib, disk, machine):
    program = {"memory_mib": memory_gib * GIB, "scratch_mib": GIB // 2}
    cloud.write_plan(
        budgets={"weights_mib": weights_gib * GIB, "prompts_mib": GIB, "program_mib": GIB},
        programs={"model": program, "evaluation": program},
    )
    flags = vm_flags(cloud)
    assert (flags["--boot-disk-size"], flags["--machine-type"]) == (disk, machine)


def test_the_vm_outlives_the_plans_deadlines_by_little(cloud):
    hour = 3600
    budgets = {"setup_seconds": 2 * hour, "run_seconds": 10 * hour, "collect_seconds": hour}
    cloud.write_plan(budgets=budgets)
    assert vm_flags(cloud)["--max-run-duration"] == "16h"
    shorter = cloud.launch("--dry-run", max_hours=3)
    assert flags_of(shorter["commands"][1])["--max-run-duration"] == "3h"
    assert shorter["warnings"] == ["The plan's deadlines can take 16 hours, not 3."]


@pytest.mark.parametrize(
    ("plan", "options", "reason"),
    [
        ({"attestation": {"simulated": True}}, {}, "wrong_platform"),
        ({"kind": "tdx"}, {}, "wrong_platform"),
        ({"budgets": {"weights_mib": 2**31}}, {}, "plan_too_large"),
        ({"programs": {"model": {"memory_mib": 800 * GIB}}}, {}, "plan_too_large"),
        ({}, {"machine_type": "c3-standard-4"}, "plan_too_large"),
        ({}, {"max_hours": 3000}, "plan_too_large"),
        ({}, {"machine_type": "n2d-standard-64"}, "bad_machine_type"),
        ({"attestation": {"zones": ["us-east5-a", "europe-west4-c"]}}, {}, "machine_not_allowed"),
        ({"kind": "confidential-space-intel"}, {"intel_region": "EU"}, "missing_option"),
        ({}, {"intel_region": "EU"}, "bad_usage"),
        ({}, {"fault": "debug"}, "bad_usage"),
        ({}, {"platform": None}, "bad_usage"),
        *(
            ({}, {name: None}, "missing_option")
            for name in ("zone", "repository", "service_account", "allow_from")
        ),
        ({}, {"allow_from": ""}, "bad_option"),
        ({}, {"allow_from": "203.0.113.7/24"}, "bad_option"),
        ({}, {"repository": "registry.invalid/a/b:latest"}, "bad_option"),
        ({}, {"repository": "registry.invalid/a/b,tee-cmd=x"}, "bad_option"),
        ({}, {"network": "default & more"}, "bad_option"),
    ],
)
def test_a_mistake_is_named_before_google_is_asked(cloud, plan, options, reason):
    cloud.write_plan(**plan)
    result = cloud.launch(**options)
    assert (result["reason"], result["code"], cloud["calls"]) == (reason, 2, [])
