"""What the verbs of `blindeval case` are given."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from orchestrator.cli.options import Option, path_option, unlock
from orchestrator.protocol.errors import BadInput

if TYPE_CHECKING:
    from orchestrator.ledger.cases.desk import Desk
    from orchestrator.protocol.receipt import Receipt


def _new_file(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    if path and path.exists():
        raise BadInput("file_exists", f"{path} already exists", "Choose another name.")
    return path


def _short_text(context: click.Context, option: click.Parameter, note: str) -> str:
    if note:
        from orchestrator.ledger.cases.events import NOTE_CHARACTERS

        if len(note) > NOTE_CHARACTERS:
            raise click.BadParameter(f"a note has at most {NOTE_CHARACTERS:,} characters")
    return note.encode(errors="replace").decode()


def new_file_option(flag: str, text: str, required: bool = False) -> Option:
    return path_option(flag, "FILE", text, required=required, callback=_new_file)


id_argument = click.argument("case_id", metavar="ID")
export_option = path_option(
    "--ledger", "EXPORT", "Read this export, not your own ledger.", "export"
)
note_option = click.option(
    "--note",
    default="",
    callback=_short_text,
    help="Every reader of the ledger sees it.",
    show_default=False,
)
out_option = new_file_option("--out", "Where to write what others must file. Default: a new name.")


def open_desk(key: Path, passphrase_file: Path | None) -> "Desk":
    from orchestrator.ledger.cases.desk import Desk

    return Desk(key, unlock(key, passphrase_file))


def receipt_under(path: Path, plan_digest: str, allow_simulated: bool) -> "Receipt":
    from orchestrator.receipt.file import read_receipt
    from orchestrator.receipt.verification import verify_opened

    receipt = read_receipt(path)
    if receipt.plan.digest != plan_digest:
        raise BadInput("wrong_plan", f"{path} is about another run", "Pass this run's receipt.")
    return verify_opened(receipt, [receipt.plan], [], allow_simulated).receipt
