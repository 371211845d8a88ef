"""Finds what a reply concludes. No rule here looks at whether a value is the right one.

1. What follows the reply's own part, such as an invented next question, is dropped.
2. The last stated answer is the conclusion, unless the reply takes it back.
3. Without one, it is the closing sentence, or an answer that the reply opens with.
4. A reply that was cut short has no closing sentence.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from evaluator_client.marking import cues
from evaluator_client.marking.clauses import Clause, Force, Reader, Values, read_clauses
from evaluator_client.marking.words import plain_characters

# Answers stand at either end of a text, so a huge one costs no more than these lengths.
_LONGEST_REPLY, _LONGEST_WORKING, _LONGEST_STATEMENT = 100_000, 8_000, 2_000
_SHORT_LINE = 40
_MOST_STRESSED, _MOST_AFTERWORDS = 100, 4
_SPACES = re.compile(r"[ \t]{2,}|\t")
_BLANK_LINES = re.compile(r"\n\s*\n")
_STRESSED = re.compile(r"\*\*([^*\n]{1,80})\*\*")
_MARKUP = re.compile(r"(?<![\w)])\*+(?=\S)|(?<=\S)\*+(?![\w(])|\*\*(?!\d)|__|`+|<<[^<>\n]{1,99}>>")
_HTML = re.compile(r"</?(?:b|i|u|em|strong|p|br|code)>|[\0\r]")
_NUMBERING = re.compile(r"^[ #]*(?:Step \d+[.:]?|\d{1,2}[.)](?= +\S))", re.MULTILINE)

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


def conclusion(reply: str, reader: Reader, is_cut: bool) -> Values | None:
    """One value, or several if it lists guesses. () if it declines, and None if none is found."""
    part = _Part(*_own_part(reply, reader.question, is_cut), reader)
    found = list(statements(part.text))
    while part.is_cut and found and _is_cut_repetition(found[0], found[1:], part.text):
        del found[0]
    for statement in found:
        if (values := part.stated(statement)) is not None:
            return part.after(statement.end).unless_taken_back(values)
    # Working that comes before "the answer is" is not the answer, even if none follows.
    if any(each.body and not (each.is_soft or cues.REMARK.search(each.body)) for each in found):
        return ()
    return part.unstated()


def concluding_words(reply: str, question: str, is_cut: bool) -> str | None:
    """The last stated answer as it is written, or else all of a reply that came to its end."""
    text, is_cut, _ = _own_part(reply, question, is_cut)
    for statement in statements(text):
        if statement.body and not statement.is_remark:
            return None if cues.RETRACTS.search(text[statement.end :]) else statement.body
    return None if is_cut else text


def _own_part(reply: str, question: str, is_cut: bool) -> tuple[str, bool, frozenset[str]]:
    """Without an echo of the prompt before it, a next question after it, or its markup."""
    if "\n" in question or "?" in question:
        reply = reply.strip().removeprefix(question.strip())
    # A wide comma separates clauses, never the digits of one number.
    reply = plain_characters(_ends(reply, _LONGEST_REPLY).replace("\uff0c", ", "))
    reply = _BLANK_LINES.sub("\n\n", _SPACES.sub(" ", _HTML.sub("", reply))).strip()
    if (end := min(_next_questions(reply), default=None)) is not None:
        reply, is_cut = reply[:end].strip(), False
    stressed = {each.strip(" .") for each in _STRESSED.findall(reply) if ":" not in each} - {""}
    text = cues.GREETING.sub("", _MARKUP.sub("", reply).strip()) or reply
    return text, is_cut, frozenset(sorted(stressed, key=len)[:_MOST_STRESSED])


def _next_questions(reply: str) -> Iterator[int]:
    for match in islice(cues.NEXT_QUESTION.finditer(reply), 3):
        before = reply[: match.start()].strip()
        if not cues.INTRODUCTION.fullmatch(before) or any(s.body for s in statements(before)):
            yield match.start()
    # A model may also ask itself a question while it works, but not once it has answered.
    if question := cues.UNLABELLED_QUESTION.search(reply):
        before = reply[: question.start()].strip()
        is_short = len(before) < _SHORT_LINE and not re.search("[\n=]", before)
        if (is_short and not cues.INTRODUCTION.fullmatch(before)) or any(statements(before)):
            yield question.start()


def _ends(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 4]}\n{text[-most * 3 // 4 :]}"


def _is_cut_repetition(last: Statement, earlier: list[Statement], text: str) -> bool:
    previous = next((each.body for each in earlier if not text.endswith(each.body)), None)
    begun = (last.body, last.body.rpartition("\\boxed{")[2])
    return text.endswith(last.body) and previous is not None and previous.startswith(begun)


@dataclass(frozen=True, slots=True)
class _Part:
    """A stretch of a reply. `stressed` is what the whole reply has in bold."""

    text: str
    is_cut: bool
    stressed: frozenset[str]
    reader: Reader

    def before(self, index: int) -> "_Part":
        return replace(self, text=self.text[:index])

    def after(self, index: int) -> "_Part":
        return replace(self, text=self.text[index:])

    def last(self, cue: re.Pattern[str]) -> re.Match[str] | None:
        return max(cue.finditer(self.text), key=lambda match: match.start(), default=None)

    def clauses(self) -> list[Clause]:
        text = _ends(self.text, _LONGEST_WORKING)
        if (self.is_cut and text.startswith("1")) or len(_NUMBERING.findall(text)) > 1:
            text = _NUMBERING.sub("", text)
        return read_clauses(text, self.reader, self.stressed, is_stated=False)

    def stated(self, statement: Statement) -> Values | None:
        """None if the statement turns out to give no answer, so that an earlier one may."""
        reader, rest = self.reader, self.after(statement.start)
        if statement.is_boxed and (values := reader.boxed(statement.body)):
            return values
        body = statement.body if statement.is_enclosed else rest.text[:_LONGEST_STATEMENT]
        clauses = read_clauses(body, reader, self.stressed, is_stated=True)
        first = [clause for clause in clauses if clause.sentence == 0]
        if not first or first[0].has(cues.REMARK) or first[0].text.endswith("?"):
            return () if statement.is_enclosed else None
        is_unfinished = self.is_cut and not statement.is_enclosed and first[-1] is clauses[-1]
        named = next((clause for clause in first if clause.values is not None), None)
        if statement.is_soft and not (named and named.force is Force.ALONE):
            return None
        if named and named.force >= Force.OPENS:
            return () if is_unfinished and named.has(cues.DANGLES) else named.values
        # The value of a stated answer in which nothing was spotted.
        other = ("something else",) if reader.is_open else ()
        if statement.is_label or not (named or statement.is_enclosed or reader.is_open):
            return (other or None) if (later := rest.unstated()) is None else later
        if is_unfinished and reader.shows_working:
            return ()
        named = next((clause for clause in reversed(first) if clause.concludes), named)
        return named.values if named else other

    def unless_taken_back(self, values: Values) -> Values:
        """What is left of an answer that came before this part."""
        if match := self.last(cues.RETRACTS):
            return self.after(match.end()).unstated() or ()
        if not (match := self.last(cues.DOUBTS)):
            return values
        later = self.after(match.end())
        if cues.CONFIRMS.search(later.text) and not any(each.concludes for each in later.clauses()):
            return values
        return later.unstated() or values

    def unstated(self) -> Values | None:
        if match := self.last(cues.RETRACTS) or self.last(cues.DOUBTS):
            before = replace(self.before(match.start()), is_cut=False)
            if values := _choose(before.clauses(), self.reader):
                is_aside = self.is_cut and self.reader.shows_working
                return self.after(match.start()).unless_taken_back(() if is_aside else values)
        for match in islice(cues.AFTERWORD.finditer(self.text, 1), _MOST_AFTERWORDS):
            clauses = self.before(match.start()).clauses()
            if clauses and self._ends_with(clauses[-1], match):
                return _choose(clauses, self.reader)
        if match := cues.EXPLANATION.search(self.text, 1):
            clauses = self.before(match.start()).clauses()
            is_first = clauses and not clauses[-1].sentence and not cues.PREAMBLE.search(self.text)
            if is_first and (values := _choose(clauses, self.reader)):
                return values
        # A paragraph may end in a conclusion, with the cut falling in a later remark.
        head, _, remark = self.text.rpartition("\n\n")
        if self.is_cut and head and not ("=" in remark or cues.WORK_GOES_ON.search(remark)):
            for last in self.before(len(head)).clauses()[-1:]:
                if last.values and last.concludes and (last.is_stressed or last.relevance):
                    return last.values
        return _choose(self.clauses(), self.reader, self.is_cut)

    def _ends_with(self, last: Clause, afterword: re.Match[str]) -> bool:
        """Whether the reply answers before a check or a courtesy, and not again after it."""
        if not last.values or last.has(cues.PREAMBLE):
            return False
        later = self.after(afterword.end()).clauses()
        again = [each for each in later if each.concludes and each.opens_sentence]
        if last.concludes:
            return all(each.is_result or each.relevance < max(last.relevance, 1) for each in again)
        return bool(afterword["courtesy"]) or not (again or self.is_cut)


def _choose(clauses: list[Clause], reader: Reader, is_cut: bool = False) -> Values | None:
    named = [clause for clause in clauses if clause.values is not None]
    if any(clause.force >= Force.POINTED for clause in named):
        named = _without_guesses(named)
    if not named:
        return None
    if is_cut:
        return _opening(named[0], clauses, reader)
    while reader.shows_working and len(named) > 1 and _is_a_remark(named[-1], named[-2], reader):
        named.pop()
    first, last = named[0], named[-1]
    is_apart = last.opens_sentence or (last.sentence and last.force is Force.ALONE)
    closes = last.concludes and is_apart and last.force >= Force.POINTED and not last.is_weak
    if first.sentence == 0 and first.force >= Force.OPENS and not closes:
        return _with_neighbours(first, clauses)
    if last is clauses[-1] and last.force is Force.ALONE and not last.is_weak:
        return _with_neighbours(last, clauses)
    if not last.values or (not first.values and last.force <= Force.MENTIONED):
        return ()
    if reader.shows_working:
        return _end_of_working(named, reader).values
    if concluding := [clause for clause in named if clause.concludes and not clause.is_weak]:
        return concluding[-1].values
    return _most_relevant(named) if reader.is_open else _all_of_the_firmest(named)


def _without_guesses(named: list[Clause]) -> list[Clause]:
    """An unknown name still counts as the subject of the clause that best fits the question."""
    best = max(clause.relevance for clause in named if clause.force > Force.GUESSED)
    return [
        clause
        for clause in named
        if clause.force > Force.GUESSED
        or (clause.values and clause.text.startswith("@ ") and clause.relevance > best)
    ]


def _end_of_working(named: list[Clause], reader: Reader) -> Clause:
    last = named[-1]
    if last.concludes or last.is_result:
        return last
    stressed = [clause for clause in named if clause.is_stressed and not clause.is_weak]
    if stressed and not last.corrects:
        return stressed[-1]
    if reader.is_recall:
        return max(reversed(named), key=lambda clause: clause.relevance)
    # An answer in the question's words, with no sum shown and only remarks after it.
    shows_sums = any(clause.is_result or clause.has(cues.PREAMBLE) for clause in named)
    is_remark = not (shows_sums or last.relevance or last.has(cues.ENDS_WORKING))
    first = named[0]
    answers = not (first.sentence or first.is_weak) and first.relevance
    return first if answers and is_remark and not last.has(cues.CONTRASTS) else last


def _is_a_remark(clause: Clause, previous: Clause, reader: Reader) -> bool:
    """Whether it only adds to an answer, with a value that was given or was not asked for."""
    has_the_unit = reader.is_counted(previous.unit)
    is_answered = len(set(previous.values or ())) == 1 and (has_the_unit or not previous.is_weak)
    if clause.is_result or not (clause.values and is_answered):
        return False
    relevance, earlier = clause.relevance, previous.relevance
    if not relevance and previous.concludes and reader.is_answered_by(previous):
        return not clause.corrects and clause.sentence == previous.sentence
    ends_working = clause.has(cues.ENDS_WORKING)
    # "That is about 3", or "The larger is 32 and the smaller is 18".
    if clause.has(cues.RESTATES) or (clause.has(cues.AND_ANOTHER) and not ends_working):
        return relevance <= earlier
    if ends_working or clause.corrects or clause.is_stressed:
        return False
    if clause.is_weak and clause.force < Force.POINTED and not clause.concludes:
        return previous.concludes or relevance < max(earlier, 1)
    if clause.unit and has_the_unit:
        return not reader.is_counted(clause.unit)
    is_afterthought = previous.concludes and has_the_unit and clause.force < Force.POINTED
    is_other = clause.is_weak or reader.names_another(clause)
    is_beside = is_other or (is_afterthought and not clause.concludes)
    return not relevance and earlier > 0 and is_beside


def _most_relevant(named: list[Clause]) -> Values | None:
    """Of clauses that name different things, the first in the question's own words answers it."""
    single = [clause for clause in named if len(set(clause.values or ())) == 1]
    if any(clause.force >= Force.POINTED for clause in single):
        named = single
    return max(named, key=lambda clause: (clause.relevance, clause.corrects)).values


