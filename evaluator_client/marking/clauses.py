"""What each clause of a reply asserts.

A reader spots the possible answers of its kind. Each becomes an @, so that the rules for
negation, lists and emphasis are the same for numbers, options and names.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from itertools import islice, pairwise

from evaluator_client.marking import cues
from evaluator_client.marking.words import spelling, without_latex

Values = tuple[Hashable, ...]

_SENTENCE = re.compile(
    r"(?<!\b[A-Z])(?<!\bSt|\bMr|\bDr|\bMt|\bvs)(?<!\be\.g|\bi\.e)(?<!approx)[.!][\"')]*(?:\s+|\Z)"
    r"|(?<=\?)\s+|(?<=\?)(?=[^\x00-\x7f])|[\n\u3002\u0964]\s*"
)
_LEADS_ON = re.compile(r"(:|\bis)\s*\n\s*(?=\S+[ .]*(?:\n\n|\Z))")
_OR = re.compile(
    rf"[^@]{{0,40}}?(?:{cues.OR})[^@]{{0,30}}|(?: \w+)?,? (?:{cues.HEDGE}),? (?:an? |the )?", re.I
)
_COMMA = re.compile(
    rf"[\"') ]*(?:[,/\u3001~\u2013]|,? ?(?:{cues.AND})| to |[,;]? \(?\d\) | )[\"'( ]*(?:the )?",
    re.I,
)
_WORD_FOLLOWS = re.compile(r" (?!or|and)\w")
_COUNTED = re.compile(
    r"(?i)(?:how many|combien de|wie viele|[cq]u[aá]nt[aeio]s?|сколько) (\w+)|(?:多少|几)(\w)"
)
_IS_SUBJECT = re.compile(r" (?:is|equals) @")
_NAMED_SUBJECT = re.compile(r"\b([A-Z]\w+)(?: is| was| has| gets|:) @")
_CONCESSION = re.compile(r", (?:al)?though .*")
_DESCRIBED = re.compile(r", the [\w ]+")
_WINDOW = 60
_BESIDE_STRESSED = 15  # room for a unit


class Force(IntEnum):
    """How firmly a clause puts its answer forward."""

    GUESSED = 0  # a name that may be no answer at all
    MENTIONED = 1
    POINTED = 2  # "the total is 12", "B is correct", "**12**"
    OPENS = 3  # "Yes, since ..."
    ALONE = 4


@dataclass(frozen=True, slots=True)
class Spot:
    """A possible answer, and where the text names it."""

    start: int
    end: int
    values: Values
    # The right side of a sum, as in "3 + 4 = 7".
    is_result: bool = False
    # It may be no answer at all: a number from the question, or an ordinary word.
    is_weak: bool = False
    # Spotted by its shape alone, so it gives way to an answer that is known to be one.
    is_guessed: bool = False
    is_stressed: bool = False
    # As written. It is part of the spot, and may also be a word of the question.
    unit: str = ""


@dataclass(frozen=True, eq=False)
class Clause:
    """`values` is None if the clause names no answer, and () if it declines to give one."""

    text: str
    sentence: int
    opens_sentence: bool
    reader: "Reader"
    values: Values | None = None
    force: Force = Force.MENTIONED
    is_weak: bool = False
    is_stressed: bool = False
    is_result: bool = False
    unit: str = ""

    def has(self, cue: re.Pattern[str]) -> bool:
        return bool(cue.search(self.text))

    @cached_property
    def relevance(self) -> int:
        """How many of the question's own words it repeats."""
        return self.reader.repeats(f"{self.text} {self.unit}")

    @property
    def concludes(self) -> bool:
        return self.values is not None and self.has(cues.CONCLUDES)

    @property
    def corrects(self) -> bool:
        """As in "but it is 12"."""
        only_adds = self.is_weak and self.text.startswith("and ")
        return self.force >= Force.POINTED and self.has(cues.CONTRASTS) and not only_adds


