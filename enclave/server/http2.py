"""One caller's TLS and gRPC from the start of the run, as bytes in and bytes out.

It reads no clock and has no thread, so what it sends depends on what it was sent and not on how
fast the machine is. grpcio cannot serve here: it holds each call to a deadline that the caller
chooses, so even a delayed reply would tell how long the call took.
"""

import asyncio
import contextlib
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from urllib.parse import quote

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import H2Error, ProtocolError
from h2.settings import SettingCodes, Settings

from orchestrator.protocol import limits, rpc
from orchestrator.protocol.errors import Refused

# Takes a call's path, the plan that it names and its first message. Raises only `Refused`.
Answer = Callable[[str, str, Awaitable[bytes]], Awaitable[bytes]]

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


@dataclass
class _Call:
    request: asyncio.Future[bytes]
    task: asyncio.Task[None]
    received: bytearray = field(default_factory=bytearray)
    unsent: memoryview = field(default_factory=lambda: memoryview(b""))
    trailers: list[tuple[str, str]] = field(default_factory=list)


class Peer:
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
    def has_calls(self) -> bool:
        return bool(self._calls)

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
                request: asyncio.Future[bytes] = asyncio.Future()
                task = asyncio.create_task(self._serve(stream, dict(headers), request))
                self._calls[stream] = _Call(request, task)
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

    async def _serve(
        self, stream: int, headers: dict[bytes, bytes], request: asyncio.Future[bytes]
    ) -> None:
        call, names = self._calls[stream], (b":path", rpc.PLAN_HEADER.encode())
        path, plan = (headers.get(name, b"").decode("latin-1") for name in names)
        try:
            reply = await self._answer(path, plan, request)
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
