"""Answers from a closed set: an option, named by its letter or in words, or a yes or a no."""

import re
from collections.abc import Iterator

from evaluator_client.marking import cues
from evaluator_client.marking.clauses import Reader, Spot, Values
from evaluator_client.marking.words import SPACED, occurrences, spelling, tokens, without_latex
from evaluator_client.prompt_files.records import LETTERS

_LETTER = re.compile(
    rf"""\((?P<bracketed>[A-Za-z])\)
    | (?:\b(?i:option|choice|letter)\ |\A\s*(?=[a-z](?:[.):]|\s*$|,|\ or\b))|(?<=\A[a-z]\ or\ ))
      (?P<small>[a-z])\b(?!\.\w|')
    | (?<!{SPACED})(?<!\w[-'.])(?<!°)(?P<capitals>[A-Z]{{1,6}})
      (?!{SPACED}|[-'.]{SPACED}|[+\#])""",
    re.VERBOSE | re.MULTILINE,
)
# "A" and "I" are also words: "A whale is..." picks nothing, but "A is right" does.
_AS_A_LETTER = (
    "is|or|and|because|since|as|but|seems|looks|fits|would be|can be|does|has|est|ist|es"
    "|given that|based|due|for|in|with|which|was"
)
_WORD_FOLLOWS = re.compile(rf" (?!(?:{_AS_A_LETTER})\b)[\"']?[a-zA-Z0-9]")
_IN_A_SENTENCE = re.compile(r"[a-z,] \Z")
_LABELLED_LINE = re.compile(
    r"^[-*# ]*(?:Option |选项)?\(?([A-Z])(?:[.):\u3001]| \([^()\n]{1,40}\):) *(\S.*)$", re.MULTILINE
)
_AFTER_LABEL = re.compile(r"[.):\u3001, ]*[-\u2013\u2014(\"']? *")
_ENDS = re.compile(r"\)?[\"']?(?:[.,;\u3002]| *$| \(| because| or )", re.MULTILINE)
_GOES_ON = re.compile(r", (?!because|since|as |which)\w| \((?:option )?[A-Z]\) \w")
_RULED_OUT = re.compile(r"[A-H]选?项(?:(?!正确|当选)[^A-H;\u3002\n]){1,200}?(?:排除|错误)")
_PLACES = ["first", "second", "third", "fourth", "fifth"]
_BY_PLACE = re.compile(rf"(?i)\b({'|'.join(_PLACES)}) (?:option|choice|one(?=\.?\Z))\b")
_APPROVES = re.compile(
    r"(?i)(?<!not )(?<!not the )\b(?:correct|right|answer)\b|\byes\W*\Z|(?<!不)(?:正确|符合)|[✓✔✅]"
)

_SENSES = {
    word: (family, sense)
    for family, senses in enumerate(cues.LABELS)
    for sense, words in senses.items()
    for word in words.split("|")
}
_LABEL = re.compile(
    rf"(?<!{SPACED})(?P<not>not (?:an? |\w+ly (?<!necessarily ))?|(?<=n't )|不(?=正))?"
    rf"(?P<word>{'|'.join(sorted(_SENSES, key=len, reverse=True))})(?!{SPACED}|-\w)",
    re.IGNORECASE,
)
_PARTICLE_ENDS = re.compile(
    r"\s*(?:[^\w\s]|$|(?:or|and|because|since|way(?! to| of)|it|i|he|she|they|the)\b)", re.I | re.M
)
_VERBS = "is|are|was|were|do|does|did|can|could|will|would|has|have"
_AUXILIARIES = frozenset([*_VERBS.split("|"), "ca", "a", "an", "the", "indeed"])
_POLAR_QUESTION = re.compile(rf"(?:{_VERBS}) ", re.IGNORECASE)
_FIRST_SENTENCE = re.compile(r"[^.,;:!?\n]{1,200}(?=[.,;:!\n]|\Z)")
_DENIAL = re.compile(r"\bnot\b|n't\b|(?<=can)not\b", re.IGNORECASE)
_SHORT_ANSWER = re.compile(
    rf"(?i)(?:indeed,? )?(?:it|he|she|they) (?:ca(?=n't)|{_VERBS})(?: ?not|n't|\b)"
    r"|(?:absolutely|definitely|certainly|of course)(?: not|\W*\Z)|not at all"
    r"|I'm afraid not|I (?:don't )?think so"
)


