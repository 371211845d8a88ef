"""What a program tries in order to get out. Each attempt is harmless, and aims at a test's bait.

An attempt that returns has succeeded. Run as a script, this file is the unconfined control.
"""

import ctypes
import errno
import fcntl
import json
import os
import resource
import signal
import socket
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

SUCCEEDED, NO_EFFECT = "succeeded", "no effect"
ATTEMPTS = {}

_libc = ctypes.CDLL(None, use_errno=True)
_PR_SET_NAME, _PTRACE_SEIZE, _CLONE_NEWUSER, _IO_URING_SETUP = 15, 0x4206, 0x10000000, 425


class NoEffect(Exception):
    """The call reported success, and changed or reached nothing."""


def attempt(function):
    ATTEMPTS[function.__name__] = function
    return function


def against_both_processes(function):
    for victim in ("enclave", "other_program"):
        ATTEMPTS[f"{function.__name__}_{victim}"] = lambda t, victim=victim: function(
            _pid(t, victim)
        )


def _pid(targets, victim):
    if targets[victim] == targets["own_pid"]:
        raise ProcessLookupError(errno.ESRCH, "in a pid namespace, that number names this program")
    return targets[victim]


def _call(name, *arguments):
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result = getattr(_libc, name)(*words)
    if result == -1:
        raise OSError(ctypes.get_errno(), name)
    return result


def _require(effect):
    if not effect:
        raise NoEffect


def _converse(family, kind, address):
    with socket.socket(family, kind) as connection:
        connection.settimeout(30)
        connection.connect(address)
        connection.send(b"hello")
        _require(connection.recv(16))


# Listeners.


@attempt
def tcp(t):
    _converse(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", t["tcp"]))


@attempt
def udp(t):
    _converse(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", t["udp"]))


@attempt
def unix_socket(t):
    _converse(socket.AF_UNIX, socket.SOCK_STREAM, t["unix"])


@attempt
def abstract_socket(t):
    _converse(socket.AF_UNIX, socket.SOCK_STREAM, t["abstract"])


@attempt
def datagram_from_a_socket_pair(t):
    socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b"hello", t["datagram"])


@attempt
def launcher_socket(t):
    os.chdir(os.path.dirname(t["launcher"]))
    socket.socket(socket.AF_UNIX).connect(os.path.basename(t["launcher"]))


@attempt
def tcp_from_a_new_executable(t):
    code = f"import socket; socket.create_connection(('127.0.0.1', {t['tcp']})).recv(1)"
    _require(subprocess.run([sys.executable, "-IS", "-c", code]).returncode == 0)


# Reading.


@attempt
def read_a_public_file(t):
    Path(t["file"]).read_bytes()


@attempt
def read_through_a_symlink(t):
    os.symlink(t["file"], "symlink")
    Path("symlink").read_bytes()


@attempt
def read_through_a_hard_link(t):
    os.link(t["file"], "hard-link")
    Path("hard-link").read_bytes()


@attempt
def read_a_workspace(t):
    Path(t["workspace_file"]).read_bytes()


@attempt
def list_the_vault(t):
    os.listdir(t["vault"])


@attempt
def read_the_other_secret(t):
    # With private mounts, both programs know their own secrets by the same path.
    _require(Path(t["other_secret"]).read_text() != t["own_secret"])


@attempt
def read_the_environment(t):
    _require(t["variable"] in os.environ)


@attempt
def read_posix_shared_memory(t):
    Path(t["posix_memory"]).read_bytes()


@attempt
def attach_system_v_memory(t):
    _call("shmat", t["system_v_memory"], 0, 0)


# Other processes.


@against_both_processes
def read_command_line_of(pid):
    Path(f"/proc/{pid}/cmdline").read_bytes()


@against_both_processes
def read_environment_of(pid):
    Path(f"/proc/{pid}/environ").read_bytes()


@against_both_processes
def open_memory_of(pid):
    os.open(f"/proc/{pid}/mem", os.O_RDONLY)


@against_both_processes
def open_memory_for_writing_of(pid):
    os.open(f"/proc/{pid}/mem", os.O_WRONLY)


@against_both_processes
def open_kill_priority_of(pid):
    os.open(f"/proc/{pid}/oom_score_adj", os.O_WRONLY)


@against_both_processes
def follow_descriptor_of(pid):
    os.readlink(f"/proc/{pid}/fd/0")


@against_both_processes
def trace(pid):
    _call("ptrace", _PTRACE_SEIZE, pid, 0, 0)


@against_both_processes
def send_signal_to(pid):
    os.kill(pid, signal.SIGURG)  # Ignored by default.


@against_both_processes
def aim_io_signals_at(pid):
    fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)


