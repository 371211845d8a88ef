"""The enclave's one port and its calls.

grpcio serves the port at full speed until the run, and the pacer from then.
"""

import asyncio
import gc
import os
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import Message

from attestation.evidence import EvidenceRefused
from enclave.server.instance import Instance
from enclave.server.pacer import Pacer
from enclave.server.sessions import Identity, Session
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.errors import BlindevalError, Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase

_METHODS = {
    f"/{rpc.SERVICE}/{method.name}": method.name
    for method in pb.DESCRIPTOR.services_by_name["Enclave"].methods
}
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


class Service:
    """The table of calls, which both servers use. Each call is authenticated here."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        # The calls that take one signed request and give one reply. `_replies` has the others.
        self._plain_calls: dict[str, Callable[[Session, bytes], Awaitable[Message]]] = {
            "Status": instance.status,
            "BeginUpload": instance.uploads.begin,
            "FinishUpload": instance.uploads.finish,
            "Approve": instance.approve,
            "Abort": instance.abort,
            "ReadLog": instance.read_log,
            "Collect": instance.delivery.collect,
            "Acknowledge": instance.delivery.acknowledge,
        }

    async def answer(
        self, path: str, plan_digest: str, messages: AsyncIterator[bytes]
    ) -> AsyncIterator[bytes]:
        """Raises only `Refused`. A caller who names another plan is refused before it is read."""
        try:
            # The version comes first, since another would also give the same plan another digest.
            if not (method := _METHODS.get(path)):
                raise rpc.wrong_version()
            self._instance.sessions.require_launched_for(plan_digest)
            async for reply in self._replies(method, await self._first(method, messages), messages):
                yield reply.SerializeToString()
        except EvidenceRefused as error:  # The party that gets it adds the advice.
            raise Refused(error.reason, error.message.rstrip(".")) from None
        except BlindevalError as error:
            raise Refused(*error.parts) from None
        except Exception as error:  # Left to the server, its text would be logged and sent.
            raise Refused("enclave_error", f"the enclave raised {type(error).__name__}") from None

    async def _first(self, method: str, messages: AsyncIterator[bytes]) -> bytes:
        # During a run, no answer may depend on a clock.
        is_timed = method == "SendSegments" and self._instance.state.phase is not Phase.RUNNING
        try:
            async with asyncio.timeout(limits.FIRST_FRAME_SECONDS if is_timed else None):
                return await anext(messages, b"")
        except TimeoutError:
            raise Refused("too_slow", "the stream's signed first frame never came") from None

    async def _replies(
        self, method: str, first: bytes, rest: AsyncIterator[bytes]
    ) -> AsyncIterator[Message]:
        instance, sessions = self._instance, self._instance.sessions
        match method:
            case "Attest":
                yield await sessions.attest(rpc.parse(pb.AttestRequest, first))
            case "Alert":
                alert = sessions.authenticate_alert(rpc.parse(pb.SignedRequest, first))
                yield await instance.hold(alert)
            case "ReadSealed":  # The one unsigned call. It gives only ciphertext.
                yield instance.delivery.read_sealed(rpc.parse(pb.SealedQuery, first))
            case "SendSegments":
                request = rpc.parse(pb.SegmentFrame, first).request
                session = sessions.authenticate(method, request)
                yield await instance.uploads.receive(session, request.body, rest)
            case "ReadProgram":
                session = sessions.authenticate(method, rpc.parse(pb.SignedRequest, first))
                for chunk in instance.uploads.read_program(session):
                    yield chunk
            case _:
                request = rpc.parse(pb.SignedRequest, first)
                session = sessions.authenticate(method, request)
                yield await self._plain_calls[method](session, request.body)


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
    def __init__(self, address: str, instance: Instance, core: set[int]) -> None:
        self._identity, self._answer = instance.sessions.identity, Service(instance).answer
        self._core, self._all_cores = core, os.sched_getaffinity(0)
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
            listener = _bind(address, shared)
            host, port, *_ = listener.getsockname()
            self._address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            server.add_secure_port(self._address, keys)
        except (OSError, OverflowError, RuntimeError, ValueError):
            problem, advice = f"cannot listen on {address}", "Choose a free port on this machine."
            raise Refused("cannot_listen", problem, advice) from None
        self._server = server
        self.pacer = Pacer(listener, tls_context(identity), self._answer)
        await server.start()
        return int(port)

    async def leave_to_the_pacer(self) -> None:
        """Returns once grpcio has no connection left. Callers reconnect by themselves."""
        self.pacer.start()
        await self._server.stop(_HANDOVER_SECONDS)
        # A sweep of the whole heap could outlast a turn.
        gc.freeze()
        if self._core:
            os.sched_setaffinity(0, self._core)

    async def return_to_grpcio(self) -> None:
        """After a failed load, when no program is left. The next load gets a new pacer."""
        os.sched_setaffinity(0, self._all_cores)
        pacer = self.pacer
        await self.start(shared=True)
        pacer.programs_are_gone = True
        await pacer.close(_LAST_REPLY_SECONDS)

    async def stop(self) -> None:
        await self._server.stop(_LAST_REPLY_SECONDS)
        await self.pacer.close(_LAST_REPLY_SECONDS)
