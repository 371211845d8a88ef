"""What a party can time from outside, with its own key and the kernel's timestamps."""

import contextlib
import random
import socket
import ssl
import statistics
import struct
import time
from collections.abc import Callable

from h2 import events
from h2.connection import H2Connection

from orchestrator.party.connection import Connection, split_address
from orchestrator.protocol import rpc
from orchestrator.protocol.generated import enclave_pb2 as pb

Readings = dict[str, float]

_SO_TIMESTAMPNS = 35
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_CONNECTS, _FLOOD_CALLS = 5, 6


class _Line:
    """A TLS connection that notes when the kernel took in the last bytes that it has read."""

    def __init__(self, address: tuple[str, int]) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_alpn_protocols(["h2"])
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self._incoming, self._outgoing)
        self._arrivals: list[int] = []
        self.socket = socket.create_connection(address, 30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        with contextlib.suppress(ssl.SSLWantReadError):
            self.tls.do_handshake()
        self.send()
        self.until(self.tls.do_handshake)

    def send(self) -> None:
        """Starts a measurement."""
        data, self._bytes, self._arrivals = self._outgoing.read(), 0, []
        self._sent_at = time.time_ns()
        self.socket.sendall(data)

    def until(self, step: Callable[[], bytes | None]) -> bytes:
        while True:
            with contextlib.suppress(ssl.SSLWantReadError):
                return step() or b""
            data, stamps, _, _ = self.socket.recvmsg(2**16, 64)
            if not data:
                raise ConnectionError("the enclave closed the connection")
            seconds, nanoseconds = (
                struct.unpack("ll", stamps[0][2]) if stamps else (0, time.time_ns())
            )
            self._arrivals.append(seconds * 10**9 + nanoseconds - self._sent_at)
            self._bytes += len(data)
            self._incoming.write(data)

    def readings(self) -> Readings:
        first, last = self._arrivals[0], self._arrivals[-1]
        return {"delay": last, "spread": last - first, "bytes": self._bytes}


def time_connects(address: tuple[str, int]) -> Readings:
    delays = []
    for _ in range(_CONNECTS):
        with socket.socket() as each:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            started = time.perf_counter_ns()
            each.connect(address)
            delays.append(time.perf_counter_ns() - started)
    return {"first": delays[0], "median": statistics.median(delays), "least": min(delays)}


class Prober(contextlib.AbstractContextManager["Prober"]):
    def __init__(self, connection: Connection, plan_digest: str) -> None:
        self._connection, self._plan_digest = connection, plan_digest
        self._address = split_address(connection.address)
        self._own_listener = socket.create_server(("127.0.0.1", 0))
        self._line, self._h2 = _Line(self._address), H2Connection()
        self._h2.initiate_connection()
        self.status()

    def __exit__(self, *_: object) -> None:
        self._line.socket.close()
        self._own_listener.close()

    def status(self) -> Readings:
        return self._calls(["30S"])

    def flood(self) -> Readings:
        """Calls at once, with deadlines so short that how many are answered tells the speed."""
        return self._calls([f"{1 + number // 2}m" for number in range(_FLOOD_CALLS)])

    def ping(self) -> Readings:
        self._h2.ping(random.randbytes(8))
        self.exchange(events.PingAckReceived, 1)
        return self._line.readings()

    def handshake(self) -> Readings:
        line = _Line(self._address)
        line.socket.close()
        return line.readings()

    def connect(self) -> Readings:
        return time_connects(self._address)

    def control(self) -> Readings:
        """Never touches the enclave, so it reads only what sharing a machine with it gives away."""
        readings = time_connects(self._own_listener.getsockname())
        for _ in range(_CONNECTS):
            self._own_listener.accept()[0].close()
        return readings

    def _calls(self, deadlines: list[str]) -> Readings:
        for deadline in deadlines:
            self.begin_status(deadline, pb.StatusQuery())
        seen = self.exchange((events.StreamEnded, events.StreamReset), len(deadlines))
        answered = sum(isinstance(event, events.DataReceived) for event in seen)
        return {**self._line.readings(), "answered": answered}

    def begin_status(self, deadline: str, query: pb.StatusQuery) -> None:
        headers = [(":method", "POST"), (":scheme", "https"), (":path", f"/{rpc.SERVICE}/Status")]
        headers += [(":authority", rpc.TLS_NAME), ("te", "trailers")]
        headers += [("content-type", "application/grpc"), (rpc.PLAN_HEADER, self._plan_digest)]
        stream = self._h2.get_next_available_stream_id()
        request = self._connection.sign("Status", query).SerializeToString()
        self._h2.send_headers(stream, [*headers, ("grpc-timeout", deadline)])
        self._h2.send_data(stream, len(request).to_bytes(5) + request, end_stream=True)

    def exchange(self, awaited: type | tuple[type, ...], count: int) -> list[events.Event]:
        """Send what has been begun, and read until so many of the awaited events have come."""
        seen: list[events.Event] = []
        self._line.tls.write(self._h2.data_to_send())
        self._line.send()
        while sum(isinstance(event, awaited) for event in seen) < count:
            seen += self._h2.receive_data(self._line.until(lambda: self._line.tls.read(2**16)))
        for event in seen:
            if isinstance(event, events.DataReceived):
                self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        return seen
