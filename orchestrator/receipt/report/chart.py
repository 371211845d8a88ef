"""Scores as a table with a chart in it, and the other metrics as a plain one."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from xml.etree.ElementTree import Element

from orchestrator.plan.summary import grid_words
from orchestrator.receipt.report.estimates import Estimate, estimate_of
from orchestrator.receipt.report.markup import Child, tag
from orchestrator.receipt.report.scores import BOOKKEEPING, OVERALL, Reading, Score, percent


def score_table(scores: Sequence[Score], titles: Mapping[str, str]) -> Element:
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


def legend(scores: Sequence[Score], level: str) -> Element:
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


def metric_table(
    readings: Mapping[str, Reading], titles: Mapping[str, str], *, explained: bool
) -> Element:
    """Only a stock program is known to use the usual names in their usual sense."""
    estimates = {name: found for name in readings if (found := estimate_of(name, readings))}
    folded = {name for each in estimates.values() for name in each.parts}
    body, last_family = tag("tbody"), ""
    for name, reading in readings.items():
        if name in folded:
            continue
        family = name.rpartition("/")[0]
        if name in titles and family in titles and family != last_family:
            body.append(tag("tr", tag("th", titles[family], colspan="3"), kind="family"))
            last_family = family
        meaning = titles.get(name) or (BOOKKEEPING.get(name) if explained else None)
        body.append(_metric_row(reading, meaning, estimates.get(name)))
    return tag("table", body, kind="scores metrics")


def _metric_row(reading: Reading, meaning: str | None, estimate: Estimate | None) -> Element:
    name, interval = reading.metric.name, estimate.interval if estimate else None
    detail = name if meaning else grid_words(reading.metric)
    if estimate and estimate.episodes is not None:
        detail += f", from {estimate.episodes:,} episodes"
    value = "no value" if reading.value is None else _plain(reading.value)
    bounds = tag("small", " to ".join(map(_plain, interval))) if interval else None
    return tag(
        "tr",
        tag("th", meaning or name, tag("small", detail), scope="row"),
        tag("td", _position(reading, interval) if interval or not meaning else None, kind="plot"),
        tag("td", tag("b", value), bounds, kind="figure"),
    )


def grade_badge(grade: str) -> Element:
    return tag("span", grade, kind=f"badge {grade.lower().replace(' ', '-')}")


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
    return tag(
        "tr",
        tag("th", title, size, scope="row"),
        tag("td", plot, kind="plot"),
        tag("td", *figure, kind="figure"),
        tag("td", grade_badge(score.grade) if score.grade else None, kind="grade"),
        kind="overall" if score.group == OVERALL else "group",
    )


def _position(reading: Reading, interval: tuple[float, float] | None) -> Element | None:
    grid = reading.metric.range
    if grid is None or reading.number is None:
        return None
    low, high = float(Fraction(grid.min)), float(Fraction(grid.max))
    value, start, end = (
        (each - low) / (high - low) for each in (reading.number, *(interval or (0, 0)))
    )
    return _plot(value, (start, end) if interval else None, None)


def _plot(value: float, interval: tuple[float, float] | None, reference: float | None) -> Element:
    """Positions are percentages, so the chart takes any width and its dots stay round."""

    def line(start: float, end: float, top: int, bottom: int, kind: str) -> Element:
        x1, x2 = f"{start:.2%}", f"{end:.2%}"
        return tag("line", x1=x1, x2=x2, y1=str(top), y2=str(bottom), kind=kind)

    return tag(
        "svg",
        line(0, 1, 14, 14, "track"),
        *(line(step / 4, step / 4, 9, 19, "track") for step in range(5)),
        line(*interval, 14, 14, "interval") if interval else None,
        None if reference is None else line(reference, reference, 1, 27, "reference"),
        tag("circle", cx=f"{value:.2%}", cy="14", r="6"),
        width="100%",
        height="28",
        aria_hidden="true",  # the figures beside it say the same
    )
