"""Puts this test process where a Confidential Space VM's launcher would be.

It gets a network with nothing but loopback, and mounts, terminals and shared memory of its own.
Containers share these with it, so a test's bait is within their reach and nothing else is.
"""

import atexit
import ctypes
import fcntl
import functools
import os
import shutil
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

_NEW_MOUNTS, _NEW_IPC, _NEW_NETWORK = 0x20000, 0x8000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def mount(*words):
    subprocess.run(["mount", *words], check=True)


@functools.cache
def enter():
    """Returns a folder that every container sees, under the same path."""
    if ctypes.CDLL(None, use_errno=True).unshare(_NEW_MOUNTS | _NEW_IPC | _NEW_NETWORK):
        raise OSError(ctypes.get_errno(), "the image's test needs CAP_SYS_ADMIN")
    mount("--make-rprivate", "/")
    mount("-t", "tmpfs", "-o", "size=64m,noexec,nosuid,nodev", "shm", "/dev/shm")
    mount("-t", "devpts", "-o", "newinstance,ptmxmode=0666", "devpts", "/dev/pts")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    shared = Path(tempfile.mkdtemp(prefix="blindeval-shared-"))
    atexit.register(shutil.rmtree, shared)
    os.chmod(shared, 0o777)
    return shared
