"""What the owner gets back when its model fails to load."""

from pathlib import Path

from orchestrator.party.connection import Connection
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.outcomes import Outcome
from orchestrator.receipt.diagnosis import advice_for, cause_words
from orchestrator.storage.workspace import Workspace

LOAD_LOG = "load.log"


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
