"""`blindeval ledger`."""

import functools
import re
from collections.abc import Callable
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from attestation.checks import Check
from orchestrator.cli.options import (
    key_option,
    passphrase_file_option,
    path_option,
    require_benchmark_name,
    unlock,
)
from orchestrator.cli.verbs import Output, Verbs, bad_usage
from orchestrator.ledger import accounts, charges, recovery
from orchestrator.ledger.attempts import record_preemption
from orchestrator.ledger.counts import counts_in_export, counts_in_ledger
from orchestrator.ledger.entries import Spending, moment
from orchestrator.ledger.history import History, audit, read_export, write_export
from orchestrator.ledger.results import require_agrees
from orchestrator.ledger.store import Ledger, create_ledger
from orchestrator.party.counter import lost_attempts
from orchestrator.plan.file import read_plan
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.receipt import Receipt
from orchestrator.receipt.verification import read_receipt
from orchestrator.storage.keys import read_public_key

ledger = Verbs("ledger", "List, export and verify a key's count of attempts, and set its budgets.")

_export_argument = click.argument("export", type=Path, required=False)


def _keepers_verb(function: Callable[..., None], is_behind: bool = False) -> Callable[..., None]:
    """A verb that is given the key's open ledger after its `Output`."""

    @key_option()
    @passphrase_file_option
    @functools.wraps(function)
    def run(output: Output, key: Path, passphrase_file: Path | None, **options: Any) -> None:
        with Ledger(key, lambda: unlock(key, passphrase_file), is_behind=is_behind) as ledger:
            function(output, ledger, **options)

    return run


@ledger.command("list")
@_export_argument
@key_option(required=False)
@click.option("--attempts", "each_attempt", is_flag=True, help="Also list every attempt.")
def list_counts(output: Output, export: Path | None, key: Path | None, each_attempt: bool) -> None:
    """Show the counts in your ledger, or in an EXPORT."""
    _require_one(export, key)
    if key:
        with Ledger(key) as ledger:
            counts = counts_in_ledger(ledger, each_attempt)
    else:
        counts = counts_in_export(history := read_export(str(export)), each_attempt)
        output.say(_signed_by(history))
    for count in counts:
        output.section(*count.lines())
    if not counts:
        output.say("No attempts.")
    output.result({"counts": [count.fields() for count in counts]})


@ledger.command("export")
@path_option("--receipt", "FILE", "Disclose what bears on this receipt.")
@path_option("--party", "PUB", "Or all about this party.")
@click.option("--all", "everyone", is_flag=True, help="Or all about every party.")
@path_option("--out", "FILE", "Where to write it.", default="ledger.jsonl")
@_keepers_verb
def export_ledger(output: Output, ledger: Ledger, out: Path, **choice: Any) -> None:
    """Write a signed copy for readers. It holds no name and no score."""
    series = _series_to_disclose(ledger, **choice)
    write_export(out, ledger, series)
    output.say(f"Wrote {out}, which discloses {len(series):,} count(s) and withholds the rest.")
    output.result({"export": out, "disclosed": len(series)})


def _series_to_disclose(
    ledger: Ledger, receipt: Path | None, party: Path | None, everyone: bool
) -> list[str]:
    advice = "Pass one of --receipt, --party and --all."
    if sum(map(bool, (receipt, party, everyone))) > 1:
        raise bad_usage("the choices of what to disclose conflict", advice)
    if receipt:
        if attempt := ledger.attempt(_counted_receipt(receipt).plan.digest):
            return [attempt.series]
        raise Refused("unknown_attempt", f"this key never approved the run in {receipt}")
    counts = counts_in_ledger(ledger)
    if party:
        if (peer := accounts.known_peer(ledger, read_public_key(party)[0])) is None:
            raise Refused("unknown_party", f"the ledger has never seen the key in {party}")
        counts = [count for count in counts if count.account == peer.account]
    elif len({count.account for count in counts}) > 1 and not everyone:
        problem = "the ledger is about several parties, and an export would show each to the rest"
        raise BadInput("whose_export", problem, advice)
    return [count.last.series for count in counts]


