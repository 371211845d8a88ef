"""Lays out the page for a verified receipt, and the page for one that failed."""

from collections.abc import Iterable, Mapping, Sequence
from xml.etree.ElementTree import Element

from attestation.checks import Check
from orchestrator.confined.statistics import GRADES
from orchestrator.ledger.cases.descriptions import case_lines
from orchestrator.ledger.entries import moment
from orchestrator.ledger.results import Standing
from orchestrator.plan import summary
from orchestrator.plan.capacity import capacity_bits
from orchestrator.protocol.errors import SIMULATED_NOTICE
from orchestrator.protocol.parties import Arbiter, Recipient
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Receipt
from orchestrator.receipt.report.findings import Findings, fact_lines, how_the_model_ran
from orchestrator.receipt.report.markup import Child, bullets, document, tag
from orchestrator.receipt.scores import BOOKKEEPING, OVERALL, Reading, Score, level_words, percent
from orchestrator.receipt.verification import VerificationFailed, Verified

_NOT_PROOF = (
    "Anyone can edit a web page, so this one proves nothing by itself. "
    "To be sure, run blindeval verify on the receipt."
)


def verified_page(findings: Findings) -> bytes:
    verified, receipt = findings.verified, findings.verified.receipt
    notice = tag("p", SIMULATED_NOTICE) if receipt.simulated else None
    main = tag(
        "main",
        _header(_terms(_particulars(verified))),
        _verdict(findings),
        _scores(findings),
        _section("What was tested, and who had access", _terms(fact_lines(verified), kind="facts")),
        _cases(verified.standing),
        _what_is_learned(receipt.plan),
        _checks(verified.checks, verified.not_shown),
        _what_ran(receipt),
        tag("footer", tag("p", _NOT_PROOF), notice),
    )
    model = receipt.plan.model.program.name or f"{receipt.plan.model.party.name}'s unnamed model"
    title = f"{findings.headline} - {model} - blindeval report"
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
    checks = _checks(failure.checks, "Checking stopped at the first failure.")
    main = tag("main", _header(), verdict, _cases(failure.standing), checks)
    return document("NOT VERIFIED - blindeval report", tag("body", main))


def _header(terms: Child = None) -> Element:
    return tag("header", tag("p", "blindeval report", kind="eyebrow"), terms)


def _section(title: str, *children: Child, **attributes: str) -> Element:
    return tag("section", tag("h2", title), *children, **attributes)


def _particulars(verified: Verified) -> dict[str, str]:
    receipt = verified.receipt
    facts = {
        "Model": receipt.plan.model.program.name or "Not named",
        "Model owner": receipt.plan.model.party.name,
        "Evaluator": receipt.plan.evaluation.party.name,
    }
    if approval := receipt.approvals.get(receipt.plan.evaluation.party.id):
        facts["Approved"] = moment(approval.clock)
    if attempt := verified.attempt_label:
        facts |= {"Benchmark": receipt.plan.benchmark, "Run": attempt}
    if verified.standing:
        facts["Ledger as of"] = moment(verified.standing.as_of)
    return facts


def _terms(facts: Mapping[str, str], **attributes: str) -> Element:
    pairs = (tag("div", tag("dt", name), tag("dd", value)) for name, value in facts.items())
    return tag("dl", *pairs, **attributes)


def _verdict(findings: Findings) -> Element:
    receipt, score = findings.verified.receipt, findings.results.overall
    word, meaning = "Verified. ", ": it is from the agreed enclave."
    if receipt.simulated:
        word = "SIMULATED. "
        meaning = ", but against public test keys. Whoever ran it could have made up this result."
    status = f"The receipt passed all {len(findings.verified.checks)} checks{meaning}"
    has_scores = (score or findings.results.others) and not findings.is_failure
    return tag(
        "section",
        tag("p", tag("b", word), status, kind="status"),
        tag("h1", findings.headline, tag("span", " (simulated)") if receipt.simulated else None),
        _scale(score.grade) if score and score.grade else None,
        tag("p", findings.explanation, kind="lead"),
        bullets(findings.cautions, kind="cautions") if findings.cautions else None,
        tag("p", findings.caveat, kind="muted") if findings.caveat and has_scores else None,
        kind="verdict failed" if findings.is_failure else "verdict",
    )


def _scale(grade: str) -> Element:
    marks = {grade: {"kind": _class_of(grade), "aria_current": "true"}}
    return tag("ol", *(tag("li", each, **marks.get(each, {})) for each in GRADES), kind="scale")


def _class_of(grade: str) -> str:
    return grade.lower().replace(" ", "-")


def _scores(findings: Findings) -> Element | None:
    results, view, receipt = findings.results, findings.view, findings.verified.receipt
    if view is None or not (results.scores or results.others):
        return None
    label = tag("span", "SIMULATED", kind="badge simulated") if receipt.simulated else None
    attempt = findings.verified.attempt_label
    parts: list[Child] = [tag("h2", f"Scores in the {view.party.role}'s view, {attempt} ", label)]
    if results.scores:
        level = level_words(findings.verified.standing)
        parts += [_score_table(results.scores, findings.titles), _legend(results.scores, level)]
    if results.others:
        stock = receipt.plan.evaluation.program.is_stock
        parts.append(tag("h3", "Other figures") if results.scores else None)
        parts.append(_metric_table(results.others, findings.titles, explained=stock))
    return tag("section", *parts)


