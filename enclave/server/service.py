"""The table of calls, which both of the front's servers use. Each call is authenticated here."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from google.protobuf.message import Message

from enclave.server.instance import Instance
from enclave.server.sessions import Session
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.errors import BlindevalError, Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase

_METHODS = {
    f"/{rpc.SERVICE}/{method.name}": method.name
    for method in pb.DESCRIPTOR.services_by_name["Enclave"].methods
}


class Service:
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
