"""The verbs of `blindeval case` that tell a person."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from orchestrator.cli import case_input, case_report
from orchestrator.cli.options import key_option, path_option
from orchestrator.cli.output import Output, bad_usage, printable, verb
from orchestrator.protocol.errors import BadInput, BlindevalError, Refused

if TYPE_CHECKING:
    from orchestrator.ledger.cases.notifying import Sweep

_WATCH_SECONDS = 5
_RETRY_SECONDS = 60


@click.command()
@key_option()
@click.argument("command", nargs=-1, metavar="[-- PROGRAM [ARGUMENT]...]")
@path_option("--webhook-file", "FILE", "Or POST to the address in FILE.")
@click.option("--off", is_flag=True, help="Or tell nobody.")
@click.option(
    "--remind-seconds",
    type=click.IntRange(1, 365 * 86_400),
    default=3600,
    help="Tell again when an open case has been quiet for this long.",
)
@verb
def notify(
    output: Output,
    key: Path,
    command: tuple[str, ...],
    webhook_file: Path | None,
    off: bool,
    remind_seconds: int,
) -> None:
    """Choose how you hear of cases, and send a test. PROGRAM reads each notice on stdin."""
    from orchestrator.ledger.cases.channels import Command, DeliveryFailed, Webhook
    from orchestrator.ledger.cases.notifying import Notifier, Settings

    if sum(map(bool, (command, webhook_file, off))) != 1:
        advice = "Pass one of --webhook-file, --off, or a program after --."
        raise bad_usage("say how to tell you", advice)
    if off:
        Notifier(key).configure(None)
        output.say("Nobody will be told of this key's cases.")
        output.result({"channel": None})
        return
    channel = Webhook.from_file(webhook_file) if webhook_file else Command.of(command)
    test = {"id": f"test-{time.time_ns()}", "kind": "test", "text": "blindeval will report here."}
    try:
        channel.deliver(json.dumps(test).encode() + b"\n")
    except DeliveryFailed as failure:
        problem = f"a test did not reach {channel.describe()}: {failure}"
        raise Refused("not_delivered", problem, "Nothing was changed.") from None
    Notifier(key).configure(Settings(channel=channel, remind_seconds=remind_seconds))
    output.say(f"A test reached {channel.describe()}. Each new case will go there at once.")
    output.say("For retries and reminders, run `blindeval case remind` from cron or with --watch.")
    output.result({"channel": channel.kind, "remind_seconds": remind_seconds})


@click.command()
@key_option()
@case_input.export_option
@click.option("--watch", is_flag=True, help="Keep doing so until interrupted.")
@verb
def remind(output: Output, key: Path, export: Path | None, watch: bool) -> None:
    """Send every notice that is due: new cases, failed deliveries and reminders."""
    sweep = _send_due(output, key, export)
    if watch:
        _watch(output, key, export, sweep)
    fields = {"delivered": sweep.delivered, "undelivered": sweep.undelivered}
    if sweep.undelivered:
        output.fail(case_report.undelivered(sweep), **fields)
    output.result(fields)


def _watch(output: Output, key: Path, export: Path | None, sweep: "Sweep") -> NoReturn:
    """Nobody is looking, so an export that is being replaced must not end all reminders."""
    while True:
        case_report.warn_undelivered(sweep.undelivered)
        time.sleep(_RETRY_SECONDS if sweep.undelivered else _WATCH_SECONDS)
        try:
            sweep = _send_due(output, key, export)
        except (BlindevalError, OSError) as error:
            cause = error.message if isinstance(error, BlindevalError) else error.strerror
            click.echo(printable(f"Warning: {cause}. Trying again."), err=True)


def _send_due(output: Output, key: Path, export: Path | None) -> "Sweep":
    from orchestrator.ledger.cases.desk import cases_in
    from orchestrator.ledger.cases.notifying import Notifier

    notifier = Notifier(key)
    if notifier.settings is None:
        problem = "this key has nobody to tell"
        raise BadInput("nobody_to_notify", problem, "Run `blindeval case notify` first.")
    sweep = notifier.sweep(cases_in(key, export))
    for each in sweep.delivered:
        output.say(f"Sent a notice of case {each}.")
    return sweep
