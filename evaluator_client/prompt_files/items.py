"""An item: what to ask, what the file says the answer is, and which letters that means."""

import functools
import hashlib
import hmac
import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, permutations

from evaluator_client.prompt_files.columns import Layout, filled_in, plain_keys
from evaluator_client.prompt_files.options import POSITION, Options, Reading, read_options
from evaluator_client.prompt_files.questions import read_turns
from evaluator_client.prompt_files.records import LETTERS, Place, Record, literal
from evaluator_client.prompt_files.settings import AnswerSettings
from orchestrator.confined.program import Message
from orchestrator.protocol.errors import BadInput

_SEED_LABEL = b"blindeval option order v1\n"
_OF_THE_ABOVE = re.compile(r"(?:all|none|both|neither) of (?:the above|these)\b", re.IGNORECASE)
_LONGEST_ID = 100

_SPAN_FIELDS = frozenset(["text", "answerstart", "answerend", "start", "end"])
_DATE = ("day", "month", "year")
_MOST_PARTS_IN_ANY_ORDER = 4

_BY_NAME: list[Reading] = ["letter", "text"]
_BY_POSITION: list[Reading] = ["from_0", "from_1"]
_SEVERAL_LETTERS = re.compile(r"[A-J](?:[ ,;]*[A-J])+")
_ADVICE = "Give the option's letter, or set choice_answers to letter, text, from_0 or from_1."


@dataclass(frozen=True, slots=True)
class Item:
    """`turns` ends with the user. Between two users' turns in a row, the model replies."""

    record: Record
    turns: tuple[Message, ...]
    offered: Options
    answers: tuple[str, ...]
    scorer: str
    # The row's own id, if no other row has it.
    id: str
    # Of the item's file, if that is text.
    encoding: str
    # Of an item with options and an answer: the upper-case letter of every right option.
    letters: tuple[str, ...] = ()

    @property
    def options(self) -> tuple[str, ...]:
        return self.offered.texts

    @property
    def asked(self) -> str:
        """All that the model is sent."""
        return "\n".join([*(turn.content for turn in self.turns), *self.options])

    @property
    def kind(self) -> str:
        if self.options:
            return "choice"
        spoken = sum(turn.role != "system" for turn in self.turns)
        return "multi_turn" if spoken > 1 else "single_turn"

    @property
    def name(self) -> str:
        return self.id or str(self.record.place)


