"""While programs run, the front reads and writes only at moments that no program can move.

Time is cut into turns. In each, one connection is read at the start and written at the end, and
the work lies in between. Nothing that arrives wakes the front.

grpcio cannot serve here: it holds each call to a deadline that the caller chooses, so even a
delayed reply would tell how long the call took.
"""

import asyncio
import contextlib
import secrets
import select
import socket
import ssl
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from urllib.parse import quote

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import H2Error, ProtocolError
from h2.settings import SettingCodes, Settings

from orchestrator.protocol import limits, rpc
from orchestrator.protocol.errors import Refused

# From a call's path, the plan that it names and its messages, to its replies or to `Refused`.
Answer = Callable[[str, str, AsyncIterator[bytes]], AsyncIterator[bytes]]

# The time allowed for each piece of work, at several times what it takes.
_SECONDS_PER_BYTE = 3e-6
_SECONDS_PER_FRAME = 0.0005
_SECONDS_PER_HEADER_BYTE = 15e-6
_SECONDS_PER_CALL = 0.004
# No frame is begun once this much has been allowed, so that a flood cannot hold up an alert.
_SECONDS_AT_ONCE = 0.025

_PREFACE_BYTES, _FRAME_HEADER_BYTES, _LONGEST_FRAME, _PREFIX_BYTES = 24, 9, 2**14, 5
_DATA, _CONTINUATION = 0, 9
_CONFIGURATION = H2Configuration(
    client_side=False, validate_inbound_headers=False, normalize_inbound_headers=False
)
_SETTINGS = {
    SettingCodes.MAX_CONCURRENT_STREAMS: limits.STREAMS_PER_CONNECTION,
    SettingCodes.INITIAL_WINDOW_SIZE: _PREFIX_BYTES + limits.RUN_REQUEST_BYTES,
}
_HEADERS = [(":status", "200"), ("content-type", "application/grpc")]
_OK, _FAILED_PRECONDITION = "0", "9"

_READ_BYTES = 4096
_ACCEPTS_PER_TURN = 16
_SECONDS_PER_ACCEPT = 0.001
_REST_MS, _REST_SPREAD_MS = 3, 12
_IDLE_SECONDS = 0.005
# The event loop sleeps for whole milliseconds, so the fraction would show when the work ended.
_EXACT_SECONDS = 0.002


@dataclass
class _Call:
    task: asyncio.Task[None]
    request: asyncio.Future[bytes] = field(default_factory=asyncio.Future)
    received: bytearray = field(default_factory=bytearray)
    unsent: memoryview = field(default_factory=lambda: memoryview(b""))
    trailers: list[tuple[str, str]] = field(default_factory=list)

    async def messages(self) -> AsyncIterator[bytes]:
        """Once the run has begun, a call that would stream is refused at its first message."""
        yield await self.request


