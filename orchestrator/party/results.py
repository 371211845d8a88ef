"""Steps 6 and 7: take the view and the receipt, check both, and store them before saying so."""

import contextlib
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.party.approval import ApprovalBook
from orchestrator.party.connection import Connection, Line, reach_certificate, unless_refused
from orchestrator.party.inputs import Inputs
from orchestrator.party.link import Link, Status, require_accepted
from orchestrator.party.outage import BRIEFLY, Patience
from orchestrator.party.sealed_result import SealedResult, path_in
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.errors import BadInput, BlindevalError, Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase, Step
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Party
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Receipt
from orchestrator.protocol.release import Reply, Value
from orchestrator.protocol.sealing import RecipientKey, view_context
from orchestrator.protocol.slots import Kind
from orchestrator.receipt.verification import open_receipt, read_receipt, verify_opened
from orchestrator.receipt.view import OpenedView, advice_for, cause_words, replies_in, view_fields
from orchestrator.storage.files import PathLike, json_bytes, write_file
from orchestrator.storage.keys import result_key_of
from orchestrator.storage.workspace import RECEIPT, Attested, Workspace

TRANSCRIPT = "transcript.sealed"
_EARLIER = "earlier"
LOAD_LOG = "load.log"
# The other party waits for an acknowledgement, but the enclave exits on the last one.
_FOR_AN_ACKNOWLEDGEMENT = Patience(lambda: 10)


@dataclass(frozen=True)
class Result:
    """What one party learned. A metric is None where the program gave no value on its grid.

    `transcript` is sealed to the arbiter, and exists only if the plan keeps one. `case` is the id
    that an alert opened, and `undelivered` lists the cases whose notices could not be sent.

    `replies` has each of `responses` with its item, and `replies_omitted` counts those that did not
    fit in the plan's responses_bytes.

    `others_result` is the other party's result, sealed to it. Send it if that party is too late.

    If this party's own program failed, `cause` says why and `advice` what to do. If the model never
    loaded, the owner has its output in `log`.
    """

    outcome: Outcome
    simulated: bool
    metrics: dict[str, Value | None]
    responses: list[str]
    receipt: Path
    view: Path
    transcript: Path | None = None
    case: str | None = None
    undelivered: tuple[str, ...] = ()
    replies: tuple[Reply, ...] = ()
    replies_omitted: int | None = None
    others_result: Path | None = None
    cause: str | None = None
    advice: str = ""
    log: Path | None = None

    def save_to(self, folder: PathLike) -> "Result":
        """Copy the result's files into `folder`, overwriting no other run's."""
        files = filter(None, (self.receipt, self.view, self.transcript))
        copies = {path: Path(folder, path.name) for path in files}
        for path, copy in copies.items():
            differs = copy.exists() and copy.read_bytes() != path.read_bytes()
            if differs and not _is_set_aside(copy, path.parent):
                problem = f"{copy} holds something else; your result is safe in {path.parent}"
                raise BadInput("file_exists", problem, "Repeat `collect` with another --out.")
        for path, copy in copies.items():
            write_file(copy, path.read_bytes(), private=path == self.view)
        return replace(
            self,
            receipt=copies[self.receipt],
            view=copies[self.view],
            transcript=copies[self.transcript] if self.transcript else None,
        )


class LoadFailed(Refused):
    """The model failed to load, and the enclave waits for mended files. No attempt is spent."""

    cause: str
    log: Path
    reloads_left: int


def fetch_load_failure(connection: Connection, workspace: Workspace) -> LoadFailed:
    """Also writes the log, which may quote the weights, into the workspace."""
    reply = connection.call("ReadLog", b"", pb.LoadLog)
    log = workspace.write(LOAD_LOG, reply.log)
    failure = LoadFailed(
        Outcome.MODEL_FAILED,
        f"your model program {cause_words(reply.cause)}, and never loaded. Its log is in {log}",
        f"{advice_for(reply.cause)} No attempt is spent. Mend your files and repeat `run`: this "
        f"enclave takes {reply.reloads_left} more upload(s). To give up, `abort` and `collect`.",
    )
    failure.cause, failure.log, failure.reloads_left = reply.cause, log, reply.reloads_left
    return failure


def view_name(party: Party) -> str:
    """An id that the plan chose, such as `receipt`, must not start the name of a file."""
    return f"{party.role}.json" if party.id == party.role.value else f"view-{party.id}.json"


