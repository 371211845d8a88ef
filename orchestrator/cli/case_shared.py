"""What the verbs of `blindeval case` share."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.output import Output
from orchestrator.cli.passphrase import ask_passphrase
from orchestrator.protocol.errors import BadInput, Refused

if TYPE_CHECKING:
    from orchestrator.cases.desk import Desk, Said
    from orchestrator.cases.notifying import Sweep
    from orchestrator.ledger.cases import Case
    from orchestrator.protocol.receipt import Receipt

_Option = Callable[[Callable[..., None]], Callable[..., None]]


def _new_file(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    if path and path.exists():
        raise click.BadParameter(f"{path} already exists")
    return path


def _private_key(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    if path and (not path.is_file() or path.suffix in (".pub", ".ledger", ".arbiter")):
        raise click.BadParameter(f"{path} is not a private key")
    return path


def _short_text(context: click.Context, option: click.Parameter, note: str) -> str:
    if note:
        from orchestrator.ledger.events import NOTE_CHARACTERS

        if len(note) > NOTE_CHARACTERS:
            raise click.BadParameter(f"a note has at most {NOTE_CHARACTERS:,} characters")
    return note.encode(errors="replace").decode()


def key_option(required: bool = True) -> _Option:
    text = "Your private key."
    return click.option(
        "--key", type=Path, required=required, metavar="FILE", callback=_private_key, help=text
    )


def new_file_option(flag: str, text: str, required: bool = False) -> _Option:
    return click.option(
        flag, type=Path, required=required, metavar="FILE", callback=_new_file, help=text
    )


id_argument = click.argument("case_id", metavar="ID")
export_option = click.option(
    "--ledger", "export", type=Path, metavar="EXPORT", help="Read this export, not your own ledger."
)
note_option = click.option(
    "--note", default="", callback=_short_text, help="Every reader of the ledger sees it."
)
out_option = new_file_option("--out", "Where to write what others must file. Default: a new name.")


def open_desk(key: Path, passphrase_file: Path | None) -> "Desk":
    from orchestrator.cases.desk import Desk
    from orchestrator.keys import read_private_key

    return Desk(key, read_private_key(key, passphrase_file or ask_passphrase))


def receipt_under(path: Path, plan_digest: str, allow_simulated: bool) -> "Receipt":
    from orchestrator.receiptfile import read_receipt
    from orchestrator.verification import verify_opened

    receipt = read_receipt(path)
    if receipt.plan.digest != plan_digest:
        raise BadInput("wrong_plan", f"{path} is about another run", "Pass this run's receipt.")
    return verify_opened(receipt, [receipt.plan], [], allow_simulated).receipt


def describe(output: Output, case: "Case", key: Path | None) -> dict[str, Any]:
    """Print a case, and return its fields. With a key, both include how its notices fared."""
    from orchestrator.cases.notifying import Notifier
    from orchestrator.ledger.wording import case_fields, case_lines

    now = int(time.time())
    heading, *details = case_lines(case, now)
    output.say(heading, bold=True)
    for line in details:
        output.say(f"  {line}")
    if key is None:
        return case_fields(case, now)
    deliveries = Notifier(key).deliveries(case.id)
    output.say(f"  {deliveries.describe()}", fg="red" if deliveries.failures else None)
    return case_fields(case, now) | {"notifications": deliveries.model_dump(exclude={"version"})}


def report_filed(output: Output, key: Path, case: "Case") -> dict[str, Any]:
    from orchestrator.cases.desk import cases_in
    from orchestrator.cases.notifying import Notifier

    sweep = Notifier(key).sweep(cases_in(key, None))
    fields = {"case": describe(output, case, key), "undelivered": sweep.undelivered}
    warn_undelivered(sweep.undelivered)
    return fields


def report_said(
    output: Output, key: Path, said: "Said", word: str, out: Path | None
) -> dict[str, Any]:
    from orchestrator.cases.eventfile import unused_name, write_events

    path = (out or unused_name(said.case, word)) if said.to_send else None
    if path:
        write_events(path, said.to_send)
    fields = report_filed(output, key, said.filed) if said.filed else {"case": None}
    if said.awaits_other_party:
        output.say(f"Wrote {path}. It takes effect once the other party signs it too,")
        output.say("by running the same `blindeval case resolve` with --with and that file.")
    elif path:
        output.say(f"Wrote {path}, about case {said.case}.")
        whom = "the other party" if said.filed else "the parties"
        output.say(f"Send it to {whom}, to record with `blindeval case file`.")
    return {"id": said.case, **fields, "events_file": path}


def undelivered(sweep: "Sweep") -> Refused:
    problem = f"{len(sweep.undelivered):,} notice(s) could not be delivered: {sweep.error}"
    return Refused("not_delivered", problem, "They stay due. Repeat `blindeval case remind`.")


def warn_undelivered(cases: Sequence[str]) -> None:
    if cases:
        warning = f"Warning: {len(cases):,} notice(s) of a case could not be delivered."
        click.echo(f"{warning} `blindeval case remind` tries again.", err=True)
