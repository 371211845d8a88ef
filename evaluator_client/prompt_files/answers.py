"""What a file counts as right: each answer as it is written, and the options that it names."""

import functools
import json
import re
import unicodedata
from collections.abc import Sequence
from itertools import permutations
from typing import Literal

from evaluator_client.prompt_files.columns import plain_name
from evaluator_client.prompt_files.layout import Layout
from evaluator_client.prompt_files.options import Options, Row, loose
from evaluator_client.prompt_files.records import LETTERS, Place, Record, cell_text, literal
from evaluator_client.prompt_files.settings import ChoiceAnswers
from orchestrator.protocol.errors import BadInput

_SPAN_FIELDS = frozenset(["text", "answerstart", "answerend", "start", "end"])
_DATE = ("day", "month", "year")
_MOST_PARTS_IN_ANY_ORDER = 4

Reading = Literal["letter", "text", "from_0", "from_1"]
_BY_NAME: list[Reading] = ["letter", "text"]
_BY_POSITION: list[Reading] = ["from_0", "from_1"]

_LABEL = re.compile(r"(?:(?:option|choice|answer)[ _]?)?[(\[]?(\w{1,4})[.)\]:]?", re.IGNORECASE)
_POSITION = re.compile(r"(\d{1,2})(?:\.0)?")  # pandas writes 1.0 once a column has had a gap
_SEVERAL_LETTERS = re.compile(r"[A-J](?:[ ,;]*[A-J])+")
_ADVICE = "Give the option's letter, or set choice_answers to letter, text, from_0 or from_1."


