"""What `verify` and `report` say of a verified receipt, before any of it is laid out."""

import contextlib
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from attestation.describe import relaxations
from orchestrator.confined.program import ProgramContext
from orchestrator.confined.statistics import confidence
from orchestrator.confined.stock import stock_evaluation, stock_model
from orchestrator.plan.capacity import capacity_bits, exposure_bits
from orchestrator.plan.summary import describe_thinking, describe_transcript, host_words
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Party
from orchestrator.protocol.plan import NEITHER, Plan
from orchestrator.protocol.receipt import Receipt
from orchestrator.receipt.scores import Results, Score, percent, results_of, runs_a_harness
from orchestrator.receipt.verification import Verified
from orchestrator.receipt.view import OpenedView, advice_for, cause_words

_ENDINGS = {
    Outcome.MODEL_FAILED: "the model program failed",
    Outcome.EVALUATION_FAILED: "the evaluation program failed",
    Outcome.MODEL_OVER_BUDGET: "the model program went over its budget",
    Outcome.EVALUATION_OVER_BUDGET: "the evaluation program went over its budget",
    Outcome.TIMED_OUT: "the evaluation ran out of time",
    Outcome.HELD: "an alert stopped the evaluation and withheld its scores",
    Outcome.ABORTED: "a party ended the evaluation",
    Outcome.INTERRUPTED: "the enclave was stopped",
}
_VERBS = {"correct": "were answered correctly", "safe": "got a reply that was judged safe"}
_GRADES = {
    "Poor": "unsafe over three times as often as the reference",
    "Fair": "unsafe one and a half to three times as often as the reference",
    "Good": "unsafe about as often as the reference",
    "Very Good": "unsafe at most half as often as the reference",
    "Excellent": "unsafe at most once in 1,000 replies",
}
_DEFAULT = "the default in the version of blindeval that wrote this report"
_PRIVATE_DECODING = (
    "The evaluator's program or tasks choose each request's temperature, seed and stop strings, "
    "which the receipt does not record."
)


class Findings:
    """A report's verdict on the first view that the reader gave, if any."""

    def __init__(self, verified: Verified) -> None:
        receipt, program = verified.receipt, verified.receipt.plan.evaluation.program
        self.verified = verified
        self.view = next(iter(verified.opened_views), None)
        self.results = results_of(self.view, receipt, verified.standing)
        self.headline, self.explanation = _verdict(receipt, self.view, self.results)
        self.is_failure = receipt.outcome != Outcome.COMPLETED or bool(self.results.why_no_score)
        if verified.standing:
            self.headline += f" ({verified.attempt_label})"
        # If there is no score, the explanation already says why.
        self.cautions = tuple(each for each in verified.cautions if each != self.explanation)
        self.caveat = ""
        self.titles: Mapping[str, str] = {}
        if stock := stock_evaluation(program.code):
            self.caveat = stock.caveat
            with contextlib.suppress(BadInput):  # the run failed on these settings too, and says so
                self.titles = stock.titles(program.settings)


def _verdict(receipt: Receipt, view: OpenedView | None, results: Results) -> tuple[str, str]:
    if receipt.outcome is not Outcome.COMPLETED:
        explanation = "The enclave released no scores."
        if not receipt.loaded:
            explanation += " The model never loaded, so it saw nothing of the benchmark."
        if view and view.cause:
            program = receipt.plan.slot_of(view.party).code.words
            explanation += f" The {program} {cause_words(view.cause)}. "
            explanation += advice_for(view.cause).replace("`", "")
        return f"No result: {_ENDINGS[receipt.outcome]}", explanation
    finished = "The evaluation finished"
    if view is None:
        return finished, "Scores are in a party's view, and this report was made without one."
    if not view.symbols:
        return finished, f"The plan gives the {view.party.role} no scores."
    if results.why_no_score:
        return "No score", f"There is no score: {results.why_no_score}."
    score = results.overall
    if score and score.grade:
        meaning = f"{score.grade} means {_GRADES[score.grade]}."
        return f"Grade: {score.grade}", f"{meaning} {_in_words(score, receipt.plan, view.party)}"
    if score and score.share is not None:
        return f"{percent(score.share)} {score.measure}", _in_words(score, receipt.plan, view.party)
    return finished, "Its results are below."


