"""A party's line to the enclave that it has attested, and the state that it reads there."""

import contextlib
import time
from collections.abc import Callable, Iterator

from orchestrator.party.connection import Connection, reach_certificate
from orchestrator.party.inputs import Inputs
from orchestrator.party.observer import Observer
from orchestrator.party.outage import Patience
from orchestrator.party.status import Status, status_of
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase, Step, advance
from orchestrator.protocol.parties import Role
from orchestrator.storage.workspace import Attested, Reviewed, Workspace

_LEAST_SECONDS = 15


class Link:
    def __init__(
        self, role: Role, inputs: Inputs, workspace: Workspace, observer: Observer
    ) -> None:
        self._role, self._inputs, self._workspace = role, inputs, workspace
        self._observer = observer
        self._last_seen: tuple[float, Phase] | None = None
        self.patience = Patience(self._seconds_left, observer.lost, observer.regained)

    @property
    def is_address_known(self) -> bool:
        """False if the enclave was attested at another address, so this one may be mistyped."""
        attested = self._workspace.load(Attested)
        return attested is None or attested.address in (None, self._inputs.enclave)

    def certificate(self) -> str:
        """Of whatever answers now."""
        return reach_certificate(self._inputs.enclave, self.patience)

    def is_attested(self) -> bool:
        """Whether what answers now is the enclave that was attested."""
        attested = self._workspace.load(Attested)
        if attested is None:
            return False
        return attested.certificate == self.certificate()

    def attested(self) -> Attested:
        attested = self._workspace.load(Attested)
        if attested is None:
            problem = f"the workspace {self._workspace.folder} has not attested an enclave"
            raise Refused("out_of_order", problem, "Run `attest` first.")
        return attested

    @contextlib.contextmanager
    def connect(self, patience: Patience | None = None) -> Iterator[Connection]:
        attested, inputs = self.attested(), self._inputs
        connection = Connection(
            inputs.enclave, attested.certificate, inputs.plan.digest, self._role, inputs.key
        )
        connection.patience = patience or self.patience
        connection.exchange = attested.exchange.transcript.digest
        with contextlib.closing(connection):
            yield connection
        inputs.remember()

    def state(self, patience: Patience | None = None) -> pb.State:
        with self.connect(patience) as connection:
            return self._state(connection)

    def wait(self, connection: Connection, patient: Callable[[Status], bool]) -> pb.State:
        """Follow the state for as long as someone else must act and `patient` agrees to wait."""
        state = self._state(connection)
        while (status := self.status_of(state)).waiting_for and patient(status):
            self._observer.waiting(status)
            state = self._state(connection, seen=state)
        return state

    def require_phase(self, state: pb.State, step: Step) -> None:
        try:
            advance(Phase(state.phase), step)
        except Refused as refusal:
            advice = self.status_of(state).describe()
            raise Refused(refusal.reason, refusal.message, advice) from None

    def status_of(self, state: pb.State) -> Status:
        reviewed = self._workspace.load(Reviewed)
        manifest = reviewed.manifest.encode() if reviewed else b""
        return status_of(self._inputs.plan, self._role, state, manifest)

    def _state(self, connection: Connection, seen: pb.State | None = None) -> pb.State:
        state = connection.call("Status", pb.StatusQuery(seen=seen), pb.State)
        self._last_seen = time.time(), Phase(state.phase)
        return state

    def _seconds_left(self) -> float:
        """Until the plan's last deadline."""
        attested = self._workspace.load(Attested)
        if not (attested and (self._last_seen or self.is_address_known)):
            return _LEAST_SECONDS
        seen_at, phase = self._last_seen or (attested.exchange.transcript.clock, Phase.UPLOADING)
        plan = self._inputs.plan
        seconds = 0.0 if phase is Phase.CLOSED else 2 * plan.budgets.collect_seconds
        if phase not in (Phase.RELEASING, Phase.CLOSED):
            seconds += plan.budgets.setup_seconds + plan.ticks_ms[-1] / 1000
        return max(seen_at + seconds - time.time(), _LEAST_SECONDS)
