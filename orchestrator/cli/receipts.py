"""What `verify` and `report` share: what a reader ties a receipt to, and how cases are shown."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.options import allow_simulated_option, path_option, together
from orchestrator.cli.output import Output
from orchestrator.protocol.errors import BadInput

if TYPE_CHECKING:
    from orchestrator.ledger.standing import Standing
    from orchestrator.protocol.receipt import Receipt
    from orchestrator.receipt.verification import Verified

receipt_options = together(
    click.argument("receipt", type=Path),
    path_option("--plan", "FILE", "The plan that you trust."),
    path_option("--evaluator-key", "PUB", "With --measurement, instead of a plan: their key."),
    click.option("--measurement", metavar="TEXT", help="With --evaluator-key: the image's."),
    path_option("--ledger", "EXPORT", "The evaluator's export, for all attempts and cases."),
    allow_simulated_option,
)


def verify_for_reader(
    output: Output, receipt: Path, views: Sequence[Path], **anchors: Any
) -> "Verified":
    """A reader with nothing else is told whom to ask, and for what."""
    from orchestrator.receipt.file import read_receipt
    from orchestrator.receipt.verification import verify_receipt

    try:
        return verify_receipt(receipt, views=views, **anchors)
    except BadInput as error:
        if error.reason != "no_anchor":
            raise
        output.fail(error, verified=False, unchecked=_show_claims(output, read_receipt(receipt)))


def _show_claims(output: Output, receipt: "Receipt") -> dict[str, Any]:
    """Not the outcome, lest it be quoted, nor the key and image, lest they be passed back."""
    names = {party.role.value: party.name for party in receipt.plan.parties}
    output.label_simulated(receipt.simulated)
    output.say("NOT CHECKED: anyone could have written this file. It claims:", fg="yellow")
    for role, name in names.items():
        output.say(f"  {role}: {name}")
    output.say(f"  benchmark: {receipt.plan.benchmark}")
    output.say("Ask the party that you trust for the plan, or the evaluator for its .pub file and")
    output.say("the image's measurement. Get them from that party itself, not with the receipt.")
    return {**names, "benchmark": receipt.plan.benchmark, "simulated": receipt.simulated}


def show_cases(output: Output, standing: "Standing | None") -> list[dict[str, Any]]:
    """Print the cases that reach a result, and return them for `--json`."""
    if standing is None:
        return []
    from orchestrator.ledger.wording import case_fields, case_lines

    for case in standing.reaching:
        heading, *details = case_lines(case, standing.as_of)
        output.say(f"     {heading}", fg="yellow")
        for line in details:
            output.say(f"       {line}")
    return [case_fields(case, standing.as_of) for case in standing.reaching]
