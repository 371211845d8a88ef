"""`blindeval ledger catch-up`."""

import contextlib
from dataclasses import asdict
from pathlib import Path

import click

from orchestrator.cli.options import key_option, passphrase_file_option, unlock
from orchestrator.cli.output import Output, verb


@click.command("catch-up")
@click.argument("places", type=Path, nargs=-1, metavar="[RECEIPT|FOLDER]...")
@key_option()
@click.option("--accept-fork", is_flag=True, help="Go on although some entries are lost for good.")
@passphrase_file_option
@verb
def catch_up(
    output: Output,
    places: tuple[Path, ...],
    key: Path,
    accept_fork: bool,
    passphrase_file: Path | None,
) -> None:
    """Bring a ledger that was restored from a backup up to date."""
    from orchestrator.ledger import recovery
    from orchestrator.ledger.store import Store
    from orchestrator.party.traces import traces_named, traces_near, with_its_folder

    with contextlib.closing(Store(key, is_behind=True)) as store:
        keeper = store.checkpoint.keeper
        traces = list(traces_near(keeper, [Path(), store.path.parent]))
        traces += [trace for place in places for trace in traces_named(keeper, place)]
        lost = [with_its_folder(each) for each in traces if recovery.lacks(store, each)]
        done = recovery.catch_up(store, unlock(key, passphrase_file), lost, accept_fork)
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
