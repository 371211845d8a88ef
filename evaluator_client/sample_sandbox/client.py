"""Starts a sample's sandbox and calls into it. Whatever comes back is the model's, and untrusted.

The enclave gives the program a socket on which it may ask for sandboxes. At home, a helper process
provides the same.
"""

import atexit
import contextlib
import errno
import functools
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evaluator_client.sample_sandbox.agent import receive, send
from orchestrator.protocol.errors import BadInput

_VARIABLE = "BLINDEVAL_SAMPLE_SANDBOXES"
_PATIENCE_SECONDS = 120
_FIELDS_BYTES = 1 << 20


@dataclass(frozen=True)
class Completed:
    """`status` is None if the command ran out of time. A signal gives 128 and its number."""

    status: int | None
    stdout: bytes
    stderr: bytes


@functools.cache
def _supply() -> tuple[socket.socket, int]:
    """The socket on which to ask for a sandbox, and how many there may be at once."""
    offer = json.loads(os.environ[_VARIABLE]) if _VARIABLE in os.environ else _offer_at_home()
    if offer is None:
        raise BadInput(
            "needs_bubblewrap",
            "a task runs commands, and this machine cannot give each sample a sandbox of its own",
            "Use Linux with bubblewrap 0.7 or later, and allow user namespaces and ptrace.",
        )
    requests = socket.socket(fileno=offer["socket"])
    atexit.register(requests.close)
    return requests, offer["at_once"]


def _offer_at_home() -> Any:
    if sys.platform != "linux":
        return None
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", "-m", "enclave.dev.sample_host"]
        host = subprocess.Popen(command, stdin=theirs.fileno())
    atexit.register(host.wait)
    atexit.register(ours.close)
    offer, handles = socket.recv_fds(ours, _FIELDS_BYTES, 1)[:2]
    return json.loads(offer) | {"socket": handles[0]} if handles else None


def at_once() -> int:
    """How many sandboxes the plan's budgets have room for. Refuses where there can be none."""
    return _supply()[1]


class SampleSandbox:
    """Closing it kills all its processes and frees all its files."""

    def __init__(self) -> None:
        requests, _ = _supply()
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._channel.settimeout(_PATIENCE_SECONDS)
        with contextlib.suppress(OSError):
            with theirs:
                socket.send_fds(requests, [b"."], [theirs.fileno()])
            if self._channel.recv(1):
                return
        self.close()
        advice = "Raise the evaluation program's threads, memory_mib or scratch_mib."
        raise BadInput("sample_sandbox_failed", "a sample's sandbox did not start", advice)

    def close(self) -> None:
        self._channel.close()

    def call(self) -> "Call":
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(OSError):
            socket.send_fds(self._channel, [b"."], [theirs.fileno()])
        return Call(ours)


class Call:
    """One command, read or write. Any thread may close it, which kills the command."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def __enter__(self) -> "Call":
        return self

    def __exit__(self, *_: object) -> None:
        with self._connection, contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def run(
        self,
        command: Sequence[str],
        *,
        limit: int,
        data: bytes = b"",
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Completed:
        """Keeps the last `limit` bytes of each stream."""
        fields = {
            "command": list(map(os.fspath, command)),
            "cwd": cwd and os.fspath(cwd),
            "env": env or {},
            "timeout": timeout,
        }
        patience = None if timeout is None else timeout + _PATIENCE_SECONDS
        try:
            answer, stdout, stderr = self._ask("run", data, patience, limit=limit, **fields)
        except TimeoutError:
            return Completed(None, b"", b"")
        except ConnectionError:
            # The model killed whatever served this call, or left no room for a process.
            return Completed(128 + signal.SIGKILL, b"", b"Killed\n")
        status = answer["status"]
        return Completed(128 - status if status and status < 0 else status, stdout, stderr)

    def read(self, path: str, limit: int) -> bytes:
        """The first `limit` bytes."""
        return self._ask("read", b"", _PATIENCE_SECONDS, path=os.fspath(path), limit=limit)[1]

    def write(self, path: str, data: bytes) -> None:
        self._ask("write", data, _PATIENCE_SECONDS, path=os.fspath(path))

    def _ask(
        self, verb: str, data: bytes, patience: float | None, **fields: Any
    ) -> tuple[dict[str, Any], bytes, bytes]:
        self._connection.settimeout(patience)
        with self._connection.makefile("rb") as stream:
            send(self._connection, {"verb": verb, **fields}, data)
            answer = json.loads(receive(stream, _FIELDS_BYTES))
            first, second = (receive(stream, fields.get("limit", 0)) for _ in range(2))
        if "null_byte" in answer:
            raise ValueError("embedded null byte")
        if "errno" in answer:
            number = answer["errno"] or errno.EIO
            raise OSError(number, os.strerror(number), answer["filename"])
        return answer, first, second
