"""Lays out the page for a verified receipt, and the page for one that failed."""

from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element

from attestation.checks import Check
from orchestrator.confined.statistics import GRADES
from orchestrator.ledger.standing import Standing
from orchestrator.ledger.wording import case_lines, moment
from orchestrator.plan import summary as plan_summary
from orchestrator.plan.capacity import arbiter_capacity_bits, capacity_bits
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import SIMULATED_NOTICE, Receipt
from orchestrator.receipt.report.attempts import attempt_label, level_words
from orchestrator.receipt.report.chart import legend, metric_table, score_table
from orchestrator.receipt.report.facts import fact_lines, model_title, transcript_words
from orchestrator.receipt.report.findings import Findings, how_the_model_ran
from orchestrator.receipt.report.markup import Child, bullets, document, tag
from orchestrator.receipt.verification import VerificationFailed, Verified

_ALWAYS = ("How the run ended", "Roughly how long it took")
_NOT_PROOF = (
    "Anyone can edit a web page, so this one proves nothing by itself. "
    "To be sure, run blindeval verify on the receipt."
)


def verified_page(findings: Findings) -> bytes:
    receipt = findings.verified.receipt
    main = tag(
        "main",
        _heading(findings.verified),
        _verdict(findings),
        _scores(findings),
        _facts(findings.verified),
        _cases(findings.verified.standing),
        _what_is_learned(receipt.plan),
        _checks(findings.verified.checks, tag("p", findings.verified.not_shown, kind="muted")),
        _what_ran(receipt),
        tag(
            "footer",
            tag("p", _NOT_PROOF),
            tag("p", SIMULATED_NOTICE) if receipt.simulated else None,
        ),
    )
    title = f"{findings.headline} - {model_title(receipt.plan)} - blindeval report"
    if not receipt.simulated:
        return document(title, tag("body", main))
    banner = tag("div", SIMULATED_NOTICE, kind="banner", role="note")
    return document(f"SIMULATED - {title}", tag("body", banner, main, kind="simulated"))


def failure_page(failure: VerificationFailed) -> bytes:
    """Shows no name, outcome or score: nothing in a receipt that failed can be believed."""
    verdict = tag(
        "section",
        tag("h1", "NOT VERIFIED"),
        tag("p", "Do not rely on this receipt, or on any score that came with it.", kind="lead"),
        tag("p", f"Cause: {failure.message} [{failure.reason}]. {failure.advice}"),
        kind="verdict failed",
    )
    stopped = tag("p", "Checking stopped at the first failure.", kind="muted")
    heading = tag("header", tag("p", "blindeval report", kind="eyebrow"))
    main = tag("main", heading, verdict, _cases(failure.standing), _checks(failure.checks, stopped))
    return document("NOT VERIFIED - blindeval report", tag("body", main))


def _heading(verified: Verified) -> Element:
    receipt = verified.receipt
    facts = {
        "Model": receipt.plan.model.program.name or "Not named",
        "Model owner": receipt.plan.party(Role.OWNER).name,
        "Evaluator": receipt.plan.party(Role.EVALUATOR).name,
    }
    if approval := receipt.approvals.get(Role.EVALUATOR):
        facts["Approved"] = moment(approval.clock)
    if attempt := attempt_label(verified):
        facts |= {"Benchmark": receipt.plan.benchmark, "Run": attempt}
    if verified.standing:
        facts["Ledger as of"] = moment(verified.standing.as_of)
    return tag("header", tag("p", "blindeval report", kind="eyebrow"), _terms(facts))


def _terms(facts: Mapping[str, str], **attributes: str) -> Element:
    pairs = (tag("div", tag("dt", name), tag("dd", value)) for name, value in facts.items())
    return tag("dl", *pairs, **attributes)


def _facts(verified: Verified) -> Element:
    terms = _terms(fact_lines(verified), kind="facts")
    return tag("section", tag("h2", "What was tested, and who had access"), terms)


def _verdict(findings: Findings) -> Element:
    receipt, score = findings.verified.receipt, findings.results.overall
    passed = f"The receipt passed all {len(findings.verified.checks)} checks"
    if receipt.simulated:
        status = tag("p", tag("b", "SIMULATED. "), f"{passed}, but against public test keys. ")
        status.append(tag("span", "Whoever ran it could have made up this result."))
    else:
        status = tag("p", tag("b", "Verified. "), f"{passed}: it is from the agreed enclave.")
    status.set("class", "status")
    is_failure = receipt.outcome is not Outcome.COMPLETED or findings.results.why_no_score
    has_scores = (score or findings.results.others) and not is_failure
    scale = None
    if score and score.grade:
        steps = (
            tag("li", each, kind=each.lower().replace(" ", "-"), aria_current="true")
            if each == score.grade
            else tag("li", each)
            for each in GRADES
        )
        scale = tag("ol", *steps, kind="scale")
    return tag(
        "section",
        status,
        tag("h1", findings.headline, tag("span", " (simulated)") if receipt.simulated else None),
        scale,
        tag("p", findings.explanation, kind="lead"),
        bullets(findings.cautions, kind="cautions") if findings.cautions else None,
        tag("p", findings.caveat, kind="muted") if findings.caveat and has_scores else None,
        kind="verdict failed" if is_failure else "verdict",
    )


