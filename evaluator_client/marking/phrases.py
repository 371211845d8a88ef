"""Open answers, such as names, terms, dates and sequences: where a reply has them, or a rival."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from itertools import groupby, permutations

from evaluator_client.marking import cues
from evaluator_client.marking.clauses import Reader, Spot
from evaluator_client.marking.words import (
    SPACED,
    UNSPACED,
    Token,
    occurrences,
    spelling,
    tokens,
    without_latex,
)

_RIGHT = "the answer"
_LONGEST_NAME = _LONGEST_SET = 4

_WORD = rf"(?!(?:or|and|is|was|because)\b){SPACED}[\w'-]{{0,30}}"
_CAPITAL = "[A-ZÀ-ÖØ-ÞĀ-ſА-Я]"  # noqa: RUF001
_NAME_PART = rf"(?:(?:da|de|van|von) )?{_CAPITAL}(?:[\w'-]{{1,30}}|\.)"
_NAME = re.compile(rf"\b{_NAME_PART}(?: {_NAME_PART}){{0,8}}")
_NAME_BEFORE = re.compile(rf"(?:\b{_NAME_PART} ){{1,8}}(?:(?:da|de|van|von) )?\Z")
_NAME_AFTER = re.compile(rf"(?: {_NAME_PART}){{1,8}}")
_MIDDLE_INITIAL = re.compile(r"(\b[A-Z][a-z]+) [A-Z]\.(?= [A-Z][a-z])")
_ORDINAL = re.compile(r" (?:[IVX]{2,}|Jr)\b")
_WORD_BEFORE = re.compile(r"([\w&'-]+),? \Z")
_WORD_AFTER = re.compile(r",? ([\w&'-]+)")
_LAST_WORD = re.compile(r" ([a-z][\w&'-]*)(?:[.,]| *$)", re.MULTILINE)
_JOINING_WORD = re.compile(r"\b(?:of|the|and|in|to|an?) ")
_NUMBERED = re.compile(r"^ *(?:\d+[.)]|[-*\u2022]) ", re.MULTILINE)
_SYMBOLS = re.compile(r"[^\w\s.,:;\"'](?: *[^\w\s.,:;\"'])*")

_LEAD_IN = rf"(?:(?:{cues.HEDGE}|actually|the|an?) ){{0,3}}[\"']?"
_BREAKS = "是为為或和与はかと的でもま입"
# Where a rival could stand: alone, in a list, after "is", or on either side of "or".
_SLOTS = (
    rf"(?im)(?:^[-*\d.) ]*|(?<=[.!?] )|[,:;/] ?|\b(?:is|was|are|be|it's|one of) |(?:{cues.AND}) )"
    rf"{_LEAD_IN}(?=(?P<words>{_WORD}(?: {_WORD})??)[\"']?(?:[.,;!?)/]| *$| \(| (?:{cues.AND})))",
    rf"(?im)(?:^|(?<=[是为為或和者はかと\u3001\u3002:])|(?<=คือ))(?!者|なく)"
    rf"(?P<words>(?:(?![{_BREAKS}])(?-i:[{UNSPACED}])){{1,12}})"
    r"(?=[\u3001\u3002, 或和か]|还是|また|です|$)",
)
_BESIDE_OR = (
    rf"(?i)(?:{cues.OR}) {_LEAD_IN}(?P<words>\w[\w'-]{{0,30}})",
    rf"(?i)\b(?P<words>\w[\w'-]{{0,30}})[\"']?,? (?:{cues.OR})",
)
_VERB = re.compile(r" (?:is|was|ist|est|es|è|é|wrote|made|won|\w+ed)\b")
_NOUN = re.compile(" (?!is|was|and|or|in|of)[a-z]")
_OBJECT = re.compile(
    r"\b(?=(\w+)( in| up| off| out|) (?:the |an? )?(?P<words>[a-z]{3,20})(?:\.| and \w+ \w))"
)
_ARROW = re.compile(r" ?(?:->|[<>\u2192]) ?")
_HALF_OF_THE_DAY = re.compile(r" *[ap]\.?m\b", re.IGNORECASE)
_LIST_GOES_ON = re.compile(rf",? ?(?:{cues.OR}|{cues.AND})|, \w+(?: \w+)?(?:[.,]|$| or| and)", re.M)
_OFFERED = re.compile(r"(?:(?:\w[\w-]{0,30}), ){0,8}\w[\w-]{0,30},? or (?:an? |the )?\w[\w-]{0,30}")
_DAY_FORMATS = ("%Y-%m-%d", "%B %d, %Y", "%d %B %Y", "%m/%d/%Y", "%d/%m/%Y")
_DAY_AND_MONTH = re.compile(r"(?:(\d\d?) )?([a-z]{3,9})(?(1)| (\d\d?))")
_MONTHS = "january february march april may june july august september october november december"
_REGION = re.compile(r"(?i)\b(?:which|what) (?:\w+ )?(?:country|state|province)\b")
_WIDER_PLACE = re.compile(r", (\w[\w ]{0,40})(?:\.|\Z)")
_KIND = re.compile(r"\b(?:ocean|sea|river|desert|canal|mountains|empire|dynasty|gland|bone)\b")


class Phrases(Reader):
    """`labels` are the answers of a benchmark that has only a few."""

    is_open = True

    def __init__(self, question: str, answers: tuple[str, ...], labels: tuple[str, ...]) -> None:
        super().__init__(question, (_RIGHT,))
        by_month = "MM/DD" in question
        if cues.ASKS_FOR_A_SET.search(self.asked):
            answers += tuple(each for answer in answers for each in _in_any_order(answer))
        self._spellings = {each for answer in answers for each in _spellings(answer, by_month)}
        labels += tuple(word for words in cues.CLASSES if answers[0] in words for word in words)
        # Asked for an ocean, a reply may leave that word out of "Pacific Ocean".
        if kind := _KIND.search(self.asked):
            self._spellings |= {s[:-1] for s in self._spellings if len(s) > 1 and s[-1] == kind[0]}
        self._is_symbols = not any(map(str.isalnum, "".join(answers)))
        self._labels = {*map(spelling, labels), *self._offered()} - self._spellings
        self._words_asked = set(spelling(self.asked))
        # As in a list to be sorted, where one word more makes another answer.
        given = set(spelling(question))
        self._is_sequence = any(len(s) > 1 and given.issuperset(s) for s in self._spellings)
        self._given = given - cues.COMMON_WORDS
        self._is_sorted = self._is_sequence and bool(cues.ASKS_FOR_AN_ORDER.search(question))
        people = answers if cues.ASKS_FOR_A_PERSON.search(self.asked) else ()
        self._surnames = set(_surnames(people))

    def prepared(self, text: str) -> str:
        if self._is_symbols:
            return text
        text = re.sub(r", (?:while|whereas) ", ", and ", text)
        if any(each[:1] == ("not",) for each in self._spellings):
            text = text.replace("n't ", " not ")
        if self._surnames and all(len(word) > 1 for each in self._spellings for word in each):
            text = _MIDDLE_INITIAL.sub(r"\1", text)
        text = _ARROW.sub(", ", text) if self._is_sorted else text
        return without_latex(_NUMBERED.sub("", text) if self._is_sequence else text)

    def spots(self, text: str) -> Iterable[Spot]:
        if self._is_symbols:
            return self._symbols(text)
        found = tokens(text)
        known = [
            self._whole(text, *span, len(each))
            for each in self._spellings
            for span in occurrences(found, each, may_be_plural=not self._is_sorted)
        ]
        known += [Spot(*span, (one,)) for one in self._labels for span in occurrences(found, one)]
        known += [
            Spot(*span, (_RIGHT,))
            for surname in self._surnames
            for span in occurrences(found, surname, may_be_plural=False)
            if surname[-1] not in self._given and _is_whole_name(text, *span)
        ]
        known += self._other_orders(text, found) if self._is_sorted else ()
        return [*known, *self._rivals(text, known)]

    def _other_orders(self, text: str, found: list[Token]) -> Iterator[Spot]:
        """The words to be sorted, in an order that is neither the answer nor the question's."""
        words = max(self._spellings, key=len)
        given = [word for word in spelling(self.question) if word in words]
        for is_listed, group in groupby(found, lambda token: token.key in words):
            run = list(group)
            keys = [token.key for token in run]
            is_other = tuple(keys) not in self._spellings and keys != given[-len(keys) :]
            if is_listed and is_other and len(words) - 1 <= len(run) <= len(words):
                yield Spot(run[0].start, run[-1].end, (tuple(keys),))

    def _offered(self) -> Iterator[tuple[str, ...]]:
        """The words of "gold or silver?", if the answer is one of them."""
        for listed in _OFFERED.findall(self.question[-400:]):
            words = {(word,) for word in spelling(listed) if word not in cues.COMMON_WORDS}
            if words & self._spellings:
                yield from words

    def _symbols(self, text: str) -> Iterator[Spot]:
        """Symbols are everywhere, so only those that stand alone or after "is" are an answer."""
        for match in _SYMBOLS.finditer(text):
            before = text[max(0, match.start() - 20) : match.start()].strip(" \"'")
            is_last = not text[match.end() : match.end() + 9].strip(" .\"'")
            ends_reply = is_last and before.endswith(("\n", " need", " with", " gives", " get"))
            if not before or before.endswith((" is", " are", " is:", " are:")) or ends_reply:
                is_own = spelling(match[0]) in self._spellings
                yield Spot(*match.span(), (_RIGHT if is_own else match[0],))

    def _whole(self, text: str, start: int, end: int, length: int) -> Spot:
        """The answer's words, with the rest of the name or the term that they are part of."""
        before = text[max(0, start - 80) : start]
        is_other = bool(cues.MODIFIERS.search(before) or _ORDINAL.match(text, end))
        is_other |= text[end - 1].isdigit() and bool(_HALF_OF_THE_DAY.match(text, end))
        if text[start].isupper():
            name, rest = _NAME_BEFORE.search(before), _NAME_AFTER.match(text, end)
            more = {word for each in (name, rest) if each for word in spelling(each[0])}
            is_other |= len(more - cues.COMMON_WORDS - self._given) >= _LONGEST_NAME
            is_plain = name and not cues.COMMON_WORDS.intersection(spelling(name[0]))
            if name and is_plain and not cues.NEGATES_BEFORE.search(before):
                start -= len(name[0])
            end = rest.end() if rest else end
        elif self._is_sequence and not _JOINING_WORD.search(text[start:end]):
            beside = (_WORD_BEFORE.search(before), _WORD_AFTER.match(text, end))
            goes_on = any(word and word[1].lower() not in cues.COMMON_WORDS for word in beside)
            is_other = goes_on and (_is_slot(before) or _is_slot(_WORD_BEFORE.sub("", before)))
        else:
            is_long = length > 2 and re.match(SPACED, text[start])
            previous = _WORD_BEFORE.search(before) if is_long else None
            if previous and _is_slot(before[: previous.start()]):
                is_other |= not cues.COMMON_WORDS.issuperset(spelling(previous[1]))
            if (word := _LAST_WORD.match(text, end)) and _is_slot(before):
                is_other |= word[1] not in cues.COMMON_WORDS | self._words_asked  # carbon dioxide
        return Spot(start, end, (text[start:end] if is_other else _RIGHT,))

    def _rivals(self, text: str, known: list[Spot]) -> Iterator[Spot]:
        """What else the reply could be giving as its answer: things of the same shape."""
        taken = {index for spot in known for index in range(spot.start, spot.end)}
        capitals = [spot for spot in known if text[spot.start].isupper()]
        may_be_name = len(capitals) == len(known)
        is_name = any(not _starts_sentence(text, spot.start) for spot in capitals)
        slots = {match.span("words") for slot in _SLOTS for match in re.finditer(slot, text)}
        beside_or = {each.span("words") for slot in _BESIDE_OR for each in re.finditer(slot, text)}
        firm = {span for span in _names(text, slots) if may_be_name or span in slots}
        objects = set() if is_name else self._objects(text)
        firm |= objects
        loose = {(a, b) for a, b in slots if not (is_name or (capitals and " " in text[a:b]))}
        for start, end in firm | beside_or | loose:
            words = spelling(text[start:end])
            if not words or words[0] in cues.COMMON_WORDS or taken.intersection(range(start, end)):
                continue
            if cues.NEGATES_BEFORE.match(f"{text[start:end]} "):
                continue
            if (start, end) in beside_or or not self._is_no_rival(text, start, end, taken):
                is_weak, is_guessed = (start, end) not in firm, (start, end) not in objects
                yield Spot(start, end, (text[start:end],), is_weak=is_weak, is_guessed=is_guessed)

    def _objects(self, text: str) -> set[tuple[int, int]]:
        """The wax of "Bees make wax", where the question asks what bees make."""
        verbs = self._words_asked - cues.COMMON_WORDS
        return {
            each.span("words")
            for each in _OBJECT.finditer(text)
            if (verb := each[1].lower().removesuffix("s")) in verbs and verb + each[2] in self.asked
        }

    def _is_no_rival(self, text: str, start: int, end: int, taken: set[int]) -> bool:
        """The question's own subject, the France of "Paris, France", or "honey and store it"."""
        before = text[max(0, start - 12) : start]
        joined = re.search(r"(?:, | and | is | was | are )(?:the |an? )?\Z", before)
        if joined and start - len(joined[0]) - 1 in taken:
            if not joined[0].startswith((",", " and")):  # "Rome is the capital"
                return True
            if joined[0].startswith(","):
                return not _LIST_GOES_ON.match(text, end)
            return text[start].islower() and " " in text[start:end]
        wider = _WIDER_PLACE.match(text, end) if before.endswith(" in ") else None
        if wider and taken.issuperset(range(*wider.span(1))) and _REGION.search(self.asked):
            return True  # the Agra of "in Agra, India"
        is_alone = _starts_sentence(text, start) and text[end : end + 1] in ("", ".", "\n")
        is_asked = self._words_asked.issuperset(spelling(text[start:end]))
        return is_asked and not (is_alone or re.search(r"(?:\bis|'s|\bwas) \Z", before))


