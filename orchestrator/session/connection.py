"""A TLS channel to one enclave, pinned to one certificate, on which every request is signed."""

import contextlib
import functools
import hashlib
import queue
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import urlsplit

import grpc
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from google.protobuf.message import Message

from orchestrator.protocol import limits, rpc
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.requests import sign_request
from orchestrator.protocol.roles import Role
from orchestrator.session.segments import Segment

_CONNECT_SECONDS = 15
_CALL_SECONDS = 300
_RETRY_PAUSES = (0.3, 1.0)
_OPTIONS = [
    ("grpc.ssl_target_name_override", rpc.TLS_NAME),
    ("grpc.max_receive_message_length", limits.REPLY_BYTES),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    # Notices a dead peer during a long upload.
    ("grpc.keepalive_time_ms", 300_000),
]

_Reply = TypeVar("_Reply", bound=Message)
_Result = TypeVar("_Result")


def _unreachable(address: str) -> Refused:
    return Refused(
        "enclave_unreachable",
        f"no answer from the enclave at {address}",
        "Check that it is still running, then repeat the command. An enclave that has exited "
        "keeps nothing, and one launched in its place must be attested afresh.",
    )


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
            socket.create_connection(split_address(address), _CONNECT_SECONDS) as plain,
            context.wrap_socket(plain, server_hostname=rpc.TLS_NAME) as secured,
        ):
            return ssl.DER_cert_to_PEM_cert(secured.getpeercert(binary_form=True) or b"")
    except (OSError, UnicodeError):
        raise _unreachable(address) from None


def instance_of(certificate: str) -> bytes:
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).digest()


class Connection:
    def __init__(
        self, address: str, certificate: str, plan_digest: str, role: Role, key: Ed25519PrivateKey
    ) -> None:
        split_address(address)
        self.address = address
        self.instance = instance_of(certificate)
        self.exchange = b""
        self._headers = ((rpc.PLAN_HEADER, plan_digest),)
        self._role = role
        self._key = key
        self._last_number = 0
        self._credentials = grpc.ssl_channel_credentials(certificate.encode())
        self._channel = self._open_channel()

    def _open_channel(self) -> grpc.Channel:
        return grpc.secure_channel(f"dns:///{self.address}", self._credentials, _OPTIONS)

    def close(self) -> None:
        self._channel.close()

    def sign(self, method: str, body: Message | bytes = b"") -> pb.SignedRequest:
        # The clock gives numbers that stay unused across separate processes.
        self._last_number = max(self._last_number + 1, time.time_ns())
        request = pb.SignedRequest(
            role=self._role,
            exchange=self.exchange,
            number=self._last_number,
            body=body if isinstance(body, bytes) else body.SerializeToString(),
        )
        return sign_request(self._key, self.instance, method, request)

    def send(self, method: str, request: Message, reply: type[_Reply]) -> _Reply:
        call = self._stub(self._channel.unary_unary, method)
        with self._refusals():
            return rpc.parse(reply, call(request.SerializeToString(), timeout=_CALL_SECONDS))

    def call(self, method: str, body: Message | bytes, reply: type[_Reply]) -> _Reply:
        return retrying(lambda: self.call_once(method, body, reply))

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
        call = self._stub(self._channel.unary_stream, "ReadProgram")
        with self._refusals():
            for data in call(self.sign("ReadProgram").SerializeToString()):
                yield rpc.parse(pb.ProgramChunk, data).data

    def _stub(self, kind: Callable[[str], Any], method: str) -> Callable[..., Any]:
        return functools.partial(kind(f"/{rpc.SERVICE}/{method}"), metadata=self._headers)

    @contextlib.contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise Refused("too_large", "a message is over the protocol's limit") from None
            if "CERTIFICATE_VERIFY_FAILED" in (error.details() or ""):
                problem = f"what answers at {self.address} is not the enclave that you attested"
                advice = "Check the address. If the enclave was launched again, `attest` again."
                raise Refused("other_enclave", problem, advice) from None
            raise rpc.decode_refusal(error.details() or "") or _unreachable(self.address) from None


def _frames(request: pb.SignedRequest, segments: Iterator[Segment]) -> Iterator[bytes]:
    yield pb.SegmentFrame(request=request).SerializeToString()
    for each in segments:
        frame = pb.SegmentFrame()
        # Filled in place: a constructor would copy the megabyte once more.
        frame.segment.file, frame.segment.offset = each.file, each.offset
        frame.segment.sealed = each.sealed
        yield frame.SerializeToString()


def retrying(attempt: Callable[[], _Result]) -> _Result:
    """Ride out a dropped connection. Every step of the protocol is safe to repeat."""
    for pause in _RETRY_PAUSES:
        try:
            return attempt()
        except Refused as refusal:
            if refusal.reason != "enclave_unreachable":
                raise
        time.sleep(pause)
    return attempt()