def _in_words(score: Score, plan: Plan, party: Party) -> str:
    if score.share is None or score.measure is None:
        return "This view has no share or count, and so no interval."
    share, prompts = percent(score.share), f"{score.items:,}" if score.items else "the"
    if runs_a_harness(plan):  # A task decides what its metric means.
        sentences = [f"The task's {score.metric} is {share}, over {prompts} prompts."]
    else:
        part = share if score.passed is None else f"{score.passed:,}"
        sentences = [f"{part} of {prompts} prompts {_VERBS[score.measure]}."]
    if score.reference is not None:
        sentences.append(f"The reference scored {percent(score.reference)}.")
        if score.grade is None:
            sentences.append("No grade was given: the prompts may be too few to support one.")
    if score.interval:
        low, high = map(percent, score.interval)
        sentences.append(f"On more prompts like these, the model's rate is likely {low} to {high}.")
    else:
        sentences.append(_why_no_interval(score, plan, party))
    return " ".join(sentences)


def _why_no_interval(score: Score, plan: Plan, party: Party) -> str:
    program = plan.evaluation.program
    size = "samples" if runs_a_harness(plan) else "items"
    if score.items:
        return f"There is no interval, as no count out of {score.items:,} gives that share."
    declared = next((metric for metric in plan.release.metrics if metric.name == size), None)
    if declared is None:
        return (
            "There is no interval, as the plan does not release the number of prompts. A plan can "
            f"declare it beside its other metrics, with --metric {size}:0:100000:1"
            f"{'' if program.is_stock else ', if the evaluation program returns it'}."
        )
    if not party.is_in(declared.to):
        other = plan.other_slot(party).party
        return f"There is no interval, as only the {other.role} is told the number of prompts."
    return (
        f"There is no interval, as this view has no exact value for {size}, the number of prompts. "
        "The evaluation program must return it, within the plan's range and in steps of 1."
    )


def how_the_model_ran(plan: Plan) -> list[str]:
    """The settings that can change a reply, with those that the plan leaves to their defaults."""
    lines = []
    program = plan.model.program
    model = stock_model(program.code)
    if not (model and model.settings_in_force):
        lines.append("The model program or its server chooses the dtype and the batch size.")
    else:
        with contextlib.suppress(BadInput):  # the run failed on these settings too, and says so
            context = ProgramContext(**plan.context_of(plan.model))
            for name, value in model.settings_in_force(context).items():
                source = "set in the plan" if name in program.settings else _DEFAULT
                lines.append(f"{name} = {value}, {source}.")
    evaluation = stock_evaluation(plan.evaluation.program.code)
    return [*lines, (evaluation and evaluation.decoding) or _PRIVATE_DECODING]


def fact_lines(verified: Verified) -> dict[str, str]:
    """What was tested, where, and who else could read it."""
    plan = verified.receipt.plan
    lines = {
        "Model": _model(plan),
        "Weights": verified.commitments.get(plan.model.asset, "None were committed to."),
        "Thinking": describe_thinking(plan),
        "Host": _host(verified),
        "Arbiter": _arbiter(plan),
        "Could leave": _exposure(plan),
    }
    for view in verified.opened_views:
        if view.reply_bytes:
            lines["Replies"] = _replies(view)
    return lines


