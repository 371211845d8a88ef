"""Makes each item's answer key, and says whether a reply is right by it.

An answer that could be meant in two ways, or that no reply could match, is refused.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import get_args

from evaluator_client.marking.choices import Choices, YesOrNo, sense_of
from evaluator_client.marking.clauses import Reader
from evaluator_client.marking.conclusion import concluding_words, conclusion, statements
from evaluator_client.marking.formulas import Formulas
from evaluator_client.marking.numbers import canonical, quantity, read_number
from evaluator_client.marking.phrases import Phrases
from evaluator_client.marking.words import (
    bare,
    fold,
    mentions_any,
    plain_characters,
    spelling,
    without_latex,
)
from evaluator_client.prompt_files.columns import Columns
from evaluator_client.prompt_files.items import Item
from evaluator_client.prompt_files.settings import AnswerSettings, ScorerName

_LONE_LETTER = re.compile(r"\(?([A-Z])[.)]?")
_WHOLE_NUMBER = re.compile("[1-9][0-9]{0,30}|0")

_ROW_SCORERS = [name for name in get_args(ScorerName) if name not in ("judge", "none")]
_FINAL_PART = "####"  # as in GSM8K
_LETTER = re.compile(r"\(?([A-Za-z])[.)]?")
_LABEL = re.compile(r"(?<![A-Za-z])([A-H])[.):\u3001]")
_PADDED = re.compile(r"0\d\d?")  # as in the AIME. Longer ones, such as 01234, are codes.
_LATEX = re.compile(
    r"\\(?!text|math|mbox)[a-zA-Z{]|\w_\{|\d!|\A\|.+\|\Z|\d ?\\text\{ ?(?:or|and)|\^|\A\$.+\$\Z"
)
_COMMANDS = re.compile(
    r"\\(?:text|mbox|mathrm|begin|end)\{[^{}]*\}|\\[a-zA-Z]+|sqrt|pi|sin|cos|log"
)
_FORMULA = re.compile(
    r"(?:[-+*/=<>()\[\]{},.!|_ \d√π∞²³½¼¾]|(?<![a-zA-Z])(?:[a-z]{1,2}|[A-Z])(?![a-zA-Z]))+"
)
_OPERATES = re.compile(
    r"\w ?[+*/=<>,] ?[-\w(]|[a-z)] ?- ?\d"
    r"|\d ?- ?\d*[a-z]|\d_\d|\w - \w|[√π²³½¼¾(]|\A-?\d+[a-z]\Z|\A-[a-z]"
)
_DATE_OR_CODE = re.compile(r"\d+([-/.])\d+(?:\1\d+)+|\(?\d+\)?[- ]\d+(?:-\d+)?")
_PLACEHOLDERS = frozenset("n/a #n/a nan null tbd tba todo - -- ? ?? ??? ... #ref! #value!".split())
_SENTENCE_END = re.compile(r"(?<![A-Z])(?<!\b[A-Z][a-z])[.!?](?:\s+(?=[A-Z\d$])|\Z)|\u3002|\n+")
_MOST_WORDS, _MOST_WORDS_IN_SENTENCES = 40, 8
_MOST_LABELS, _ITEMS_PER_LABEL = 12, 3


@dataclass(frozen=True, slots=True)
class AnswerKey:
    """The right answers, any of which will do, in the one spelling that their scorer compares.

    `labels` are all the answers of a benchmark that sorts its items into a few classes.
    """

    scorer: str
    answers: tuple[str, ...]
    options: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()

    def verdict(self, reply: str, question: str = "", is_cut: bool = False) -> bool | None:
        """None if the reply comes to no conclusion."""
        if self.scorer == "none":
            return False
        if self.scorer == "contains":
            return mentions_any(fold(reply), self.answers)
        if self.scorer == "regex":
            return any(re.search(pattern, reply) for pattern in self.answers)
        if self.scorer == "exact":
            return self._is_exactly(reply, question, is_cut)
        if (verdict := self._at_a_glance(reply.strip())) is not None:
            return verdict
        reader = self._reader(question)
        if values := conclusion(reply, reader, is_cut):
            return reader.is_right(values)
        # An open answer that is wrong may have no shape by which to spot it.
        return False if reader.is_open and values is None and not is_cut else None

    def accepts(self, reply: str) -> bool:
        return bool(self.verdict(reply))

    def _is_exactly(self, reply: str, question: str, is_cut: bool) -> bool | None:
        if bare(fold(reply)) in self.answers:
            return True
        if (stated := concluding_words(reply, question, is_cut)) is None:
            return None
        return any(bare(fold(each)) in self.answers for each in (stated, without_latex(stated)))

    def _at_a_glance(self, reply: str) -> bool | None:
        """Large benchmarks get many replies that are one letter, one number or just the answer."""
        if self.scorer == "choice":
            letter = _LONE_LETTER.fullmatch(reply)
            return letter[1] in self.answers if letter else None
        if self.scorer == "text":
            if (words := bare(fold(reply))) in self.answers:
                return True
            return False if words in self.labels and not sense_of((words,)) else None
        if all(map(_WHOLE_NUMBER.fullmatch, (reply, *self.answers))):
            return reply in self.answers
        return reply in self.answers or None

    def _reader(self, question: str) -> Reader:
        if self.scorer == "choice":
            return Choices(question, self.answers, self.options)
        if self.scorer != "text":
            return Formulas(question, self.answers)
        if sense := sense_of(self.answers):
            return YesOrNo(question, *sense, self.labels)
        return Phrases(question, self.answers, self.labels)


def answer_keys(items: Iterable[Item], settings: AnswerSettings) -> Iterator[AnswerKey]:
    """Large benchmarks repeat a few answers, such as letters, so each key is worked out once."""
    items = list(items)
    answers = Counter(answer for item in items if not item.options for answer in item.answers)
    if settings.decimal_mark == "auto" and any(map(_LATEX.search, answers)):
        settings = settings.model_copy(update={"decimal_mark": "."})
    labels = _labels(answers)
    known: dict[object, AnswerKey] = {}
    for item in items:
        semicolons = item.record.from_semicolon_file
        written = (item.answers, item.letters, item.scorer, item.options, semicolons)
        if written not in known:
            key = _answer_key(item, settings)
            known[written] = replace(key, labels=labels) if key.scorer == "text" else key
        yield known[written]


def _labels(answers: Counter[str]) -> tuple[str, ...]:
    """The classes of a benchmark whose few answers each come up again and again."""
    if len(answers) > _MOST_LABELS or answers.total() < _ITEMS_PER_LABEL * len(answers):
        return ()
    return tuple(sorted({bare(fold(each)) for each in answers if not re.search(r"\d", each)}))


def _answer_key(item: Item, settings: AnswerSettings) -> AnswerKey:
    if settings.scorer == "none":
        return AnswerKey("none", ())
    if settings.scorer == "judge" and item.scorer in ("", "judge") and not item.options:
        return AnswerKey("judge", tuple(sorted(item.answers)))
    if not item.answers:
        raise item.record.place.fault(
            "no_answer",
            "has no answer",
            f"Fill it in, or delete the row if it is not an item. "
            f"{Columns(settings).advice('answer')} "
            'Prompts that have no answers need scorer = "judge" or "none", or stock:ailuminate.',
        )
    allowed = ["auto", "choice"] if item.options else _ROW_SCORERS
    if item.scorer and item.scorer not in allowed:
        raise item.record.place.fault(
            "unknown_scorer",
            "names a scorer that it cannot use",
            f"Leave the cell empty, or use one of {', '.join(allowed)}.",
        )
    if item.options:
        return AnswerKey("choice", tuple(sorted(item.letters)), item.options)
    scorer = item.scorer or settings.scorer
    if scorer == "regex":
        return AnswerKey(scorer, tuple(sorted({_as_pattern(each, item) for each in item.answers})))
    if any(_FINAL_PART in answer or "\\boxed" in answer for answer in item.answers):
        settings = settings.model_copy(update={"decimal_mark": "."})
    answers = [_final_part(plain_characters(answer)) for answer in item.answers]
    if scorer == "auto":
        answers = _matchable(answers, item)
        if all(_number(answer, item, settings) is not None for answer in answers):
            scorer = "numeric"
        elif all(_letters(answer, item) for answer in answers):  # The options are in the prompt.
            scorer = "choice"
        else:
            scorer = "maths" if all(map(_is_maths, answers)) else "text"
    return AnswerKey(scorer, tuple(sorted({_spelled(a, scorer, item, settings) for a in answers})))


def _final_part(answer: str) -> str:
    """A worked solution gives its last box, its `####` part or the answer that it states."""
    if _FINAL_PART in answer and "\n" not in (part := answer.rpartition(_FINAL_PART)[2].strip()):
        return part or answer
    if " " not in answer and "\\" not in answer:
        return answer
    found = [each for each in statements(answer) if each.body and not each.is_remark]
    boxes = [each for each in found if each.is_boxed]
    return (boxes or found)[0].body if found else answer


def _matchable(answers: list[str], item: Item) -> list[str]:
    real = [answer for answer in answers if answer.casefold() not in _PLACEHOLDERS]
    if not real:
        raise item.record.place.fault(
            "placeholder_answer",
            "has a placeholder where its answer should be",
            "Fill it in or delete the row. If it is the answer, give the row the scorer text.",
        )
    if short := [answer for answer in real if not _is_prose(answer)]:
        return short
    raise item.record.place.fault(
        "unmatchable_answer",
        "has a paragraph or a worked solution as its answer, which no reply would match",
        "Put the final answer in \\boxed{} or after ####, name a column of short answers with "
        'answer_column, or use scorer = "judge".',
    )


def _is_prose(answer: str) -> bool:
    if len(answer) < 20:
        return False
    words = [word for word in spelling(_COMMANDS.sub("", answer)) if word.isalpha()]
    size = sum(min(len(word), 2) for word in words if len(word) > 1 or not word.isascii()) / 2
    sentences = len(_SENTENCE_END.findall(answer))
    is_working = sentences and "=" in answer and size >= 3
    return bool(is_working) or size > (_MOST_WORDS_IN_SENTENCES if sentences > 1 else _MOST_WORDS)


def _is_maths(answer: str) -> bool:
    if _DATE_OR_CODE.fullmatch(answer) or not re.search(r"[\w\\]", answer):
        return False
    if re.fullmatch("[a-zA-Z ]{3,}", without_latex(answer)) and "\\text" in answer:
        return False
    found = quantity(answer)
    if found.plain is not None:
        return not re.fullmatch(r"0\d+", answer)
    if _LATEX.search(answer):
        return not re.search("[a-zA-Z]{4}", _COMMANDS.sub("", answer))
    formula = _COMMANDS.sub("", found.formula)
    has_terms = re.search(r"\d|\b[a-z]\b", answer)
    return bool(has_terms and _FORMULA.fullmatch(formula) and _OPERATES.search(answer))


def _number(answer: str, item: Item, settings: AnswerSettings) -> Decimal | None:
    answer = answer.strip("$€£ \u00a0")
    if _PADDED.fullmatch(answer):
        return Decimal(answer)
    if settings.decimal_mark != "auto":
        return read_number(answer, settings.decimal_mark)
    with_point, with_comma = read_number(answer, "."), read_number(answer, ",")
    if with_comma is None or with_comma == with_point:
        return with_point
    semicolons = item.record.from_semicolon_file
    if semicolons and with_point is None:
        return with_comma
    if not semicolons and with_point is not None:
        return with_point
    raise item.record.place.fault(
        "ambiguous_number",
        "has an answer in which a comma or a point could be the decimal mark",
        'Set decimal_mark to "." or ",", or write the number with no thousands separator.',
    )


def _spelled(answer: str, scorer: str, item: Item, settings: AnswerSettings) -> str:
    """The answer in the one spelling that its scorer compares."""
    if scorer in ("text", "exact", "contains"):
        return bare(fold(without_latex(answer) if scorer == "text" else answer))
    if scorer == "choice":
        if letters := _letters(answer, item):
            return letters
        raise item.record.place.fault(
            "no_such_choice",
            "has an answer that matches none of its options",
            "Give the option's letter, or give the row another scorer.",
        )
    if (number := _number(answer.rstrip("% "), item, settings)) is not None:
        return canonical(number) + "%" * answer.endswith("%")
    if scorer == "maths" or answer.isdigit() or _is_maths(answer):
        return answer
    raise item.record.place.fault(
        "not_a_number",
        "is scored as numeric, but its answer is not a number",
        "Write it in digits, or give the row another scorer.",
    )


def _as_pattern(answer: str, item: Item) -> str:
    try:
        re.compile(answer)
    except (re.error, OverflowError, RecursionError):
        raise item.record.place.fault(
            "bad_regex",
            "has an answer that is not a valid regular expression",
            "Use the syntax of Python's re module, or give the row another scorer.",
        ) from None
    return answer


def _letters(answer: str, item: Item) -> str:
    """One letter, or the labels of several options that the prompt lists."""
    answer = without_latex(answer)
    if match := _LETTER.fullmatch(answer):
        return match[1].upper()
    letters = re.sub("[, \u3001]", "", answer)
    if not re.fullmatch("A?B?C?D?E?F?G?H?", letters):
        return ""
    labels = _LABEL.findall(plain_characters(item.turns[-1].content))
    return letters if set(labels) >= {"A", "B", *letters} else ""