@ledger.command("verify")
@_export_argument
@key_option(required=False)
@path_option("--keeper", "PUB", "The key that must have signed it.")
@path_option("--receipt", "FILE", "It must agree with this. Repeatable.", "receipts", multiple=True)
@path_option("--earlier", "EXPORT", "It must continue this. Repeatable.", multiple=True)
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
) -> tuple[History, list[Check], dict[str, Any]]:
    _require_one(export, key)
    if not (key or keeper or receipts or earlier):
        problem = "anyone can sign an export, so it proves nothing until it is tied to a key"
        raise BadInput("no_anchor", problem, "Pass --keeper, --receipt or --earlier.")
    if key:
        with Ledger(key) as ledger:
            history = audit(ledger)
    else:
        history = read_export(str(export))
    checkpoint = history.checkpoint
    if keeper and read_public_key(keeper)[0] != checkpoint.keeper:
        raise Refused("wrong_ledger", f"the ledger is not signed with the key in {keeper}")
    series = history.disclosed_series()
    attempts = sum(len(each.attempts) - each.unspent for each in series)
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


def _signed_by(history: History) -> str:
    return f"Signed at {moment(history.checkpoint.clock)} by {history.checkpoint.keeper}."


def _counted_receipt(path: Path) -> Receipt:
    """Only its checkpoint is used, and the ledger's own key signs that."""
    receipt = read_receipt(path)
    plan, commitments = receipt.plan, receipt.manifest.commitments if receipt.manifest else {}
    if receipt.counted:
        receipt.counted.verify(plan, receipt.instance_key, commitments, plan.evaluation.party)
    return receipt


@ledger.command()
@path_option("--party", "PUB", "The other party. Default: each one.")
@click.option("--benchmark", metavar="NAME", help="For an evaluator. Default: each one.")
@click.option("--attempts", metavar="N|none", help="The most attempts.")
@click.option("--bits", metavar="N|none", help="The most bits to that party and its arbiters.")
@click.option("--calls", metavar="N|none", help="The most calls to the model.")
@_keepers_verb
def budget(
    output: Output, ledger: Ledger, party: Path | None, benchmark: str | None, **given: str | None
) -> None:
    """Set a lifetime budget. Approval is refused once it is spent."""
    limits = dict(_limit(name, text) for name, text in given.items() if text is not None)
    if not limits:
        raise bad_usage("no budget is given", "Pass --attempts, --bits or --calls.")
    other = read_public_key(party) if party else None
    with ledger.writing():
        accounts.set_budget(ledger, limits, other, benchmark)
    whom = other[1] if other else "each party"
    scope = f"{whom}, as an owner on the benchmark {benchmark}" if benchmark else whom
    for total, most in limits.items():
        unlimited = f"no limit on {total.removeprefix('centi')}"
        output.say(f"For {scope}: {unlimited if most is None else accounts.amount(total, most)}.")
    budgets = accounts.in_units({total: n for total, n in limits.items() if n is not None})
    output.result({"party": other and other[0], "benchmark": benchmark, "budget": budgets})


def _limit(name: str, text: str) -> tuple[Spending, int | None]:
    totals: dict[str, Spending] = {"attempts": "attempts", "bits": "centibits", "calls": "calls"}
    if text == "none":
        return totals[name], None
    places = r"(\.[0-9]{1,2})?" if name == "bits" else ""
    if not re.fullmatch(rf"[0-9]{{1,13}}{places}", text):
        raise bad_usage(f"--{name} cannot be {text}", "Give a number, or none.")
    return totals[name], int(Decimal(text) * (100 if name == "bits" else 1))


