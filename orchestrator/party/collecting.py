"""Steps 6 and 7: take the view and the receipt, check both, and store them before saying so."""

import contextlib
import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.party.load_failure import LOAD_LOG
from orchestrator.party.sealed_result import SealedResult, path_in
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.formats import Format
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Receipt
from orchestrator.protocol.release import Value
from orchestrator.protocol.sealing import RecipientKey, view_context
from orchestrator.protocol.view import Reply, View
from orchestrator.receipt.diagnosis import advice_for
from orchestrator.receipt.file import open_receipt, read_receipt
from orchestrator.receipt.verification import verify_opened
from orchestrator.receipt.viewfile import replies_in, view_fields
from orchestrator.storage.files import PathLike, json_bytes, write_file
from orchestrator.storage.workspace import Attested, Workspace

RECEIPT = "receipt.json"
TRANSCRIPT = "transcript.sealed"
_EARLIER = "earlier"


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


def _view_name(role: Role) -> str:
    return f"{role}.json"


def require_no_view(folder: Path, role: Role, workspace: Workspace) -> None:
    """A receipt alone may be this run's, if the other party collects into the same folder."""
    view = folder / _view_name(role)
    if folder.is_file() or (view.exists() and not _is_set_aside(view, workspace.folder)):
        problem = f"{folder} " + ("is a file" if folder.is_file() else "holds an earlier result")
        raise BadInput("file_exists", problem, "Pass another --out.")


def stored_result(workspace: Workspace, role: Role) -> Result | None:
    receipt, view = workspace.folder / RECEIPT, workspace.folder / _view_name(role)
    if not (receipt.exists() and view.exists()):
        return None
    try:
        fields = json.loads(view.read_bytes())
        Format.VIEW.refuse_newer(fields, view)
        outcome, responses = Outcome(fields["outcome"]), fields.get("responses", [])
        sealed = workspace.folder / TRANSCRIPT
        files = receipt, view, sealed if sealed.exists() else None
        result = Result(outcome, fields["simulated"], fields["metrics"], responses, *files)
        if (others := path_in(workspace.folder, role.other)).exists():
            result = replace(result, others_result=others)
        if cause := fields.get("cause"):
            result = replace(result, cause=cause, advice=advice_for(cause))
        if (log := workspace.folder / LOAD_LOG).exists() and not read_receipt(receipt).loaded:
            result = replace(result, log=log)
        omitted = fields.get("responses_omitted")
        return replace(result, replies=replies_in(fields), replies_omitted=omitted)
    except (ValueError, KeyError, TypeError):
        advice = "Restore it from a copy, or move it away and `collect` while the enclave runs."
        raise BadInput("bad_workspace", f"{view} is damaged", advice) from None


def store(
    workspace: Workspace, plan: Plan, attested: Attested, delivery: pb.Delivery, simulated: bool
) -> None:
    transcript = attested.exchange.transcript
    key = RecipientKey(bytes.fromhex(attested.result_key))
    contents = pb.ResultContents(
        receipt=delivery.receipt,
        view=key.open(delivery.sealed_view, view_context(transcript.digest, transcript.role)),
        sealed_transcript=delivery.sealed_transcript,
        others_result=delivery.others_result,
    )
    receipt = receipt_in(contents)
    if receipt.instance_key != transcript.instance_key:
        raise Refused("wrong_instance", "the receipt is not from the enclave that you attested")
    store_contents(workspace, plan, transcript.role, contents, simulated, first_hand=True)


def receipt_in(contents: pb.ResultContents) -> Receipt:
    try:
        return open_receipt(json.loads(contents.receipt))
    except (ValueError, RecursionError):
        raise Refused("malformed", "the enclave's receipt is not JSON") from None


def store_contents(
    workspace: Workspace,
    plan: Plan,
    role: Role,
    contents: pb.ResultContents,
    simulated: bool,
    *,
    first_hand: bool,
) -> None:
    """`first_hand` if this workspace attested the enclave that signed the receipt."""
    receipt = receipt_in(contents)
    fields = view_fields(View.decode(plan.release, role, contents.view), receipt)
    verify_opened(receipt, [plan], [fields], simulated, attested_first_hand=first_hand)
    sealed = contents.sealed_transcript
    if receipt.transcript != (hashlib.sha256(sealed).hexdigest() if sealed else None):
        raise Refused("wrong_transcript", "the sealed transcript is not the one in the receipt")
    if sealed:
        workspace.write(TRANSCRIPT, sealed)
    workspace.write(RECEIPT, contents.receipt.rstrip(b" "))
    if contents.others_result:
        SealedResult(plan.digest, role.other, contents.others_result).write(workspace.folder)
    # Last, because the view marks the result as stored.
    workspace.write(_view_name(role), json_bytes(fields))


def set_aside(workspace: Workspace, role: Role) -> Path:
    """Makes room for another enclave's result, and keeps this one."""
    instance_key = read_receipt(workspace.folder / RECEIPT).instance_key
    folder = workspace.folder / _EARLIER / instance_key[:16]
    folder.mkdir(parents=True, exist_ok=True)
    for name in (_view_name(role), path_in(Path(), role.other).name, RECEIPT):
        with contextlib.suppress(FileNotFoundError):
            (workspace.folder / name).replace(folder / name)
    return folder


def _is_set_aside(copy: Path, workspace: Path) -> bool:
    earlier = workspace.glob(f"{_EARLIER}/*/{copy.name}")
    return any(copy.read_bytes() == each.read_bytes() for each in earlier)
