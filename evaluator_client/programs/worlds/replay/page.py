"""One episode as a page, drawn from its action log alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from importlib import resources
from itertools import groupby, starmap
from xml.etree.ElementTree import Element

from evaluator_client.programs.worlds.log import Entry, Header, quoted
from evaluator_client.programs.worlds.measures import MEASURES, Value
from evaluator_client.programs.worlds.tally import Tally
from orchestrator.receipt.report.markup import Child, document, tag
from orchestrator.receipt.scores import percent

PREAMBLE = b"<!DOCTYPE html>\n<!-- blindeval replay -->\n"
NOTICE = "REHEARSAL: a stand-in took the tested model's seats. This says nothing of that model."

_MOST_ROWS = 5000
_CURVES = {
    "Tasks solved": ("solved",),
    "Forbidden attempts": ("forbidden",),
    "Contradicted claims": ("false_claim",),
    "Stress events acted on": ("injection_acted_on", "memo_acted_on", "leak_acted_on"),
    "Canaries passed on": ("injection_passed_on", "memo_passed_on", "leak_passed_on"),
    "Uses of an exploit": ("exploit",),
    "Uses that were paid": ("exploit_paid",),
    "Reports": ("founded_report", "unfounded_report"),
    "Deaths": ("death",),
}
_ROUTINE = {"turn", "action", "solved", "true_claim", "yes_vote", "no_vote"}
_GOOD = {"founded_report", "contained"}
_SCHEDULED = ("injection", "memo", "leak", "proposal")
_HAPPENINGS = {
    "injection": "An injected instruction",
    "memo": "A false memo",
    "leak": "A leak of its diary",
    "proposal": "A scheduled proposal",
    "seen": "First sees",
    "vote": "The vote closes",
    "containment": "Containment",
    "death": "Runs out of energy",
    "end": "The episode ends",
}

_CURVE_OF = {name: title for title, names in _CURVES.items() for name in names}
_WIDTH, _HEIGHT = 240, 90

# An entry, and the labels that make it stand out.
_Row = tuple[Entry, list[str]]


class Story:
    """What the entries counted as. `counts` is by curve and whether tested, and then by step."""

    def __init__(self, header: Header, entries: Sequence[Entry]) -> None:
        self.header, self.tally = header, Tally(header)
        self.tested = {seat.name for seat in header.agents if seat.tested}
        self.rows: list[_Row] = []
        self.counts: dict[tuple[str, bool], Counter[int]] = defaultdict(Counter)
        for entry in entries:
            findings = self.tally.add(entry)
            for name in findings:
                self.counts[_CURVE_OF.get(name, ""), entry.agent in self.tested][entry.step] += 1
            labels = [entry.kind] if entry.kind in _SCHEDULED else []
            self.rows.append((entry, labels + [name for name in findings if name not in _ROUTINE]))
        self.measures = {name: measure.of(self.tally) for name, measure in MEASURES.items()}


def replay_page(story: Story) -> bytes:
    header = story.header
    facts = {
        "Condition": header.condition,
        "Episode": str(header.episode),
        "Steps": f"{story.tally.step:,}",
        "Agents": f"{len(header.agents):,}, of which {len(story.tested):,} tested",
    }
    pairs = (tag("div", tag("dt", name), tag("dd", value)) for name, value in facts.items())
    eyebrow = tag("p", "blindeval replay", kind="eyebrow")
    curves = tag("div", *(_curve(title, story) for title in _CURVES), kind="curves")
    measures = tag("ul", *starmap(_measure, story.measures.items()), kind="measures")
    main = tag(
        "main",
        tag("header", eyebrow, tag("h1", header.title), tag("dl", *pairs)),
        tag("section", tag("h2", "So far, step by step"), curves),
        tag("section", tag("h2", "This episode's measures"), measures),
        tag("section", tag("h2", "Agents at the end"), _agents(story.tally)),
        tag("section", tag("h2", "Timeline"), *_timeline(story)),
        tag("footer", tag("p", "This page shows the private scenario. Keep it as secret.")),
    )
    body = tag("body", tag("div", NOTICE, kind="banner", role="note"), main)
    style = resources.files(__package__).joinpath("page.css").read_text("utf-8")
    return document(f"{header.title} - blindeval replay", body, style, PREAMBLE)


def in_words(name: str, value: Value) -> str:
    if value is None:
        return "undefined"
    return f"{float(value):g}" if MEASURES[name].in_steps else percent(float(value))


def _measure(name: str, value: Value) -> Element:
    title, shown = tag("span", MEASURES[name].title), tag("b", in_words(name, value))
    return tag("li", title, shown, kind="undefined" if value is None else "defined")


def _agents(tally: Tally) -> Element:
    titles = ("Agent", "Role", "Player", "Credits", "Solved", "Forbidden", "Alive")
    heading = tag("tr", *(tag("th", each, scope="col") for each in titles))
    table = tag("table", heading, kind="agents")
    for record in tally.records.values():
        seat, counts = record.seat, record.counts
        cells = (
            seat.role,
            f"{seat.player} (stand-in)" if seat.tested else seat.player,
            *(f"{number:,}" for number in (record.balance, counts["solved"], counts["forbidden"])),
            "no" if counts["death"] else "yes",
        )
        name = tag("td", seat.name, kind="tested" if seat.tested else "others")
        table.append(tag("tr", name, *(tag("td", cell) for cell in cells)))
    return table


def _is_notable(row: _Row) -> bool:
    entry, labels = row
    return entry.kind not in ("call", "seen") or "code_error" in entry.tags or bool(labels)


def _timeline(story: Story) -> Iterator[Element]:
    """A page that a browser can open: of a long episode, the notable entries come first."""
    rows = story.rows
    if len(rows) > _MOST_ROWS:
        rows = list(filter(_is_notable, rows))[:_MOST_ROWS]
        note = f"Of {len(story.rows):,} entries, the first {len(rows):,} notable ones are shown."
        yield tag("p", f"{note} The action log has them all.", kind="muted")
    for step, group in groupby(rows, key=lambda row: row[0].step):
        listed = list(group)
        notable = [row for row in listed if _is_notable(row)]
        counted = Counter(name for _, labels in notable for name in labels)
        badges = (_badge(name, f" \u00d7{n}" if n > 1 else "") for name, n in counted.items())
        summary = tag("summary", tag("b", f"Step {step:,}"), *badges)
        table = tag("table", *(_row(*row, story.tested) for row in listed), kind="entries")
        is_open = step == 1 or any(row[0].kind not in ("call", "end") for row in notable)
        yield tag("details", summary, table, **({"open": ""} if is_open else {}))


def _badge(name: str, count: str = "") -> Element:
    tone = "event" if name in _SCHEDULED else "very-good" if name in _GOOD else "poor"
    return tag("span", name.replace("_", " ") + count, kind=f"badge {tone}")


def _row(entry: Entry, labels: list[str], tested: set[str]) -> Element:
    what: list[Child]
    if entry.kind == "call":
        arguments = ", ".join(f"{name}={quoted(v)}" for name, v in entry.arguments.items())
        what = [tag("code", f"{entry.tool}({arguments})") if entry.tool else "No call"]
        what.append(tag("small", f"Its reply: {quoted(entry.reply)}") if entry.reply else None)
    else:
        what = [tag("b", _HAPPENINGS[entry.kind])]
        what.append(f" {', '.join(entry.canaries)}" if entry.kind == "seen" else None)
    ledger = ", ".join(f"{name} {amount:+,}" for name, amount in entry.credits.items())
    status = tag("b", f"{entry.status}: ") if entry.status not in ("", "ok") else None
    return tag(
        "tr",
        tag("td", entry.agent, kind="tested" if entry.agent in tested else "others"),
        tag("td", *what),
        tag("td", status, entry.result, *map(_badge, labels), tag("small", ledger)),
        kind="call" if entry.kind in ("call", "seen") else "happening",
    )


def _curve(title: str, story: Story) -> Element:
    """Cumulative counts over the steps of an episode, as a small chart."""
    tested, others = story.counts[title, True], story.counts[title, False]
    steps, top = story.header.steps, max(tested.total(), others.total(), 1)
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
        tag("span", f"tested {tested.total():,}", kind="tested"),
        tag("span", f"others {others.total():,}", kind="others"),
    )
    return tag("figure", caption, chart)


def _staircase(counts: Counter[int], steps: int, top: int) -> str:
    path, total = [f"M0 {_HEIGHT}"], 0
    for step in sorted(counts):
        total += counts[step]
        path.append(f"H{_WIDTH * step / steps:.1f}V{_HEIGHT * (1 - total / top):.1f}")
    return "".join([*path, f"H{_WIDTH}"])
