"""What passed through the broker, as evidence for the arbiter alone.

Before sealing it is exactly the plan's `transcript_bytes` long: a summary and then each call and
reply, every one after its length as four big-endian bytes, and then zeros.
"""

from typing import Annotated

from pydantic import Field

from orchestrator.protocol import limits
from orchestrator.protocol.encoding import Document, Format, labelled
from orchestrator.protocol.generated.broker_pb2 import Frame
from orchestrator.protocol.outcomes import Outcome, Reason

WITHHELD_THOUGHT = "[withheld]"

LENGTH_BYTES = 4


def transcript_context(plan_digest: str, instance_key: str) -> bytes:
    return labelled("sealed-transcript", bytes.fromhex(plan_digest), bytes.fromhex(instance_key))


def _record(data: bytes) -> bytes:
    return len(data).to_bytes(LENGTH_BYTES, "big") + data


class Summary(Document):
    """How the run itself ended, even if a person's alert then withheld that from the parties."""

    version: Annotated[int, Format.TRANSCRIPT] = Format.TRANSCRIPT.version
    outcome: Outcome
    reason: Reason | None
    cause: str = Field(max_length=limits.ALERT_DETAIL_CHARACTERS)
    symbols: tuple[int, ...] = Field(max_length=limits.METRICS)
    complete: bool


class Recorder:
    """Keeps whole frames, in order, until one does not fit."""

    def __init__(self, transcript_bytes: int) -> None:
        self._size = transcript_bytes
        self._frames = bytearray()
        self.complete = transcript_bytes > 0

    def keep(self, frame: Frame) -> None:
        if self.complete:
            record = _record(frame.SerializeToString())
            room = self._size - limits.TRANSCRIPT_SUMMARY_BYTES - len(self._frames)
            self.complete = len(record) <= room
            if self.complete:
                self._frames += record

    def close(self, summary: Summary) -> bytes:
        """The padded transcript. The recorder keeps nothing of it."""
        frames, self._frames = self._frames, bytearray()
        return (_record(summary.encode()) + frames).ljust(self._size, b"\0")
