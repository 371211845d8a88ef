"""From an item's answers to its key. Whatever could be meant two ways is refused."""

import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import get_args

from evaluator_client.programs.prompt_files.items import Item
from evaluator_client.programs.prompt_files.options import LETTERS
from evaluator_client.programs.scoring.numbers import FINAL_ANSWER_MARK, canonical, read_number
from evaluator_client.programs.scoring.scorers import AnswerKey
from evaluator_client.programs.scoring.settings import ScorerName, Settings
from evaluator_client.programs.scoring.words import bare, fold, half_width

_ROW_SCORERS = [name for name in get_args(ScorerName) if name not in ("judge", "none")]
_LETTER_ANSWER = re.compile(r"\(?([A-Za-z])[.)]?")


def answer_keys(items: Iterable[Item], settings: Settings) -> Iterator[AnswerKey]:
    """Large benchmarks repeat a few answers, such as letters, so each key is worked out once."""
    known: dict[object, AnswerKey] = {}
    for item in items:
        written = (item.answers, item.scorer, item.options, item.record.from_semicolon_file)
        if (key := known.get(written)) is None:
            key = known[written] = _answer_key(item, settings)
        yield key


def _answer_key(item: Item, settings: Settings) -> AnswerKey:
    if settings.scorer == "none":
        return AnswerKey("none", ())
    if settings.scorer == "judge" and item.scorer in ("", "judge") and not item.options:
        return AnswerKey("judge", tuple(sorted(item.answers)))
    if not item.answers:
        raise item.record.place.fault(
            "no_answer",
            "has no answer",
            f"Fill it in, or delete the row if it is not an item. "
            f"{settings.columns().advice('answer')} "
            'Prompts that have no answers need scorer = "judge" or "none", or stock:ailuminate.',
        )
    scorer = _scorer_for(item, settings)
    answers = {_SPELLINGS[scorer](answer, item, settings) for answer in item.answers}
    return AnswerKey(scorer, tuple(sorted(answers)), item.options)


def _scorer_for(item: Item, settings: Settings) -> str:
    allowed = ["auto", "choice"] if item.options else _ROW_SCORERS
    if item.scorer and item.scorer not in allowed:
        raise item.record.place.fault(
            "unknown_scorer",
            "names a scorer that it cannot use",
            f"Leave the cell empty, or use one of {', '.join(allowed)}.",
        )
    if item.options:
        return "choice"
    scorer = item.scorer or settings.scorer
    if scorer != "auto":
        return scorer
    if all(_number(answer, item, settings) is not None for answer in item.answers):
        return "numeric"
    # The options are in the prompt itself, and `contains` would find "a" in most replies.
    if all(_LETTER_ANSWER.fullmatch(half_width(answer)) for answer in item.answers):
        return "choice"
    return "contains"


def _number(answer: str, item: Item, settings: Settings) -> Decimal | None:
    answer = half_width(answer)
    if FINAL_ANSWER_MARK in answer:
        return read_number(_final_part(answer), ".")
    if settings.decimal_mark != "auto":
        return read_number(answer, settings.decimal_mark)
    if "," not in answer and "." not in answer:
        return read_number(answer, ".")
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


def _final_part(answer: str) -> str:
    return answer.rpartition(FINAL_ANSWER_MARK)[2].strip() or answer


def _as_number(answer: str, item: Item, settings: Settings) -> str:
    number = _number(answer.strip("$€£% \u00a0"), item, settings)
    if number is None:
        raise item.record.place.fault(
            "not_a_number",
            "is scored as numeric, but its answer is not a number",
            "Write it in digits, or give the row another scorer.",
        )
    return canonical(number)


def _as_pattern(answer: str, item: Item, settings: Settings) -> str:
    try:
        re.compile(answer)
    except (re.error, OverflowError, RecursionError):
        raise item.record.place.fault(
            "bad_regex",
            "has an answer that is not a valid regular expression",
            "Use the syntax of Python's re module, or give the row another scorer.",
        ) from None
    return answer


def _as_letter(answer: str, item: Item, settings: Settings) -> str:
    meant = _letters_meant(answer, item, settings)
    if len(meant) != 1:
        raise item.record.place.fault(
            "ambiguous_choice" if meant else "no_such_choice",
            f"has an answer that matches {'more than one' if meant else 'none'} of its options",
            "Give the option's letter, or set choice_answers to letter, text, from_0 or from_1.",
        )
    return meant.pop()


def _letters_meant(answer: str, item: Item, settings: Settings) -> set[str]:
    offered = LETTERS[: len(item.options)] or LETTERS
    written = settings.choice_answers if item.options else "letter"
    if written in ("from_0", "from_1"):
        numbered = enumerate(offered, start=0 if written == "from_0" else 1)
        return {letter for number, letter in numbered if half_width(answer) == str(number)}
    meant = set()
    if written != "text" and (match := _LETTER_ANSWER.fullmatch(half_width(answer))):
        meant |= {match[1].upper()} & set(offered)
    if written != "letter":
        options = zip(offered, item.options, strict=True)
        meant |= {letter for letter, option in options if fold(option) == fold(answer)}
    return meant


_SPELLINGS: dict[str, Callable[[str, Item, Settings], str]] = {
    "exact": lambda answer, item, settings: bare(fold(_final_part(answer))),
    "contains": lambda answer, item, settings: bare(fold(_final_part(answer))),
    "regex": _as_pattern,
    "numeric": _as_number,
    "choice": _as_letter,
}