class Reader(ABC):
    """Reads the replies to one question."""

    # Values come up on the way to the answer, so a later one replaces an earlier one.
    shows_working = False
    # Any words could be an answer, so not every answer can be spotted.
    is_open = False
    # The question gives nothing to work with, so a later value is no later step.
    is_recall = False

    def __init__(self, question: str, right: Collection[Hashable]) -> None:
        self.question, self.right = question, right
        lines = question.splitlines() or [""]
        line = next((each for each in reversed(lines) if "?" in each), lines[-1])
        # The question itself, without the passage or the examples before it.
        self.asked = re.split(r"(?<=[.\u3002]) (?=[^.]*\?)", line)[-1]

    @abstractmethod
    def spots(self, text: str) -> Iterable[Spot]:
        """Where two overlap, the earlier counts, and then the longer."""

    def is_right(self, values: Values) -> bool:
        return all(value in self.right for value in values)

    def prepared(self, text: str) -> str:
        return without_latex(text)

    def boxed(self, body: str) -> Values:
        """The value of a whole box, if this reader has no need to look for one inside it."""
        return ()

    def is_counted(self, words_after: str) -> bool:
        """Whether they name what the question asks the number of."""
        if words_after[:1] in ",;" or not (counted := _COUNTED.search(self.asked)):
            return False
        first = " ".join(spelling(words_after.partition("@")[0])[:2])
        return bool(_stems(counted[1] or counted[2]) & _stems(first))

    def repeats(self, words: str) -> int:
        return len(self._asked & _stems(words))

    def names_another(self, clause: Clause) -> bool:
        """Whether it is about somebody whom the prompt names, but does not ask about."""
        name = _NAMED_SUBJECT.search(clause.text)
        return bool(name and name[1] in self.question and _stems(name[1]) - self._asked)

    def is_answered_by(self, clause: Clause, fewest_words: int = 2) -> bool:
        """Whether it has all the question's words, as "76 rolls are left" may."""
        return clause.relevance == len(self._asked) >= fewest_words

    @cached_property
    def _asked(self) -> set[str]:
        return _stems(self.asked)


def _stems(text: str) -> set[str]:
    """Without inner vowels too, so that "fell" repeats "fall"."""
    words = (word for word in spelling(text) if word.isalpha() and word not in cues.COMMON_WORDS)
    stems = (re.sub("(?<=...)(?:e?s|ed|ing|e)$", "", word)[:5] for word in words)
    return {re.sub("(?<=.)[aeiou]", "_", stem) for stem in stems}


def read_clauses(
    text: str, reader: Reader, stressed: frozenset[str], is_stated: bool
) -> list[Clause]:
    """`stressed` is what the reply has in bold, and `is_stated` says that "answer" came before."""
    masked, spots = _masked(reader.prepared(text), reader, stressed)
    masked = _LEADS_ON.sub(r"\1 ", cues.ANOTHER_GUESS.sub(" or ", masked))
    sentences = [each for each in _SENTENCE.split(masked) if re.search(r"[^\s#>*-]", each)]
    clauses = []
    for number, sentence in enumerate(sentences):
        for place, words in enumerate(filter(str.strip, cues.CLAUSE_BREAK.split(sentence))):
            clause = Clause(words.strip(), number, opens_sentence=not place, reader=reader)
            own = list(islice(spots, words.count("@")))
            # "Rome?" is an answer if it is all that the reply says.
            if not clause.text.endswith("?") or (len(sentences) == 1 and cues.ALONE.search(words)):
                clause = _read(clause, own, reader, is_stated and not number)
            clauses.append(clause)
    return clauses


def _masked(text: str, reader: Reader, stressed: frozenset[str]) -> tuple[str, Iterator[Spot]]:
    spots, between, done = [], [], 0
    for spot in sorted(reader.spots(text), key=lambda spot: (spot.start, -spot.end)):
        if spot.start >= done:
            spots.append(replace(spot, is_stressed=_is_stressed(text, spot, stressed)))
            between.append(text[done : spot.start])
            done = spot.end
    return "@".join(each.replace("@", " at ") for each in [*between, text[done:]]), iter(spots)