def require_no_view(folder: Path, party: Party, workspace: Workspace) -> None:
    """A receipt alone may be this run's, if the other party collects into the same folder."""
    view = folder / view_name(party)
    if folder.is_file() or (view.exists() and not _is_set_aside(view, workspace.folder)):
        problem = f"{folder} " + ("is a file" if folder.is_file() else "holds an earlier result")
        raise BadInput("file_exists", problem, "Pass another --out.")


def stored_result(workspace: Workspace, plan: Plan, party: Party) -> Result | None:
    folder = workspace.folder
    receipt, view = folder / RECEIPT, folder / view_name(party)
    if not (receipt.exists() and view.exists()):
        return None
    others = path_in(folder, plan.other_slot(party).party.id)
    transcript, log = folder / TRANSCRIPT, folder / LOAD_LOG
    try:
        fields = json.loads(view.read_bytes())
        Format.VIEW.refuse_newer(fields, view)
        return Result(
            Outcome(fields["outcome"]),
            fields["simulated"],
            fields["metrics"],
            fields.get("responses", []),
            receipt,
            view,
            transcript if transcript.exists() else None,
            replies=replies_in(fields),
            replies_omitted=fields.get("responses_omitted"),
            others_result=others if others.exists() else None,
            cause=(cause := fields.get("cause")),
            advice=advice_for(cause) if cause else "",
            log=log if log.exists() and not read_receipt(receipt).loaded else None,
        )
    except (ValueError, KeyError, TypeError):
        advice = "Restore it from a copy, or move it away and `collect` while the enclave runs."
        raise BadInput("bad_workspace", f"{view} is damaged", advice) from None