def _in_any_order(answer: str) -> Iterator[str]:
    parts = re.split(",? and |, ", answer)
    if 1 < len(parts) <= _LONGEST_SET and not re.search(r"\d", answer):
        for *others, last in permutations(parts):
            yield f"{', '.join(others)} and {last}"


def _surnames(answers: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    is_one = not any("," in answer or " and " in answer for answer in answers)
    for *first, last in filter(None, map(spelling, answers if is_one else ())):
        is_person = not (cues.COMMON_WORDS.intersection(first) or re.fullmatch("[ivx]+|jr", last))
        if first and is_person and last.isalpha() and not cues.MODIFIERS.search(f"{first[-1]} "):
            yield (last,)
            if first[-1] in ("da", "de", "van", "von"):
                yield first[-1], last


def _is_whole_name(text: str, start: int, end: int) -> bool:
    """The Curie of "It was Curie", and not that of "Pierre Curie"."""
    before = _NAME_BEFORE.search(text[max(0, start - 80) : start])
    has_more = before and not cues.COMMON_WORDS.issuperset(spelling(before[0]))
    return not (text[start:end].islower() or has_more or _NAME_AFTER.match(text, end))


def _is_slot(before: str) -> bool:
    """Whether an answer is due after these words."""
    return bool(cues.POINTS_BEFORE.search(before or ":"))


def _names(text: str, slots: set[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Not the first word of "Today, it is", nor the adjective of "a Polish chemist"."""
    for match in _NAME.finditer(text):
        start, end = match.span()
        first, space, _ = match[0].partition(" ")
        if space and cues.COMMON_WORDS.issuperset(spelling(first)):
            start += len(first) + 1
        name, before, after = text[start:end], text[max(0, start - 4) : start], text[end : end + 16]
        if not name[0].isupper() or (not space and re.match(", (?:they|it|we|you|there) ", after)):
            continue
        if re.search(r"\b(?:the|an?) \Z", before) and _NOUN.match(after):
            continue
        is_plain = " " in name or not _starts_sentence(text, start)
        if is_plain or (start, end) in slots or _VERB.match(after):
            yield start, end


def _starts_sentence(text: str, index: int) -> bool:
    return text[max(0, index - 2) : index].strip(" ")[-1:] in ("", ".", "!", "?", "\n")


@lru_cache(maxsize=4096)
def _spellings(answer: str, starts_with_month: bool) -> frozenset[tuple[str, ...]]:
    """The same answer without its article, as a list with or without "and", or as another date."""
    written = {answer, re.sub(r"^(?:the|an?|mount) (?=\w\w)", "", answer)}
    written |= {answer.replace("&", "and"), answer.replace(" and ", ", ")}
    written.add(re.sub(r",(?=[^,]*$)| (?=\S+$)", " and ", answer, count=1))
    for day_format in _DAY_FORMATS if answer[-1:].isdigit() else ():
        with suppress(ValueError):
            day = datetime.strptime(answer, day_format)  # noqa: DTZ007
            is_ambiguous = "/" in answer and day.month != day.day <= 12
            if is_ambiguous and not (starts_with_month and day_format.startswith("%m")):
                continue
            written |= {f"{day:%Y-%m-%d}", f"{day.day} of {day:%B %Y}"}
            for month in (f"{day:%B}", f"{day:%b}"):
                written |= {f"{month} {day.day} {day.year}", f"{day.day} {month} {day.year}"}
    if (date := _DAY_AND_MONTH.fullmatch(answer)) and date[2] in _MONTHS.split():
        number = date[1] or date[3]
        for month in (date[2], date[2][:3]):
            written |= {f"{month} {number}", f"{number} {month}", f"{number} of {month}"}
    for time_format in ("%H:%M", "%I:%M %p") if ":" in answer else ():
        with suppress(ValueError):
            time = datetime.strptime(answer.replace(".", ""), time_format)  # noqa: DTZ007
            written.add(re.sub(r"^0| [ap]\.?m$", "", answer))
            if time.hour > 12:
                written |= {f"{time:%H:%M}", f"{time.hour - 12}:{time:%M} pm"}
    return frozenset(map(spelling, written))
