"""`blindeval report`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from orchestrator.cli.options import path_option
from orchestrator.cli.output import Output, verb
from orchestrator.cli.receipts import receipt_options, show_cases, verify_for_reader
from orchestrator.cli.verify import show_facts


@click.command()
@receipt_options
@path_option("--view", "FILE", "The view whose scores to show.")
@path_option("--out", "FILE", "Where to write it.", default="report.html")
@verb
def report(output: Output, receipt: Path, view: Path | None, out: Path, **anchors: Any) -> None:
    """Verify a receipt, and write it and a view as one HTML page."""
    from orchestrator.receipt.report.attempts import attempt_fields, attempt_label
    from orchestrator.receipt.report.facts import fact_fields
    from orchestrator.receipt.report.findings import findings_of, how_the_model_ran
    from orchestrator.receipt.report.markup import PREAMBLE
    from orchestrator.receipt.report.page import failure_page, verified_page
    from orchestrator.receipt.verification import VerificationFailed
    from orchestrator.storage.files import require_free_or_earlier, write_file

    require_free_or_earlier(out, PREAMBLE, "report")
    try:
        verified = verify_for_reader(output, receipt, [view] if view else [], **anchors)
    except VerificationFailed as failure:
        # Written, so that an earlier report in its place is not taken for this one.
        write_file(out, failure_page(failure))
        cases = show_cases(output, failure.standing)
        output.say(f"Wrote {out}, which says that verification failed and shows no scores.")
        checks = [asdict(check) for check in failure.checks]
        output.not_verified(failure, report=out, checks=checks, cases=cases)
    findings = findings_of(verified)
    write_file(out, verified_page(findings))
    simulated = verified.receipt.simulated
    output.label_simulated(simulated)
    output.say(f"{findings.headline}{' (SIMULATED)' * simulated}.", bold=True)
    output.say(findings.explanation)
    if attempt := attempt_label(verified):
        output.say(f"This is {attempt}, on the benchmark {verified.receipt.plan.benchmark}.")
    show_facts(output, verified)
    show_cases(output, verified.standing)
    for caution in findings.cautions:
        output.say(f"Caution: {caution}", fg="yellow")
    if findings.caveat:
        output.say(findings.caveat)
    output.say(f"Wrote {out}. Only you can read it until you share it.")
    output.result(
        {
            "verified": True,
            "simulated": simulated,
            "report": out,
            "outcome": verified.receipt.outcome,
            "headline": findings.headline,
            **fact_fields(verified),
            "attempt": attempt_fields(verified),
            "cautions": findings.cautions,
            "caveat": findings.caveat,
            "how_the_model_ran": how_the_model_ran(verified.receipt.plan),
            "scores": [asdict(score) for score in findings.results.scores],
            "metrics": findings.view.metrics if findings.view else {},
            "checks": [asdict(check) for check in verified.checks],
        }
    )
