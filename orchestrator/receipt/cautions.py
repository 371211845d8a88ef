"""What a reader must weigh beside a result, each put down to whoever caused it."""

from collections.abc import Iterator, Sequence

from attestation.checks import Platform
from orchestrator.confined.stock import stock_evaluation
from orchestrator.ledger.entries import Remark
from orchestrator.ledger.results import Standing, endings
from orchestrator.plan.summary import warnings
from orchestrator.plan.wording import span
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Receipt
from orchestrator.receipt.scores import Results, level_words, percent, results_of, runs_a_harness
from orchestrator.receipt.view import OpenedView

_OLD_EXPORT_SECONDS = 86_400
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


def cautions_of(
    receipt: Receipt,
    views: Sequence[OpenedView],
    standing: Standing | None,
    platforms: Sequence[Platform],
) -> tuple[str, ...]:
    """Those about the scores come first. One that two views share is given once."""
    found: list[str] = []
    for view in views:
        found += _about_the_scores(view, results_of(view, receipt, standing), receipt.plan)
    if standing:
        found += _about_the_attempts(standing, views)
    elif (counted := receipt.counted) and counted.attempt.number > 1:
        found.append(
            f"This is attempt {counted.attempt.number:,}, and there may be later ones. "
            "Only the evaluator's ledger shows how many, and allows for them in an interval."
        )
    return tuple(dict.fromkeys([*found, *_about_the_run(receipt, platforms)]))


def _about_the_attempts(standing: Standing, views: Sequence[OpenedView]) -> Iterator[str]:
    if standing.state == "disputed":
        yield "This result is disputed: a case about it is open, and has not been upheld."
    if standing.attempts > 1:
        yield (
            f"The owner has made {standing.attempts:,} attempts on this benchmark. The best of "
            f"many is partly luck, so each interval is at {level_words(standing)}: "
            "those of all the attempts then hold together 95% of the time."
        )
        names = (name for view in views for name in view.metrics)
        if any(name.rpartition("/")[2] in ("lower", "upper") for name in names):
            yield "The program's own lower and upper figures do not allow for that."
    if unproved := [each for each in standing.outcomes if each is None or each in list(Remark)]:
        yield (
            f"Of the owner's attempts, no signed result is shown for: {endings(unproved)}. "
            "Such a run may have been cut off, or its result withheld. Each still counts."
        )
    if standing.age > _OLD_EXPORT_SECONDS:
        age = span(standing.age)
        yield f"The ledger's export is {age} old, and shows no later attempt or case."


def _about_the_run(receipt: Receipt, platforms: Sequence[Platform]) -> Iterator[str]:
    plan = receipt.plan
    for each in receipt.confinement:
        if each.escapes:
            yield (
                f"The {each.profile} sandbox failed its self-test, "
                "so the programs were not fully confined."
            )
    for platform in platforms:
        yield from platform.weaknesses
    if not (plan.attestation.simulated or plan.host_party or plan.host_name):
        yield (
            "The plan does not name the host. If that was one of the parties, it could watch the "
            "machine's console and load, which the bit counts do not cover."
        )
    yield from warnings(plan)


def _about_the_scores(view: OpenedView, results: Results, plan: Plan) -> Iterator[str]:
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
    if why := results.why_no_score:
        yield f"There is no score: {why}."
    elif (score := results.overall) and score.grade_range and len(set(score.grade_range)) > 1:
        low, high = score.grade_range
        yield f"On more prompts like these, the grade could be anything from {low} to {high}."
    for metric in view.release.metrics_for(view.party):
        if metric.ladder and view.party.role is Role.OWNER:
            yield (
                f"The owner's {metric.name} is a Ladder value: "
                "the best so far, not this attempt's score."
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


def _part(results: Results, *names: str) -> str:
    """From the first of these metrics that is released and not zero."""
    for name in names:
        if count := results.count(name):
            return f"{count:,} of {f'{results.items:,}' if results.items else 'the'} prompts"
        if share := results.share(name):
            return f"{percent(share)} of the prompts"
    return ""
