"""A TLS channel to one enclave, pinned to one certificate, and the signed calls that it carries."""

import contextlib
import functools
import hashlib
import json
import queue
import ssl
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import grpc
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from google.protobuf.message import Message

from orchestrator.party import proxy
from orchestrator.party.outage import BRIEFLY, Patience, Unreachable
from orchestrator.plan.appraisal import with_advice
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.errors import BadInput, BlindevalError, Refused
from orchestrator.protocol.generated import enclave_pb2 as pb

_REFUSAL_CHARACTERS = 1000
_CONNECT_SECONDS = 15
_CALL_SECONDS = 300
_DELIVERY_SECONDS = 3600
# A silent line is pinged, and counts as dead if the answer is late. On a slow line a ping queues
# behind segments, so each new connection allows twice as long as the last.
_SILENCE_MS = 10_000
_FIRST_PING_MS, _LONGEST_PING_MS = 15_000, 240_000
_OPTIONS = [
    ("grpc.ssl_target_name_override", rpc.TLS_NAME),
    ("grpc.max_receive_message_length", limits.REPLY_BYTES),
    # gRPC reads the proxy's variables by other rules than the fetch of the certificate does.
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.http2.max_pings_without_data", 0),
]

_Reply = TypeVar("_Reply", bound=Message)
_Result = TypeVar("_Result")


class Segment(NamedTuple):
    file: int
    offset: int
    sealed: bytes


@contextlib.contextmanager
def unless_refused(reason: str) -> Iterator[None]:
    """Skips the rest of a block that is refused for that reason."""
    try:
        yield
    except BlindevalError as refusal:
        if refusal.reason != reason:
            raise