def _scores(findings: Findings) -> Element | None:
    results, view, receipt = findings.results, findings.view, findings.verified.receipt
    if view is None or not (results.scores or results.others):
        return None
    label = tag("span", "SIMULATED", kind="badge simulated") if receipt.simulated else None
    attempt = attempt_label(findings.verified)
    parts: list[Child] = [tag("h2", f"Scores in the {view.role}'s view, {attempt} ", label)]
    if results.scores:
        level = level_words(findings.verified.attempts)
        parts += [score_table(results.scores, findings.titles), legend(results.scores, level)]
    if results.others:
        stock = receipt.plan.evaluation.program.is_stock
        parts.append(tag("h3", "Other figures") if results.scores else None)
        parts.append(metric_table(results.others, findings.titles, explained=stock))
    return tag("section", *parts)


def _cases(standing: Standing | None) -> Element | None:
    if standing is None or not standing.reaching:
        return None
    told = (case_lines(case, standing.as_of) for case in standing.reaching)
    parts = (part for title, *lines in told for part in (tag("h3", title), bullets(lines)))
    return tag("section", tag("h2", "Cases"), *parts, kind="agreed")


def _what_is_learned(plan: Plan) -> Element:
    intro = (
        "Neither party is sent the other's secret. Even if both programs cheated, the enclave "
        "would release no more than this. Eight bits hold about one letter of text. "
        "The count leaves out what the host can measure of its own machine, such as its load."
    )
    if plan.attestation.simulated:
        intro += " In a simulated run, none of this binds whoever ran the simulator."
    parties = (_party_card(plan, role) for role in Role)
    cards = tag("div", *parties, _arbiter_card(plan), kind="cards")
    return tag("section", tag("h2", "What each party could learn"), tag("p", intro), cards)


def _party_card(plan: Plan, role: Role) -> Element:
    metrics = plan.release.metrics_for(role)
    things: list[Child] = [*_ALWAYS]
    named = [f"{metric.name} ({plan_summary.grid_words(metric)})" for metric in metrics]
    if len(named) > plan_summary.METRICS_NAMED:
        things.append(tag("details", tag("summary", f"{len(named)} metrics"), bullets(named)))
    else:
        things += named
    if steps := plan.release.progress_steps_for(role):
        things.append(f"Progress, in {steps} steps")
    if cap := plan.release.responses_bytes_for(role):
        thoughts = " and thoughts" if "evaluator" in plan.release.thinking_to else ""
        things.append(f"Up to {cap:,} bytes of the model's replies{thoughts}")
    if plan.program(role.other).shown != "sealed" and not plan.program(role.other).is_stock:
        things.append(f"Before the run, and outside this count: the {role.other}'s program")
        if plan.program(role.other).shown == "redacted":
            things[-1] = f"{things[-1]}, redacted"
    return _card(f"The {role}", capacity_bits(plan, role), things)


def _arbiter_card(plan: Plan) -> Element | None:
    if plan.arbiter is None:
        return None
    things = list(_ALWAYS)
    if plan.alerts.transcript_bytes:
        things.append(f"Both parties' secrets, in {transcript_words(plan)}")
    return _card(f"The arbiter, {plan.arbiter.name}", arbiter_capacity_bits(plan), things)


def _card(title: str, bits: float, things: Sequence[Child]) -> Element:
    most = tag("p", "at most ", tag("b", f"{bits:,}"), " bits", kind="bits")
    return tag("div", tag("h3", title), most, bullets(things), kind="card")


def _checks(checks: Sequence[Check], note: Element) -> Element:
    rows = (
        tag(
            "li",
            tag("span", "Passed" if check.passed else "FAILED", kind="mark"),
            tag("div", tag("b", check.name[:1].upper() + check.name[1:]), tag("p", check.detail)),
            kind="passed" if check.passed else "failed",
        )
        for check in checks
    )
    return tag("section", tag("h2", "Checks"), tag("ol", *rows, kind="checks"), note)


def _what_ran(receipt: Receipt) -> Element:
    agreed = plan_summary.sections(receipt.plan).items()
    sections = [each for each in agreed if not each[0].startswith("What leaves")]  # shown above
    sections.append(("How the model was run", how_the_model_ran(receipt.plan)))
    commitments = receipt.manifest.commitments if receipt.manifest else {}
    if commitments:
        lines = [f"The {bundle.words}: {value}" for bundle, value in commitments.items()]
        sections.append(("Commitments, which identify each secret without revealing it", lines))
    parts = (part for title, lines in sections for part in (tag("h3", title), bullets(lines)))
    return tag("section", tag("h2", "What was agreed"), *parts, kind="agreed")