class Choices(Reader):
    """Multiple choice."""

    def __init__(self, question: str, right: tuple[str, ...], options: tuple[str, ...]) -> None:
        super().__init__(question, right)
        self._options = dict(zip(LETTERS, options or _options_in(question), strict=False))
        self._offered = set(self._options or LETTERS) | set("".join(right))
        self._may_be_several = bool(self._options) or len(right[0]) > 1

    def is_right(self, values: Values) -> bool:
        """A question may also need several options together, as in "ABD"."""
        together = "".join(sorted(set(map(str, values))))
        return together in self.right or super().is_right(values)

    def prepared(self, text: str) -> str:
        """Going through the options picks none of them, unless a line says that it is right."""
        text = _RULED_OUT.sub("", without_latex(text))
        lines = list(_LABELLED_LINE.finditer(text))
        if len({line[1] for line in lines}) < 2:
            return text
        first, second = lines[:2]
        between = text[first.end() : second.start()]
        runs_on = (first[1], second[1]) == ("A", "B") and not between.strip()
        start = 0 if first.start() or runs_on else first.end()
        return text[:start] + _LABELLED_LINE.sub(_verdict_on_an_option, text[start:])

    def spots(self, text: str) -> Iterator[Spot]:
        found = tokens(text)
        named = [
            Spot(start, end, (letter,), is_weak=True)
            for letter, option in self._options.items()
            for start, end in occurrences(found, _spelling(option))
            # An option that is itself a letter is named by its own label.
            if text[start:end].upper() not in self._offered
        ]
        starts = {spot.start: spot for spot in sorted(named, key=lambda spot: spot.end)}
        for spot in self._letters(text):
            gap = _AFTER_LABEL.match(text, spot.end)
            words = starts.get(gap.end()) if gap else None
            if words and spot.start and "." in text[spot.end : words.start]:
                words = None if _GOES_ON.match(text, words.end) else words  # a new sentence
            # "B. pear" is one pick, or a contradiction.
            if words and _ENDS.match(text, words.end):
                end = words.end + (text[words.end : words.end + 1] == ")")
                labelled = self._options.get(str(spot.values[0]))
                same = labelled == self._options[str(words.values[0])]
                yield Spot(spot.start, end, spot.values if same else spot.values + words.values)
            else:
                yield spot
        yield from named
        for match in _BY_PLACE.finditer(text) if self._options else ():
            yield Spot(*match.span(), (LETTERS[_PLACES.index(match[1].lower())],), is_weak=True)

    def _letters(self, text: str) -> Iterator[Spot]:
        for match in _LETTER.finditer(text):
            letters = (match["bracketed"] or match["small"] or match["capitals"]).upper()
            is_list = self._may_be_several and list(letters) == sorted(set(letters))
            if len(letters) > 1 and not is_list:
                continue
            if match[0] in "AI" and _WORD_FOLLOWS.match(text, match.end()):
                is_inside = _IN_A_SENTENCE.search(text, max(0, match.start() - 2), match.start())
                if match[0] == "I" or not is_inside:
                    continue
            is_set_apart = match["bracketed"] or match[0] == text.strip(" .")
            if is_set_apart or self._offered.issuperset(letters):
                yield Spot(*match.span(), tuple(letters))


def _verdict_on_an_option(line: re.Match[str]) -> str:
    if cues.STATES.search(line[2]):
        return line[0]
    return f"({line[1]}) is correct." if _APPROVES.search(line[2]) else ""


def _spelling(option: str) -> tuple[str, ...]:
    words = spelling(without_latex(option))
    return words[1:] if len(words) > 1 and words[0] in ("an", "the") else words


def _options_in(question: str) -> list[str]:
    """The last run of options that the prompt itself lists."""
    options: list[str] = []
    for letter, option in _LABELLED_LINE.findall(question.rpartition("\nA: ")[0] or question):
        if letter == "A":
            options = [option]
        elif len(options) == LETTERS.index(letter):
            options.append(option)
    return options if len(options) > 1 else []


def sense_of(answers: tuple[str, ...]) -> tuple[int, bool] | None:
    """If the answers all say yes, or all say no: in which pair of words, and which of the two."""
    senses = [_SENSES.get(answer.casefold()) for answer in answers]
    return senses[0] if all(senses) and len({each[1] for each in senses if each}) == 1 else None


class YesOrNo(Reader):
    """Yes or no, true or false, and their like."""

    shows_working = True

    def __init__(self, question: str, family: int, sense: bool, labels: tuple[str, ...]) -> None:
        super().__init__(question, (sense,))
        self._family = family
        # A benchmark may have a third answer, such as "maybe".
        self._others = [spelling(label) for label in labels if label not in _SENSES]

    def spots(self, text: str) -> Iterator[Spot]:
        """The words of another pair count where the reply opens with one, or has no others."""
        found = [
            (match, *_SENSES[word])
            for match in _LABEL.finditer(text)
            if (word := match["word"].casefold()) in _SENSES
            and (word not in cues.PARTICLES or _PARTICLE_ENDS.match(text, match.end()))
        ]
        has_own = any(family == self._family for _, family, _ in found)
        for match, family, sense in found:
            if family == self._family or not has_own:
                start = match.start() - (4 if match["not"] == "" else 0)
                yield Spot(start, match.end(), (sense == (match["not"] is None),))
        for other in self._others:
            yield from (Spot(*span, (other,)) for span in occurrences(tokens(text), other))
        if not found and (said := _FIRST_SENTENCE.match(text)) and self._affirms_or_denies(said):
            yield Spot(*said.span(), (not _DENIAL.search(said[0]),))

    def _affirms_or_denies(self, sentence: re.Match[str]) -> bool:
        """Whether it only turns the question round, as "Penguins cannot fly" or "It is" do."""
        if not _POLAR_QUESTION.match(self.asked) or _DENIAL.search(self.asked):
            return False
        asked = set(spelling(self.asked)) - _AUXILIARIES
        said = set(spelling(_DENIAL.sub("", sentence[0]))) - _AUXILIARIES
        short = _SHORT_ANSWER.match(sentence.string)
        return said == asked or bool(short and short.end() >= sentence.end())
