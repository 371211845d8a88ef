"""`blindeval verify`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.output import Output, verb

if TYPE_CHECKING:
    from orchestrator.ledger.standing import Standing
    from orchestrator.verification import Verified

ledger_option = click.option(
    "--ledger",
    type=Path,
    metavar="FILE",
    help="The evaluator's export, for all attempts and cases.",
)


@click.command()
@click.argument("receipt", type=Path)
@click.option("--plan", type=Path, metavar="FILE", help="The plan that you trust.")
@click.option("--evaluator-key", type=Path, metavar="PUB", help="Or the evaluator's public key,")
@click.option("--measurement", metavar="TEXT", help="with the image's measurement.")
@click.option("--view", "views", type=Path, multiple=True, metavar="FILE", help="A party's view.")
@ledger_option
@click.option("--allow-simulated", is_flag=True, help="Accept a simulated enclave's receipt.")
@verb
def verify(output: Output, receipt: Path, **options: Any) -> None:
    """Check a receipt offline: one line for each check, then a verdict."""
    from orchestrator.report.attempts import attempt_cautions, attempt_fields, attempt_label
    from orchestrator.verification import VerificationFailed, verify_receipt

    try:
        verified = verify_receipt(receipt, **options)
    except VerificationFailed as failure:
        for check in failure.checks:
            output.check(check.name, check.passed, check.detail)
        cases = show_cases(output, failure.standing)
        output.say(
            f"NOT VERIFIED [{failure.reason}]. {failure.advice}".strip(), fg="red", bold=True
        )
        if output.as_json:
            checks = [asdict(check) for check in failure.checks]
            output.fail(failure, verified=False, checks=checks, cases=cases)
        sys.exit(failure.exit_code)
    for check in verified.checks:
        output.check(check.name, check.passed, check.detail)
    statement, cautions = verified.receipt, attempt_cautions(verified)
    show_cases(output, verified.standing)
    intervals = _show_scores(output, verified)
    for caution in cautions:
        output.say(f"Caution: {caution}", fg="yellow")
    output.say(verified.not_shown)
    output.label_simulated(statement.simulated)
    label = "VERIFIED (SIMULATED)" if statement.simulated else "VERIFIED"
    sandbox_held = not any(each.escapes for each in statement.confinement)
    caveat = "" if sandbox_held else ", in a sandbox that FAILED its self-test"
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
            "sandbox_held": sandbox_held,
            "tick": statement.tick,
            "plan_digest": statement.plan.digest,
            "measurement": statement.plan.attestation.measurement,
            "commitments": dict(statement.manifest.commitments) if statement.manifest else {},
            "attempt": attempt_fields(verified),
            "views": {view.role: view.metrics for view in verified.views},
            "intervals": intervals,
            "cautions": cautions,
            "checks": [asdict(check) for check in verified.checks],
            "not_shown": verified.not_shown,
        }
    )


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


def _show_scores(output: Output, verified: "Verified") -> dict[str, dict[str, Any]]:
    """Each line carries the attempt, so that none can be quoted without it. Returns intervals."""
    from orchestrator.report.attempts import attempt_label, level_words
    from orchestrator.report.scores import read_results

    attempt = f" ({label})" if (label := attempt_label(verified)) else ""
    level, intervals = level_words(verified.attempts), {}
    for view in verified.views:
        for name, value in view.metrics.items():
            shown = "no value" if value is None else f"{value}{attempt}"
            output.say(f"     {view.role}'s {name}: {shown}")
        scores = read_results(view, verified.attempts).scores
        found = {s.group or "overall": s.interval for s in scores if s.interval}
        for group, (low, high) in found.items():
            interval = f"{level} interval, {group}: {low:.4f} to {high:.4f}"
            output.say(f"     {view.role}'s {interval}{attempt}")
        intervals[view.role.value] = found
    return intervals
