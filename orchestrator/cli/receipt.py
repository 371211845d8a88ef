"""`blindeval verify` and `blindeval report`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from orchestrator.cli.options import allow_simulated_option, path_option, together
from orchestrator.cli.verbs import Output, Verb
from orchestrator.ledger.cases.descriptions import case_fields, case_lines
from orchestrator.ledger.results import Standing
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.receipt import Receipt
from orchestrator.receipt.report.findings import (
    Findings,
    fact_fields,
    fact_lines,
    how_the_model_ran,
)
from orchestrator.receipt.report.markup import PREAMBLE
from orchestrator.receipt.report.page import failure_page, verified_page
from orchestrator.receipt.scores import level_words, results_of
from orchestrator.receipt.verification import (
    NoAnchor,
    VerificationFailed,
    Verified,
    read_receipt,
    verify_receipt,
)
from orchestrator.receipt.view import cause_words
from orchestrator.storage.files import require_free_or_earlier, write_file

_receipt_options = together(
    click.argument("receipt", type=Path),
    path_option("--plan", "FILE", "The plan that you trust."),
    path_option("--evaluator-key", "PUB", "With --measurement, instead of a plan: their key."),
    click.option("--measurement", metavar="TEXT", help="With --evaluator-key: the image's."),
    path_option("--ledger", "EXPORT", "The evaluator's export, for all attempts and cases."),
    allow_simulated_option,
)


@click.command(cls=Verb)
@_receipt_options
@path_option(
    "--view", "FILE", "A party's view, with its scores. Repeatable.", "views", multiple=True
)
def verify(output: Output, receipt: Path, **options: Any) -> None:
    """Check a receipt offline: one line for each check, then a verdict."""
    verified = _verify_for_reader(output, receipt, **options)
    output.checks(verified.checks)
    _show_facts(output, verified)
    intervals = _show_scores(output, verified)
    if not verified.views and verified.outcome is Outcome.COMPLETED:
        output.say("No score was checked. For that, pass a party's view with --view.", fg="yellow")
    for caution in verified.cautions:
        output.say(f"Caution: {caution}", fg="yellow")
    output.say(verified.not_shown)
    output.label_simulated(verified.simulated)
    label = "VERIFIED (SIMULATED)" if verified.simulated else "VERIFIED"
    caveat = "" if verified.sandbox_held else ", in a sandbox that FAILED its self-test"
    if attempt := verified.attempt_label:
        caveat += f" ({attempt})"
    output.say(f"{label}: the evaluation ended with outcome {verified.outcome}{caveat}.", bold=True)
    output.result(
        {
            **fact_fields(verified),
            "sandbox_held": verified.sandbox_held,
            "tick": verified.receipt.tick,
            "plan_digest": verified.plan_digest,
            "measurement": verified.measurement,
            "commitments": verified.commitments,
            "views": verified.views,
            "causes": verified.causes,
            "intervals": intervals,
            "cautions": verified.cautions,
            "not_shown": verified.not_shown,
        }
    )


@click.command(cls=Verb)
@_receipt_options
@path_option("--view", "FILE", "The view whose scores to show.")
@path_option("--out", "FILE", "Where to write it.", default="report.html")
def report(output: Output, receipt: Path, view: Path | None, out: Path, **options: Any) -> None:
    """Verify a receipt, and write it and a view as one HTML page."""
    require_free_or_earlier(out, PREAMBLE, "report")
    verified = _verify_for_reader(output, receipt, out, views=[view] if view else [], **options)
    findings = Findings(verified)
    write_file(out, verified_page(findings))
    output.label_simulated(verified.simulated)
    output.say(f"{findings.headline}{' (SIMULATED)' * verified.simulated}.", bold=True)
    output.say(findings.explanation)
    if attempt := verified.attempt_label:
        output.say(f"This is {attempt}, on the benchmark {verified.receipt.plan.benchmark}.")
    _show_facts(output, verified)
    for caution in findings.cautions:
        output.say(f"Caution: {caution}", fg="yellow")
    if findings.caveat:
        output.say(findings.caveat)
    output.say(f"Wrote {out}. Only you can read it until you share it.")
    output.result(
        {
            **fact_fields(verified),
            "report": out,
            "headline": findings.headline,
            "cautions": findings.cautions,
            "caveat": findings.caveat,
            "how_the_model_ran": how_the_model_ran(verified.receipt.plan),
            "scores": [asdict(score) for score in findings.results.scores],
            "metrics": findings.view.metrics if findings.view else {},
        }
    )


def _verify_for_reader(
    output: Output, receipt: Path, page: Path | None = None, **options: Any
) -> Verified:
    """Exits unless it verifies. A reader with nothing but the receipt is told whom to ask."""
    try:
        return verify_receipt(receipt, **options)
    except NoAnchor as error:
        output.fail(error, verified=False, unchecked=_show_claims(output, read_receipt(receipt)))
    except VerificationFailed as failure:
        fields: dict[str, Any] = {"checks": output.checks(failure.checks)}
        fields["cases"] = _show_cases(output, failure.standing)
        if page:  # Written, so that an earlier report in its place is not taken for this one.
            write_file(page, failure_page(failure))
            output.say(f"Wrote {page}, which says that verification failed and shows no scores.")
            fields["report"] = page
        output.not_verified(failure, **fields)


def _show_claims(output: Output, receipt: Receipt) -> dict[str, Any]:
    """A reader might quote the outcome, or pass the key and the image back, so those stay out."""
    names = {party.role.value: party.name for party in receipt.plan.parties}
    output.label_simulated(receipt.simulated)
    output.say("NOT CHECKED: anyone could have written this file. It claims:", fg="yellow")
    for role, name in names.items():
        output.say(f"  {role}: {name}")
    output.say(f"  benchmark: {receipt.plan.benchmark}")
    output.say("Ask the party that you trust for the plan, or the evaluator for its .pub file and")
    output.say("the image's measurement. Get them from that party itself, not with the receipt.")
    return {**names, "benchmark": receipt.plan.benchmark, "simulated": receipt.simulated}


def _show_facts(output: Output, verified: Verified) -> None:
    for name, words in fact_lines(verified).items():
        output.say(f"     {name}: {words}")
    _show_cases(output, verified.standing)


def _show_cases(output: Output, standing: Standing | None) -> list[dict[str, Any]]:
    """Print the cases that reach a result, and return them for `--json`."""
    if standing is None:
        return []
    for case in standing.reaching:
        heading, *details = case_lines(case, standing.as_of)
        output.say(f"     {heading}", fg="yellow")
        for line in details:
            output.say(f"       {line}")
    return [case_fields(case, standing.as_of) for case in standing.reaching]


def _show_scores(output: Output, verified: Verified) -> dict[str, dict[str, Any]]:
    """Each line carries the attempt, so that none can be quoted without it. Returns intervals."""
    attempt = f" ({label})" if (label := verified.attempt_label) else ""
    level, intervals = level_words(verified.standing), {}
    for view in verified.opened_views:
        whose = f"     {view.party.role}'s"
        if view.cause:
            output.say(f"{whose} cause: its program {cause_words(view.cause)}")
        for name, value in view.metrics.items():
            output.say(f"{whose} {name}: {'no value' if value is None else f'{value}{attempt}'}")
        scores = results_of(view, verified.receipt, verified.standing).scores
        found = {s.group or "overall": s.interval for s in scores if s.interval}
        for group, (low, high) in found.items():
            output.say(f"{whose} {level} interval, {group}: {low:.4f} to {high:.4f}{attempt}")
        intervals[str(view.party.id)] = found
    return intervals
