"""The pacer on a virtual clock, with real TLS and HTTP/2 over sockets that the test makes."""

import asyncio
import contextlib
import math
import random
import selectors
import socket
import ssl
from types import SimpleNamespace

import pytest
from h2 import events
from h2.connection import H2Connection

from enclave.server import pacer
from enclave.server.front import tls_context
from enclave.server.sessions import Identity
from orchestrator.protocol import limits
from orchestrator.protocol.errors import Refused

CONTEXT = tls_context(Identity())
FAST, SLOW = 0.0002, 0.0037


class Caller:
    """Notes when each byte and the close reach it."""

    def __init__(self, network, host):
        self.network, self.host = network, host
        self.socket, self.far = socket.socketpair()
        self.socket.setblocking(False)
        self.far.setblocking(False)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls, self.h2 = context.wrap_bio(self._incoming, self._outgoing), H2Connection()
        self.h2.initiate_connection()
        self.moments, self.events, self.closed = [], [], False

    def listen(self):
        with contextlib.suppress(BlockingIOError):
            while not self.closed:
                try:
                    data = self.socket.recv(2**20)
                except ConnectionResetError:
                    data = b""
                self.closed = not data
                self.moments.append(round(self.network.now, 7))
                self._incoming.write(data)
        with contextlib.suppress(ssl.SSLError):
            self.tls.do_handshake()
            while plain := self.tls.read(2**20):
                self.events += self.h2.receive_data(plain)
        self.send()

    def send(self, raw=b""):
        if self.tls.version() and not self.closed:
            self.tls.write(self.h2.data_to_send() + raw)
        with contextlib.suppress(BrokenPipeError):
            if data := self._outgoing.read():
                self.socket.sendall(data)

    def call(self, path, body=b"", length=None):
        stream = self.h2.get_next_available_stream_id()
        headers = {":method": "POST", ":scheme": "https", ":path": path, ":authority": "a"}
        self.h2.send_headers(stream, headers.items())
        self.h2.send_data(stream, (length or len(body)).to_bytes(5) + body, end_stream=not length)

    def heard(self, kind):
        return [each for each in self.events if isinstance(each, kind)]


class Network(asyncio.SelectorEventLoop):
    """Stands in for the listener and the clock. Like epoll, it sleeps whole milliseconds."""

    def __init__(self, work_seconds):
        self.now, self.callers, self.backlog = 0.0, [], []
        self.work_seconds, self.served = work_seconds, []
        selector = selectors.SelectSelector()
        selector.select = lambda seconds: self.sleep(math.ceil(seconds * 1000) / 1000) or []
        super().__init__(selector)

    def time(self):
        return self.now

    def sleep(self, seconds):
        for caller in self.callers:
            caller.listen()
        self.now += seconds

    def connect(self, host="a party"):
        self.callers.append(caller := Caller(self, host))
        self.backlog.append(caller)
        return caller

    def accept(self):
        if not self.backlog:
            raise BlockingIOError
        caller = self.backlog.pop(0)
        names = "fileno recv send close getsockopt setblocking".split()
        calls = {name: getattr(caller.far, name) for name in names}
        return SimpleNamespace(**calls, setsockopt=lambda *_: None), (caller.host, 0)

    async def answer(self, path, plan, messages):
        body = await anext(messages)
        self.now += self.work_seconds  # What the programs' load would stretch.
        self.served.append((path, self.now))
        if path == "/refused":
            raise Refused("no", "no")
        yield body


@pytest.fixture
def play(monkeypatch):
    def run(script, work_seconds=FAST, paced=True, seed=1):
        network = Network(work_seconds)
        monkeypatch.setattr(pacer, "time", SimpleNamespace(sleep=network.sleep))
        secrets = SimpleNamespace(SystemRandom=lambda: random.Random(seed))
        monkeypatch.setattr(pacer, "secrets", secrets)

        async def main():
            front = pacer.Pacer(network, CONTEXT, network.answer)
            front.programs_are_gone = not paced
            serving = asyncio.create_task(front.serve())
            result = await script(network)
            assert not serving.done()
            return result

        try:
            with asyncio.Runner(loop_factory=lambda: network) as runner:
                return runner.run(main())
        finally:
            for caller in network.callers:
                caller.socket.close()
                caller.far.close()

    return run


