"""`blindeval verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.options import path_option
from orchestrator.cli.output import Output, verb
from orchestrator.cli.receipts import receipt_options, show_cases, verify_for_reader
from orchestrator.protocol.outcomes import Outcome

if TYPE_CHECKING:
    from orchestrator.receipt.verification import Verified


@click.command()
@receipt_options
@path_option(
    "--view", "FILE", "A party's view, with its scores. Repeatable.", "views", multiple=True
)
@verb
def verify(output: Output, receipt: Path, **options: Any) -> None:
    """Check a receipt offline: one line for each check, then a verdict."""
    from orchestrator.protocol.exchange import sandbox_held
    from orchestrator.receipt.report.attempts import attempt_fields, attempt_label
    from orchestrator.receipt.report.cautions import cautions_of
    from orchestrator.receipt.report.facts import fact_fields
    from orchestrator.receipt.verification import VerificationFailed

    try:
        verified = verify_for_reader(output, receipt, **options)
    except VerificationFailed as failure:
        checks = output.checks(failure.checks)
        output.not_verified(failure, checks=checks, cases=show_cases(output, failure.standing))
    checks = output.checks(verified.checks)
    statement, cautions = verified.receipt, cautions_of(verified)
    show_facts(output, verified)
    show_cases(output, verified.standing)
    intervals = _show_scores(output, verified)
    if not verified.views and statement.outcome is Outcome.COMPLETED:
        output.say("No score was checked. For that, pass a party's view with --view.", fg="yellow")
    for caution in cautions:
        output.say(f"Caution: {caution}", fg="yellow")
    output.say(verified.not_shown)
    output.label_simulated(statement.simulated)
    label = "VERIFIED (SIMULATED)" if statement.simulated else "VERIFIED"
    held = sandbox_held(statement.confinement)
    caveat = "" if held else ", in a sandbox that FAILED its self-test"
    if attempt := attempt_label(verified):
        caveat += f" ({attempt})"
    output.say(
        f"{label}: the evaluation ended with outcome {statement.outcome}{caveat}.", bold=True
    )
    output.result(
        {
            "verified": True,
            "simulated": statement.simulated,
            "outcome": statement.outcome,
            "sandbox_held": held,
            "tick": statement.tick,
            "plan_digest": statement.plan.digest,
            "measurement": statement.plan.attestation.measurement,
            "commitments": dict(statement.manifest.commitments) if statement.manifest else {},
            **fact_fields(verified),
            "attempt": attempt_fields(verified),
            "views": {view.role: view.metrics for view in verified.views},
            "causes": {view.role: view.cause for view in verified.views if view.cause},
            "intervals": intervals,
            "cautions": cautions,
            "checks": checks,
            "not_shown": verified.not_shown,
        }
    )


def show_facts(output: Output, verified: "Verified") -> None:
    from orchestrator.receipt.report.facts import fact_lines

    for name, words in fact_lines(verified).items():
        output.say(f"     {name}: {words}")


def _show_scores(output: Output, verified: "Verified") -> dict[str, dict[str, Any]]:
    """Each line carries the attempt, so that none can be quoted without it. Returns intervals."""
    from orchestrator.receipt.diagnosis import cause_words
    from orchestrator.receipt.report.attempts import attempt_label, level_words
    from orchestrator.receipt.report.scores import results_of

    attempt = f" ({label})" if (label := attempt_label(verified)) else ""
    level, intervals = level_words(verified.attempts), {}
    for view in verified.views:
        if view.cause:
            output.say(f"     {view.role}'s cause: its program {cause_words(view.cause)}")
        for name, value in view.metrics.items():
            shown = "no value" if value is None else f"{value}{attempt}"
            output.say(f"     {view.role}'s {name}: {shown}")
        scores = results_of(view, verified.receipt.plan, verified.attempts).scores
        found = {s.group or "overall": s.interval for s in scores if s.interval}
        for group, (low, high) in found.items():
            interval = f"{level} interval, {group}: {low:.4f} to {high:.4f}"
            output.say(f"     {view.role}'s {interval}{attempt}")
        intervals[view.role.value] = found
    return intervals
