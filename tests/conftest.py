import os

import pytest

from tests.support import ROOT, World

# Child processes must run the source under test, whichever checkout is installed.
os.environ["PYTHONPATH"] = str(ROOT)
# Test processes share the cores, and torch's threads would spin while they wait.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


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