class Peer:
    """One caller's TLS and gRPC, as bytes in and bytes out.

    It reads no clock and has no thread, so what it sends depends only on what it was sent.
    """

    def __init__(self, context: ssl.SSLContext, answer: Answer) -> None:
        self._answer = answer
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._h2 = H2Connection(_CONFIGURATION)
        self._h2.local_settings = Settings(client=False, initial_values=_SETTINGS)
        self._plain = bytearray()
        self._greeted = False
        self._calls: dict[int, _Call] = {}
        self.output = bytearray()
        self.is_closed = False

    @property
    def has_frame(self) -> bool:
        """Whether `receive` has work left from earlier input."""
        return not self.is_closed and len(self._plain) >= self._frame_size()

    @property
    def is_busy(self) -> bool:
        return bool(self._calls or self.output)

    def receive(self, data: bytes) -> float:
        """Returns the seconds to allow for the work, which depend on the input alone."""
        allowed = len(data) * _SECONDS_PER_BYTE
        try:
            self._decrypt(data)
            while self.has_frame and allowed < _SECONDS_AT_ONCE:
                frame = self._next_frame()
                allowed += _SECONDS_PER_FRAME
                allowed += (frame[3] != _DATA) * len(frame) * _SECONDS_PER_HEADER_BYTE
                for event in self._h2.receive_data(frame):
                    allowed += self._handle(event)
            if self._frame_size() > _FRAME_HEADER_BYTES + _LONGEST_FRAME:
                raise ProtocolError
        except Exception:  # Whatever one caller sends, the others must still be served.
            self.close()
        self._flush()
        return allowed

    def close(self) -> None:
        self.is_closed = True
        for stream in list(self._calls):
            self._calls.pop(stream).task.cancel()

    def _decrypt(self, data: bytes) -> None:
        self._incoming.write(data)
        with contextlib.suppress(ssl.SSLWantReadError):
            while plain := self._tls.read(_LONGEST_FRAME):
                self._plain += plain
            raise ssl.SSLEOFError

    def _frame_size(self) -> int:
        if not self._greeted:
            return _PREFACE_BYTES
        return _FRAME_HEADER_BYTES + int.from_bytes(self._plain[:3])

    def _next_frame(self) -> bytes:
        """Whole frames only, or work could be stored up and then set off by one byte."""
        size = self._frame_size()
        frame = bytes(self._plain[:size])
        del self._plain[:size]
        if frame[3] == _CONTINUATION:
            raise ProtocolError
        if not self._greeted:
            self._greeted = True
            self._h2.initiate_connection()
        return frame

    def _handle(self, event: events.Event) -> float:
        match event:
            case events.RequestReceived(stream_id=stream, headers=headers):
                self._calls[stream] = _Call(asyncio.create_task(self._serve(stream, dict(headers))))
                return _SECONDS_PER_CALL
            case events.DataReceived(stream_id=stream, data=data, flow_controlled_length=length):
                if length:
                    self._h2.increment_flow_control_window(length)
                return self._add_to_request(stream, data, is_last=False)
            case events.StreamEnded(stream_id=stream):
                return self._add_to_request(stream, b"", is_last=True)
            case events.StreamReset(stream_id=stream) if stream in self._calls:
                self._calls.pop(stream).task.cancel()
            case events.ConnectionTerminated():
                self.close()
        return 0

    def _add_to_request(self, stream: int, data: bytes, is_last: bool) -> float:
        if (call := self._calls.get(stream)) is None or call.request.done():
            return 0
        call.received += data
        length = int.from_bytes(call.received[1:_PREFIX_BYTES])
        if length > limits.RUN_REQUEST_BYTES:
            problem = "the run has begun, and no call that is allowed now is this long"
            call.request.set_exception(Refused("out_of_order", problem))
            call.request.exception()  # Or asyncio would log it, had the call been refused already.
        elif is_last or len(call.received) >= _PREFIX_BYTES + length:
            call.request.set_result(bytes(call.received[_PREFIX_BYTES:][:length]))
            return _SECONDS_PER_CALL + length * _SECONDS_PER_BYTE
        return 0

    async def _serve(self, stream: int, headers: dict[bytes, bytes]) -> None:
        call, names = self._calls[stream], (b":path", rpc.PLAN_HEADER.encode())
        path, plan = (headers.get(name, b"").decode("latin-1") for name in names)
        try:
            (reply,) = [each async for each in self._answer(path, plan, call.messages())]
            call.unsent = memoryview(len(reply).to_bytes(_PREFIX_BYTES) + reply)
            call.trailers = [("grpc-status", _OK)]
        except Refused as refusal:
            details = quote(rpc.encode_refusal(refusal), safe=' "[],')
            call.trailers = [("grpc-status", _FAILED_PRECONDITION), ("grpc-message", details)]
        with contextlib.suppress(H2Error):
            self._h2.send_headers(stream, _HEADERS)
        self._flush()

    def _flush(self) -> None:
        try:
            for stream, call in list(self._calls.items()):
                if call.trailers:
                    self._send_reply(stream, call)
            if plain := self._h2.data_to_send():
                self._tls.write(plain)
        except (H2Error, ssl.SSLError):
            self.close()
        self.output += self._outgoing.read()

    def _send_reply(self, stream: int, call: _Call) -> None:
        h2 = self._h2
        while call.unsent:
            room = min(h2.local_flow_control_window(stream), h2.max_outbound_frame_size)
            if room <= 0:
                return
            h2.send_data(stream, bytes(call.unsent[:room]))
            call.unsent = call.unsent[room:]
        h2.send_headers(stream, call.trailers, end_stream=True)
        del self._calls[stream]
        if h2.streams[stream].open:  # The caller has more to send, and nobody will read it.
            h2.reset_stream(stream)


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
        self._serving: asyncio.Task[None] | None = None
        self.programs_are_gone = False

    def start(self) -> None:
        self._listener.listen(socket.SOMAXCONN)
        self._serving = asyncio.create_task(self.serve())

    async def close(self, seconds: float) -> None:
        """Gives the calls under way that long to end."""
        if self._serving:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while any(each.peer.is_busy for each in self._connections.values()):
                        await asyncio.sleep(0.01)
            self._serving.cancel()
            await asyncio.wait([self._serving])
        self._listener.close()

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
