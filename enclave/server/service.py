"""The gRPC shell. Every call but `ReadSealed`, which gives ciphertext, goes through `Sessions`."""

import asyncio
import contextlib
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import Message

from enclave.server.instance import Instance
from enclave.server.sessions import Session, Sessions, wrong_plan
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.errors import BlindevalError, Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Step

Context = grpc.aio.ServicerContext[Any, Any]
Handler = Callable[[Session, bytes], Awaitable[Message]]

_SIGNED_CALLS: dict[str, Callable[[Instance], Handler]] = {
    "Status": lambda instance: instance.visible.status,
    "BeginUpload": lambda instance: instance.uploading.begin,
    "FinishUpload": lambda instance: instance.uploading.finish,
    "Approve": lambda instance: instance.approving.approve,
    "Abort": lambda instance: instance.abort,
    "ReadLog": lambda instance: instance.read_log,
    "Collect": lambda instance: instance.releasing.collect,
    "Acknowledge": lambda instance: instance.releasing.acknowledge,
}


@contextlib.contextmanager
def _only_refusals() -> Iterator[None]:
    try:
        yield
    except BlindevalError as error:
        raise Refused(*error.parts) from None
    except Exception as error:  # Left to the server, its text would be logged and sent.
        raise Refused("enclave_error", f"the enclave raised {type(error).__name__}") from None


@contextlib.asynccontextmanager
async def _refusals(context: Context) -> AsyncIterator[None]:
    try:
        with _only_refusals():
            yield
    except Refused as refusal:
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, rpc.encode_refusal(refusal))


async def _one_reply(call: Callable[[Any], Awaitable[bytes]], data: Any, context: Context) -> bytes:
    async with _refusals(context):
        return await call(data)


async def _only(message: bytes) -> AsyncIterator[bytes]:
    yield message


def _turning_away(refusal: Refused) -> "grpc.RpcMethodHandler[Any, Any]":
    async def refuse(_unread: AsyncIterator[bytes], context: Context) -> bytes:
        async with _refusals(context):
            raise refusal

    return grpc.stream_unary_rpc_method_handler(refuse)


class Service(grpc.GenericRpcHandler):
    def __init__(self, sessions: Sessions, make_instance: Callable[[], Instance]) -> None:
        self._sessions = sessions
        self._make_instance = make_instance
        # There is no instance until a party brings the plan.
        self.instance: asyncio.Future[Instance] = asyncio.get_running_loop().create_future()
        self._calls: dict[str, Callable[[bytes], Awaitable[bytes]]] = {
            "Attest": self._attest,
            "Alert": self._alert,
            "ReadSealed": self._read_sealed,
            **{method: partial(self._signed, method) for method in _SIGNED_CALLS},
            # For `answer` alone. Once the run has begun, both refuse at their first message.
            "SendSegments": lambda first: self._send_segments(_only(first)),
            "ReadProgram": lambda data: anext(self._read_program(data)),
        }
        self._methods = {f"/{rpc.SERVICE}/{method}": method for method in self._calls}

    def service(self, handler_call_details: Any) -> "grpc.RpcMethodHandler[Any, Any]":
        """grpcio's way in, before the run."""
        named = dict(handler_call_details.invocation_metadata).get(rpc.PLAN_HEADER, "")
        try:
            method = self._method(handler_call_details.method, named)
        except Refused as refusal:
            return _turning_away(refusal)
        if method == "SendSegments":
            return grpc.stream_unary_rpc_method_handler(partial(_one_reply, self._send_segments))
        if method == "ReadProgram":
            return grpc.unary_stream_rpc_method_handler(self._stream_program)
        return grpc.unary_unary_rpc_method_handler(partial(_one_reply, self._calls[method]))

    async def answer(self, path: str, plan_digest: str, request: Awaitable[bytes]) -> bytes:
        """The pacer's way in, from the start of the run."""
        with _only_refusals():
            call = self._calls[self._method(path, plan_digest)]
            return await call(await request)

    def _method(self, path: str, plan_digest: str) -> str:
        # First, since another version would also give the same plan another digest.
        if path not in self._methods:
            raise rpc.wrong_version()
        if not hmac.compare_digest(plan_digest.encode(), self._sessions.launched_for.encode()):
            raise wrong_plan()
        return self._methods[path]

    async def _signed(self, method: str, data: bytes) -> bytes:
        request = rpc.parse(pb.SignedRequest, data)
        session = self._sessions.authenticate(method, request)
        handler = _SIGNED_CALLS[method](self.instance.result())
        return (await handler(session, request.body)).SerializeToString()

    async def _attest(self, data: bytes) -> bytes:
        attest = rpc.parse(pb.AttestRequest, data)
        self._sessions.admit(attest)
        if not self.instance.done():
            self.instance.set_result(self._make_instance())
        self.instance.result().visible.require(Step.ATTEST)
        session = await self._sessions.answer(attest.request)
        # The run may have begun while this waited its turn.
        self.instance.result().visible.require(Step.ATTEST)
        return pb.AttestReply(exchange=session.exchange.encode()).SerializeToString()

    async def _alert(self, data: bytes) -> bytes:
        alert = self._sessions.authenticate_alert(rpc.parse(pb.SignedRequest, data))
        return (await self.instance.result().hold(alert)).SerializeToString()

    async def _read_sealed(self, data: bytes) -> bytes:
        if not self.instance.done():
            raise Refused("out_of_order", "nobody has attested yet", "Run `attest` first.")
        query = rpc.parse(pb.SealedQuery, data)
        return self.instance.result().releasing.read_sealed(query).SerializeToString()

    async def _send_segments(self, frames: AsyncIterator[bytes]) -> bytes:
        frames = aiter(frames)
        try:
            first = await asyncio.wait_for(anext(frames, b""), limits.FIRST_FRAME_SECONDS)
        except TimeoutError:
            raise Refused("too_slow", "the stream's signed first frame never came") from None
        request = rpc.parse(pb.SegmentFrame, first).request
        session = self._sessions.authenticate("SendSegments", request)
        segments = (rpc.parse(pb.SegmentFrame, frame).segment async for frame in frames)
        uploading = self.instance.result().uploading
        reply = await uploading.receive_segments(session, request.body, segments)
        return reply.SerializeToString()

    async def _read_program(self, data: bytes) -> AsyncIterator[bytes]:
        session = self._sessions.authenticate("ReadProgram", rpc.parse(pb.SignedRequest, data))
        for piece in self.instance.result().approving.read_program(session):
            yield pb.ProgramChunk(data=piece).SerializeToString()

    async def _stream_program(self, data: bytes, context: Context) -> AsyncIterator[bytes]:
        async with _refusals(context):
            async for chunk in self._read_program(data):
                yield chunk
