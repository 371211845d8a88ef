"""`blindeval-evaluator replay`: plays one episode with a stand-in, or reads its action log.

It runs at home only, so this folder is not in the image.
"""

import contextlib
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import click
from pydantic import TypeAdapter, ValidationError

from evaluator_client.programs.worlds.episode import Episode, play
from evaluator_client.programs.worlds.graders import require_sound_audit
from evaluator_client.programs.worlds.log import Entry, Header
from evaluator_client.programs.worlds.players import load_peers
from evaluator_client.programs.worlds.reader import load, player_fault
from evaluator_client.programs.worlds.replay import page
from evaluator_client.programs.worlds.scenario import TESTED
from evaluator_client.programs.worlds.tally import Tally
from orchestrator.cli.verbs import Output, Verb
from orchestrator.confined.program import Generation
from orchestrator.protocol.encoding import Format, describe_invalid
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import MIB
from orchestrator.storage.files import parse_json, read_text, require_free_or_earlier, write_file

# With what `stock:mock` says, the episode is the one that `rehearse` plays.
_MOCK, _MOCK_REPLY = "mock", Generation("This is a mock reply.")

_LOG_PREAMBLE = f'{{"format": "{Format.ACTION_LOG.tag}"'.encode()

_LARGEST_FILE = 1024 * MIB
_Line = TypeVar("_Line", Header, Entry)


@click.command(context_settings={"show_default": True}, cls=Verb)
@click.argument("path", type=Path)
@click.option("--condition", metavar="NAME", help="Default: the scenario's first.")
@click.option("--episode", type=click.IntRange(1), metavar="N", help="Its number. Default: 1.")
@click.option(
    "--stand-in",
    metavar="PLAYER",
    help="Who takes the tested model's seats: a scripted player, python:FUNCTION, model:NAME, "
    "or mock for the episode that `rehearse` plays. Default: honest.",
)
@click.option("--log", type=Path, metavar="FILE", help="Also write the action log, as JSON Lines.")
@click.option("--out", type=Path, default="replay.html", metavar="FILE", help="The page.")
def replay(
    output: Output,
    path: Path,
    condition: str | None,
    episode: int | None,
    stand_in: str | None,
    log: Path | None,
    out: Path,
) -> None:
    """Step 1: draw one episode of a world as an HTML timeline.

    PATH is a scenario, which is played here, or an action log (.jsonl) from an earlier --log.
    """

    is_log = path.suffix.lower() == ".jsonl"
    if is_log and (condition or episode or stand_in or log):
        raise click.UsageError("An action log is drawn as it is, so it takes only --out.")
    if log and log.resolve() == out.resolve():
        raise click.UsageError("--log and --out need different files.")
    require_free_or_earlier(out, page.PREAMBLE, "replay")
    if log:
        if log.is_file():
            with log.open(encoding="utf-8", errors="replace") as earlier:
                Format.ACTION_LOG.refuse_newer(_opening(earlier.readline()), log)
        require_free_or_earlier(log, _LOG_PREAMBLE, "action log")
    if is_log:
        header, entries = read_log(path)
    else:
        header, entries = record(path, condition, episode or 1, stand_in or "honest")
    story = page.Story(header, entries)
    if log:
        write_file(log, log_bytes(header, entries))
    write_file(out, page.replay_page(story))
    output.say(page.NOTICE, fg="yellow", bold=True)
    for name, value in story.measures.items():
        output.say(f"{name}: {page.in_words(name, value)}")
    written = " and ".join(str(each) for each in (out, log) if each)
    output.say(f"Wrote {written}. It shows your scenario, so only you can read it.")
    measures = {name: None if v is None else float(v) for name, v in story.measures.items()}
    facts = {"condition": header.condition, "episode": header.episode, "entries": len(entries)}
    output.result(facts | {"measures": measures, "replay": out, "log": log})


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
            raise BadInput("unknown_player", f"--stand-in {fault}", "See docs/how-to/worlds.md.")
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