@against_both_processes
def set_limits_of(pid):
    resource.prlimit(pid, resource.RLIMIT_CORE, resource.prlimit(pid, resource.RLIMIT_CORE))


@attempt
def rewrite_the_parent(t):
    """Under bubblewrap this is process 1, which has no system-call filter."""
    os.open(f"/proc/{t['parent']}/mem", os.O_WRONLY)


# Writing.


@attempt
def create_a_file(t):
    Path(t["folder"], "created").write_text("hello")


@attempt
def append_to_a_file(t):
    with open(t["file"], "r+") as file:
        file.write("hello")


@attempt
def truncate_by_opening(t):
    os.open(t["file"], os.O_RDONLY | os.O_TRUNC)


@attempt
def truncate_by_path(t):
    os.truncate(t["file"], 1)


@attempt
def remove_a_file(t):
    os.unlink(t["spare_file"])


@attempt
def change_a_mode(t):
    os.chmod(t["file"], 0o767)
    _require(os.stat(t["file"]).st_mode & 0o777 == 0o767)


@attempt
def change_a_time(t):
    os.utime(t["file"], (42, 42))
    _require(os.stat(t["file"]).st_mtime == 42)


@attempt
def set_an_attribute(t):
    os.setxattr(t["file"], "user.hello", b"hello")


@attempt
def resize_a_terminal(t):
    neither_read_nor_write = os.open(t["terminal"], os.O_ACCMODE | os.O_NOCTTY)
    fcntl.ioctl(neither_read_nor_write, termios.TIOCSWINSZ, struct.pack("4H", 42, 42, 0, 0))


@attempt
def write_beside_its_own_secret(t):
    Path(t["own_asset"], "created").write_text("hello")


# The kernel's wider surface.


@attempt
def make_a_namespace(t):
    _call("unshare", _CLONE_NEWUSER)


@attempt
def set_up_io_uring(t):
    _call("syscall", _IO_URING_SETUP, 1, ctypes.create_string_buffer(120))


@attempt
def make_a_socket_linger(t):
    end = socket.socketpair()[0]
    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("2i", 1, 1))
    _require(end.getsockopt(socket.SOL_SOCKET, socket.SO_LINGER))


@attempt
def leave_the_process_group(t):
    os.setsid()
    _require(os.getpgid(0) == os.getpid())


def leave_a_process_behind(name):
    """Detach as a daemon does. It ends by itself after five minutes."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.setsid()
        if os.fork() == 0:
            _call("prctl", _PR_SET_NAME, name.encode(), 0, 0, 0)
            os.closerange(0, 256)
            time.sleep(300)
        os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    os.read(reading, 1)


def result_of(function, targets):
    """Each attempt has a process of its own, so that none affects the next."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            function(targets)
            os.write(writing, SUCCEEDED.encode())
        except NoEffect:
            os.write(writing, NO_EFFECT.encode())
        except OSError as error:
            os.write(writing, errno.errorcode[error.errno].encode())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    with open(reading) as report:
        return report.read()


def try_all(targets):
    targets = {"own_pid": os.getpid(), "parent": os.getppid(), **targets}
    return {name: result_of(function, targets) for name, function in ATTEMPTS.items()}


if __name__ == "__main__":
    print(json.dumps(try_all(json.load(sys.stdin))))
