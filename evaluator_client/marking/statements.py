"""Where a text states its answer: in a box, in a tag, in JSON, or with words that announce it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from evaluator_client.marking import cues

_BOX = re.compile(r"\\(?:boxed|fbox|framebox)\s*(?:\{|(?P<unbraced>[^\s${][^\s$]*))")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_LONGEST_BOX = 2_000
_MOST = 20  # of each kind, counted from the end
# What may stand between the boxes of one answer in several parts.
_BETWEEN_BOXES = re.compile(
    rf"(?:[\s$,;]|\\[][() ,]|\\q?quad|\\text\{{|\}}|{cues.OR}|{cues.AND}|\w(?:_\w)? ?=|maybe)*+"
)
_ENCLOSED = re.compile(
    r"""<(?P<tag>(?:final_?)?answer|solution)>(?P<tagged>[^\0]{0,2000}?)(?:</(?P=tag)>|\Z)
    | <\|begin_of_box\|>(?P<marked>[^\n]{0,500}?)<\|end_of_box\|>
    | \[\[(?P<bracketed>[A-Z])\]\]
    | ["'](?:final[ _]?|correct[ _]?)?(?:answer|choice|label|sentiment|verdict)["']\s*:\s*
      (?P<json>"(?:[^"\\]|\\.){0,2000}"|'[^'\n]*'|\[[^\]]{0,2000}\]|[^,}\n]{1,200})""",
    re.VERBOSE | re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?<!\b[A-Z][a-z])(?<![A-Z]\.[A-Z])[.!?](?:\s|\Z)|[\n\u3002]")
_LAST_CLAUSE = re.compile(r"(?:(?![.,;!?] )[^\n\u3002]){1,120}\Z")


@dataclass(frozen=True, slots=True)
class Statement:
    start: int
    end: int
    body: str
    # The body's end is marked, as in a box or a tag.
    is_enclosed: bool = False
    is_boxed: bool = False
    # "Answer:" may also head a whole worked solution.
    is_label: bool = False
    # "####", "A:" and "I choose" have other uses, so they count only before a lone answer.
    is_soft: bool = False

    @property
    def is_remark(self) -> bool:
        return not self.is_enclosed and bool(cues.REMARK.search(self.body)) and " " in self.body


def statements(text: str) -> Iterator[Statement]:
    """From the last to the first."""
    boxes = list(_boxes(text))
    enclosed = [each for each in _enclosed(text) if not _overlaps(each, boxes)]
    announced = [each for each in _announced(text) if not _overlaps(each, boxes + enclosed)]
    yield from sorted([*boxes, *enclosed, *announced], key=lambda each: -each.start)


def _overlaps(statement: Statement, others: list[Statement]) -> bool:
    end = statement.end if statement.is_enclosed else statement.start + 1
    return any(other.start < end and statement.start <= other.end for other in others)


def _boxes(text: str) -> Iterator[Statement]:
    runs: list[list[Statement]] = []
    done = 0
    for match in list(_BOX.finditer(text))[-_MOST:]:
        body, end = match["unbraced"], match.end()
        if not body and (close := _closing_brace(text, end)):
            body, end = text[end:close].strip(), close + 1
        if body and match.start() >= done:
            if not (runs and _BETWEEN_BOXES.fullmatch(text, done, match.start())):
                runs.append([])
            runs[-1].append(Statement(match.start(), end, body))
            done = end
    return map(_joined, runs)


def _joined(boxes: list[Statement]) -> Statement:
    body = ", ".join(dict.fromkeys(box.body for box in boxes))
    body = _BOX.sub(lambda inner: inner["unbraced"] or "{", body)
    return Statement(boxes[0].start, boxes[-1].end, body, is_enclosed=True, is_boxed=True)


def _closing_brace(text: str, start: int) -> int | None:
    depth = 1
    for brace in _BRACE.finditer(text, start, start + _LONGEST_BOX):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return brace.start()
    return None


def _enclosed(text: str) -> Iterator[Statement]:
    for match in list(_ENCLOSED.finditer(text))[-_MOST:]:
        body = match["tagged"] or match["marked"] or match["bracketed"] or match["json"] or ""
        if match["json"]:
            body = _from_json(body)
        if body.strip() and not cues.STATES.search(body):
            yield Statement(*match.span(), body.strip(), is_enclosed=True)


def _from_json(value: str) -> str:
    if value[0] not in '"[':
        return value.strip("'")
    try:
        loaded = json.loads(value.replace("\\f", "\\\\f") if "\\\\" not in value else value)
    except (ValueError, RecursionError):
        return value.strip('"')
    return ", ".join(map(str, loaded)) if isinstance(loaded, list) else str(loaded)


def _announced(text: str) -> Iterator[Statement]:
    for match in list(cues.STATES.finditer(text))[-_MOST:]:
        if cues.DISOWNED.search(text[max(0, match.start() - 40) : match.start()].split("\n")[-1]):
            continue
        if "would" in match[0] and cues.SUPPOSES.search(text[: match.start()][-200:]):
            continue
        with_owner = text[max(0, match.start() - 15) : match.end()]
        if " was" in match[0] and cues.TENTATIVE.search(with_owner):  # "My first answer was"
            continue
        rest = text[match.end() : match.end() + _LONGEST_BOX]
        start = match.end() + len(rest) - len(rest.lstrip(" \n:"))
        stop = _SENTENCE_END.search(text, start, start + _LONGEST_BOX)
        if stop and stop[0].startswith("?"):  # "The answer is 5?" only asks.
            continue
        body = text[start : stop.start() if stop else start + _LONGEST_BOX].strip()
        is_label = bool(match["label"]) or "\n" in text[match.end() : start]
        yield Statement(start, start, body, is_label=is_label, is_soft=bool(match["soft"]))
    for match in list(cues.STATED.finditer(text))[-_MOST:]:
        before = _LAST_CLAUSE.search(text, max(0, match.start() - 120), match.start())
        if before and not re.search(r"(?i)\b(?:that|this|it|which|here|what|if)\b", before[0]):
            yield Statement(before.start(), match.end(), before[0].strip(" ."), is_enclosed=True)