def _cases(standing: Standing | None) -> Element | None:
    if standing is None or not standing.reaching:
        return None
    told = (case_lines(case, standing.as_of) for case in standing.reaching)
    return _titled_lists("Cases", ((title, lines) for title, *lines in told))


def _what_is_learned(plan: Plan) -> Element:
    intro = (
        "Neither party is sent the other's secret. Even if both programs cheated, the enclave "
        "would release no more than this. Eight bits hold about one letter of text. "
        "The count leaves out what the host can measure of its own machine, such as its load."
    )
    if plan.attestation.simulated:
        intro += " In a simulated run, none of this binds whoever ran the simulator."
    cards = tag("div", *(_card(plan, each) for each in plan.recipients), kind="cards")
    return _section("What each party could learn", tag("p", intro), cards)


def _card(plan: Plan, recipient: Recipient) -> Element:
    things: list[Child] = [*summary.released_to(plan, recipient)]
    title = f"The {summary.role_of(recipient)}"
    if isinstance(recipient, Arbiter):
        title += f", {recipient.name}"
    else:
        released = plan.release.metrics_for(recipient)
        if len(released) > summary.METRICS_NAMED:
            metrics = bullets(summary.describe_metric(each, recipient) for each in released)
            things.append(tag("details", tag("summary", f"all {len(released)} metrics"), metrics))
        other = plan.other_slot(recipient)
        if other.program.shown != "sealed" and not other.program.is_stock:
            shown = f"the {other.party.role}'s program"
            shown += ", redacted" * (other.program.shown == "redacted")
            things.append(f"before the run, and outside this count: {shown}")
    bits = tag("b", f"{capacity_bits(plan, recipient):,}")
    most = tag("p", "at most ", bits, " bits", kind="bits")
    return tag("div", tag("h3", title), most, bullets(things), kind="card")


def _checks(checks: Sequence[Check], note: str) -> Element:
    rows = (
        tag(
            "li",
            tag("span", "Passed" if check.passed else "FAILED", kind="mark"),
            tag("div", tag("b", check.name[:1].upper() + check.name[1:]), tag("p", check.detail)),
            kind="passed" if check.passed else "failed",
        )
        for check in checks
    )
    return _section("Checks", tag("ol", *rows, kind="checks"), tag("p", note, kind="muted"))


def _what_ran(receipt: Receipt) -> Element:
    lists = summary.sections(receipt.plan)
    del lists[summary.WHAT_LEAVES]  # The cards above say that.
    lists["How the model was run"] = how_the_model_ran(receipt.plan)
    if manifest := receipt.manifest:
        lines = [f"The {bundle.words}: {value}" for bundle, value in manifest.commitments.items()]
        lists["Commitments, which identify each secret without revealing it"] = lines
    return _titled_lists("What was agreed", lists.items())


def _titled_lists(heading: str, lists: Iterable[tuple[str, Sequence[str]]]) -> Element:
    parts = (part for title, lines in lists for part in (tag("h3", title), bullets(lines)))
    return _section(heading, *parts, kind="agreed")


def _score_table(scores: Sequence[Score], titles: Mapping[str, str]) -> Element:
    families: dict[str, list[Score]] = {OVERALL: []}
    for score in sorted(scores, key=lambda score: score.group != OVERALL):
        families.setdefault(score.group.rpartition("/")[0], []).append(score)
    charted = any(score.share is not None for score in scores)
    axis = tag("div", *(tag("span", f"{n}%") for n in range(0, 101, 25)), aria_hidden="true")
    head = tag("tr", tag("th"), tag("th", axis, kind="plot"), tag("th"), tag("th"), kind="axis")
    table = tag("table", tag("thead", head) if charted else None, kind="scores")
    for family, members in families.items():
        body = tag("tbody")
        if family:
            heading = tag("th", f"By {titles.get(family, family)}", colspan="4", scope="rowgroup")
            body.append(tag("tr", heading, kind="family"))
        empty = [_title(score, titles) for score in members if score.items == 0]
        body.extend(_score_row(each, _title(each, titles)) for each in members if each.items != 0)
        if empty:
            note = tag("td", f"No prompts: {', '.join(empty)}.", colspan="4", kind="muted")
            body.append(tag("tr", note, kind="empty"))
        table.append(body)
    return table


def _legend(scores: Sequence[Score], level: str) -> Element:
    charted = any(score.share is not None for score in scores)
    notes = ["Each line runs from 0% to 100%."] if charted else []
    if any(score.interval for score in scores):
        notes.append(
            f"The dot is the score. The bar is its {level} interval (Clopper-Pearson), which "
            "allows for the number of prompts, but not for mistakes in marking."
        )
    if any(score.share is not None and not score.interval for score in scores):
        notes.append("A score has an interval only if the view says how many prompts it counts.")
    if any(score.reference is not None and score.share is not None for score in scores):
        notes.append("The upright line is the reference.")
    if charted and any(score.is_withheld for score in scores):
        notes.append(
            "The stock programs withhold a group that is too small, "
            "and any other from which a small one could be worked out."
        )
    return tag("p", " ".join(notes), kind="muted")