def split_address(address: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address and "@" not in address:
            return parts.hostname, parts.port
    raise BadInput("bad_address", f"{address} is not HOST:PORT", "Use the address from `launch`.")


def fetch_certificate(address: str) -> str:
    """Whatever certificate answers. It earns trust only when evidence is shown to bind it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    try:
        with (
            proxy.connect(*split_address(address), _CONNECT_SECONDS) as plain,
            context.wrap_socket(plain, server_hostname=rpc.TLS_NAME) as secured,
        ):
            return ssl.DER_cert_to_PEM_cert(secured.getpeercert(binary_form=True) or b"")
    except ConnectionRefusedError:
        raise Unreachable(address, "nothing listens there", is_shut=True) from None
    except (OSError, UnicodeError):
        raise Unreachable(address) from None


def reach_certificate(address: str, patience: Patience = BRIEFLY) -> str:
    fetch = functools.partial(fetch_certificate, address)
    return patience.ride_out(fetch, fetch)


def instance_of(certificate: str) -> bytes:
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).digest()


@dataclass
class Line:
    """Needs no key, and so can make only the calls that are not signed."""

    address: str
    certificate: str
    plan_digest: str
    patience: Patience = field(default=BRIEFLY, kw_only=True)

    def __post_init__(self) -> None:
        self.instance = instance_of(self.certificate)
        self._headers = ((rpc.PLAN_HEADER, self.plan_digest),)
        self._ping_ms = _FIRST_PING_MS
        self._channel = self._open_channel()

    def _open_channel(self) -> grpc.Channel:
        options: list[tuple[str, Any]] = [
            *_OPTIONS,
            ("grpc.keepalive_time_ms", _SILENCE_MS),
            ("grpc.keepalive_timeout_ms", self._ping_ms),
            ("grpc.http2.ping_timeout_ms", self._ping_ms),
        ]
        if via := proxy.proxy_for(*split_address(self.address)):
            options.append(("grpc.http_connect_server", self.address))
            if login := via.authorization:
                options.append(("grpc.http_connect_headers", f"Proxy-Authorization:{login}"))
        credentials = grpc.ssl_channel_credentials(self.certificate.encode())
        return grpc.secure_channel(f"dns:///{(via or self).address}", credentials, options)

    def close(self) -> None:
        self._channel.close()

    def retrying(self, attempt: Callable[[], _Result]) -> _Result:
        return self.patience.ride_out(attempt, self._reconnect)

    def _reconnect(self) -> None:
        """Opens a new channel: the old may hold a dead connection, or be in a long back-off."""
        if instance_of(fetch_certificate(self.address)) != self.instance:
            problem = f"what answers at {self.address} is not the enclave that you attested"
            advice = "Check the address. If the enclave was launched again, `attest` again."
            raise Refused("other_enclave", problem, advice)
        self._ping_ms = min(2 * self._ping_ms, _LONGEST_PING_MS)
        stale, self._channel = self._channel, self._open_channel()
        stale.close()

    def send(self, method: str, request: Message, reply: type[_Reply]) -> _Reply:
        call: Any = self._channel.unary_unary(f"/{rpc.SERVICE}/{method}")
        seconds = _DELIVERY_SECONDS if method == "Collect" else _CALL_SECONDS
        with self._refusals():
            return rpc.parse(reply, call(request.SerializeToString(), seconds, self._headers))

    @contextlib.contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise Refused("too_large", "a message is over the protocol's limit") from None
            refusal = decode_refusal(error.details() or "")
            raise with_advice(refusal) if refusal else Unreachable(self.address) from None


@dataclass
class Connection(Line):
    """Signs each call with the key of a party or of the arbiter, and names its `exchange`."""

    party_id: str
    key: Ed25519PrivateKey
    exchange: bytes = b""
    _last_number = 0

    def sign(self, method: str, body: Message | bytes = b"") -> pb.SignedRequest:
        # The clock gives numbers that stay unused across separate processes.
        self._last_number = max(self._last_number + 1, time.time_ns())
        request = pb.SignedRequest(
            role=self.party_id,
            exchange=self.exchange,
            number=self._last_number,
            body=body if isinstance(body, bytes) else body.SerializeToString(),
        )
        request.signature = self.key.sign(rpc.request_bytes(self.instance, method, request))
        return request

    def call(self, method: str, body: Message | bytes, reply: type[_Reply]) -> _Reply:
        return self.retrying(lambda: self.call_once(method, body, reply))

    def call_once(self, method: str, body: Message | bytes, reply: type[_Reply]) -> _Reply:
        return self.send(method, self.sign(method, body), reply)

    def send_segments(self, name: pb.UploadName, *streams: Iterator[Segment]) -> None:
        """Send the streams side by side, each on its own connection. One failure ends them all."""
        ended: queue.SimpleQueue[grpc.Future[bytes]] = queue.SimpleQueue()
        with contextlib.ExitStack() as stack, self._refusals():
            for number, segments in enumerate(streams):
                channel = stack.enter_context(self._open_channel()) if number else self._channel
                frames = _frames(self.sign("SendSegments", name), segments)
                stub: Any = channel.stream_unary(f"/{rpc.SERVICE}/SendSegments")
                call = stub.future(frames, metadata=self._headers)
                stack.callback(call.cancel)
                call.add_done_callback(ended.put)
            for _ in streams:
                ended.get().result()

    def read_program(self) -> Iterator[bytes]:
        call: Any = self._channel.unary_stream(f"/{rpc.SERVICE}/ReadProgram")
        with self._refusals():
            for data in call(self.sign("ReadProgram").SerializeToString(), metadata=self._headers):
                yield rpc.parse(pb.ProgramChunk, data).data


def _frames(request: pb.SignedRequest, segments: Iterator[Segment]) -> Iterator[bytes]:
    yield pb.SegmentFrame(request=request).SerializeToString()
    for each in segments:
        frame = pb.SegmentFrame()
        # Filled in place: a constructor would copy the megabyte once more.
        frame.segment.file, frame.segment.offset = each.file, each.offset
        frame.segment.sealed = each.sealed
        yield frame.SerializeToString()


def decode_refusal(details: str) -> Refused | None:
    """None for anything else. The peer may not be attested yet, so its words are cut short."""
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(details):
            case [str(), str(), str()] as parts:
                return Refused(*(part[:_REFUSAL_CHARACTERS] for part in parts))
    return None
