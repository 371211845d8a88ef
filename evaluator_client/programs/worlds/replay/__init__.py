"""`blindeval-evaluator replay`. It runs at home only, so this folder is not in the image."""

from pathlib import Path

import click

from evaluator_client.programs.worlds.replay import action_logs, page
from orchestrator.cli.verbs import Output, Verb
from orchestrator.storage.files import require_free_or_earlier, write_file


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
        action_logs.refuse_newer(log)
        require_free_or_earlier(log, action_logs.PREAMBLE, "action log")
    if is_log:
        header, entries = action_logs.read_log(path)
    else:
        header, entries = action_logs.record(path, condition, episode or 1, stand_in or "honest")
    story = page.Story(header, entries)
    if log:
        write_file(log, action_logs.log_bytes(header, entries))
    write_file(out, page.replay_page(story))
    output.say(page.NOTICE, fg="yellow", bold=True)
    for name, value in story.measures.items():
        output.say(f"{name}: {page.in_words(name, value)}")
    written = " and ".join(str(each) for each in (out, log) if each)
    output.say(f"Wrote {written}. It shows your scenario, so only you can read it.")
    measures = {name: None if v is None else float(v) for name, v in story.measures.items()}
    facts = {"condition": header.condition, "episode": header.episode, "entries": len(entries)}
    output.result(facts | {"measures": measures, "replay": out, "log": log})
