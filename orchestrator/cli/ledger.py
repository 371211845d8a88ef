"""`blindeval ledger`, and those of its verbs that change one."""

import re
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

import click

from orchestrator.cli.group import Verbs
from orchestrator.cli.ledger_reading import export_ledger, list_counts, verify_ledger
from orchestrator.cli.ledger_recovery import catch_up
from orchestrator.cli.options import (
    key_option,
    open_ledger,
    passphrase_file_option,
    path_option,
    require_benchmark_name,
    unlock,
)
from orchestrator.cli.output import Output, bad_usage, verb

if TYPE_CHECKING:
    from orchestrator.ledger.entries import Spending


@click.command()
@key_option()
@path_option("--party", "PUB", "The other party. Default: each one.")
@click.option("--benchmark", metavar="NAME", help="For an evaluator. Default: each one.")
@click.option("--attempts", metavar="N|none", help="The most attempts.")
@click.option("--bits", metavar="N|none", help="The most bits to that party and its arbiters.")
@click.option("--calls", metavar="N|none", help="The most calls to the model.")
@passphrase_file_option
@verb
def budget(
    output: Output,
    key: Path,
    party: Path | None,
    benchmark: str | None,
    passphrase_file: Path | None,
    **given: str | None,
) -> None:
    """Set a lifetime budget. Approval is refused once it is spent."""
    from orchestrator.ledger.budgets import amount, in_units
    from orchestrator.storage.keys import read_public_key

    limits = dict(_limit(name, text) for name, text in given.items() if text is not None)
    if not limits:
        raise bad_usage("no budget is given", "Pass --attempts, --bits or --calls.")
    other = read_public_key(party) if party else None
    with open_ledger(key) as book:
        book.set_budget(unlock(key, passphrase_file), limits, other, benchmark)
    whom = other[1] if other else "each party"
    scope = f"{whom}, as an owner on the benchmark {benchmark}" if benchmark else whom
    for total, most in limits.items():
        unlimited = f"no limit on {total.removeprefix('centi')}"
        output.say(f"For {scope}: {unlimited if most is None else amount(total, most)}.")
    budgets = in_units({total: most for total, most in limits.items() if most is not None})
    output.result({"party": other and other[0], "benchmark": benchmark, "budget": budgets})


@click.command()
@click.argument("files", type=Path, nargs=-1, required=True, metavar="FILE...")
@key_option()
@passphrase_file_option
@verb
def recount(
    output: Output, files: tuple[Path, ...], key: Path, passphrase_file: Path | None
) -> None:
    """Charge earlier attempts what their plans allowed. A FILE is a plan or a receipt.json."""
    from orchestrator.plan.file import read_plan
    from orchestrator.receipt.file import read_receipt

    plans = [read_receipt(f).plan if f.suffix == ".json" else read_plan(f) for f in files]
    with open_ledger(key) as book:
        charged = book.recount(unlock(key, passphrase_file), plans)
    for path, bits in zip(files, charged, strict=True):
        output.say(f"The attempt in {path} is charged {bits:,.2f} bits.")
    output.result({"bits": charged})


@click.command()
@click.argument("record", type=Path, metavar="FILE")
@key_option()
@passphrase_file_option
@verb
def preempted(output: Output, record: Path, key: Path, passphrase_file: Path | None) -> None:
    """File the host's record that its cloud ended an attempt that left no receipt."""
    from orchestrator.ledger.preemptions import read_record

    said = read_record(record)
    with open_ledger(key) as book:
        attempt = book.record_preemption(unlock(key, passphrase_file), said)
    output.say(f"Attempt {attempt.number:,} now reads as pre-empted, on the host's word alone.")
    output.say("It still counts.")
    output.result({"attempt": attempt.number, "plan_digest": attempt.terms.plan_digest})


@click.command("add-benchmark")
@click.argument("name")
@key_option()
@passphrase_file_option
@verb
def add_benchmark(output: Output, name: str, key: Path, passphrase_file: Path | None) -> None:
    """Let plans use a new benchmark NAME, whose counts start at 1."""
    require_benchmark_name(name)
    with open_ledger(key) as book:
        book.add_benchmark(unlock(key, passphrase_file), name)
    output.say(f'A plan can now say benchmark = "{name}".')
    output.result({"benchmark": name})


@click.command("add-party")
@click.argument("public_key", type=Path, metavar="PUB")
@key_option()
@path_option("--same-as", "PUB", "Its earlier key. The counts go on.")
@click.option("--distinct", is_flag=True, help="It is another party, whatever its name.")
@passphrase_file_option
@verb
def add_party(
    output: Output,
    public_key: Path,
    key: Path,
    same_as: Path | None,
    distinct: bool,
    passphrase_file: Path | None,
) -> None:
    """Say whose a new key is."""
    from orchestrator.storage.keys import read_public_key

    if distinct == bool(same_as):
        raise bad_usage("say whose key it is", "Pass either --same-as or --distinct.")
    new, earlier = read_public_key(public_key), read_public_key(same_as)[0] if same_as else None
    with open_ledger(key) as book:
        peer = book.add_party(unlock(key, passphrase_file), *new, same_as=earlier)
    counts = "its own counts" if distinct else "the counts, budgets and cases of its earlier key"
    output.say(f"{peer.name} has {counts}.")
    output.result({"key": peer.key, "name": peer.name, "first_key": peer.account})


@click.command()
@key_option()
@passphrase_file_option
@verb
def init(output: Output, key: Path, passphrase_file: Path | None) -> None:
    """Start a ledger for a key that `blindeval keygen` did not make."""
    from orchestrator.ledger.store import create_ledger

    path = create_ledger(key, unlock(key, passphrase_file))
    output.say(f"Wrote {path}. Keep it beside the key, and back it up with the key.")
    output.result({"ledger": path})


def _limit(name: str, text: str) -> tuple["Spending", int | None]:
    totals: dict[str, Spending] = {"attempts": "attempts", "bits": "centibits", "calls": "calls"}
    if text == "none":
        return totals[name], None
    places = r"(\.[0-9]{1,2})?" if name == "bits" else ""
    if not re.fullmatch(rf"[0-9]{{1,13}}{places}", text):
        raise bad_usage(f"--{name} cannot be {text}", "Give a number, or none.")
    return totals[name], int(Decimal(text) * (100 if name == "bits" else 1))


ledger = Verbs(
    "ledger",
    [
        list_counts,
        export_ledger,
        verify_ledger,
        budget,
        recount,
        preempted,
        catch_up,
        add_benchmark,
        add_party,
        init,
    ],
    "List, export and verify a key's count of attempts, and set its budgets.",
)
