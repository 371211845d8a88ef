"""What the verbs of `blindeval case` print."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.output import Output
from orchestrator.protocol.errors import Refused

if TYPE_CHECKING:
    from orchestrator.ledger.cases.desk import Said
    from orchestrator.ledger.cases.notifying import Sweep
    from orchestrator.ledger.cases.rules import Case


def fields_of(case: "Case", key: Path | None) -> dict[str, Any]:
    """With a key, they include how the case's notices fared."""
    from orchestrator.ledger.cases.notifying import Notifier
    from orchestrator.ledger.wording import case_fields

    fields = case_fields(case, int(time.time()))
    if key:
        fields["notifications"] = Notifier(key).deliveries(case.id).model_dump(exclude={"version"})
    return fields


def describe(output: Output, case: "Case", key: Path | None) -> dict[str, Any]:
    """Print a case, and return its fields."""
    from orchestrator.ledger.cases.notifying import Notifier
    from orchestrator.ledger.wording import case_lines

    heading, *details = case_lines(case, int(time.time()))
    output.say(heading, bold=True)
    for line in details:
        output.say(f"  {line}")
    if key:
        deliveries = Notifier(key).deliveries(case.id)
        output.say(f"  {deliveries.describe()}", fg="red" if deliveries.failures else None)
    return fields_of(case, key)


def report_filed(output: Output, key: Path, case: "Case") -> dict[str, Any]:
    from orchestrator.ledger.cases.desk import cases_in
    from orchestrator.ledger.cases.notifying import Notifier

    sweep = Notifier(key).sweep(cases_in(key, None))
    fields = {"case": describe(output, case, key), "undelivered": sweep.undelivered}
    warn_undelivered(sweep.undelivered)
    return fields


def report_said(
    output: Output, key: Path, said: "Said", word: str, out: Path | None
) -> dict[str, Any]:
    from orchestrator.ledger.cases.eventfile import unused_name, write_events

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
    return {"id": said.case, **fields, "events": path}


def undelivered(sweep: "Sweep") -> Refused:
    problem = f"{len(sweep.undelivered):,} notice(s) could not be delivered: {sweep.error}"
    return Refused("not_delivered", problem, "They stay due. Repeat `blindeval case remind`.")


def warn_undelivered(cases: Sequence[str]) -> None:
    if cases:
        warning = f"Warning: {len(cases):,} notice(s) of a case could not be delivered."
        click.echo(f"{warning} `blindeval case remind` tries again.", err=True)
