"""All that a party can see of an evaluation before it collects, and the one way to wait for it.

The whole front runs on one event loop. So a check of the state and the change that follows it are
one step, unless an `await` lies between them.
"""

import asyncio
import contextlib
from collections.abc import Callable

from orchestrator.protocol.errors import Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase, Step, advance
from orchestrator.protocol.manifest import Approval, Manifest
from orchestrator.protocol.parties import Party, PartyId
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.slots import Bundle


def now() -> float:
    return asyncio.get_running_loop().time()


class State:
    """Whoever changes a field then calls `take` or `notify`. During a run, only a tick may."""

    def __init__(self, announce: Callable[[Phase], None]) -> None:
        self._announce = announce
        self._changed = asyncio.Event()
        # The enclave is launched with a digest alone. The first party to attest brings the plan.
        self.adopted: Plan | None = None
        self.phase = Phase.UPLOADING
        self.uploaded: set[Bundle] = set()
        self.manifest: Manifest | None = None
        self.approvals: dict[PartyId, Approval] = {}
        self.progress = 0
        self.may_collect: set[PartyId] = set()

    @property
    def plan(self) -> Plan:
        if self.adopted is None:
            raise Refused("unknown_exchange", "nobody has attested yet", "Run `attest` first.")
        return self.adopted

    def shown_to(self, party: Party) -> pb.State:
        return pb.State(
            phase=self.phase,
            uploaded=sorted(self.uploaded),
            manifest=self.manifest.encode() if self.manifest else b"",
            approved=sorted(self.approvals),
            progress=self.progress if self.plan.release.progress_steps_for(party) else 0,
            may_collect=sorted(self.may_collect),
        )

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

    async def until(self, condition: Callable[[], object], deadline: float | None = None) -> bool:
        """Tests the condition at each `notify`. False if `now()` reaches the deadline first."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                while not condition():
                    await self._changed.wait()
        return bool(condition())
