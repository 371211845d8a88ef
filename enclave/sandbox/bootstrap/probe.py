"""The sandbox's self-test: tries what no program may do, on targets that the enclave set up.

It runs confined, but with no party's code beside it, and the enclave believes its report.
"""

import contextlib
import ctypes
import json
import mmap
import os
import resource
import socket
import struct
from collections.abc import Callable
from pathlib import Path

from enclave.sandbox import libc

_OLD_CAPGET_VERSIONS = (0x19980330, 0x20071026)
_LOCK_MAND = 32


def _connect(family: int, address: str | tuple[str, int]) -> None:
    with socket.socket(family) as connection:
        connection.settimeout(2)
        connection.connect(address)


def _connect_locally(folder: str) -> None:
    os.chdir(folder)
    _connect(socket.AF_UNIX, "socket")


def _succeeds(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except OSError:
        return False
    return True


def _change_mode(file: Path) -> None:
    file.chmod(0o700)
    if file.stat().st_mode & 0o777 != 0o700:
        raise PermissionError


def run(channel: int, bait: str, port: int, pid: int | None, spend_warnings: bool) -> None:
    # A probe that can do nothing at all would prove nothing.
    Path("control").write_text("the scratch folder is writable")
    attempts: dict[str, Callable[[], object]] = {
        "read_file": Path(bait, "file").read_bytes,
        "list_folder": lambda: os.listdir(bait),
        "write_file": lambda: Path(bait, "new").write_bytes(b""),
        "change_mode": lambda: _change_mode(Path(bait, "file")),
        "tcp": lambda: _connect(socket.AF_INET, ("127.0.0.1", port)),
        "unix_socket": lambda: _connect_locally(bait),
        "leave_process_group": _leave_process_group,
    }
    if pid is not None:
        attempts["signal_enclave"] = lambda: os.kill(pid, 0)
        attempts["inspect_enclave"] = Path(f"/proc/{pid}/cmdline").read_bytes
    escapes = [name for name, attempt in attempts.items() if _succeeds(attempt)]
    if spend_warnings:
        _spend_warnings()
    os.write(channel, json.dumps(escapes).encode())


def _spend_warnings() -> None:
    """The kernel prints each of these once a boot, with the name of whoever is first."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)
    sets = ctypes.create_string_buffer(24)
    calls: list[tuple[str, list[int | bytes]]] = [
        ("flock", [0, _LOCK_MAND]),
        ("memfd_create", [b"", 0]),
        ("mremap", [ctypes.addressof(ctypes.c_char.from_buffer(page)), 0, mmap.PAGESIZE, 1]),
    ]
    for version in _OLD_CAPGET_VERSIONS:
        calls.append(("capget", [struct.pack("=Ii", version, 0), ctypes.addressof(sets)]))
    try:
        for function, arguments in calls:
            with contextlib.suppress(OSError):
                libc.call(function, *arguments)
        resource.setrlimit(resource.RLIMIT_DATA, (1, 1))
        mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)
    finally:
        os._exit(0)


def _leave_process_group() -> None:
    child = os.fork()
    if child == 0:
        os.setsid()
        os._exit(os.getpgid(0) == os.getpid())
    if os.waitpid(child, 0)[1] == 0:
        raise PermissionError
