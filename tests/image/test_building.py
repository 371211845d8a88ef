"""What the built image holds, as tools other than its builder read it."""

import importlib.metadata
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from attestation.evidence import LAUNCH_VARIABLE
from deploy import recipe
from deploy.locks import canonical
from orchestrator.launchers.deployment import PORT
from tests.image import vm
from tests.image.container import PREPARED, image_digest, variant
from tests.image.prepare import copy_source, deploy

IMAGE = f"oci:{PREPARED}/oci:{variant()}"
ROOTFS = PREPARED / "bundle" / "rootfs"


def skopeo(*words):
    return subprocess.check_output(["skopeo", "--insecure-policy", *words], text=True)


def test_a_later_build_in_another_folder_gives_the_same_digest(tmp_path):
    """Also with another umask, time zone, locale and Python, on one core, and with no network."""
    vm.enter()
    source, previous = tmp_path / "another folder", os.umask(0o077)
    try:
        copy_source(PREPARED / "source", source)
        digest = deploy(
            source,
            *("build", variant(), "--inputs", PREPARED / "inputs"),
            python=other_python(),
            env={"TZ": "Asia/Tokyo", "LC_ALL": "POSIX", "SOURCE_DATE_EPOCH": "1"},
            preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]),
        )
    finally:
        os.umask(previous)
    assert digest == image_digest()
    again = source / "build" / "image" / variant()
    assert (again / "sbom.cdx.json").read_bytes() == (PREPARED / "sbom.cdx.json").read_bytes()


def other_python():
    system = shutil.which("python3", path=os.defpath)
    is_recent = system and subprocess.run([system, "-c", "import tomllib"]).returncode == 0
    return system if is_recent else sys.executable


def test_a_copy_keeps_the_digest_that_the_build_printed(tmp_path):
    skopeo("copy", "--preserve-digests", IMAGE, f"dir:{tmp_path}")
    assert json.loads(skopeo("inspect", f"dir:{tmp_path}"))["Digest"] == image_digest()


def test_the_plans_digest_is_all_that_the_host_can_set():
    config = json.loads(skopeo("inspect", "--config", IMAGE))["config"]
    assert config["Labels"] == {
        "tee.launch_policy.allow_env_override": LAUNCH_VARIABLE,
        "tee.launch_policy.allow_cmd_override": "false",
        "tee.launch_policy.allow_capabilities": "false",
        "tee.launch_policy.allow_cgroups": "false",
        "tee.launch_policy.log_redirect": "never",
        "tee.launch_policy.monitoring_memory_allow": "never",
    }
    assert list(config["ExposedPorts"]) == [f"{PORT}/tcp"]
    assert config.keys() == {"Entrypoint", "Env", "ExposedPorts", "Labels", "User", "WorkingDir"}


@pytest.mark.parametrize(
    "name",
    [
        *("attestation/simulator", "attestation/tdx/simulator"),
        *("attestation/confidential_space/simulator", "enclave/dev"),
        *("orchestrator/launchers", "orchestrator/cli", "orchestrator/party"),
    ],
)
def test_the_simulator_and_the_clients_are_not_in_it(name):
    def found_in(top):
        parent, stem = top / Path(name).parent, Path(name).name
        return [*parent.glob(f"{stem}*"), *parent.glob(f"__pycache__/{stem}.*")]

    assert found_in(recipe.SOURCE_ROOT)
    assert (ROOTFS / recipe.SITE / Path(name).parent).is_dir()
    assert found_in(ROOTFS / recipe.SITE) == []


def test_all_is_roots_and_nothing_is_setuid_or_open_to_others():
    found = [path.lstat() for path in ROOTFS.rglob("*") if not path.is_symlink()]
    assert {(each.st_uid, each.st_gid, each.st_mode & 0o7777) for each in found} == {
        (0, 0, 0o644),
        (0, 0, 0o755),
    }


@pytest.mark.parametrize(
    "source",
    [
        "usr/lib/python3.11/os.py",
        f"{recipe.SITE}/grpc/__init__.py",
        f"{recipe.SITE}/enclave/main.py",
    ],
)
def test_bytecode_is_there_and_is_that_of_its_source(source):
    path = ROOTFS / source
    compiled = (path.parent / "__pycache__" / f"{path.stem}.cpython-311.pyc").read_bytes()
    assert str(PREPARED).encode() not in compiled and f"/{source}".encode() in compiled
    if sys.version_info[:2] == (3, 11):
        assert compiled[8:16] == importlib.util.source_hash(path.read_bytes())


def test_the_sbom_is_valid_and_lists_what_is_installed():
    text = (PREPARED / "sbom.cdx.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    bill = json.loads(text)
    assert bill["metadata"]["component"]["version"] == image_digest()
    listed = {each.get("purl", "").partition("?")[0] for each in bill["components"]}
    found = importlib.metadata.distributions(path=[str(ROOTFS / recipe.SITE)])
    installed = {f"pkg:pypi/{canonical(each.name)}@{each.version}" for each in found}
    assert {purl for purl in listed if purl.startswith("pkg:pypi/")} == installed
    documented = {
        path.name for path in (ROOTFS / "usr/share/doc").glob("*/") if any(path.iterdir())
    }
    assert documented <= {each["name"] for each in bill["components"]} | {"python3.11"}