def _is_stressed(text: str, spot: Spot, stressed: frozenset[str]) -> bool:
    """Whether the spot, or the result of its sum, starts with words that are in bold."""
    result = text.rfind("= ", spot.start, spot.end - 1)
    starts = (spot.start, spot.start if result < 0 else result + 2)
    bold = (each for each in stressed if len(each) < spot.end - spot.start + _BESIDE_STRESSED)
    return any(text.startswith(b, at - (b[0] == "$" != text[at])) for b in bold for at in starts)


class _Mention:
    """One answer, or a list of them, with the words on either side."""

    def __init__(self, text: str, placed: dict[int, Spot]) -> None:
        start, end = min(placed), max(placed)
        self.before = text[max(0, start - _WINDOW) : start].replace("\0", "")
        self.after = text[end + 1 : end + _WINDOW].replace("\0", "")
        self.spots, self.last = list(placed.values()), placed[end]
        self.is_weak = all(spot.is_weak for spot in self.spots)
        self.is_guessed = all(spot.is_guessed for spot in self.spots)
        self.is_stressed = any(spot.is_stressed for spot in self.spots)
        self.is_incidental = not self.last.is_result and bool(cues.INCIDENTAL.search(self.before))

    def is_beside(self, before: re.Pattern[str], after: re.Pattern[str]) -> bool:
        return bool(before.search(self.before) or after.search(self.after))

    @property
    def is_pointed(self) -> bool:
        return self.last.is_result or self.is_beside(cues.POINTS_BEFORE, cues.POINTS_AFTER)


def _read(clause: Clause, spots: list[Spot], reader: Reader, is_stated: bool) -> Clause:
    if clause.has(cues.GIVES_UP):
        return replace(clause, values=())
    if not spots or cues.TENTATIVE.search(_CONCESSION.sub("", clause.text)):
        return clause
    mentions = list(_mentions(clause.text, spots))
    chosen, force = _chosen(mentions, reader, is_stated) if mentions else ([], clause.force)
    if not (spots := [spot for each in chosen for spot in each.spots]):
        return clause
    return replace(
        clause,
        values=tuple(value for spot in spots for value in spot.values),
        force=force,
        is_weak=all(spot.is_weak and (spot.is_guessed or reader.shows_working) for spot in spots)
        or (reader.shows_working and force is Force.MENTIONED and chosen[-1].is_incidental),
        is_stressed=any(spot.is_stressed for spot in spots),
        is_result=spots[-1].is_result,
        unit=spots[-1].unit,
    )


def _mentions(clause: str, spots: list[Spot]) -> Iterator[_Mention]:
    """Those that the clause does not deny, or put in an aside."""
    text = _blanked(cues.ASIDE, clause)
    if "@" in (unbracketed := _blanked(cues.BRACKETED, text)):
        text = unbracketed
    placed = zip((at.start() for at in re.finditer("@", clause)), spots, strict=True)
    kept = {place: spot for place, spot in placed if text[place] == "@"}
    lists = [list(kept)[:1]] if kept else []
    for left, right in pairwise(kept):
        gap = text[left + 1 : right].replace("\0", "")
        # "On day 3, 12 remain" is no list.
        goes_on = len(lists[-1]) == 1 and gap == ", " and bool(_WORD_FOLLOWS.match(text, right + 1))
        goes_on = goes_on or (kept[left].is_result and "," in gap)
        is_offered = _OR.fullmatch(gap) and not cues.NEGATES_BEFORE.search(gap)
        if not (is_offered or (_COMMA.fullmatch(gap) and not goes_on)):
            lists.append([])
        lists[-1].append(right)
    mentions = (_Mention(text, {place: kept[place] for place in places}) for places in lists)
    return (m for m in mentions if not m.is_beside(cues.NEGATES_BEFORE, cues.NEGATES_AFTER))


