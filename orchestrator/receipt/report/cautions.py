"""What a reader must weigh beside a result, each put down to whoever caused it."""

from collections.abc import Iterator

from orchestrator.confined.stock import stock_evaluation
from orchestrator.plan import summary as plan_summary
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.plan import Plan
from orchestrator.receipt.report.attempts import attempt_cautions
from orchestrator.receipt.report.scores import Results, percent, results_of, runs_a_harness
from orchestrator.receipt.verification import Verified

# The counts that `unanswered` adds up.
_UNANSWERED = {
    "too_long": "too long for the plan's context",
    "errors": "the model program failed",
    "unfinished": "the model's thought never reached an answer",
    "blank": "the model's reply was blank",
}
# For each: the metrics that may count it, and what to say of that part of the prompts.
_TROUBLES = {
    ("no_conclusion",): (
        "The marker found no conclusion in the reply to {}. "
        "Those are counted apart from wrong answers, and not as correct."
    ),
    ("scorer_errors", "unscored"): (
        "The evaluator's task or scorer failed on {}. That is no fault of the model."
    ),
    ("judge_failures", "unjudged"): (
        "The evaluator's judge could give no verdict for {}. Those do not count as passed."
    ),
    ("truncated",): "The reply was cut off at the plan's length limit for {}.",
}


def cautions_of(verified: Verified) -> tuple[str, ...]:
    """Those about the scores come first. One that two views share is given once."""
    receipt, found = verified.receipt, []
    for view in verified.views if receipt.outcome is Outcome.COMPLETED else ():
        results = results_of(view, receipt.plan, verified.attempts)
        found += [*_about_the_replies(results, receipt.plan), *_about_the_score(results)]
    found += [*attempt_cautions(verified), *_about_the_run(verified)]
    return tuple(dict.fromkeys(found))


def _about_the_run(verified: Verified) -> Iterator[str]:
    plan = verified.receipt.plan
    for each in verified.receipt.confinement:
        if each.escapes:
            yield (
                f"The {each.profile} sandbox failed its self-test, "
                "so the programs were not fully confined."
            )
    for platform in verified.platforms:
        yield from platform.weaknesses
    if not plan.attestation.simulated and plan.host == "neither" and not plan.host_name:
        yield (
            "The plan does not name the host. If that was one of the parties, it could watch the "
            "machine's console and load, which the bit counts do not cover."
        )
    yield from plan_summary.warnings(plan)


def _about_the_replies(results: Results, plan: Plan) -> Iterator[str]:
    yield from _unanswered(results, plan)
    for names, sentence in _TROUBLES.items():
        if part := _part(results, *names):
            yield sentence.format(part)
    if episodes := results.count("code_errors"):
        yield (
            f"The evaluator's scenario code failed in {episodes:,} of the episodes. "
            "That is no fault of the model."
        )
    if results.items and results.count("same_reply") > max(1, results.items / 2):
        yield (
            f"The model gave the very same reply to {_part(results, 'same_reply')}. "
            "A model that refuses everything can score well."
        )


def _unanswered(results: Results, plan: Plan) -> Iterator[str]:
    stock, causes = stock_evaluation(plan.evaluation.program.code), dict(_UNANSWERED)
    if plan.version == 1:
        del causes["unfinished"]
        if runs_a_harness(plan):
            causes["errors"] = "the model program or the evaluator's scorer failed"
    counts = {name: results.count(name) for name in causes}
    told = [f"{causes[name]} ({count:,})" for name, count in counts.items() if count]
    untold = [words for name, words in causes.items() if name not in results.others]
    share = results.share("unanswered")
    if told and results.items and not (untold and share):
        part = f"{sum(counts.values()):,} of {results.items:,} prompts"
    elif share:
        part = f"{percent(share)} of the {'turns' if stock and stock.counts_turns else 'prompts'}"
    else:
        return
    sentences = [f"There was no usable reply to {part}{': ' * bool(told)}{'; '.join(told)}."]
    # The share is rounded, so the counts may explain it though they do not equal it.
    explained = sum(counts.values()) >= results.least("unanswered") * (results.items or 1)
    if stock is None:
        sentences.append("The evaluator's own program decides what counts as that.")
    elif untold and not (told and explained) and not stock.counts_turns:
        sentences.append(f"The view does not tell these causes apart: {'; '.join(untold)}.")
    yield " ".join(sentences)


def _about_the_score(results: Results) -> Iterator[str]:
    if why := results.why_no_score:
        yield f"There is no score: {why}."
    elif (score := results.overall) is None:
        return
    elif score.grade_range and len(set(score.grade_range)) > 1:
        low, high = score.grade_range
        yield f"On more prompts like these, the grade could be anything from {low} to {high}."


def _part(results: Results, *names: str) -> str:
    """From the first of these metrics that is released and not zero."""
    for name in names:
        if count := results.count(name):
            return f"{count:,} of {f'{results.items:,}' if results.items else 'the'} prompts"
        if share := results.share(name):
            return f"{percent(share)} of the prompts"
    return ""
