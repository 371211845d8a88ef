"""The options of a multiple-choice item, in any of the shapes that benchmarks give them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evaluator_client.prompt_files.columns import USUAL, plain_name
from evaluator_client.prompt_files.layout import Layout
from evaluator_client.prompt_files.records import (
    LETTERS,
    Place,
    Record,
    cell_text,
    is_blank,
    literal,
    structure,
)

_OWN_LETTER = re.compile(r"[(\uff08]?([A-Za-z]) ?[.):\uff09\uff0e\uff1a\u3001]\s*(\S.*)", re.DOTALL)
_NEXT_LETTER = re.compile(r"(?:\s*[,;]\s*|\s+)(?=\(?[B-Zb-z] ?\)|[B-Z]\. )")
_SCORES = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}
_TEXT_KEYS = ("text", "option", "choice", "answer", "content", "value", "atext")
_LABEL_KEYS = ("label", "key", "letter", "id", "aid")
_SCORE_KEYS = ("correct", "iscorrect", "score")


@dataclass(frozen=True, slots=True)
class Options:
    texts: tuple[str, ...] = ()
    # What an answer may call them besides A, B, C: the file's own labels, or its columns' names.
    labels: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    counted_from_0: bool = False
    # Under a name like `answer_index`, a 2 is never the option that says 2.
    by_position: bool = False
    # The right ones, where the options come marked. Their order then tends to give them away.
    right: tuple[str, ...] = ()


class Row(NamedTuple):
    """An item as the checks of a whole file see it. `asked` is all that the model is sent."""

    record: Record
    asked: str
    options: Options
    answers: tuple[str, ...]


def read_options(record: Record, layout: Layout) -> Options:
    """The options in the order of their letters, or none if the item is an open question."""
    place = record.place
    in_columns = [record.values[column] for column in layout.option_columns]
    cell = layout.cell(record, layout.choices, "choices")
    if cell is None:
        names = tuple(layout.names[column] for column in layout.option_columns)
        texts = _texts(in_columns, place)
        return Options(texts, (), names[: len(texts)], layout.counted_from_0)
    value = _split(cell.value, place)
    if not layout.columns.is_named("choices"):
        _refuse_other_options(value, in_columns, place)
    if isinstance(value, dict):
        return _from_object(value, cell.column in USUAL["scores"], place)
    listed = value if isinstance(value, list) else [value]
    objects = [each for each in listed if isinstance(each, dict)]
    if objects and len(objects) == len(listed):
        return _from_objects(objects, place)
    return Options(_texts(listed, place))


def with_wrong_options(record: Record, layout: Layout, answer: str) -> Options:
    """The answer and the wrong options beside it. A repeat is offered once."""
    texts = {_bare(answer): answer}
    for column in layout.wrong:
        value = record.values[column]
        if layout.names[column].endswith("s"):
            value = literal(value)
            value = re.split(r"[;|\n]", value) if isinstance(value, str) else value
        for each in value if isinstance(value, list) else [value]:
            if text := cell_text(each, record.place, "option"):
                texts.setdefault(_bare(text), text)
    if all(is_blank(record.values[column]) for column in layout.wrong):
        return Options()
    return Options(_counted(list(texts.values()), record.place), right=(answer,))


def loose(text: str) -> str:
    return _bare(text).casefold()


def _bare(text: str) -> str:
    return " ".join(text.replace("\u2019", "'").split()).removesuffix(".")


def _texts(values: Sequence[object], place: Place) -> tuple[str, ...]:
    texts = [cell_text(value, place, "option") for value in values]
    while texts and not texts[-1]:
        texts.pop()
    return _without_letters(_counted(texts, place)) if texts else ()


def _counted(texts: list[str], place: Place) -> tuple[str, ...]:
    if not (all(texts) and 2 <= len(texts) <= len(LETTERS)):
        raise place.fault(
            "bad_choices",
            f"needs 2 to {len(LETTERS)} options, with no empty one before the last",
            "Give them as a JSON list, one a line, separated by |, or in columns A, B, C.",
        )
    return tuple(texts)


def _refuse_other_options(listed: object, in_columns: list[object], place: Place) -> None:
    others = [value for value in in_columns if not is_blank(value)]
    if others and others != listed:
        raise place.fault(
            "ambiguous_column",
            "has one set of options in a single cell, and another in a column each",
            "Remove one, or name the single cell's column in choices_column.",
        )


def _split(value: object, place: Place) -> object:
    if not isinstance(value, str):
        return value
    text = cell_text(value, place, "choices")
    if text.startswith(("[", "{")):
        return structure(text, place, "choices")
    lettered = _NEXT_LETTER.split(text)
    if "\n" not in text and len(lettered) > 1 and _without_letters(lettered) != tuple(lettered):
        return [option.rstrip(" |") for option in lettered]
    return text.split("\n" if "\n" in text else "|")


def _from_object(fields: dict[str, object], scored: bool, place: Place) -> Options:
    """Texts by label, scores by text, or two lists side by side."""
    for first, second in (("label", "text"), ("choices", "labels")):
        keys, values = fields.get(first), fields.get(second)
        if isinstance(keys, list) and isinstance(values, list) and len(keys) == len(values):
            return (_labelled if first == "label" else _scored)(keys, values, place)
    if scored or (_order(list(fields)) is None and all(map(_is_score, fields.values()))):
        return _scored(list(fields), list(fields.values()), place)
    return _labelled(list(fields), list(fields.values()), place)


def _from_objects(objects: Sequence[dict[str, object]], place: Place) -> Options:
    """Each option is an object with its text, and its label or whether it is right."""
    rows = [{plain_name(key): value for key, value in each.items()} for each in objects]

    def under(keys: Sequence[str]) -> list[object]:
        key = next((key for key in keys if all(key in row for row in rows)), None)
        return [row[key] for row in rows] if key else []

    texts = under(_TEXT_KEYS) or list(objects)
    if scores := under(_SCORE_KEYS):
        return _scored(texts, scores, place)
    labels = under(_LABEL_KEYS)
    return _labelled(labels, texts, place) if labels else Options(_texts(texts, place))


def _labelled(labels: Sequence[object], values: Sequence[object], place: Place) -> Options:
    order = _order(labels)
    if order is None:
        raise place.fault(
            "bad_choices",
            "has options that are not labelled A, B, C or 1, 2, 3",
            "Label them with letters.",
        )
    texts = _texts([values[index] for index in order.values()], place)
    return Options(texts, tuple(order)[: len(texts)])


def _order(labels: Sequence[object]) -> dict[str, int] | None:
    """Where each label is, in the labels' own order, if they are a run of letters or numbers."""
    found = {plain_name(str(label)).upper(): index for index, label in enumerate(labels)}
    size = len(labels)
    for run in (LETTERS[:size], map(str, range(1, size + 1)), map(str, range(size))):
        ordered = {label: found[label] for label in run if label in found}
        if len(ordered) == size:
            return ordered
    return None


def _is_score(value: object) -> bool:
    return str(value).lower() in _SCORES


def _scored(values: Sequence[object], scores: Sequence[object], place: Place) -> Options:
    texts = [cell_text(value, place, "option") for value in values]
    marked = [_SCORES.get(str(score).lower()) for score in scores]
    right = tuple(text for text, mark in zip(texts, marked, strict=True) if mark)
    if None in marked or not right or not all(right):
        raise place.fault(
            "partial_credit",
            "has options that are not each scored 1 or 0, with at least one 1",
            "A reply is marked right or wrong, so give no partial credit.",
        )
    return Options(_counted(list(filter(None, texts)), place), right=right)


def _without_letters(texts: Sequence[str]) -> tuple[str, ...]:
    """Drop "A) ", "B) " where every option has its own, since the question adds them again."""
    bare = []
    for letter, text in zip(LETTERS, texts, strict=False):
        match = _OWN_LETTER.fullmatch(text)
        if not match or match[1].upper() != letter:
            return tuple(texts)
        bare.append(match[2])
    return tuple(bare)
