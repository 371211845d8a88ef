"""Action logs at home: made by playing one episode with a stand-in, and kept as files."""

import contextlib
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from evaluator_client.programs.worlds.episode import Episode, play
from evaluator_client.programs.worlds.graders import require_sound_audit
from evaluator_client.programs.worlds.log import Entry, Header
from evaluator_client.programs.worlds.players import load_peers
from evaluator_client.programs.worlds.reader import load, player_fault
from evaluator_client.programs.worlds.scenario import TESTED
from evaluator_client.programs.worlds.tally import Tally
from orchestrator.confined.program import Generation
from orchestrator.protocol.encoding import Format, describe_invalid
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import MIB
from orchestrator.storage.files import parse_json, read_text

# With what `stock:mock` says, the episode is the one that `rehearse` plays.
_MOCK, _MOCK_REPLY = "mock", Generation("This is a mock reply.")

PREAMBLE = f'{{"format": "{Format.ACTION_LOG.tag}"'.encode()

_LARGEST_FILE = 1024 * MIB
_Line = TypeVar("_Line", Header, Entry)


def record(
    path: Path, condition: str | None, number: int, stand_in: str
) -> tuple[Header, list[Entry]]:
    entries: list[Entry] = []
    with contextlib.redirect_stdout(io.StringIO()):  # Its code could print a secret.
        loaded = load(path)
        scenario = loaded.scenario
        condition = condition or next(iter(scenario.conditions))
        if condition not in scenario.conditions:
            advice = f"Choose from {', '.join(scenario.conditions)}."
            raise BadInput("unknown_condition", "the scenario has no such condition", advice)
        if stand_in == TESTED:
            advice = "Name a scripted player, or a model of your own as model:NAME."
            raise BadInput("unknown_player", "the tested model runs only in the enclave", advice)
        if stand_in != _MOCK and (fault := player_fault(scenario, loaded.functions, stand_in)):
            raise BadInput("unknown_player", f"--stand-in {fault}", "See docs/worlds.md.")
        require_sound_audit(loaded)
        peers = load_peers(loaded, [condition], "cpu", stand_in)
        episode = Episode(loaded, condition, number, stand_in=stand_in, listener=entries.append)
        list(play(loaded, [episode], peers | {_MOCK: lambda asked: [_MOCK_REPLY] * len(asked)}))
    return episode.header, entries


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
