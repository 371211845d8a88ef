import compileall
import gc
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from orchestrator.launchers.host import STOP_SIGNALS
from orchestrator.protocol.programs import PACKAGES
from tests import warm
from tests.attestation.support import simulated
from tests.support import ROOT, SMOLLM2, SMOLLM2_REVISION, World

# Child processes must run the source under test, whichever checkout is installed.
os.environ["PYTHONPATH"] = str(ROOT)
# Test processes share the cores, and torch's threads would spin while they wait.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# A test that loses its enclave must not wait out the plan.
os.environ.setdefault("BLINDEVAL_OUTAGE_SECONDS", "2")
# Scripts and notebooks must find the commands of this interpreter's environment.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
_COLD_POPEN = subprocess.Popen


def pytest_addoption(parser):
    parser.addoption("--cold", action="store_true", help="start no process by tests/warm.py")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: left to `make test-long`")
    # A confined program cannot save what it compiles, so each would compile our modules anew.
    if not hasattr(config, "workerinput"):
        for package in PACKAGES:
            compileall.compile_dir(ROOT / package, quiet=2)


def pytest_collection_finish():
    """Or every full collection of garbage walks all of torch and both harnesses."""
    gc.freeze()


@pytest.fixture(scope="session")
def children_get_signals():
    """In the background or under nohup, a child would inherit ignoring them, but no handler."""
    for each in STOP_SIGNALS:
        if signal.getsignal(each) is signal.SIG_IGN:
            signal.signal(each, lambda *_: None)


@pytest.fixture(scope="session", autouse=True)
def warm_starts(pytestconfig, children_get_signals):
    # The image's tests move into a network of their own, where the server's forks would not be.
    is_cold = pytestconfig.getoption("cold") or os.environ.get("BLINDEVAL_TEST_IMAGE")
    with warm.Server() as server:
        popen = _COLD_POPEN if is_cold else warm.popen_through(server)
        with mock.patch("subprocess.Popen", popen):
            yield


@pytest.fixture(scope="session", autouse=True)
def state_of_shared_fixtures(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def own_state(tmp_path_factory):
    """Tests take copies of one ledger different ways, which its mirror would refuse."""
    with mock.patch.dict(os.environ, XDG_STATE_HOME=str(tmp_path_factory.mktemp("state"))):
        yield


@pytest.fixture(scope="module", autouse=True)
def fresh_evidence():
    """A token that an earlier module made may have expired by now."""
    simulated.cache_clear()


@pytest.fixture
def cold(monkeypatch):
    """For a test of what a process imports, inherits or holds in memory."""
    monkeypatch.setattr(subprocess, "Popen", _COLD_POPEN)


@pytest.fixture(scope="session")
def smollm2():
    """A real model's folder, as the hub's client lays it out."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json"]
    try:
        return Path(snapshot_download(SMOLLM2, revision=SMOLLM2_REVISION, allow_patterns=files))
    except LocalEntryNotFoundError:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the hub did not give {SMOLLM2}")


@pytest.fixture
def new_world(tmp_path):
    """Makes a `World` from changes to the usual plan, and stops its enclave afterwards."""
    worlds = []

    def make(**plan_changes):
        folder = tmp_path / f"world-{len(worlds)}"
        folder.mkdir()
        worlds.append(World(folder, **plan_changes))
        return worlds[-1]

    yield make
    for world in worlds:
        world.close()


@pytest.fixture
def world(new_world):
    return new_world()