async def every_kind_of_send(network):
    """Calls, refusals and pings at moments that sweep across turns, then a flood and a close."""
    caller = network.connect()
    for step in range(12):
        await asyncio.sleep(0.4 + step * 0.007)
        caller.call(["/answered", "/refused"][step % 2], b"x")
        caller.h2.ping(bytes(8))
    await asyncio.sleep(1)
    for _ in range(limits.STREAMS_PER_CONNECTION):
        caller.call("/answered")
    late = network.connect()
    await asyncio.sleep(2)
    caller.send(b"\xff" * 9)
    await asyncio.sleep(1)
    assert len(caller.heard(events.StreamEnded)) == 12 + limits.STREAMS_PER_CONNECTION
    assert len(caller.heard(events.PingAckReceived)) == 12
    assert caller.closed and late.tls.version() and not late.closed
    return caller.moments, late.moments


@pytest.mark.parametrize("paced", [True, False])
def test_nothing_is_sent_at_a_moment_that_depends_on_the_fronts_speed(play, paced):
    fast, slow = (play(every_kind_of_send, work, paced) for work in (FAST, SLOW))
    assert (fast == slow) is paced


def test_without_the_exact_sleep_the_fraction_of_a_millisecond_shows_the_speed(play, monkeypatch):
    monkeypatch.setattr(pacer, "_EXACT_SECONDS", 0)
    assert play(every_kind_of_send, FAST) != play(every_kind_of_send, SLOW)


def test_the_moments_are_drawn_in_secret(play):
    first, second = (play(every_kind_of_send, seed=seed)[0] for seed in (1, 2))
    assert not set(first) & set(second)


@pytest.mark.parametrize(("host", "prompt"), [("the arbiter", True), ("a flooder", False)])
def test_an_address_with_many_busy_connections_gets_no_more_turns_than_another(play, host, prompt):
    async def script(network):
        flooders = [network.connect("a flooder") for _ in range(20)]
        await asyncio.sleep(5)
        for each in flooders:
            each.send(b"\0\0\x08\x06\0\0\0\0\0pingping" * 900)
        network.connect(host).call("/alert")
        started = network.now
        await asyncio.sleep(4)
        return [moment - started for _, moment in network.served]

    (taken,) = play(script)
    assert (taken < 0.5) is prompt


def test_past_the_limit_the_address_with_most_connections_loses_one(play, monkeypatch):
    monkeypatch.setattr(limits, "RUN_CONNECTIONS", 4)

    async def script(network):
        callers = [network.connect(host) for host in ["a party", *["a flooder"] * 6]]
        await asyncio.sleep(3)
        return [each.closed for each in callers]

    party, *flooders = play(script)
    assert (party, sum(flooders)) == (False, 3)


@pytest.mark.parametrize(
    ("frames", "closed"),
    [
        (b"\0\0\x01\x01\0\0\0\0\x01\x83" + b"\0\0\x01\x09\0\0\0\0\x01\x84", True),
        ((2**14 + 1).to_bytes(3) + bytes(6), True),
        ((2**14).to_bytes(3) + bytes(6), False),
    ],
    ids=["continued headers", "too long a frame", "the longest frame"],
)
def test_work_cannot_be_stored_up_over_many_turns(play, frames, closed):
    async def script(network):
        caller = network.connect()
        await asyncio.sleep(1)
        caller.send(frames)
        await asyncio.sleep(1)
        return caller.closed

    assert play(script) is closed


@pytest.mark.parametrize(("spare", "refused"), [(1, True), (0, False)])
def test_a_long_request_is_refused_before_it_is_read(play, spare, refused):
    async def script(network):
        caller = network.connect()
        caller.call("/answered", length=limits.RUN_REQUEST_BYTES + spare)
        await asyncio.sleep(1)
        return [
            dict(each.headers)[b"grpc-message"] for each in caller.heard(events.TrailersReceived)
        ]

    assert [b"out_of_order" in each for each in play(script)] == [True] * refused
