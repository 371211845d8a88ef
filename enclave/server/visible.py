"""All that a party can see of an evaluation before it collects, and the means to wait for it."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

from enclave.server.sessions import Session
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase, Step, advance
from orchestrator.protocol.manifest import Approval, Manifest
from orchestrator.protocol.parties import Role
from orchestrator.protocol.release import Release
from orchestrator.protocol.slots import Bundle


class Visible:
    """Whoever changes a field then calls `take` or `notify`. During a run, only a tick may."""

    def __init__(self, release: Release, announce: Callable[[Phase], None]) -> None:
        self._release = release
        self._announce = announce
        self._changed = asyncio.Event()
        self._may_wait = True
        self._waiting: Counter[Role] = Counter()
        self.phase = Phase.UPLOADING
        self.uploaded: set[Bundle] = set()
        self.manifest: Manifest | None = None
        self.approvals: dict[Role, Approval] = {}
        self.progress = 0
        self.may_collect: set[Role] = set()

    def to(self, role: Role) -> pb.State:
        return pb.State(
            phase=self.phase,
            uploaded=sorted(self.uploaded),
            manifest=self.manifest.encode() if self.manifest else b"",
            approved=sorted(self.approvals),
            progress=self.progress if self._release.progress_steps_for(role) else 0,
            may_collect=sorted(self.may_collect),
        )

    async def status(self, session: Session, body: bytes) -> pb.State:
        seen, role = rpc.parse(pb.StatusQuery, body).seen, session.role
        # A tick wakes every call that waits, and that work must fit in a turn.
        if self._waiting[role] < limits.STATUS_WAITS:
            self._waiting[role] += 1
            try:
                await self.until(
                    lambda: self.to(role) != seen or not self._may_wait, limits.STATUS_WAIT_SECONDS
                )
            finally:
                self._waiting[role] -= 1
        return self.to(role)

    @contextlib.contextmanager
    def without_waiting(self) -> Iterator[None]:
        """Answer each status call at once, so that a server which is stopping cuts none off."""
        self._may_wait = False
        self.notify()
        try:
            yield
        finally:
            self._may_wait = True

    def require(self, step: Step) -> None:
        """Refuse a step that this phase does not allow, and change nothing."""
        advance(self.phase, step)

    def take(self, step: Step) -> None:
        before, self.phase = self.phase, advance(self.phase, step)
        if self.phase is not before:
            self._announce(self.phase)
        self.notify()

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, condition: Callable[[], bool], seconds: float | None = None) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._changed.wait()
        return condition()