class Answers:
    """Reads the answers of the rows that share a layout."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        # If every row has a list, pandas exported them. If only some do, a list may be the answer.
        self._exported = all(
            "output" not in cell.column and _is_structure(literal(cell.value))
            for column in layout.answer
            for cell in layout.filled(column)
        )

    def of(self, record: Record) -> tuple[str, ...]:
        layout = self._layout
        cell = layout.cell(record, layout.answer, "answer")
        if cell is None:
            return ()
        if self._wants_a_list(record) and isinstance(parts := literal(cell.value), list):
            return (f"[{', '.join(self._texts(parts, record.place))}]",)
        answers = self._texts(self._parsed(cell.value, record), record.place)
        for column in layout.aliases:
            answers += self._texts(literal(record.values[column]), record.place)
        return tuple(dict.fromkeys(filter(None, answers)))

    def _wants_a_list(self, record: Record) -> bool:
        """With an `answer_type` such as "list of integer", the whole list is the one answer."""
        if "answertype" not in self._layout.names:
            return False
        kind = record.values[self._layout.names.index("answertype")]
        return isinstance(kind, str) and kind.lower().startswith("list")

    def _parsed(self, value: object, record: Record) -> object:
        """A list gives several right answers. In a cell, so does a JSON list of strings."""
        if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
            return value
        try:
            listed = json.loads(value)
        except (ValueError, RecursionError):
            listed = None
        if isinstance(listed, list) and listed and all(isinstance(each, str) for each in listed):
            return listed
        parsed = literal(value)
        if not record.is_row or not _is_structure(parsed) or "'" not in value:
            return value
        if self._exported:
            return parsed
        if isinstance(parsed, dict) or self._layout.columns.scorer in ("none", "judge"):
            return value
        raise record.place.fault(
            "ambiguous_list",
            "has a Python list as its answer, which could be one answer or several",
            'For several, write a JSON list with double quotes, like ["frog", "toad"]. '
            "For one, use a JSON file and give the answer as a string.",
        )

    def _texts(self, value: object, place: Place) -> list[str]:
        if isinstance(value, list):
            if any(isinstance(each, list) for each in value):
                return [cell_text(value, place, "answer")]  # which refuses it
            return [text for each in value for text in self._texts(each, place)]
        if not isinstance(value, dict):
            return [cell_text(value, place, "answer")]
        fields = {plain_name(name): each for name, each in value.items()}
        if "text" in fields and fields.keys() <= _SPAN_FIELDS:
            return self._texts(fields["text"], place)
        if "aliases" in fields:
            return self._texts(fields.get("value"), place) + self._texts(fields["aliases"], place)
        if fields.keys() >= {"number", "date", "spans"}:
            return self._typed(fields["number"], fields["date"], fields["spans"], place)
        if fields.keys() == {"spans", "types"}:
            return self._pooled(fields["spans"], fields["types"], place)
        return [cell_text(value, place, "answer")]

    def _typed(self, number: object, date: object, spans: object, place: Place) -> list[str]:
        """A number, a date, or spans of the passage of which a reply needs all."""
        if isinstance(number, list) and isinstance(date, list) and isinstance(spans, list):
            each = zip(number, date, spans, strict=False)
            return [text for fields in each for text in self._typed(*fields, place)]
        if number:
            return self._texts(number, place)
        if parts := self._texts(spans, place):
            few = len(parts) <= _MOST_PARTS_IN_ANY_ORDER
            return [
                last.join(filter(None, [", ".join(order[:-1]), order[-1]]))
                for order in (permutations(parts) if few else [tuple(parts)])
                for last in (", ", " and ", ", and ")
            ]
        fields = date if isinstance(date, dict) else {}
        day, month, year = (cell_text(fields.get(n), place, "answer") for n in _DATE)
        spellings = [(day, month, year), (month, f"{day}," if day and year else day, year)]
        return [" ".join(filter(None, spelling)) for spelling in spellings]

    def _pooled(self, spans: object, types: object, place: Place) -> list[str]:
        """All annotators' spans are in one list, so one answer's parts look like other answers."""
        texts = self._texts(spans, place)
        shortest = min(texts, key=len, default="").casefold()
        differ = any(shortest not in text.casefold() for text in texts)
        if differ and "span" in self._texts(types, place) and not self._any_is_right():
            raise place.fault(
                "several_answers",
                "has spans that could be other answers, or parts of one answer",
                "Use a file that keeps each answer's spans together. "
                "To count any one span as right, name the column in answer_column.",
            )
        return texts

    def _any_is_right(self) -> bool:
        columns = self._layout.columns
        return columns.is_named("answer") or columns.scorer == "none"


def _is_structure(value: object) -> bool:
    """Whether it has the shape of several answers."""
    if isinstance(value, dict):
        return bool({"text", "aliases", "spans"}.intersection(map(plain_name, value)))
    return isinstance(value, list) and not any(isinstance(each, list) for each in value)


def right_letters(questions: Sequence[Row], written: ChoiceAnswers) -> list[tuple[str, ...]]:
    """For each question, the letters of its right options, and of any that repeat one of those.

    One way of writing the answers has to explain the whole file.
    """
    files: dict[str, list[Row]] = {}
    for question in questions:
        files.setdefault(question.record.place.file, []).append(question)
    readings: dict[str, list[Reading]] = {
        file: _shown(rows) if written == "auto" else [written] for file, rows in files.items()
    }

    @functools.cache
    def shown_by_files_with(names: tuple[str, ...]) -> list[Reading]:
        return _shown([question for question in questions if question.record.names == names])

    for file, rows in files.items():
        # A short file of a folder may have no first or last option right. Files with the same
        # columns then show how options are counted.
        readings[file] = (
            readings[file] or shown_by_files_with(rows[0].record.names) or _row_by_row(rows)
        )
    return [_letters(question, readings[question.record.place.file]) for question in questions]


def several_to_pick(record: Record) -> BadInput:
    return record.place.fault(
        "several_answers",
        "has an answer of several options, and a reply is marked as a choice of one",
        "Delete the row. If any one of them is right, give a JSON list in the answer column.",
    )


def _shown(questions: Sequence[Row]) -> list[Reading]:
    """The readings that fit every answer. Both ways of counting may fit, and then neither shows."""

    def fits(reading: Reading) -> bool:
        return all(_meant(a, q.options, reading) for q in questions for a in q.answers)

    shown = list(filter(fits, _BY_NAME))
    if "letter" in shown:  # The file's own labels may be digits.
        return shown
    if all(question.options.counted_from_0 for question in questions):
        return [*shown, "from_0"] if fits("from_0") else shown
    counted = list(filter(fits, _BY_POSITION))
    return shown + counted if len(counted) == 1 else shown


def _row_by_row(questions: Sequence[Row]) -> list[Reading]:
    """People who type a file give a letter in one row and the text in the next."""
    if all(_POSITION.fullmatch(answer) for question in questions for answer in question.answers):
        lost = [
            question
            for question in questions
            if not all(_meant(answer, question.options, "text") for answer in question.answers)
        ]
        for question in lost:  # A number beyond the options is the row's own fault.
            if any(float(answer) > len(question.options.texts) for answer in question.answers):
                _letters(question, ["text"])
        for question in questions if lost else ():
            if not question.answers:  # Its answer might have shown how options are counted.
                raise question.record.place.fault(
                    "no_answer", "has no answer", "Fill it in or delete the row."
                )
        if lost:
            raise BadInput(
                "unclear_positions",
                f"{lost[0].record.place} has a number as its answer, and the file does not show "
                "whether options count from 0 or from 1",
                "Set choice_answers to from_0 or from_1.",
            )
    return _BY_NAME


def _letters(question: Row, readings: list[Reading]) -> tuple[str, ...]:
    texts = question.options.texts
    right: set[str] = set()
    for answer in question.answers:
        each = [_meant(answer, question.options, reading) for reading in readings]
        meant = {frozenset(texts[index] for index in indexes) for indexes in each if indexes}
        if not meant and _SEVERAL_LETTERS.fullmatch(answer):
            raise several_to_pick(question.record)
        if len(meant) != 1 or len(min(meant)) != 1:
            raise question.record.place.fault(
                "ambiguous_choice" if meant else "no_such_choice",
                f"has an answer that matches {'more than one' if meant else 'none'} of its options",
                _ADVICE,
            )
        right |= meant.pop()
    return tuple(letter for letter, text in zip(LETTERS, texts, strict=False) if text in right)


def _meant(answer: str, options: Options, reading: Reading) -> list[int]:
    if reading == "text" and options.by_position:
        return []
    if reading == "text":
        # Case comes second, because it is all that tells CO from Co.
        exact = [index for index, text in enumerate(options.texts) if text == answer]
        return exact or [n for n, text in enumerate(options.texts) if loose(text) == loose(answer)]
    answer = unicodedata.normalize("NFKC", answer)
    if reading == "letter":
        return _labelled(answer, options)
    match = _POSITION.fullmatch(answer)
    index = int(match[1]) - (reading == "from_1") if match else -1
    return [index] if 0 <= index < len(options.texts) else []


def _labelled(answer: str, options: Options) -> list[int]:
    """`B`, `(b)` and `Option B`, or `B. pear` where that is what B says."""
    if len(answer) > 1 and plain_name(answer) in options.columns:
        return [options.columns.index(plain_name(answer))]
    label, _, text = answer.partition(" ")
    match = _LABEL.fullmatch(answer)
    spelled_out = match is None
    if not (match := match or _LABEL.fullmatch(label)):
        return []
    for labels in (options.labels, tuple(LETTERS[: len(options.texts)])):
        if match[1].upper() in labels:
            index = labels.index(match[1].upper())
            return [] if spelled_out and loose(text) != loose(options.texts[index]) else [index]
    return []