@ledger.command()
@click.argument("files", type=Path, nargs=-1, required=True, metavar="FILE...")
@_keepers_verb
def recount(output: Output, ledger: Ledger, files: tuple[Path, ...]) -> None:
    """Charge earlier attempts what their plans allowed. A FILE is a plan or a receipt.json."""
    plans = [read_receipt(f).plan if f.suffix == ".json" else read_plan(f) for f in files]
    with ledger.writing():
        charged = [charges.recount(ledger, plan).centibits / 100 for plan in plans]
    for path, bits in zip(files, charged, strict=True):
        output.say(f"The attempt in {path} is charged {bits:,.2f} bits.")
    output.result({"bits": charged})


@ledger.command()
@click.argument("record", type=Path, metavar="FILE")
@_keepers_verb
def preempted(output: Output, ledger: Ledger, record: Path) -> None:
    """File the host's record that its cloud ended an attempt that left no receipt."""
    with ledger.writing():
        attempt = record_preemption(ledger, record)
    output.say(f"Attempt {attempt.number:,} now reads as pre-empted, on the host's word alone.")
    output.say("It still counts.")
    output.result({"attempt": attempt.number, "plan_digest": attempt.terms.plan_digest})


@ledger.command("catch-up")
@click.argument("places", type=Path, nargs=-1, metavar="[RECEIPT|FOLDER]...")
@click.option("--accept-fork", is_flag=True, help="Go on although some entries are lost for good.")
@functools.partial(_keepers_verb, is_behind=True)
def catch_up(output: Output, ledger: Ledger, places: tuple[Path, ...], accept_fork: bool) -> None:
    """Bring a ledger that was restored from a backup up to date."""
    done = recovery.catch_up(ledger, lost_attempts(ledger, places), accept_fork)
    if done.entries_restored:
        output.say(f"Put back {done.entries_restored:,} entries from this account's mirror.")
    for place in done.recounted:
        output.say(f"Counted the attempt in {place} again.")
    if done.uncounted:
        output.say(
            f"Their numbers show {done.uncounted:,} more attempt(s), so the count is too low. "
            "Get those receipts from the other party, and repeat this with them.",
            fg="red",
        )
    if done.forked:
        output.say(
            "The ledger has forked: an export no longer verifies a receipt from the lost part. "
            "Set again any budget that you set since the backup, and file its cases again.",
            fg="yellow",
        )
    else:
        output.say("The ledger continues every history that is known here.")
    output.result(asdict(done))


@ledger.command("add-benchmark")
@click.argument("name")
@_keepers_verb
def add_benchmark(output: Output, ledger: Ledger, name: str) -> None:
    """Let plans use a new benchmark NAME, whose counts start at 1."""
    require_benchmark_name(name)
    with ledger.writing():
        accounts.add_benchmark(ledger, name)
    output.say(f'A plan can now say benchmark = "{name}".')
    output.result({"benchmark": name})


@ledger.command("add-party")
@click.argument("public_key", type=Path, metavar="PUB")
@path_option("--same-as", "PUB", "Its earlier key. The counts go on.")
@click.option("--distinct", is_flag=True, help="It is another party, whatever its name.")
@_keepers_verb
def add_party(
    output: Output, ledger: Ledger, public_key: Path, same_as: Path | None, distinct: bool
) -> None:
    """Say whose a new key is."""
    if distinct == bool(same_as):
        raise bad_usage("say whose key it is", "Pass either --same-as or --distinct.")
    new, earlier = read_public_key(public_key), read_public_key(same_as)[0] if same_as else None
    with ledger.writing():
        peer = accounts.add_peer(ledger, *new, earlier)
    counts = "its own counts" if distinct else "the counts, budgets and cases of its earlier key"
    output.say(f"{peer.name} has {counts}.")
    output.result({"key": peer.key, "name": peer.name, "first_key": peer.account})


@ledger.command()
@key_option()
@passphrase_file_option
def init(output: Output, key: Path, passphrase_file: Path | None) -> None:
    """Start a ledger for a key that `blindeval keygen` did not make."""
    path = create_ledger(key, unlock(key, passphrase_file))
    output.say(f"Wrote {path}. Keep it beside the key, and back it up with the key.")
    output.result({"ledger": path})
