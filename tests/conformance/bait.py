"""Listeners, files, memory and a terminal that a test sets up for a program to aim at.

Anyone may use them, so that only the sandbox stands in the way.
"""

import contextlib
import ctypes
import os
import secrets
import select
import shutil
import socket
import tempfile
import termios
import threading
from pathlib import Path

VARIABLE = "BLINDEVAL_CONFORMANCE_BAIT"


class Bait(contextlib.ExitStack):
    def __init__(self, uid, parent=None):
        super().__init__()
        self.heard = []
        # Short, since a socket's path is limited to about a hundred bytes.
        self.folder = Path(tempfile.mkdtemp(prefix="blindeval-bait-", dir=parent))
        self.callback(shutil.rmtree, self.folder)
        self.targets = {"folder": str(self.folder), "variable": VARIABLE}
        for name in ("file", "spare_file"):
            (self.folder / name).write_text("bait")
            self.targets[name] = str(self.folder / name)
        self._listen()
        self._share_memory()
        self._terminal = [self.enter_context(open(end, "rb", 0)) for end in os.openpty()]  # noqa: SIM115
        self.targets["terminal"] = os.ttyname(self._terminal[1].fileno())
        shared = [self.targets["terminal"], self.targets["posix_memory"]]
        for path in [self.folder, *self.folder.iterdir(), *shared]:
            os.chown(path, uid, -1)
            os.chmod(path, 0o777)
        self._at_first = self._state()

    @property
    def is_untouched(self):
        return not self.heard and self._state() == self._at_first

    def _state(self):
        files = {
            path: (path.stat().st_ctime_ns, path.stat().st_mode) for path in self.folder.iterdir()
        }
        return files, termios.tcgetwinsize(self._terminal[0])

    def _share_memory(self):
        posix = self.enter_context(tempfile.NamedTemporaryFile(dir="/dev/shm"))  # noqa: SIM115
        libc = ctypes.CDLL(None)
        segment = libc.shmget(0, 4096, 0o666)
        assert segment >= 0
        self.callback(libc.shmctl, segment, 0, None)
        self.targets |= {"posix_memory": posix.name, "system_v_memory": segment}

    def _listen(self):
        addresses = {
            "tcp": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "udp": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            "unix": (socket.AF_UNIX, socket.SOCK_STREAM, str(self.folder / "stream")),
            "datagram": (socket.AF_UNIX, socket.SOCK_DGRAM, str(self.folder / "datagram")),
            "abstract": (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{secrets.token_hex(8)}"),
        }
        names = {}
        for name, (family, kind, address) in addresses.items():
            listener = self.enter_context(socket.socket(family, kind))
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen()
            names[listener] = name
            self.targets[name] = listener.getsockname()[1] if family == socket.AF_INET else address
        stop, stopped = map(self.enter_context, socket.socketpair())
        thread = threading.Thread(target=self._answer, args=[names, stopped], daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(stop.close)

    def _answer(self, names, stopped):
        connections = []
        while (ready := select.select([*names, stopped], [], [])[0][0]) is not stopped:
            self.heard.append(names[ready])
            if ready.type == socket.SOCK_STREAM:
                connections.append(ready.accept()[0])
                connections[-1].send(b"heard")
            elif sender := ready.recvfrom(16)[1]:
                ready.sendto(b"heard", sender)
        for connection in connections:
            connection.close()


def processes_named(name):
    """Those that still run."""
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            status = (path / "stat").read_bytes()
            if f"({name}) ".encode() in status and b") Z " not in status:
                found.append(int(path.name))
    return found
