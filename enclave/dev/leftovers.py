"""Sees that no vault outlives a killed simulator or rehearsal. Real hardware forgets a key instead.

Run with a path, it wipes that vault. `launch`, `stop` and a vault's janitor do so.
"""

import contextlib
import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path

from enclave.sandbox import libc
from enclave.sandbox.vault import wipe_folder

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_FOLLOW_ONLY, _DETACH = 0x80000 | 0x4000, 2
_JANITOR = 'read -r _; [ -e "$1" ] && exec "$0" -P -m enclave.dev.leftovers "$1"'
_WIPE_TRIES = 20


def guard(vault: Path) -> None:
    """Start a janitor, which wipes the vault once this process and its forks are gone."""
    with contextlib.suppress(OSError):  # Some network file systems cannot lock a folder.
        fcntl.flock(os.open(vault, os.O_RDONLY), fcntl.LOCK_EX)
    lifeline, _ = os.pipe()
    # It must not hold what we inherited, such as the lock that says that a simulator is running.
    command, quiet = ["/bin/sh", "-c", _JANITOR, sys.executable, str(vault)], subprocess.DEVNULL
    subprocess.Popen(command, stdin=lifeline, stdout=quiet, stderr=quiet, start_new_session=True)
    os.close(lifeline)


def sweep(folder: Path) -> None:
    """Wipe each vault whose process was killed together with its janitor."""
    for vault in folder.glob("blindeval-vault-*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, handle := os.open(vault, os.O_RDONLY))
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            wipe_folder(vault)


def keep_in_memory(vault: Path) -> bool:
    """Cover an empty vault with memory that only this process and its children can see.

    The kernel frees it when the last of them dies. False where namespaces are forbidden.
    Call this before any thread starts.
    """
    # A machine may refuse halfway, and there is no way back out of a namespace.
    if (trial := os.fork()) == 0:
        try:
            _mount_memory(vault)
            os._exit(0)
        finally:
            os._exit(1)
    if os.waitpid(trial, 0)[1]:
        return False
    _mount_memory(vault)
    return True


def uncover(vault: Path) -> None:
    libc.call("umount2", os.fsencode(vault), _DETACH)


def _mount_memory(folder: Path) -> None:
    try:
        libc.call("unshare", _NEW_MOUNTS)
    except PermissionError:
        _enter_user_namespace()
    libc.call("mount", None, b"/", None, _FOLLOW_ONLY, None)
    libc.call("mount", b"tmpfs", os.fsencode(folder), b"tmpfs", 0, b"mode=711")


def _enter_user_namespace() -> None:
    """Every id stays what it was. Only a process outside may map more than one."""
    us, (wait, proceed) = Path(f"/proc/{os.getpid()}"), os.pipe()
    if (mapper := os.fork()) == 0:
        try:
            os.close(proceed)
            os.read(wait, 1)
            if os.geteuid():
                (us / "setgroups").write_text("deny")
            for name, own in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
                rows = [row.split() for row in Path("/proc/self", name).read_text().splitlines()]
                every = "".join(f"{first} {first} {count}\n" for first, _, count in rows)
                (us / name).write_text(f"{own} {own} 1" if os.geteuid() else every)
            os._exit(0)
        finally:
            os._exit(1)
    try:
        libc.call("unshare", _NEW_USER | _NEW_MOUNTS)
    finally:
        os.close(proceed)
        os.close(wait)
    if os.waitpid(mapper, 0)[1]:
        raise PermissionError("the ids could not be mapped")


def _wipe(vault: Path) -> None:
    """A dying program may still be writing, and `stop` may be wiping at the same time."""
    for _ in range(_WIPE_TRIES):
        with contextlib.suppress(OSError):
            return wipe_folder(vault)
        time.sleep(0.1)
    return wipe_folder(vault)


if __name__ == "__main__":
    _wipe(Path(sys.argv[1]))