class Collector:
    """Brings a party's result into its workspace, from the enclave or from a sealed result."""

    def __init__(self, inputs: Inputs, link: Link) -> None:
        self._inputs, self._workspace, self._link = inputs, inputs.workspace, link

    def stored(self) -> Result | None:
        plan = self._inputs.setup.plan
        return stored_result(self._workspace, plan, self._inputs.party) if plan else None

    def collect(self, wait: bool, file: PathLike | None, on_kept: Callable[[Path], None]) -> Result:
        """`on_kept` is told of the other party's sealed result, if that party collects first."""
        if file:
            return self._open(SealedResult.read(Path(file)))
        if result := self.stored():
            self._acknowledge(result, BRIEFLY)
            return result
        result = self._fetch_with_the_key_alone() or self._take_delivery(wait, on_kept)
        patience = _FOR_AN_ACKNOWLEDGEMENT
        if self._inputs.slot.kind is Kind.MODEL and not read_receipt(result.receipt).loaded:
            with contextlib.suppress(Refused), self._link.connect(patience) as connection:
                result = replace(result, log=fetch_load_failure(connection, self._workspace).log)
        self._acknowledge(result, patience)
        return result

    def set_aside(self, result: Result, receipt: Receipt) -> Path:
        """Makes room for another enclave's result, and keeps this one."""
        folder = self._workspace.folder / _EARLIER / receipt.instance_key[:16]
        folder.mkdir(parents=True, exist_ok=True)
        for path in filter(None, (result.view, result.others_result, result.receipt)):
            path.replace(folder / path.name)
        return folder

    def _take_delivery(self, wait: bool, on_kept: Callable[[Path], None]) -> Result:
        inputs, link = self._inputs, self._link
        transcript = link.attested().exchange.transcript

        def is_patient(status: Status) -> bool:
            under_way = status.phase in (Phase.RUNNING, Phase.WIPING)
            return under_way or (wait and status.next_verb == "collect")

        with link.connect() as connection:
            state = link.wait(connection, lambda s: s.phase != Phase.RELEASING and is_patient(s))
            if state.phase == Phase.RELEASING and inputs.party.id not in state.may_collect:
                # The first party's result holds ours too, so both outlive an enclave that dies now.
                if first := SealedResult.fetch(connection, inputs.other.party.id):
                    on_kept(first.write(self._workspace.folder))
                state = link.wait(connection, is_patient)
            if state.phase == Phase.LOAD_FAILED and inputs.slot.kind is Kind.MODEL:
                raise fetch_load_failure(connection, self._workspace)
            link.require_phase(state, Step.COLLECT)
            delivery = connection.call("Collect", b"", pb.Delivery)
        context = view_context(transcript.digest, transcript.party)
        contents = pb.ResultContents(
            receipt=delivery.receipt,
            view=self._result_key().open(delivery.sealed_view, context),
            sealed_transcript=delivery.sealed_transcript,
            others_result=delivery.others_result,
        )
        return self._store(self._receipt_in(contents), contents)

    def _fetch_with_the_key_alone(self) -> Result | None:
        """For a lost workspace. An enclave gives no new exchange once its run has begun."""
        inputs, sealed = self._inputs, None
        if self._workspace.load(Attested) or not inputs.setup.enclave:
            return None
        line = Line(inputs.enclave, reach_certificate(inputs.enclave), inputs.plan.digest)
        with contextlib.closing(line), unless_refused("out_of_order"):
            sealed = SealedResult.fetch(line, inputs.party.id)
        if sealed is None:
            return None
        result = self._open(sealed)
        exchange = read_receipt(result.receipt).exchanges[inputs.party.id]
        if exchange.transcript.tls_certificate_sha256 == line.instance.hex():
            self._link.pin(line.certificate, exchange)
        return result

    def _open(self, sealed: SealedResult) -> Result:
        inputs, plan, party = self._inputs, self._inputs.plan, self._inputs.party
        require_accepted(plan, inputs.setup.allow_simulated)
        contents = sealed.open(self._result_key(), plan, party)
        receipt = self._receipt_in(contents)
        # Otherwise another launch's receipt could be entered as the approved attempt's ending.
        instance = bytes.fromhex(receipt.exchanges[party.id].transcript.tls_certificate_sha256)
        ApprovalBook(inputs.key_path, plan.digest).require_free_or(instance)
        result = self._store(receipt, contents)
        inputs.remember()
        return result

    def _result_key(self) -> RecipientKey:
        """Release 0.1.0 drew this key at random, so the recorded one comes first."""
        if attested := self._workspace.load(Attested):
            return RecipientKey(bytes.fromhex(attested.result_key))
        return result_key_of(self._inputs.key, self._inputs.plan.digest)

    def _receipt_in(self, contents: pb.ResultContents) -> Receipt:
        """Refuses one from any enclave but the one that this workspace already knows."""
        try:
            receipt = open_receipt(json.loads(contents.receipt))
        except (ValueError, RecursionError):
            raise Refused("malformed", "the enclave's receipt is not JSON") from None
        attested, stored = self._workspace.load(Attested), self.stored()
        known = {attested.exchange.transcript.instance_key} if attested else set()
        known |= {read_receipt(stored.receipt).instance_key} if stored else set()
        if self._inputs.party.id not in receipt.exchanges or known - {receipt.instance_key}:
            problem = "this result is not from the enclave that you attested"
            raise Refused("wrong_instance", problem, "Ask for the file of the latest launch.")
        return receipt

    def _store(self, receipt: Receipt, contents: pb.ResultContents) -> Result:
        inputs, plan, workspace = self._inputs, self._inputs.plan, self._workspace
        fields = view_fields(OpenedView.decode(plan.release, inputs.party, contents.view), receipt)
        simulated, first_hand = inputs.setup.allow_simulated, bool(workspace.load(Attested))
        verify_opened(receipt, [plan], [fields], simulated, attested_first_hand=first_hand)
        sealed = contents.sealed_transcript
        if receipt.transcript != (hashlib.sha256(sealed).hexdigest() if sealed else None):
            raise Refused("wrong_transcript", "the sealed transcript is not the one in the receipt")
        if sealed:
            workspace.write(TRANSCRIPT, sealed)
        workspace.write(RECEIPT, contents.receipt.rstrip(b" "))
        if others := contents.others_result:
            SealedResult.of(plan.digest, inputs.other.party.id, others).write(workspace.folder)
        # Last, because the view marks the result as stored.
        workspace.write(view_name(inputs.party), json_bytes(fields))
        result = self.stored()
        assert result is not None
        return result

    def _acknowledge(self, result: Result, patience: Patience) -> None:
        """A failure is ignored: the result is safe on disk, and the enclave may have exited."""
        with contextlib.suppress(BlindevalError), self._link.connect(patience) as connection:
            body = hashlib.sha256(result.receipt.read_bytes()).digest()
            connection.call("Acknowledge", body, pb.State)


def _is_set_aside(copy: Path, workspace: Path) -> bool:
    earlier = workspace.glob(f"{_EARLIER}/*/{copy.name}")
    return any(copy.read_bytes() == each.read_bytes() for each in earlier)
