"""Step 2, and what follows from it: a party's link to the one enclave that it has attested."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from attestation.checks import Check
from orchestrator.party.connection import Connection, reach_certificate
from orchestrator.party.inputs import Inputs
from orchestrator.party.outage import Patience
from orchestrator.plan.appraisal import sandbox_held, verify_exchange
from orchestrator.protocol.encoding import PROTOCOL_VERSION
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.exchange import Confinement, Exchange
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase, Step, advance
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.slots import Kind
from orchestrator.storage.keys import result_key_of
from orchestrator.storage.workspace import Attested, Reviewed

NONCE_BYTES = 32
_SIMULATED_IMAGE = (
    "A simulator's image is the host's copy of blindeval: it must equal the plan writer's copy."
)
_LEAST_SECONDS = 15


@dataclass(frozen=True)
class Status:
    """Whose turn it is. This party's `next_verb` is due now only if `waiting_for` is empty."""

    phase: str
    next_verb: str | None
    waiting_for: str = ""
    progress: tuple[int, int] | None = None

    def describe(self) -> str:
        if self.phase == Phase.CLOSED:
            return "The enclave has wiped itself and is exiting. It has nothing more to give."
        if self.next_verb is None:
            return "Done: the receipt and your view are in the workspace."
        if (self.phase, self.next_verb) == (Phase.LOAD_FAILED, "upload"):
            return "Your model failed to load. `run` fetches its log, or sends your mended files."
        if self.waiting_for:
            return f"Waiting for {self.waiting_for}. Your next step is `{self.next_verb}`."
        return f"Your turn: run `{self.next_verb}`."


@dataclass(frozen=True)
class Attestation:
    """What an enclave has proved about itself."""

    simulated: bool
    measurement: str
    checks: tuple[Check, ...]
    confinement: tuple[Confinement, ...]

    @property
    def sandbox_held(self) -> bool:
        """False only for a simulator that was told to go on without its sandbox."""
        return sandbox_held(self.confinement)


def require_accepted(plan: Plan, allow_simulated: bool) -> None:
    if plan.attestation.simulated and not allow_simulated:
        problem = "the plan is for a simulated enclave, which protects nothing"
        advice = "Pass --allow-simulated if this is a test that holds no real secret."
        raise Refused("simulated_evidence", problem, advice)


class LinkObserver:
    """Hears when a step is waiting for another party, or for the network."""

    def waiting(self, status: Status) -> None: ...
    def lost(self, problem: str, seconds: float) -> None: ...
    def regained(self) -> None: ...


class Link:
    def __init__(self, inputs: Inputs, observer: LinkObserver) -> None:
        self._inputs, self._workspace = inputs, inputs.workspace
        self._observer = observer
        self._last_seen: tuple[float, Phase] | None = None
        self._patience = Patience(self._seconds_left, observer.lost, observer.regained)

    @property
    def is_address_known(self) -> bool:
        """False if the enclave was attested at another address, so this one may be mistyped."""
        attested = self._workspace.load(Attested)
        return attested is None or attested.address in (None, self._inputs.enclave)

    def certificate(self) -> str:
        """Of whatever answers now."""
        return reach_certificate(self._inputs.enclave, self._patience)

    def attest(self, certificate: str) -> Attestation:
        """Challenge the holder of that certificate, and pin it only if its evidence holds."""
        inputs, plan = self._inputs, self._inputs.plan
        result_key = result_key_of(inputs.key, plan.digest)
        challenge = pb.Challenge(
            version=PROTOCOL_VERSION,
            plan_digest=bytes.fromhex(plan.digest),
            nonce=secrets.token_bytes(NONCE_BYTES),
            result_key=result_key.public,
            clock=int(time.time()),
        )
        with closing(self._open(certificate, self._patience)) as connection:
            signed = connection.sign("Attest", challenge)
            request = pb.AttestRequest(plan=plan.encode(), request=signed)
            reply = connection.retrying(lambda: connection.send("Attest", request, pb.AttestReply))
        exchange = Exchange.decode(reply.exchange)
        said = exchange.transcript
        asked = (inputs.party.id, challenge.nonce.hex(), challenge.clock, result_key.public.hex())
        if (said.party, said.nonce, said.clock, said.result_key) != asked:
            problem = "the enclave answered another challenge"
            raise Refused("stale_evidence", problem, "Send it nothing.")
        if said.tls_certificate_sha256 != connection.instance.hex():
            problem = "the evidence is for another TLS certificate, so something is in between"
            raise Refused("relayed_evidence", problem, "Connect to the enclave directly.")
        policy, accepted = plan.attestation, inputs.setup.allow_simulated
        try:
            checks = verify_exchange(exchange, plan, int(time.time()), accepted, online=True).checks
        except Refused as refusal:
            if policy.simulated and refusal.reason == "measurement_mismatch":
                refusal.advice += f" {_SIMULATED_IMAGE}"
            raise
        inputs.remember()
        self.pin(certificate, exchange)
        return Attestation(policy.simulated, policy.measurement, checks, said.confinement)

    def pin(self, certificate: str, exchange: Exchange) -> None:
        """From now on, speak only to the holder of the certificate that this exchange binds."""
        inputs = self._inputs
        secret = result_key_of(inputs.key, inputs.plan.digest).secret.hex()
        record = Attested(
            certificate=certificate, exchange=exchange, result_key=secret, address=inputs.enclave
        )
        self._workspace.save(record)

    def is_attested(self) -> bool:
        """Whether what answers now is the enclave that was attested."""
        attested = self._workspace.load(Attested)
        return attested is not None and attested.certificate == self.certificate()

    def attested(self) -> Attested:
        if (attested := self._workspace.load(Attested)) is None:
            problem = f"the workspace {self._workspace.folder} has not attested an enclave"
            advice = "Run `attest` first. If you approved from another, `collect` after the run."
            raise Refused("out_of_order", problem, advice)
        return attested

    @contextmanager
    def connect(self, patience: Patience | None = None) -> Iterator[Connection]:
        attested = self.attested()
        with closing(self._open(attested.certificate, patience or self._patience)) as connection:
            connection.exchange = attested.exchange.transcript.digest
            yield connection
        self._inputs.remember()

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
        slot, party = self._inputs.slot, self._inputs.party
        phase, other = state.phase, self._inputs.other.party.role
        if phase == Phase.UPLOADING:
            if set(slot.bundles) <= set(state.uploaded):
                return Status(phase, "review", f"the {other} to `upload`")
            return Status(phase, "upload")
        if phase == Phase.APPROVING:
            if party.id in state.approved:
                return Status(phase, "collect", f"the {other} to `approve`")
            reviewed = self._workspace.load(Reviewed)
            is_reviewed = reviewed and reviewed.manifest.encode() == state.manifest
            return Status(phase, "approve" if is_reviewed else "review")
        if phase == Phase.LOAD_FAILED:
            if slot.kind is Kind.MODEL:
                return Status(phase, "upload")
            return Status(phase, "review", "the owner to mend its model, which failed to load")
        if phase == Phase.RELEASING:
            first = "" if party.id in state.may_collect else f"the {other} to `collect` first"
            return Status(phase, "collect", first)
        if phase == Phase.CLOSED:
            return Status(phase, "collect")
        steps = self._inputs.plan.release.progress_steps_for(party)
        progress = (state.progress, steps) if steps else None
        return Status(phase, "collect", "the run to end", progress)

    def _open(self, certificate: str, patience: Patience) -> Connection:
        inputs = self._inputs
        caller = (inputs.plan.digest, inputs.party.id, inputs.key)
        return Connection(inputs.enclave, certificate, *caller, patience=patience)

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
