"""A warm start looks to a test as a cold one does."""

import os
import subprocess
from pathlib import Path

from tests.support import cli, command_line


def was_forked(pid):
    return b"tests.warm_server" in Path(f"/proc/{pid}/cmdline").read_bytes()


def test_a_simulator_is_forked_as_a_child_with_a_session_of_its_own(world, pytestconfig):
    pid = world.launch().launched.pid
    assert was_forked(pid) is not pytestconfig.getoption("cold")
    assert os.getsid(pid) == pid
    world.signal()
    assert world.exit_code() == 0


def test_the_cold_fixture_starts_a_whole_interpreter(cold, world):
    assert not was_forked(world.launch().launched.pid)


def test_a_command_gets_its_folder_streams_and_exit_code(tmp_path):
    assert "a b.key" in cli("blindeval", "keygen", "a b", cwd=tmp_path).stdout
    assert (tmp_path / "a b.key").exists()
    again = cli("blindeval", "keygen", "a b", cwd=tmp_path, code=2)
    assert (again.stdout, "[file_exists]" in again.stderr) == ("", True)


def test_a_setting_of_the_interpreter_is_never_lost():
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(command_line("blindeval", "--help"), env=environment, capture_output=True)
    assert b" click\n" in done.stderr
