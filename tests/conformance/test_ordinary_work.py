"""What each profile still lets a program do. The GPU's rules are tried without a GPU."""

import pytest

from enclave.sandbox import libc
from enclave.sandbox.bootstrap import boot
from tests.conformance.checks import SIDES, conclude, furnish, new_marker
from tests.conformance.machines import Image, Machine
from tests.conformance.programs.ordinary import WORK
from tests.image.container import PREPARED

ALWAYS = {"database", "touch", "asyncio", "child"}
if libc.landlock_abi() >= boot.ABI_WITH_TRUNCATE:
    ALWAYS.add("truncate")
SERVERS = {"tcp_server", "unix_server"}
POSSIBLE = {
    Machine("root", bubblewrap=False): {"first_to_be_killed"},
    Machine("root", bubblewrap=False, gpu=True): {"first_to_be_killed", "cuda_calls"},
    Machine("container", gpu=True): {"first_to_be_killed", "cuda_calls", "semaphore"},
    Machine("container", "namespaced"): {"semaphore", *SERVERS},
    Machine("ordinary", "namespaced", gpu=True): set(WORK) - {"truncate"},
}
if PREPARED:
    POSSIBLE = {
        Image(gpu=True): POSSIBLE[Machine("container", gpu=True)],
        Image(profile="namespaced"): POSSIBLE[Machine("container", "namespaced")],
    }


@pytest.mark.parametrize("machine", POSSIBLE, ids=str)
def test_a_profile_allows_what_the_manual_says(machine, tmp_path):
    metrics = [{"name": name, "range": {"min": "0", "max": "1", "step": "1"}} for name in WORK]
    with machine.world(tmp_path, release={"metrics": metrics}) as world:
        furnish(world, "ordinary.py", {side: {} for side in SIDES})
        result = conclude(world, machine, new_marker())[1]
    assert {name for name, works in result.metrics.items() if works} == ALWAYS | POSSIBLE[machine]
