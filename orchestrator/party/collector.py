"""The ways by which a party's result reaches its workspace: from the enclave, or from a file."""

import contextlib
import hashlib
from dataclasses import replace
from pathlib import Path

from orchestrator.party import collecting
from orchestrator.party.approvals import ApprovalBook
from orchestrator.party.attesting import require_accepted
from orchestrator.party.collecting import Result
from orchestrator.party.connection import Connection, Line, reach_certificate
from orchestrator.party.inputs import Inputs
from orchestrator.party.link import Link
from orchestrator.party.load_failure import fetch_load_failure
from orchestrator.party.observer import Observer
from orchestrator.party.outage import BRIEFLY, Patience
from orchestrator.party.sealed_result import SealedResult
from orchestrator.party.status import Status
from orchestrator.protocol.errors import BlindevalError, Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase, Step
from orchestrator.protocol.parties import Role
from orchestrator.protocol.sealing import RecipientKey, result_key_of
from orchestrator.receipt.file import read_receipt
from orchestrator.storage.workspace import Attested, Workspace

# The other party waits for an acknowledgement, but the enclave exits on the last one.
_FOR_AN_ACKNOWLEDGEMENT = Patience(lambda: 10)


class Collector:
    def __init__(
        self, role: Role, inputs: Inputs, workspace: Workspace, link: Link, observer: Observer
    ) -> None:
        self._role, self._inputs, self._workspace = role, inputs, workspace
        self._link, self._observer = link, observer

    def collect(self, wait: bool, file: Path | None) -> Result:
        is_fresh = False
        if file:
            self._open(SealedResult.read(file))
        elif not collecting.stored_result(self._workspace, self._role):
            is_fresh = True
            if self._workspace.load(Attested) is None and self._inputs.setup.enclave:
                self._fetch_with_the_key_alone()
            else:
                self._take_delivery(wait)
        result = collecting.stored_result(self._workspace, self._role)
        assert result is not None
        if not file:
            patience = _FOR_AN_ACKNOWLEDGEMENT if is_fresh else BRIEFLY
            if is_fresh and self._role is Role.OWNER and not read_receipt(result.receipt).loaded:
                with contextlib.suppress(Refused), self._link.connect(patience) as connection:
                    result = replace(
                        result, log=fetch_load_failure(connection, self._workspace).log
                    )
            self._acknowledge(result, patience)
        return result

    def _take_delivery(self, wait: bool) -> None:
        attested, link = self._link.attested(), self._link

        def is_patient(status: Status) -> bool:
            under_way = status.phase in (Phase.RUNNING, Phase.WIPING)
            return under_way or (wait and status.next_verb == "collect")

        with link.connect() as connection:
            state = link.wait(connection, lambda s: s.phase != Phase.RELEASING and is_patient(s))
            if state.phase == Phase.RELEASING and self._role not in state.may_collect:
                self._keep_the_first_partys(connection)
                state = link.wait(connection, is_patient)
            if (self._role, state.phase) == (Role.OWNER, Phase.LOAD_FAILED):
                raise fetch_load_failure(connection, self._workspace)
            link.require_phase(state, Step.COLLECT)
            delivery = connection.call("Collect", b"", pb.Delivery)
        inputs = self._inputs
        simulated = inputs.setup.allow_simulated
        collecting.store(self._workspace, inputs.plan, attested, delivery, simulated)

    def _keep_the_first_partys(self, connection: Connection) -> None:
        """It holds ours as well, so both outlive an enclave that dies before our turn."""
        if sealed := SealedResult.fetch(connection, self._inputs.plan.digest, self._role.other):
            self._observer.kept(sealed.write(self._workspace.folder))

    def _fetch_with_the_key_alone(self) -> None:
        """For a lost workspace. An enclave gives no new exchange once its run has begun."""
        inputs, digest = self._inputs, self._inputs.plan.digest
        certificate = reach_certificate(inputs.enclave)
        with contextlib.closing(Line(inputs.enclave, certificate, digest)) as line:
            try:
                sealed = SealedResult.fetch(line, digest, self._role)
            except Refused as refusal:
                if refusal.reason != "out_of_order":
                    raise
                sealed = None
        if sealed is None:
            problem = f"the workspace {self._workspace.folder} has not attested an enclave"
            advice = "Run `attest` first. If you approved from another, repeat this after the run."
            raise Refused("out_of_order", problem, advice)
        exchange = collecting.receipt_in(self._open(sealed)).exchanges[self._role]
        if exchange.transcript.tls_certificate_sha256 == line.instance.hex():
            secret = result_key_of(inputs.key, digest).secret.hex()
            record = Attested(certificate=certificate, exchange=exchange, result_key=secret)
            self._workspace.save(record)

    def _open(self, sealed: SealedResult) -> pb.ResultContents:
        inputs, role, workspace = self._inputs, self._role, self._workspace
        plan, simulated = inputs.plan, inputs.setup.allow_simulated
        require_accepted(plan, simulated)
        attested = workspace.load(Attested)
        key = result_key_of(inputs.key, plan.digest)
        if attested:  # Release 0.1.0 drew this key at random.
            key = RecipientKey(bytes.fromhex(attested.result_key))
        contents = sealed.open(key, plan.digest, role)
        receipt, stored = collecting.receipt_in(contents), collecting.stored_result(workspace, role)
        known = {attested.exchange.transcript.instance_key} if attested else set()
        known |= {read_receipt(stored.receipt).instance_key} if stored else set()
        if role not in receipt.exchanges or known - {receipt.instance_key}:
            problem = "this result is not from the enclave that you attested"
            raise Refused("wrong_instance", problem, "Ask for the file of the latest launch.")
        # Or another launch's receipt could be entered as the ending of the approved attempt.
        instance = bytes.fromhex(receipt.exchanges[role].transcript.tls_certificate_sha256)
        ApprovalBook(inputs.key_path, plan.digest).require_free_or(instance)
        collecting.store_contents(
            workspace, plan, role, contents, simulated, first_hand=attested is not None
        )
        inputs.remember()
        return contents

    def _acknowledge(self, result: Result, patience: Patience) -> None:
        """The result is safe on disk, and the enclave may have exited since."""
        with contextlib.suppress(BlindevalError), self._link.connect(patience) as connection:
            body = hashlib.sha256(result.receipt.read_bytes()).digest()
            connection.call("Acknowledge", body, pb.State)
