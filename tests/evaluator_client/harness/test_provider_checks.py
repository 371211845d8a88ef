"""Inspect's own checks of a sandbox provider, on the sandbox that takes the place of `local`."""

import pytest
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from evaluator_client.programs.inspect.sandboxes import Environment
from tests.conformance.machines import Machine

pytestmark = [pytest.mark.anyio, pytest.mark.long]

# They add an account as root. Inspect's own `local` fails them too.
NEED_A_SECOND_USER = {"test_read_file_as_user", "test_write_file_as_user", "test_exec_as_user"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def sandbox_env(request):
    Machine("ordinary")._skip_if_unavailable()
    if request.node.originalname in NEED_A_SECOND_USER:
        request.node.add_marker(pytest.mark.xfail(reason="a sample has one user", strict=True))
    environments = await Environment.sample_init("checks", None, {})
    yield environments["default"]
    await Environment.sample_cleanup("checks", None, environments, interrupted=False)


async def test_what_a_model_can_cause_is_an_error_that_inspect_shows_it(sandbox_env):
    with pytest.raises(PermissionError, match="too long"):
        await sandbox_env.exec(["echo", "x" * 200_000])
    await sandbox_env.exec(["sh", "-c", "ln -s /proc/cpuinfo/file link; mkfifo pipe"])
    with pytest.raises(PermissionError, match="Not a directory"):
        await sandbox_env.write_file("link", "text")
    assert await sandbox_env.read_file("pipe") == ""


async def test_write_file_does_not_follow_a_link_out(sandbox_env, tmp_path):
    (outside := tmp_path / "key").write_text("kept")
    await sandbox_env.exec(["sh", "-c", f"mkdir -p {tmp_path}; ln -s {outside} link"])
    await sandbox_env.write_file("link", "changed")
    assert (await sandbox_env.read_file("link"), outside.read_text()) == ("changed", "kept")
