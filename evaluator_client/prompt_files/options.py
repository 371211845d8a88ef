"""The options of a multiple-choice item, in any of the shapes that benchmarks give them."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from evaluator_client.prompt_files.columns import USUAL, Layout, filled_in, plain_keys, plain_name
from evaluator_client.prompt_files.records import LETTERS, Place, Record, is_blank, literal

_OWN_LETTER = re.compile(r"[(\uff08]?([A-Za-z]) ?[.):\uff09\uff0e\uff1a\u3001]\s*(\S.*)", re.DOTALL)
_NEXT_LETTER = re.compile(r"(?:\s*[,;]\s*|\s+)(?=\(?[B-Zb-z] ?\)|[B-Z]\. )")
_SCORES = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}
_TEXT_KEYS = ("text", "option", "choice", "answer", "content", "value", "atext")
_LABEL_KEYS = ("label", "key", "letter", "id", "aid")
_SCORE_KEYS = ("correct", "iscorrect", "score")

# The ways in which an answer can name an option.
Reading = Literal["letter", "text", "from_0", "from_1"]
_LABEL = re.compile(r"(?:(?:option|choice|answer)[ _]?)?[(\[]?(\w{1,4})[.)\]:]?", re.IGNORECASE)
POSITION = re.compile(r"(\d{1,2})(?:\.0)?")  # pandas writes 1.0 once a column has had a gap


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

    def meant_by(self, answer: str, reading: Reading) -> set[str]:
        """The options that the answer names, if it is read in this way."""
        if reading == "text":
            # Case comes second, because it is all that tells CO from Co.
            texts = set() if self.by_position else set(self.texts)
            return texts & {answer} or {text for text in texts if _loose(text) == _loose(answer)}
        answer = unicodedata.normalize("NFKC", answer)
        if reading == "letter":
            return self._by_label(answer)
        match = POSITION.fullmatch(answer)
        index = int(match[1]) - (reading == "from_1") if match else -1
        return {self.texts[index]} if 0 <= index < len(self.texts) else set()

    def _by_label(self, answer: str) -> set[str]:
        """`B`, `(b)` and `Option B`, or `B. pear` where that is what B says."""
        if len(answer) > 1 and plain_name(answer) in self.columns:
            return {self.texts[self.columns.index(plain_name(answer))]}
        label, _, said = answer.partition(" ")
        whole = _LABEL.fullmatch(answer)
        match = whole or _LABEL.fullmatch(label)
        texts = dict(zip(LETTERS, self.texts, strict=False))
        texts.update(zip(self.labels, self.texts, strict=False))
        text = texts.get(match[1].upper()) if match else None
        return {text} if text and (whole or _loose(said) == _loose(text)) else set()


def read_options(record: Record, layout: Layout, answers: tuple[str, ...]) -> Options:
    """The options in the order of their letters, or none if the item is an open question."""
    if layout.wrong and answers:
        return _with_wrong_options(record, layout, answers[0])
    place = record.place
    in_columns = [each.of(record) for each in layout.option_columns]
    if not (column := filled_in(record, layout.choices, "choices")):
        names = tuple(each.name for each in layout.option_columns)
        texts = _texts(in_columns, place)
        return Options(texts, (), names[: len(texts)], layout.counted_from_0)
    value = _split(column.of(record), place)
    others = [each for each in in_columns if not is_blank(each)]
    if others and others != value and not layout.columns.is_named("choices"):
        raise place.fault(
            "ambiguous_column",
            "has one set of options in a single cell, and another in a column each",
            "Remove one, or name the single cell's column in choices_column.",
        )
    if isinstance(value, dict):
        return _from_object(value, column.name in USUAL["scores"], place)
    listed = value if isinstance(value, list) else [value]
    rows = [plain_keys(each) for each in listed if isinstance(each, dict)]
    if len(rows) < len(listed):
        return Options(_texts(listed, place))
    # Each option is an object with its text, and its label or whether it is right.
    values = _under(rows, _TEXT_KEYS) or listed
    if scores := _under(rows, _SCORE_KEYS):
        return _scored(values, scores, place)
    labels = _under(rows, _LABEL_KEYS)
    return _labelled(labels, values, place) if labels else Options(_texts(values, place))


def _with_wrong_options(record: Record, layout: Layout, answer: str) -> Options:
    """The answer and the wrong options beside it. A repeat is offered once."""
    texts = {_bare(answer): answer}
    for column in layout.wrong:
        value = column.of(record)
        if column.name.endswith("s"):
            value = literal(value)
            value = re.split(r"[;|\n]", value) if isinstance(value, str) else value
        for each in value if isinstance(value, list) else [value]:
            if text := record.place.cell_text(each, "option"):
                texts.setdefault(_bare(text), text)
    if all(is_blank(column.of(record)) for column in layout.wrong):
        return Options()
    return Options(_counted(list(texts.values()), record.place), right=(answer,))


def _loose(text: str) -> str:
    return _bare(text).casefold()


def _bare(text: str) -> str:
    return " ".join(text.replace("\u2019", "'").split()).removesuffix(".")


def _texts(values: Sequence[object], place: Place) -> tuple[str, ...]:
    texts = [place.cell_text(value, "option") for value in values]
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


def _split(value: object, place: Place) -> object:
    if not isinstance(value, str):
        return value
    text = place.cell_text(value, "choices")
    if text.startswith(("[", "{")):
        return place.structure(text, "choices")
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
    keys, values = list(fields), list(fields.values())
    if scored or (_order(keys) is None and all(str(each).lower() in _SCORES for each in values)):
        return _scored(keys, values, place)
    return _labelled(keys, values, place)


def _under(rows: Sequence[dict[str, object]], keys: Sequence[str]) -> list[object]:
    """The values under the first of these keys that every row has."""
    key = next((key for key in keys if all(key in row for row in rows)), None)
    return [row[key] for row in rows] if key else []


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


def _scored(values: Sequence[object], scores: Sequence[object], place: Place) -> Options:
    texts = [place.cell_text(value, "option") for value in values]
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
    matches = zip(LETTERS, map(_OWN_LETTER.fullmatch, texts), strict=False)
    bare = [match[2] for letter, match in matches if match and match[1].upper() == letter]
    return tuple(bare if len(bare) == len(texts[: len(LETTERS)]) else texts)