def _all_of_the_firmest(named: list[Clause]) -> Values:
    """Options that are named alike are a list of guesses."""
    ranks = [(min(clause.force, Force.POINTED), clause.relevance) for clause in named]
    best = max(ranks)
    firmest = (clause for clause, rank in zip(named, ranks, strict=True) if rank == best)
    return tuple(value for clause in firmest for value in clause.values or ())


def _opening(first: Clause, clauses: list[Clause], reader: Reader) -> Values:
    """Of a reply that was cut short: the answer in its first sentence, unless that is a step."""
    is_whole = first is not clauses[-1]
    if first.sentence or (first.has(cues.DANGLES) and not is_whole):
        return ()
    if is_whole and not (first.relevance or first.text.startswith("@")):  # "It is B, but"
        following = clauses[clauses.index(first) + 1]
        if not following.opens_sentence and following.has(cues.CONTRASTS):
            return ()
    is_whole = is_whole or first.has(cues.GIVES_A_REASON)
    if first.force >= Force.OPENS:
        return _with_neighbours(first, clauses) if is_whole or len(clauses) == 1 else ()
    if reader.shows_working:
        steps = [first] if reader.is_answered_by(first) else clauses
        says_more = any(each.has(cues.WORK_GOES_ON) for each in steps)
        goes_on = says_more or any(each.is_result for each in steps)
        stands_out = first.is_stressed and not (first.is_result and says_more)
        is_in_reply = first.is_stressed or first.relevance > 0
        is_given = first.is_weak and not (first.is_stressed and reader.is_answered_by(first, 1))
        is_answer = is_whole and is_in_reply and not is_given and (stands_out or not goes_on)
    else:
        goes_on = first.concludes and any(each.has(cues.PREAMBLE) for each in clauses)
        is_answer = first.force is Force.POINTED or (is_whole and reader.is_open and not goes_on)
    return (first.values or ()) if is_answer and not first.has(cues.PREAMBLE) else ()


def _with_neighbours(clause: Clause, clauses: list[Clause]) -> Values:
    """Answers that stand alone, one after another, are a list of guesses."""
    values = list(clause.values or ())
    index = clauses.index(clause)
    for side in (clauses[index + 1 :], reversed(clauses[:index])):
        for other in side:
            if other.force is not Force.ALONE or other.concludes or clause.concludes:
                break
            values += other.values or ()
    return tuple(values)


def statements(text: str) -> Iterator[Statement]:
    """Where a text states its answer, from the last to the first.

    That is in a box, in a tag, in JSON, or after words that announce it.
    """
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