def _metric_table(
    readings: Mapping[str, Reading], titles: Mapping[str, str], *, explained: bool
) -> Element:
    """Only a stock program is known to use the usual names in their usual sense."""
    bounds = {name: _bounds_of(name, readings) for name in readings}
    folded = {each.metric.name for parts in bounds.values() for each in parts.values()}
    body, last_family = tag("tbody"), ""
    for name, reading in readings.items():
        if name in folded:
            continue
        family = name.rpartition("/")[0]
        if name in titles and family in titles and family != last_family:
            body.append(tag("tr", tag("th", titles[family], colspan="3"), kind="family"))
            last_family = family
        meaning = titles.get(name) or (BOOKKEEPING.get(name) if explained else None)
        body.append(_metric_row(reading, meaning, bounds[name]))
    return tag("table", body, kind="scores metrics")


def _bounds_of(name: str, readings: Mapping[str, Reading]) -> dict[str, Reading]:
    """A metric's own `lower`, `upper` and `episodes`. It has none unless all can be shown."""
    grid = readings[name].metric.range
    lower, upper, size = (readings.get(f"{name}/{end}") for end in ("lower", "upper", "episodes"))
    if not (grid and lower and upper and lower.metric.range == upper.metric.range == grid):
        return {}
    if len({each.number is None for each in (lower, upper, readings[name])}) > 1:
        return {}
    bounds = {"lower": lower, "upper": upper}
    return bounds | {"episodes": size} if size and size.count is not None else bounds


def _metric_row(reading: Reading, meaning: str | None, bounds: Mapping[str, Reading]) -> Element:
    name, grid = reading.metric.name, reading.metric.range
    detail = name if meaning else summary.grid_words(reading.metric)
    if "episodes" in bounds:
        detail += f", from {bounds['episodes'].count:,} episodes"
    low, high = (bounds[end].number if bounds else None for end in ("lower", "upper"))
    interval = None if low is None or high is None else (low, high)
    plot = None
    if grid and reading.number is not None and (interval or not meaning):
        plot = _plot(reading.number, interval, start=float(grid.min), end=float(grid.max))
    value = "no value" if reading.value is None else _plain(reading.value)
    ends = tag("small", " to ".join(map(_plain, interval))) if interval else None
    return tag(
        "tr",
        tag("th", meaning or name, tag("small", detail), scope="row"),
        tag("td", plot, kind="plot"),
        tag("td", tag("b", value), ends, kind="figure"),
    )


def _plain(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:,.6f}".rstrip("0").removesuffix(".")


def _title(score: Score, titles: Mapping[str, str]) -> str:
    return titles.get(score.group, score.group.rpartition("/")[2]) or "All prompts"


def _score_row(score: Score, title: str) -> Element:
    size = None
    if score.items:
        passed = "" if score.passed is None else f"{score.passed:,} of "
        size = tag("small", f"{passed}{score.items:,} {score.measure if passed else 'prompts'}")
    figure: list[Child] = []
    plot: Child = tag("span", "No score released", kind="muted") if score.is_withheld else None
    if score.share is not None:
        plot = _plot(score.share, score.interval, score.reference)
        figure.append(tag("b", percent(score.share)))
    if score.interval:
        figure.append(tag("small", " to ".join(map(percent, score.interval))))
    badge = score.grade and tag("span", score.grade, kind=f"badge {_class_of(score.grade)}")
    return tag(
        "tr",
        tag("th", title, size, scope="row"),
        tag("td", plot, kind="plot"),
        tag("td", *figure, kind="figure"),
        tag("td", badge, kind="grade"),
        kind="overall" if score.group == OVERALL else "group",
    )


def _plot(
    value: float,
    interval: tuple[float, float] | None,
    reference: float | None = None,
    start: float = 0,
    end: float = 1,
) -> Element:
    """Positions are percentages, so the chart takes any width and its dots stay round."""

    def place(number: float) -> str:
        return f"{(number - start) / (end - start):.2%}"

    def line(left: float, right: float, top: int, bottom: int, kind: str) -> Element:
        return tag("line", x1=place(left), x2=place(right), y1=str(top), y2=str(bottom), kind=kind)

    ticks = (start + (end - start) * step / 4 for step in range(5))
    return tag(
        "svg",
        line(start, end, 14, 14, "track"),
        *(line(tick, tick, 9, 19, "track") for tick in ticks),
        line(*interval, 14, 14, "interval") if interval else None,
        None if reference is None else line(reference, reference, 1, 27, "reference"),
        tag("circle", cx=place(value), cy="14", r="6"),
        width="100%",
        height="28",
        aria_hidden="true",  # the figures beside it say the same
    )
