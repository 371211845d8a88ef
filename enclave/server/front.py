"""The enclave's one port. grpcio serves it at full speed until the run, and the pacer from then."""

import asyncio
import contextlib
import gc
import os
import socket
import ssl
from collections.abc import AsyncIterator
from typing import Any

import grpc

from enclave.server.pacer import Answer, Pacer
from enclave.server.sessions import Identity
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.errors import Refused

_SERVER_OPTIONS = [
    ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
    ("grpc.max_concurrent_streams", limits.STREAMS_PER_CONNECTION),
    ("grpc.server_handshake_timeout_ms", limits.FIRST_FRAME_SECONDS * 1000),
    ("grpc.max_connection_idle_ms", 60_000),
    # A party pings a silent line every 10 seconds, to notice a stall.
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    # Only identity encoding, so that no small request can inflate into a large one.
    ("grpc.compression_enabled_algorithms_bitset", 1),
    # The pacer listens before grpcio stops, so that no caller finds the port shut.
    ("grpc.so_reuseport", 1),
    # A segment fits one frame, and each stream has a fixed window, so memory does not creep up.
    ("grpc.http2.max_frame_size", 2 * limits.SEGMENT_BYTES),
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 * limits.SEGMENT_BYTES),
]
_HANDOVER_SECONDS = 3
_LAST_REPLY_SECONDS = 1


def _bind(address: str, shared: bool) -> socket.socket:
    host, _, port = address.rpartition(":")
    if (host := host.strip("[]")) in ("::", "0.0.0.0"):  # To grpcio, each means both.
        host = "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
    family, kind, _, _, place = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0]
    listener = socket.socket(family, kind | socket.SOCK_NONBLOCK)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if family == socket.AF_INET6:
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
    listener.bind((place[0], int(port), *place[2:]))
    # Only now, so that a port on which another enclave listens is refused.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return listener


def tls_context(identity: Identity) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
    context.set_alpn_protocols(["h2"])
    # `ssl` takes a key only by path, and this one never reaches a disk.
    with open(os.memfd_create("tls"), "wb", buffering=0) as file:
        file.write(identity.tls_key_pem + identity.certificate_pem)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


class Front(grpc.GenericRpcHandler):
    def __init__(self, address: str, identity: Identity, answer: Answer, core: set[int]) -> None:
        self._identity, self._answer = identity, answer
        self._core, self._all_cores = core, os.sched_getaffinity(0)
        self._pacing: asyncio.Task[None] | None = None
        self._address = address

    def service(self, handler_call_details: Any) -> "grpc.RpcMethodHandler[Any, Any]":
        """grpcio asks this for each call. On the wire, a single message is a stream of one."""
        path = handler_call_details.method
        plan_digest = dict(handler_call_details.invocation_metadata).get(rpc.PLAN_HEADER, "")

        async def serve(messages: AsyncIterator[bytes], context: Any) -> AsyncIterator[bytes]:
            try:
                async for reply in self._answer(path, plan_digest, aiter(messages)):
                    yield reply
            except Refused as error:
                await context.abort(grpc.StatusCode.FAILED_PRECONDITION, rpc.encode_refusal(error))

        return grpc.stream_stream_rpc_method_handler(serve)

    async def start(self, shared: bool = False) -> int:
        """Starts grpcio, binds a listener for the next pacer, and returns the port."""
        identity, address = self._identity, self._address
        server = grpc.aio.server(handlers=[self], options=_SERVER_OPTIONS)
        keys = grpc.ssl_server_credentials([(identity.tls_key_pem, identity.certificate_pem)])
        try:
            self._listener = _bind(address, shared)
            host, port, *_ = self._listener.getsockname()
            self._address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            server.add_secure_port(self._address, keys)
        except (OSError, OverflowError, RuntimeError, ValueError):
            problem, advice = f"cannot listen on {address}", "Choose a free port on this machine."
            raise Refused("cannot_listen", problem, advice) from None
        self._server = server
        self.pacer = Pacer(self._listener, tls_context(identity), self._answer)
        await server.start()
        return int(port)

    async def leave_to_the_pacer(self) -> None:
        """Returns once grpcio has no connection left. Callers reconnect by themselves."""
        self._listener.listen(socket.SOMAXCONN)
        self._pacing = asyncio.create_task(self.pacer.serve())
        await self._server.stop(_HANDOVER_SECONDS)
        # A sweep of the whole heap could outlast a turn.
        gc.freeze()
        if self._core:
            os.sched_setaffinity(0, self._core)

    async def return_to_grpcio(self) -> None:
        """After a failed load, when no program is left. The next load gets a new pacer."""
        os.sched_setaffinity(0, self._all_cores)
        pacer, listener = self.pacer, self._listener
        await self.start(shared=True)
        pacer.programs_are_gone = True
        await self._close(pacer, listener)

    async def stop(self) -> None:
        await self._server.stop(_LAST_REPLY_SECONDS)
        await self._close(self.pacer, self._listener)

    async def _close(self, pacer: Pacer, listener: socket.socket) -> None:
        if self._pacing:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LAST_REPLY_SECONDS):
                    while not pacer.is_idle:
                        await asyncio.sleep(0.01)
            self._pacing.cancel()
            await asyncio.wait([self._pacing])
        listener.close()
