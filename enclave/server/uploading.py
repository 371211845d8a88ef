"""The calls that bring bundles in. Once the last is complete, there is a manifest."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from enclave.server.intake import Intake
from enclave.server.sessions import Session
from enclave.server.upload import Upload
from enclave.server.visible import Visible
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase, Step
from orchestrator.protocol.parties import Role

_DISK_THREADS = 4


class Uploading:
    def __init__(self, visible: Visible, intake: Intake, instance_key: str) -> None:
        self._visible = visible
        self._intake = intake
        self._instance_key = instance_key
        self._disk = ThreadPoolExecutor(_DISK_THREADS)
        self._disk_work: set[asyncio.Future[None]] = set()

    async def begin(self, session: Session, body: bytes) -> pb.UploadProgress:
        mends = (self._visible.phase, session.role) == (Phase.LOAD_FAILED, Role.OWNER)
        self._visible.require(Step.MEND if mends else Step.UPLOAD)
        opening = rpc.parse(pb.UploadOpening, body)
        cipher = self._intake.unwrap(session, opening)
        if mends:
            self._visible.take(Step.MEND)
        held = self._intake.held(cipher.bundle)
        if held and held.cipher == cipher:
            return _progress_of(held)
        upload = self._intake.replace(cipher, list(opening.sizes))
        self._visible.uploaded.discard(cipher.bundle)
        self._visible.manifest = None
        self._visible.approvals.clear()
        self._visible.take(Step.UPLOAD)
        await self._on_disk(self._intake.discard_replaced)
        return _progress_of(upload)

    async def receive_segments(
        self, session: Session, body: bytes, segments: AsyncIterator[pb.Segment]
    ) -> pb.UploadProgress:
        upload = self._upload_named(session, rpc.parse(pb.UploadName, body))
        left = limits.SEGMENT_REPEATS * max(upload.segment_count, 1)
        async for segment in segments:
            self._visible.require(Step.UPLOAD)
            if (left := left - 1) < 0:
                raise Refused("too_many_segments", "the stream repeats its segments too often")
            await self._on_disk(partial(upload.accept, segment))
        self._visible.require(Step.UPLOAD)
        return _progress_of(upload)

    async def finish(self, session: Session, body: bytes) -> pb.State:
        closing, visible = rpc.parse(pb.UploadClosing, body), self._visible
        still_wanted = partial(self._upload_named, session, closing.name)
        upload = still_wanted()
        await self._on_disk(
            partial(self._intake.finish, session.role, upload, closing.sealed_index, still_wanted)
        )
        if visible.phase is Phase.UPLOADING:
            visible.uploaded = set(self._intake.indexes)
            visible.manifest = self._intake.manifest(self._instance_key)
            visible.take(Step.LAST_UPLOAD if visible.manifest else Step.UPLOAD)
        return visible.to(session.role)

    async def settle(self) -> None:
        """Wait for the work under way, before any program starts.

        An answer that was still being worked out during the run could tell when the wipe came.
        """
        if self._disk_work:
            await asyncio.wait(self._disk_work)

    async def _on_disk(self, work: Callable[[], None]) -> None:
        def unless_too_late() -> None:
            self._visible.require(Step.UPLOAD)
            work()

        pending = asyncio.get_running_loop().run_in_executor(self._disk, unless_too_late)
        self._disk_work.add(pending)
        pending.add_done_callback(self._disk_work.discard)
        await asyncio.shield(pending)

    def _upload_named(self, session: Session, name: pb.UploadName) -> Upload:
        self._visible.require(Step.UPLOAD)
        return self._intake.find(session.role, name)


def _progress_of(upload: Upload) -> pb.UploadProgress:
    return pb.UploadProgress(received=upload.received, finished=upload.index is not None)
