"""Process 1 of a sample's sandbox. It runs commands, and reads and writes files, on request.

Every path is resolved here, where no link can lead out. The sandbox ends when the channel closes.
A call and its answer are each a JSON object and some byte strings, all with their lengths.
"""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO, Any

_POLL_SECONDS = 0.01
_PIECE_BYTES = 1 << 20

Answer = tuple[dict[str, Any], bytes, bytes]

_LENGTH_BYTES = 8


def run(channel: int) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    calls = socket.socket(fileno=channel)
    calls.send(b".")
    while connections := socket.recv_fds(calls, 1, 1)[1]:
        with socket.socket(fileno=connections[0]) as connection, contextlib.suppress(OSError):
            if os.fork() == 0:
                try:
                    calls.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    _serve(connection)
                finally:
                    os._exit(0)


def _serve(connection: socket.socket) -> None:
    stream = connection.makefile("rb")
    call = json.loads(receive(stream, sys.maxsize))
    data = receive(stream, sys.maxsize)
    try:
        match call.pop("verb"):
            case "run":
                answer = _run(connection, data, **call)
            case "read":
                answer = _read(**call)
            case _:
                answer = _write(data, **call)
    except OSError as error:
        filename = error.filename and str(error.filename)
        answer = {"errno": error.errno, "filename": filename}, b"", b""
    except ValueError:
        answer = {"null_byte": True}, b"", b""
    send(connection, *answer)


def _without_waiting(path: str, flags: int) -> int:
    """The model may have put a named pipe there."""
    return os.open(path, flags | os.O_NONBLOCK, 0o666)


def _read(path: str, limit: int) -> Answer:
    data = bytearray()
    with open(path, "rb", opener=_without_waiting) as file:
        # One read would allocate all of `limit`, however small the file is.
        while piece := file.read(min(limit - len(data), _PIECE_BYTES)):
            data += piece
    return {}, bytes(data), b""


def _write(data: bytes, path: str) -> Answer:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb", opener=_without_waiting) as file:
        file.write(data)
    return {}, b"", b""


def _feed(stream: IO[bytes], data: bytes) -> None:
    with contextlib.suppress(BrokenPipeError), stream:
        stream.write(data)


def _run(
    caller: socket.socket,
    data: bytes,
    command: list[str],
    cwd: str | None,
    env: dict[str, str],
    timeout: float | None,
    limit: int,
) -> Answer:
    """Keeps the last `limit` bytes of each stream. The command is killed if the caller leaves."""
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        command,
        cwd=cwd,
        env=os.environ | env,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        process_group=0,
    )
    assert process.stdout and process.stderr
    threading.Thread(target=_feed, args=(process.stdin, data), daemon=True).start()
    deadline = None if timeout is None else time.monotonic() + timeout
    output = {process.stdout.fileno(): bytearray(), process.stderr.fileno(): bytearray()}
    unfinished, status = set(output), None
    while unfinished or (status := process.poll()) is None:
        left = None if deadline is None else max(0, deadline - time.monotonic())
        wait = left if unfinished else _POLL_SECONDS
        ready = select.select([caller.fileno(), *unfinished], [], [], wait)[0]
        if left == 0 or caller.fileno() in ready:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            break
        for handle in ready:
            if not (piece := os.read(handle, _PIECE_BYTES)):
                unfinished.remove(handle)
            output[handle] += piece
            del output[handle][:-limit]
    stdout, stderr = map(bytes, output.values())
    return {"status": status}, stdout, stderr


def send(connection: socket.socket, fields: dict[str, Any], *blobs: bytes) -> None:
    for piece in (json.dumps(fields).encode(), *blobs):
        connection.sendall(len(piece).to_bytes(_LENGTH_BYTES))
        connection.sendall(piece)


def receive(stream: IO[bytes], limit: int) -> bytes:
    prefix = stream.read(_LENGTH_BYTES)
    length = int.from_bytes(prefix)
    if len(prefix) < _LENGTH_BYTES or length > limit or len(piece := stream.read(length)) < length:
        raise ConnectionError("the other end stopped, or sent too much")
    return piece
