"""Files the host's record that its cloud ended an enclave. Nobody signs such a record."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from orchestrator.ledger.entries import Ended, HostsWord, Preempted
from orchestrator.ledger.store import Store
from orchestrator.protocol import limits
from orchestrator.protocol.attempt import Attempt
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.formats import Format
from orchestrator.storage.files import read_json


class Record(BaseModel):
    """As much as a ledger keeps of the file that `stop` writes."""

    format: Literal["blindeval-preemption"]
    # Release 0.1.0 kept only its first 20 digits.
    plan_digest: Annotated[str, Field(pattern=r"^[0-9a-f]{20,64}$")]
    instance_id: HostsWord
    cause: HostsWord
    time: HostsWord


def read_record(path: Path) -> Record:
    fields = read_json(path, "the record of a pre-emption", 64 * limits.KIB)
    Format.PREEMPTION.refuse_newer(fields, path)
    try:
        return Record.model_validate(fields)
    except ValidationError:
        advice = "Pass the preemption-*.json that the host's `blindeval stop` wrote."
        raise BadInput("malformed", f"{path} is not a record of a pre-emption", advice) from None


def file_record(store: Store, record: Record) -> Attempt:
    """Called while writing. Filing it again changes nothing."""
    named = record.plan_digest
    attempt = store.latest(Attempt, next(store.names(Attempt, named), named))
    if attempt is None:
        problem = f"{store.path} has no attempt under plan {named[:16]}"
        raise Refused("unknown_attempt", problem, "Nothing was counted, so nothing needs filing.")
    plan_digest = attempt.terms.plan_digest
    if ended := store.latest(Ended, plan_digest):
        problem = f"attempt {attempt.number:,} has a receipt, which says {ended.outcome}"
        raise Refused("already_ended", problem, "Readers are shown that, so file nothing.")
    if not store.latest(Preempted, plan_digest):
        said = record.model_dump(include={"instance_id", "cause", "time"})
        now = store.now()
        store.append(Preempted(clock=now, series=attempt.series, plan_digest=plan_digest, **said))
    return attempt
