"""Tells a person about a case, and again while it goes unanswered.

What is due is worked out from the ledger each time, so no crash can lose a notice. One can repeat.
"""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import Field

from orchestrator.ledger import wording
from orchestrator.ledger.cases.channels import Command, DeliveryFailed, Webhook
from orchestrator.ledger.cases.rules import Case, State
from orchestrator.protocol.encoding import Clock, Document
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.formats import Format
from orchestrator.storage import stored

_SECOND_TRY_SECONDS = 0.5
OPEN_STATES = (State.SUSPENDED, State.DISPUTED)


class Settings(Document):
    version: Annotated[int, Format.KEY_RECORD] = Format.KEY_RECORD.version
    channel: Command | Webhook = Field(discriminator="kind")
    remind_seconds: int = Field(ge=1)


class Deliveries(Document):
    """For one case. `failures` counts the tries since the last one that worked."""

    version: Annotated[int, Format.KEY_RECORD] = Format.KEY_RECORD.version
    delivered: int = 0
    delivered_at: Clock | None = None
    failures: int = 0
    failed_at: Clock | None = None
    error: str = ""

    def describe(self) -> str:
        if self.failures:
            when = wording.moment(self.failed_at or 0)
            return f"NOT DELIVERED after {self.failures:,} tries, the last at {when}: {self.error}."
        if self.delivered_at is None:
            return "Nobody has been notified."
        return f"Notified {self.delivered:,} time(s), last at {wording.moment(self.delivered_at)}."


@dataclass(frozen=True)
class Sweep:
    """The ids of the cases whose notices went, and of those still due."""

    delivered: Sequence[str] = ()
    undelivered: Sequence[str] = ()
    error: str = ""


_Record = TypeVar("_Record", Settings, Deliveries)


class Notifier:
    """Its records are in a private folder beside the key."""

    def __init__(self, key_path: Path, clock: Callable[[], float] = time.time) -> None:
        self._folder = Path(f"{key_path.resolve()}.notify")
        self._clock = clock

    @property
    def settings(self) -> Settings | None:
        return self._load(Settings, "settings")

    def configure(self, settings: Settings | None) -> None:
        path = self._folder / "settings.json"
        if settings:
            stored.save(path, settings)
        else:
            stored.require_replaceable(path, Settings)
            path.unlink(missing_ok=True)

    def deliveries(self, case: str) -> Deliveries:
        return self._load(Deliveries, case) or Deliveries()

    def sweep(self, cases: Sequence[Case]) -> Sweep:
        """Stops at a failure, so that a dead channel costs one wait. Those that failed go last."""
        if (settings := self.settings) is None:
            return Sweep()
        due = [case for case in cases if self._is_due(case, settings)]
        due.sort(key=lambda case: self.deliveries(case.id).failures)
        ids = [case.id for case in due]
        for done, case in enumerate(due):
            if self._try(case, settings).failures:
                time.sleep(_SECOND_TRY_SECONDS)
                if (record := self._try(case, settings)).failures:
                    return Sweep(ids[:done], ids[done:], record.error)
        return Sweep(ids)

    def _is_due(self, case: Case, settings: Settings) -> bool:
        now, record = int(self._clock()), self.deliveries(case.id)
        is_open = case.state(now) in OPEN_STATES
        if record.delivered_at is None:
            return is_open or record.failures > 0
        quiet_since = max(record.delivered_at, case.events[-1].clock)
        return is_open and (record.failures > 0 or now >= quiet_since + settings.remind_seconds)

    def _try(self, case: Case, settings: Settings) -> Deliveries:
        now, record = int(self._clock()), self.deliveries(case.id)
        try:
            settings.channel.deliver(_notice(case, record.delivered, now))
            record = Deliveries(delivered=record.delivered + 1, delivered_at=now)
        except DeliveryFailed as failure:
            failed = {"failures": record.failures + 1, "failed_at": now, "error": str(failure)}
            record = record.model_copy(update=failed)
        stored.save(self._folder / f"{case.id}.json", record)
        return record

    def _load(self, kind: type[_Record], name: str) -> _Record | None:
        path = self._folder / f"{name}.json"
        try:
            return stored.load(path, kind)
        except stored.Damaged:
            if kind is Deliveries:
                return None  # At worst, a notice is sent again.
            advice = "Run `blindeval case notify` again."
            raise BadInput("bad_notify_settings", f"{path} is damaged", advice) from None


def _notice(case: Case, earlier: int, now: int) -> bytes:
    """`text` has only fixed words and ids, because chat services read markup in it."""
    opened = case.opened
    text = (
        f"blindeval case {case.id}{' (SIMULATED)' * case.attempt.terms.simulated}"
        f"{' is still unanswered' * bool(earlier)}: alert from the {opened.source}, for "
        f"{opened.reason}. It is {wording.state_words(case, now)}."
    )
    fields = {
        "id": f"{case.id}-{earlier + 1}",
        "kind": "reminder" if earlier else "opened",
        "text": text,
        "case": wording.case_fields(case, now),
    }
    return json.dumps(fields).encode() + b"\n"