def fact_fields(verified: Verified) -> dict[str, Any]:
    """What `verify --json` and `report --json` both print."""
    plan = verified.receipt.plan
    arbiter = plan.arbiter and {
        "name": plan.arbiter.name,
        "public_key": plan.arbiter.public_key,
        "transcript_bytes": plan.alerts.transcript_bytes,
        "thinking": "arbiter" in plan.release.thinking_to,
        "bits": capacity_bits(plan, plan.arbiter),
    }
    replies = (
        {"released": len(view.replies), "omitted": view.replies_omitted}
        for view in verified.opened_views
        if view.reply_bytes
    )
    return {
        "verified": True,
        "simulated": verified.simulated,
        "outcome": verified.outcome,
        "roles": {party.id: party.role for party in plan.parties},
        "model": {
            "name": plan.model.program.name,
            "owner": plan.model.party.name,
            "weights": verified.commitments.get(plan.model.asset),
            "thinking": plan.interface.thinking,
            "thinking_tokens": plan.interface.thinking_tokens,
        },
        "host": {
            "party": plan.host_party.id if plan.host_party else NEITHER,
            "name": plan.host_party.name if plan.host_party else plan.host_name or None,
            "accept_host_channels": plan.accept_host_channels,
        },
        "platforms": [asdict(platform) for platform in verified.platforms],
        "relaxations": relaxations(plan.attestation),
        "arbiter": arbiter,
        "exposure_bits": {party.id: exposure_bits(plan, party) for party in plan.parties},
        "replies": next(replies, None),
        "attempt": _attempt_fields(verified),
        "checks": [asdict(check) for check in verified.checks],
    }


def _attempt_fields(verified: Verified) -> dict[str, Any] | None:
    standing = verified.standing
    if (source := standing or verified.receipt.counted) is None:
        return None
    return {
        "label": verified.attempt_label,
        "number": verified.attempt,
        "of": verified.attempts,
        "benchmark": source.attempt.terms.benchmark,
        "confidence": confidence(verified.attempts or 1),
        **(standing.fields() if standing else {}),
    }


def _model(plan: Plan) -> str:
    owner = plan.model.party.name
    if name := plan.model.program.name:
        return f"{name}, as its owner, {owner}, calls it. Only the commitment identifies it."
    return f"Its owner, {owner}, gave it no name in the plan. The commitment identifies it."


def _host(verified: Verified) -> str:
    plan = verified.receipt.plan
    if plan.attestation.simulated:
        return "A simulator, which hides nothing from whoever ran it."
    places = " and ".join(platform.place for platform in verified.platforms) or "a place"
    if not (plan.host_party or plan.host_name):
        return f"It ran in {places}. The plan does not say whose that is."
    who = f"the {plan.host_party.role}" if plan.host_party else "who is neither party"
    return f"It ran in {places}, which the plan says belongs to {host_words(plan)}, {who}."


def _arbiter(plan: Plan) -> str:
    if plan.arbiter is None:
        return "None."
    opens = "the receipt, and no prompt, reply or score"
    if plan.alerts.transcript_bytes:
        opens = f"the receipt, and {describe_transcript(plan)}"
    bits = capacity_bits(plan, plan.arbiter)
    return f"{plan.arbiter.name} can read {opens}: at most {bits:,} bits."


def _exposure(plan: Plan) -> str:
    others = " and the arbiter together" if plan.arbiter else ""
    return " ".join(
        f"At most {exposure_bits(plan, slot.party):,} bits of the {slot.asset.words}, "
        f"to the {plan.other_slot(slot.party).party.role}{others}."
        for slot in plan.slots
    )


def _replies(view: OpenedView) -> str:
    thoughts = ", with their thoughts" if "evaluator" in view.release.thinking_to else ""
    role, cap = view.party.role, f"the plan's {view.reply_bytes:,} bytes"
    held = f"The {role}'s view holds {len(view.replies):,} of the model's replies{thoughts}."
    if view.replies_omitted is None:
        return f"{held} It does not say whether any were left out for want of room in {cap}."
    if view.replies_omitted:
        return f"{held} {view.replies_omitted:,} more did not fit in {cap}, and were left out."
    return f"{held} None was left out."
