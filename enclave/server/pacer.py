"""While programs run, the front reads and writes only at moments that no program can move.

Time is cut into turns. In each, one connection is read at the start and written at the end, and
the work lies in between. Nothing that arrives wakes the front.
"""

import asyncio
import contextlib
import secrets
import select
import socket
import ssl
import time
from collections import Counter
from dataclasses import dataclass

from enclave.server.http2 import Answer, Peer
from orchestrator.protocol import limits

_READ_BYTES = 4096
_ACCEPTS_PER_TURN = 16
_SECONDS_PER_ACCEPT = 0.001
_REST_MS, _REST_SPREAD_MS = 3, 12
_IDLE_SECONDS = 0.005
# The event loop sleeps for whole milliseconds, so the fraction would show when the work ended.
_EXACT_SECONDS = 0.002


class Schedule:
    """Each moment comes a secret, random time after the last was due.

    On a regular grid, a caller could measure by how many microseconds each write was late.
    """

    def __init__(self) -> None:
        self._random = secrets.SystemRandom()
        self._clock = asyncio.get_running_loop().time
        self._due = self._clock()

    async def start_of_turn(self) -> None:
        """A read can make the kernel send a window update, so its moment is hidden too."""
        await self._wait(_REST_MS, _REST_SPREAD_MS)

    async def end_of_turn(self, allowed_seconds: float) -> None:
        await self._wait(limits.TURN_MS + 1000 * allowed_seconds, limits.TURN_SPREAD_MS)

    async def _wait(self, least_ms: float, spread_ms: float) -> None:
        # A sum, because the sharp edges of one uniform draw would show a small shift.
        share = sum(self._random.random() for _ in range(3)) / 3
        self._due += (least_ms + share * spread_ms) / 1000
        await asyncio.sleep(self._due - _EXACT_SECONDS - self._clock())
        time.sleep(max(0, self._due - self._clock()))
        # After a stall, the next turn must still be long enough for its work.
        self._due = max(self._due, self._clock() - _EXACT_SECONDS)


@dataclass(eq=False)
class _Connection:
    socket: socket.socket
    host: str
    peer: Peer
    last_turn: int


class Pacer:
    def __init__(self, listener: socket.socket, context: ssl.SSLContext, answer: Answer) -> None:
        self._listener, self._context, self._answer = listener, context, answer
        self._connections: dict[int, _Connection] = {}
        self._turn = 0
        self._last_turn_of: dict[str, int] = {}
        self.programs_are_gone = False

    @property
    def is_idle(self) -> bool:
        peers = (each.peer for each in self._connections.values())
        return not any(peer.output or peer.has_calls for peer in peers)

    async def serve(self) -> None:
        schedule = Schedule()
        try:
            while not self.programs_are_gone:
                await schedule.start_of_turn()
                allowed = self._accept() * _SECONDS_PER_ACCEPT
                if (connection := self._next()) or allowed:
                    await schedule.end_of_turn(allowed + self._read(connection))
                    self._write(None if self.programs_are_gone else connection)
            # One silent turn, so that no reply marks the end of the last tick's work.
            await schedule.end_of_turn(0)
            while True:
                self._accept()
                self._read(connection := self._next())
                await asyncio.sleep(0 if connection else _IDLE_SECONDS)
                self._write(connection)
        finally:
            for connection in list(self._connections.values()):
                self._drop(connection)

    def _next(self) -> _Connection | None:
        """Addresses take turns, so one caller with many connections cannot crowd out another."""
        self._turn += 1
        poll = select.poll()
        for number, each in self._connections.items():
            peer = each.peer
            has_work = peer.output or peer.has_frame or peer.is_closed
            poll.register(number, select.POLLOUT if has_work else select.POLLIN)
        ready = [self._connections[number] for number, _ in poll.poll(0)]
        if len(self._connections) > limits.RUN_CONNECTIONS:
            ready.append(self._evict())
        if not ready:
            return None
        chosen = min(ready, key=lambda each: (self._last_turn_of[each.host], each.last_turn))
        chosen.last_turn = self._last_turn_of[chosen.host] = self._turn
        return chosen

    def _accept(self) -> int:
        before = len(self._connections)
        for _ in range(min(limits.RUN_CONNECTIONS + 1 - before, _ACCEPTS_PER_TURN)):
            try:
                accepted, (host, *_) = self._listener.accept()
            except OSError:
                break
            if accepted.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                accepted.close()  # The caller has reset it, so this sends nothing.
                continue
            accepted.setblocking(False)
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peer = Peer(self._context, self._answer)
            self._connections[accepted.fileno()] = _Connection(accepted, host, peer, self._turn)
            self._last_turn_of.setdefault(host, self._turn)
        return len(self._connections) - before

    def _evict(self) -> _Connection:
        """The stalest connection of the address that has most. It is dropped in its turn."""
        held = Counter(each.host for each in self._connections.values())
        victim = max(self._connections.values(), key=lambda c: (held[c.host], -c.last_turn))
        victim.peer.close()
        victim.peer.output.clear()
        return victim

    def _read(self, connection: _Connection | None) -> float:
        if connection is None or connection.peer.output or connection.peer.is_closed:
            return 0
        peer, data = connection.peer, b""
        if not peer.has_frame:
            with contextlib.suppress(OSError):
                data = connection.socket.recv(_READ_BYTES)
            if not data:
                peer.close()
        return peer.receive(data)

    def _write(self, connection: _Connection | None) -> None:
        if connection is None:
            return
        peer = connection.peer
        if peer.output:
            try:
                del peer.output[: connection.socket.send(peer.output)]
            except BlockingIOError:
                pass
            except OSError:
                self._drop(connection)
        elif peer.is_closed:  # In a turn of its own: the gap between two packets is a stopwatch.
            self._drop(connection)

    def _drop(self, connection: _Connection) -> None:
        del self._connections[connection.socket.fileno()]
        connection.peer.close()
        connection.socket.close()
        if all(each.host != connection.host for each in self._connections.values()):
            del self._last_turn_of[connection.host]
