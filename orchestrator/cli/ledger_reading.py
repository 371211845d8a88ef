"""The verbs of `blindeval ledger` that read one: your own, or an export."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from attestation.checks import Check
from orchestrator.cli.options import (
    key_option,
    open_ledger,
    passphrase_file_option,
    path_option,
    unlock,
)
from orchestrator.cli.output import Output, bad_usage, verb
from orchestrator.protocol.errors import BadInput, Refused

if TYPE_CHECKING:
    from orchestrator.ledger.book import Ledger
    from orchestrator.ledger.history import History
    from orchestrator.protocol.receipt import Receipt

_export_argument = click.argument("export", type=Path, required=False)


@click.command("list")
@_export_argument
@key_option(required=False)
@click.option("--attempts", "each_attempt", is_flag=True, help="Also list every attempt.")
@verb
def list_counts(output: Output, export: Path | None, key: Path | None, each_attempt: bool) -> None:
    """Show the counts in your ledger, or in an EXPORT."""
    from orchestrator.ledger import listing
    from orchestrator.ledger.exports import read_export

    _require_one(export, key)
    if key:
        with open_ledger(key) as book:
            counts = listing.counts_in_store(book.store, each_attempt=each_attempt)
    else:
        history = read_export(str(export))
        counts = listing.counts_in_export(history, each_attempt=each_attempt)
        output.say(_signed_by(history))
    for count in counts:
        heading, *details = count.lines()
        output.say(heading, bold=True)
        for line in details:
            output.say(f"  {line}")
    if not counts:
        output.say("No attempts.")
    output.result({"counts": [count.fields() for count in counts]})


@click.command("export")
@key_option()
@path_option("--receipt", "FILE", "Disclose what bears on this receipt.")
@path_option("--party", "PUB", "Or all about this party.")
@click.option("--all", "everyone", is_flag=True, help="Or all about every party.")
@path_option("--out", "FILE", "Where to write it.", default="ledger.jsonl")
@passphrase_file_option
@verb
def export_ledger(
    output: Output, key: Path, out: Path, passphrase_file: Path | None, **choice: Any
) -> None:
    """Write a signed copy for readers. It holds no name and no score."""
    from orchestrator.ledger.exports import export_bytes, require_replaceable
    from orchestrator.storage.files import write_file

    require_replaceable(out)
    with open_ledger(key) as book:
        series = _series_to_disclose(book, **choice)
        write_file(
            out, export_bytes(book.store, unlock(key, passphrase_file), series), private=False
        )
    output.say(f"Wrote {out}, which discloses {len(series):,} count(s) and withholds the rest.")
    output.result({"export": out, "disclosed": len(series)})


@click.command("verify")
@_export_argument
@key_option(required=False)
@path_option("--keeper", "PUB", "The key that must have signed it.")
@path_option("--receipt", "FILE", "It must agree with this. Repeatable.", "receipts", multiple=True)
@path_option("--earlier", "EXPORT", "It must continue this. Repeatable.", multiple=True)
@verb
def verify_ledger(output: Output, **options: Any) -> None:
    """Check your whole ledger, or an EXPORT, and that it continues what was signed before."""
    try:
        history, checks, fields = _audit(**options)
    except Refused as refusal:
        output.not_verified(refusal)
    fields["checks"] = output.checks(checks)
    output.say(f"VERIFIED. {_signed_by(history)}", bold=True)
    output.result({"verified": True, **fields})


def _audit(
    export: Path | None,
    key: Path | None,
    keeper: Path | None,
    receipts: tuple[Path, ...],
    earlier: tuple[Path, ...],
) -> tuple["History", list[Check], dict[str, Any]]:
    from orchestrator.ledger.audit import audit
    from orchestrator.ledger.endings import Remark
    from orchestrator.ledger.exports import read_export
    from orchestrator.ledger.standing import require_agrees
    from orchestrator.storage.keys import read_public_key

    _require_one(export, key)
    if not (key or keeper or receipts or earlier):
        problem = "anyone can sign an export, so it proves nothing until it is tied to a key"
        raise BadInput("no_anchor", problem, "Pass --keeper, --receipt or --earlier.")
    if key:
        with open_ledger(key) as book:
            history = audit(book.store)
    else:
        history = read_export(str(export))
    checkpoint = history.checkpoint
    if keeper and read_public_key(keeper)[0] != checkpoint.keeper:
        raise Refused("wrong_ledger", f"the ledger is not signed with the key in {keeper}")
    series = history.disclosed_series()
    attempts = sum(each != Remark.NEVER_LOADED for s in series for each in s.endings.values())
    cases = sum(len(s.cases) for s in series)
    checks = [
        Check("checkpoint", True, f"it covers all {checkpoint.size:,} entries"),
        Check("counts", True, f"{attempts:,} attempt(s) and {cases:,} case(s) are in order"),
    ]
    for path in receipts:
        receipt = _counted_receipt(path)
        if receipt.counted is None:
            problem = f"the evaluator never approved the run in {path}, so it holds no checkpoint"
            raise BadInput("no_checkpoint", problem, "Pass another receipt.")
        require_agrees(history, receipt)
        checks.append(Check("receipt", True, f"the ledger continues the history in {path}"))
    for path in earlier:
        history.require_extends(read_export(path).checkpoint)
        checks.append(Check("earlier export", True, f"the ledger continues the history in {path}"))
    fields = {"checkpoint": checkpoint.model_dump(), "attempts": attempts, "cases": cases}
    return history, checks, fields


def _require_one(export: Path | None, key: Path | None) -> None:
    if (export is None) == (key is None):
        raise bad_usage("name one ledger", "Pass either an export or --key.")


def _signed_by(history: "History") -> str:
    from orchestrator.ledger.wording import moment

    return f"Signed at {moment(history.checkpoint.clock)} by {history.checkpoint.keeper}."


def _counted_receipt(path: Path) -> "Receipt":
    """Only its checkpoint is used, and the ledger's own key signs that."""
    from orchestrator.receipt.file import read_receipt

    receipt = read_receipt(path)
    if receipt.counted:
        commitments = receipt.manifest.commitments if receipt.manifest else {}
        receipt.counted.verify(
            receipt.plan, receipt.instance_key, commitments, receipt.plan.evaluation.party
        )
    return receipt


def _series_to_disclose(
    book: "Ledger", receipt: Path | None, party: Path | None, everyone: bool
) -> list[str]:
    from orchestrator.ledger.accounts import known_peer
    from orchestrator.ledger.listing import counts_in_store
    from orchestrator.storage.keys import read_public_key

    advice = "Pass one of --receipt, --party and --all."
    if sum(map(bool, (receipt, party, everyone))) > 1:
        raise bad_usage("the choices of what to disclose conflict", advice)
    if receipt:
        if attempt := book.attempt(_counted_receipt(receipt).plan.digest):
            return [attempt.series]
        raise Refused("unknown_attempt", f"this key never approved the run in {receipt}")
    counts = counts_in_store(book.store)
    if party:
        if (peer := known_peer(book.store, read_public_key(party)[0])) is None:
            raise Refused("unknown_party", f"the ledger has never seen the key in {party}")
        counts = [count for count in counts if count.account == peer.account]
    elif len({count.account for count in counts}) > 1 and not everyone:
        problem = "the ledger is about several parties, and an export would show each to the rest"
        raise BadInput("whose_export", problem, advice)
    return [count.last.series for count in counts]
