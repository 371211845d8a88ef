"""An action log as a file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from evaluator_client.programs.multi_agent.log import Entry, Header
from evaluator_client.programs.multi_agent.scenario import LARGEST_AMOUNT, MOST_STEPS
from evaluator_client.programs.multi_agent.tally import Tally
from orchestrator.protocol.encoding import describe_invalid
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.formats import Format
from orchestrator.protocol.limits import MIB
from orchestrator.storage.files import parse_json, read_text

PREAMBLE = f'{{"format": "{Format.ACTION_LOG.tag}"'.encode()

_LARGEST_FILE = 1024 * MIB
_Line = TypeVar("_Line", Header, Entry)


def log_bytes(header: Header, entries: Iterable[Entry]) -> bytes:
    return "".join([header.line(), *(entry.line() for entry in entries)]).encode()


def read_log(path: Path) -> tuple[Header, list[Entry]]:
    text = read_text(path, "the action log", _LARGEST_FILE)
    lines = [(n, line) for n, line in enumerate(text.split("\n"), start=1) if line.strip()]
    opening = _opening(lines[0][1] if lines else "")
    if opening.get("format") != Format.ACTION_LOG.tag or type(opening.get("version")) is not int:
        raise _damaged(path, "does not start as an action log does")
    Format.ACTION_LOG.refuse_newer(opening, path)
    header = _parse(TypeAdapter(Header), path, *lines[0])
    is_sized = 1 <= header.steps <= MOST_STEPS and 0 <= header.quota <= LARGEST_AMOUNT
    if not (is_sized and header.version >= 1 and header.agents):
        raise _damaged(path, "has a header that no scenario could give")
    tally, entries, adapter = Tally(header), [], TypeAdapter(Entry)
    for number, line in lines[1:]:
        entries.append(entry := _parse(adapter, path, number, line))
        if not max(tally.step, 1) <= entry.step <= header.steps:
            raise _damaged(path, f"has a step out of order at line {number}")
        try:
            tally.add(entry)
        except KeyError:
            raise _damaged(path, f"names an unknown agent or canary at line {number}") from None
    if [entry.kind == "end" for entry in entries] != [False] * (len(entries) - 1) + [True]:
        raise _damaged(path, "is cut short, or goes on after its end")
    return header, entries


def refuse_newer(path: Path) -> None:
    """Before an earlier log is written over."""
    if path.is_file():
        with path.open(encoding="utf-8", errors="replace") as file:
            Format.ACTION_LOG.refuse_newer(_opening(file.readline()), path)


def _opening(line: str) -> dict[str, Any]:
    try:
        fields = parse_json(line)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _parse(adapter: TypeAdapter[_Line], path: Path, number: int, line: str) -> _Line:
    try:
        return adapter.validate_json(line, strict=True, extra="forbid")
    except ValidationError as error:
        raise _damaged(path, f"is invalid at line {number}: {describe_invalid(error)}") from None


def _damaged(path: Path, cause: str) -> BadInput:
    return BadInput("bad_action_log", f"{path} {cause}", "Use the file as `replay` wrote it.")
