"""Signed events as a file, for whoever keeps a ledger that the signer cannot write to."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from orchestrator.ledger.cases.events import SignedEvent
from orchestrator.protocol.encoding import Document
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.formats import Format
from orchestrator.protocol.limits import MIB
from orchestrator.storage.files import json_bytes, read_json, write_new_file


class _EventFile(Document):
    format: Literal["blindeval-case-events"]
    version: Annotated[int, Format.CASE_EVENTS]
    events: tuple[SignedEvent, ...] = Field(min_length=1, max_length=64)


def unused_name(case: str, word: str) -> Path:
    numbers = ("" if number == 1 else f"-{number}" for number in itertools.count(1))
    names = (Path(f"case-{case[:8]}-{word}{number}.json") for number in numbers)
    return next(name for name in names if not name.exists())


def write_events(path: Path, events: Sequence[SignedEvent]) -> None:
    document = _EventFile(**Format.CASE_EVENTS.heading, events=tuple(events))
    write_new_file(path, json_bytes(document.model_dump(mode="json")), private=False)


def read_events(path: Path) -> tuple[SignedEvent, ...]:
    return parse_events(read_json(path, "the case's events", MIB), str(path))


def parse_events(fields: Any, name: str) -> tuple[SignedEvent, ...]:
    try:
        return _EventFile.model_validate_json(json.dumps(fields), context=name).events
    except ValidationError:
        advice = "Pass a file that a `blindeval case` verb wrote."
        raise BadInput("not_case_events", f"{name} holds no case's events", advice) from None
