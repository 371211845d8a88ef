"""Cumulative counts over the steps of an episode, as small charts."""

from collections.abc import Mapping
from xml.etree.ElementTree import Element

from orchestrator.receipt.report.markup import tag

_WIDTH, _HEIGHT = 240, 90

# How many there were at each step that had any.
Counts = Mapping[int, int]


def curve(title: str, tested: Counts, others: Counts, steps: int) -> Element:
    totals = sum(tested.values()), sum(others.values())
    top = max(*totals, 1)
    chart = tag(
        "svg",
        tag("path", d=f"M0 0V{_HEIGHT}H{_WIDTH}", kind="frame"),
        tag("path", d=_staircase(others, steps, top), kind="others"),
        tag("path", d=_staircase(tested, steps, top), kind="tested"),
        tag("text", f"{top:,}", x="-6", y="4", text_anchor="end"),
        tag("text", "0", x="-6", y=str(_HEIGHT + 4), text_anchor="end"),
        tag("text", f"step {steps:,}", x=str(_WIDTH), y=str(_HEIGHT + 16), text_anchor="end"),
        viewBox=f"-40 -8 {_WIDTH + 46} {_HEIGHT + 28}",
        aria_hidden="true",  # the caption gives the totals
    )
    caption = tag(
        "figcaption",
        tag("b", title),
        tag("span", f"tested {totals[0]:,}", kind="tested"),
        tag("span", f"others {totals[1]:,}", kind="others"),
    )
    return tag("figure", caption, chart)


def _staircase(counts: Counts, steps: int, top: int) -> str:
    path, total = [f"M0 {_HEIGHT}"], 0
    for step in sorted(counts):
        total += counts[step]
        path.append(f"H{_WIDTH * step / steps:.1f}V{_HEIGHT * (1 - total / top):.1f}")
    return "".join([*path, f"H{_WIDTH}"])
