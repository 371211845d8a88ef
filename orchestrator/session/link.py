"""A party's line to the enclave that it has attested, and the state that it reads there."""

import contextlib
from collections.abc import Callable, Iterator

from orchestrator.protocol.errors import Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase, Step, advance
from orchestrator.protocol.roles import Role
from orchestrator.session.connection import Connection, fetch_certificate, retrying
from orchestrator.session.inputs import Inputs
from orchestrator.session.observer import Observer
from orchestrator.session.status import Status, status_of
from orchestrator.session.workspace import Attested, Reviewed, Workspace


class Link:
    def __init__(
        self, role: Role, inputs: Inputs, workspace: Workspace, observer: Observer
    ) -> None:
        self._role, self._inputs, self._workspace = role, inputs, workspace
        self._observer = observer

    def is_attested(self) -> bool:
        """Whether what answers now is the enclave that was attested."""
        attested = self._workspace.load(Attested)
        if attested is None:
            return False
        return attested.certificate == retrying(lambda: fetch_certificate(self._inputs.enclave))

    def attested(self) -> Attested:
        attested = self._workspace.load(Attested)
        if attested is None:
            problem = f"the workspace {self._workspace.folder} has not attested an enclave"
            raise Refused("out_of_order", problem, "Run `attest` first.")
        return attested

    @contextlib.contextmanager
    def connect(self) -> Iterator[Connection]:
        attested, inputs = self.attested(), self._inputs
        connection = Connection(
            inputs.enclave, attested.certificate, inputs.plan.digest, self._role, inputs.key
        )
        connection.exchange = attested.exchange.transcript.digest
        with contextlib.closing(connection):
            yield connection
        inputs.remember()

    def state(self) -> pb.State:
        with self.connect() as connection:
            return _state(connection)

    def wait(self, connection: Connection, patient: Callable[[Status], bool]) -> pb.State:
        """Follow the state for as long as someone else must act and `patient` agrees to wait."""
        state = _state(connection)
        while (status := self.status_of(state)).waiting_for and patient(status):
            self._observer.waiting(status)
            state = _state(connection, seen=state)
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


def _state(connection: Connection, seen: pb.State | None = None) -> pb.State:
    return connection.call("Status", pb.StatusQuery(seen=seen), pb.State)