class Answers:
    """Reads the answers of the rows that share a layout."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._columns = layout, layout.columns
        # If every row has a list, pandas exported them. If only some do, a list may be the answer.
        self._exported = all(
            "output" not in column.name and all(map(_is_structure, map(literal, column.filled)))
            for column in layout.answer
        )
        self._answer_type = next((each for each in layout.all if each.name == "answertype"), None)

    def of(self, record: Record) -> tuple[str, ...]:
        place = record.place
        if not (column := filled_in(record, self._layout.answer, "answer")):
            return ()
        # With an `answer_type` such as "list of integer", the whole list is the one answer.
        kind = str(self._answer_type.of(record)).lower() if self._answer_type else ""
        if kind.startswith("list") and isinstance(parts := literal(column.of(record)), list):
            return (f"[{', '.join(self._texts(parts, place))}]",)
        answers = self._texts(self._parsed(column.of(record), place), place)
        for aliases in self._layout.aliases:
            answers += self._texts(literal(aliases.of(record)), place)
        return tuple(dict.fromkeys(filter(None, answers)))

    def _parsed(self, value: object, place: Place) -> object:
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
        if not place.is_row or not _is_structure(parsed) or "'" not in value:
            return value
        if self._exported:
            return parsed
        if isinstance(parsed, dict) or self._columns.scorer in ("none", "judge"):
            return value
        raise place.fault(
            "ambiguous_list",
            "has a Python list as its answer, which could be one answer or several",
            'For several, write a JSON list with double quotes, like ["frog", "toad"]. '
            "For one, use a JSON file and give the answer as a string.",
        )

    def _texts(self, value: object, place: Place) -> list[str]:
        if isinstance(value, list) and _is_structure(value):
            return [text for each in value for text in self._texts(each, place)]
        fields = plain_keys(value) if isinstance(value, dict) else {}
        if "text" in fields and fields.keys() <= _SPAN_FIELDS:
            return self._texts(fields["text"], place)
        if "aliases" in fields:
            return self._texts(fields.get("value"), place) + self._texts(fields["aliases"], place)
        if fields.keys() >= {"number", "date", "spans"}:
            return self._typed(fields["number"], fields["date"], fields["spans"], place)
        if fields.keys() == {"spans", "types"}:
            return self._pooled(fields["spans"], fields["types"], place)
        return [place.cell_text(value, "answer")]  # which refuses any other list or object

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
        day, month, year = (place.cell_text(fields.get(n), "answer") for n in _DATE)
        spellings = [(day, month, year), (month, f"{day}," if day and year else day, year)]
        return [" ".join(filter(None, spelling)) for spelling in spellings]

    def _pooled(self, spans: object, types: object, place: Place) -> list[str]:
        """All annotators' spans are in one list, so one answer's parts look like other answers."""
        texts = self._texts(spans, place)
        shortest = min(texts, key=len, default="").casefold()
        differ = any(shortest not in text.casefold() for text in texts)
        any_is_right = self._columns.is_named("answer") or self._columns.scorer == "none"
        if differ and "span" in self._texts(types, place) and not any_is_right:
            raise place.fault(
                "several_answers",
                "has spans that could be other answers, or parts of one answer",
                "Use a file that keeps each answer's spans together. "
                "To count any one span as right, name the column in answer_column.",
            )
        return texts


def _is_structure(value: object) -> bool:
    """Whether it has the shape of several answers."""
    if isinstance(value, dict):
        return bool({"text", "aliases", "spans"} & plain_keys(value).keys())
    return isinstance(value, list) and not any(isinstance(each, list) for each in value)


def read_item(record: Record, layout: Layout, answers: tuple[str, ...], encoding: str) -> Item:
    place, columns = record.place, layout.columns
    options = read_options(record, layout, answers)
    indexed = any(column.name.endswith(("index", "idx")) for column in layout.answer)
    if indexed and columns.settings.choice_answers == "auto":
        options = replace(options, by_position=True)
    turns = read_turns(record, layout, bool(options.texts))
    if turns[-1].role == "assistant" and not answers:  # as in fine-tuning data
        answers = (turns.pop().content,)
    if turns[-1].role != "user":
        raise place.fault(
            "bad_chat",
            "has a chat that does not end with the user's turn",
            "Remove the last turn or, if that turn is the answer, the answer column.",
        )
    column = filled_in(record, layout.scorer, "scorer")
    scorer = place.cell_text(column.of(record), "scorer").lower() if column else ""
    # Under `label`, a list is an exam's "pick all that apply".
    picks_all = len(answers) > 1 and all(each.role == "key" for each in layout.answer)
    if options.texts and picks_all and columns.scorer != "none":
        raise _several_to_pick(record)
    own = layout.id[0].of(record) if layout.id else ""
    own = own.strip() if isinstance(own, str) and own.isprintable() else ""
    own = own if len(own) <= _LONGEST_ID else ""
    return Item(record, tuple(turns), options, options.right or answers, scorer, own, encoding)


def with_letters(items: Sequence[Item], settings: AnswerSettings) -> Iterator[Item]:
    """Options that come marked are shuffled. Of the others, the item's answers name the right ones.

    One way of writing the answers has to explain a whole file.
    """
    unmarked = [item for item in items if item.options and not item.offered.right]
    unmarked = unmarked if settings.scorer != "none" else []

    @functools.cache
    def shown_by_files_with(names: tuple[str, ...]) -> list[Reading]:
        return _shown([item for item in unmarked if item.record.names == names])

    def readings_of(rows: list[Item]) -> list[Reading]:
        if settings.choice_answers != "auto":
            return [settings.choice_answers]
        # A short file of a folder may have no first or last option right. Files with the same
        # columns then show how options are counted.
        return _shown(rows) or shown_by_files_with(rows[0].record.names) or _row_by_row(rows)

    files = groupby(unmarked, lambda item: item.record.place.file)
    readings = {file: readings_of(list(rows)) for file, rows in files}
    seed = _seed(items) if any(item.offered.right for item in items) else b""
    for item in items:
        if item.offered.right:
            item = _shuffled(item, seed)
        elif item.options and unmarked:
            item = _lettered(item, _right_options(item, readings[item.record.place.file]))
        yield item


def _lettered(item: Item, right: Collection[str]) -> Item:
    """An option that repeats a right one is right too."""
    letters = tuple(LETTERS[n] for n, option in enumerate(item.options) if option in right)
    return replace(item, letters=letters)


def _several_to_pick(record: Record) -> BadInput:
    return record.place.fault(
        "several_answers",
        "has an answer of several options, and a reply is marked as a choice of one",
        "Delete the row. If any one of them is right, give a JSON list in the answer column.",
    )


def _fits(item: Item, reading: Reading) -> bool:
    return all(item.offered.meant_by(answer, reading) for answer in item.answers)


def _shown(items: Sequence[Item]) -> list[Reading]:
    """The readings that fit every answer. Both ways of counting may fit, and then neither shows."""

    def fitting(readings: list[Reading]) -> list[Reading]:
        return [reading for reading in readings if all(_fits(item, reading) for item in items)]

    shown = fitting(_BY_NAME)
    if "letter" in shown:  # The file's own labels may be digits.
        return shown
    from_0 = all(item.offered.counted_from_0 for item in items)
    counted = fitting(["from_0"] if from_0 else _BY_POSITION)
    return shown + counted if len(counted) == 1 else shown


def _row_by_row(items: Sequence[Item]) -> list[Reading]:
    """People who type a file give a letter in one row and the text in the next."""
    lost = [item for item in items if not _fits(item, "text")]
    if not (lost and all(POSITION.fullmatch(each) for item in items for each in item.answers)):
        return _BY_NAME
    for item in lost:  # A number beyond the options is the row's own fault.
        if any(float(answer) > len(item.options) for answer in item.answers):
            _right_options(item, ["text"])
    for item in items:
        if not item.answers:  # Its answer might have shown how options are counted.
            raise item.record.place.fault(
                "no_answer", "has no answer", "Fill it in or delete the row."
            )
    raise lost[0].record.place.fault(
        "unclear_positions",
        "has a number as its answer, and the file does not show whether options count from 0 "
        "or from 1",
        "Set choice_answers to from_0 or from_1.",
    )


def _right_options(item: Item, readings: list[Reading]) -> set[str]:
    """Whichever way an answer is read, it has to name the same one option."""
    right: set[str] = set()
    for answer in item.answers:
        meant = {text for reading in readings for text in item.offered.meant_by(answer, reading)}
        if not meant and _SEVERAL_LETTERS.fullmatch(answer):
            raise _several_to_pick(item.record)
        if len(meant) != 1:
            raise item.record.place.fault(
                "ambiguous_choice" if meant else "no_such_choice",
                f"has an answer that matches {'more than one' if meant else 'none'} of its options",
                _ADVICE,
            )
        right |= meant
    return right


def _question(item: Item) -> list[list[str]]:
    return [[turn.content for turn in item.turns], sorted(item.options)]


def _seed(items: Sequence[Item]) -> bytes:
    """Made of every prompt and every right answer, whatever the format and the rows' order."""
    lines = (json.dumps([*_question(item), sorted(item.offered.right)]) for item in items)
    return hashlib.sha256(_SEED_LABEL + "\n".join(sorted(lines)).encode()).digest()


def _shuffled(item: Item, seed: bytes) -> Item:
    """The order does not depend on which option is right, except through the seed."""
    key = hmac.digest(seed, json.dumps(_question(item)).encode(), "sha256")

    def rank(option: str) -> tuple[bool, bytes]:
        return bool(_OF_THE_ABOVE.match(option)), hmac.digest(key, option.encode(), "sha256")

    options = sorted(item.options, key=rank)
    # Options that are themselves A, B, C point into the prompt, and have to keep those letters.
    by_letter = {option.strip("()"): option for option in options}
    if sorted(by_letter) == list(LETTERS[: len(options)]):
        options = [by_letter[letter] for letter in sorted(by_letter)]
    offered = replace(item.offered, texts=tuple(options))
    return _lettered(replace(item, offered=offered), offered.right)