def _blanked(cue: re.Pattern[str], text: str) -> str:
    return cue.sub(lambda match: "\0" * len(match[0]), text)


def _without_the_given_side(mentions: list[_Mention]) -> list[_Mention]:
    """In "15% of 200 is 30" the answer comes second, and in "30 is 15% of 200" first."""
    given = []
    for left, right in pairwise(mentions):
        if _IS_SUBJECT.match(left.after):
            is_found = not (left.is_weak or left.last.is_guessed or left.last.is_result)
            is_restated = is_found and right.is_weak and " of " in right.after[:4]
            given.append(right if is_restated else left)
    return [each for each in mentions if each not in given]


def _asked_side(mentions: list[_Mention], reader: Reader) -> list[_Mention]:
    """Of "130 are on the shelves, with 370 on loan", the part that the question asks about."""
    if len(mentions) != 2 or not mentions[1].before.endswith(", with "):
        return mentions
    main, added = (reader.repeats(each.after.partition("@")[0]) for each in mentions)
    if cues.ENDS_WORKING.search(mentions[1].after):
        return mentions[1:] if added else mentions
    return mentions[:1] if main > added else mentions


def _chosen(
    mentions: list[_Mention], reader: Reader, is_stated: bool
) -> tuple[list[_Mention], Force]:
    first = mentions[0]
    around = f"{first.before}@{first.after}"
    is_worked = any(spot.is_result for each in mentions for spot in each.spots)
    if cues.ALONE.search(around) and not is_worked:
        return [first], Force.ALONE
    # As in "Joined, they make a word".
    is_heading = first.spots[0].is_guessed and any(each.is_pointed for each in mentions[1:])
    if cues.OPENS.search(around) and not (is_worked or is_heading):
        return [first], Force.OPENS
    if is_stated and cues.ALONE.search(f"{first.before}@"):
        if len(mentions) == 1 or re.match(r"[\w ]{0,20}[,:]", first.after):
            return [first], Force.OPENS
        is_given = reader.shows_working and first.is_weak and not mentions[-1].is_weak
        if not (is_worked or is_given):
            return [first], Force.POINTED
    mentions = _preferably(mentions, lambda each: each.is_stressed)
    if reader.shows_working:
        mentions = _asked_side(_without_the_given_side(mentions), reader)
        mentions = _preferably(
            mentions, lambda m: m.last.is_result or reader.is_counted(m.last.unit + m.after)
        )
        mentions = _preferably(mentions, lambda each: not each.is_incidental)
    # As in "Florey discovered it at Oxford", where the question asks who discovered it.
    if reader.is_open and not first.before and reader.repeats("".join(first.after.split()[:1])):
        return [first], Force.POINTED
    if pointed := [each for each in mentions if each.is_pointed]:
        if reader.shows_working or pointed[-1].before.endswith(("\u2192 ", "-> ")):
            pointed = pointed[-1:]
        elif reader.is_open:
            pointed = pointed[:1]
        return pointed, Force.POINTED
    # As in "the Congo, the longest river", where the question asks for the longest river.
    last = mentions[-1]
    is_described = reader.is_open and _DESCRIBED.fullmatch(last.after)
    repeated = reader.repeats(last.after) if is_described else 0
    if repeated and len(_stems(last.after)) == repeated > reader.repeats(last.before):
        return [last], Force.POINTED
    if not reader.shows_working and not (first.is_weak and reader.is_open):
        mentions = _preferably(mentions, lambda each: not cues.IN_PASSING.search(each.before))
    if not (known := [each for each in mentions if not each.is_guessed]):
        return [each for each in mentions if not each.is_weak], Force.GUESSED
    known = _preferably(known, lambda each: not each.is_weak)
    force = Force.POINTED if last.is_stressed else Force.MENTIONED
    return known[-1:] if reader.shows_working else known, force


def _preferably(mentions: list[_Mention], test: Callable[[_Mention], bool]) -> list[_Mention]:
    return list(filter(test, mentions)) or mentions
