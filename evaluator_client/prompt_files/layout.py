"""Which column holds what, judged from all the rows of a file that have those columns."""

import re
import string
from collections.abc import Sequence

from evaluator_client.prompt_files import columns as usual
from evaluator_client.prompt_files.columns import USUAL, ColumnRole, Columns, plain_name
from evaluator_client.prompt_files.records import Record, is_blank, literal

_TAG = re.compile(r"[\w./-]+", re.ASCII)
_LETTER = re.compile(r"\s*\(?[A-Za-z]\)?\s*")
_NUMBERS = [str(number) for number in range(27)]
_AMBIGUOUS = {
    "prompt": "Name the right one in prompt_column. Put the other in context_columns to send it "
    "too, or in ignore_columns.",
    "answer": "Rename one, or name the right one in answer_column.",
    "choices": "Rename one, or name the right one in choices_column.",
}


class Column:
    """`heading` is as the file writes it, and `name` is its plain form."""

    def __init__(self, records: Sequence[Record], position: int, columns: Columns) -> None:
        self.position = position
        self.heading = records[0].names[position]
        self.name = plain_name(self.heading)
        self.role = columns.role_of(self.heading)
        self.filled = [value for value in map(self.of, records) if not is_blank(value)]

    def __str__(self) -> str:
        unnamed = f"column {self.position + 1} (unnamed)"
        return f"the column {self.heading[:64]!r}" if self.name else unnamed

    def of(self, record: Record) -> object:
        return record.values[self.position]

    def holds_tags(self) -> bool:
        return all(_TAG.fullmatch(str(value)) for value in self.filled)

    def holds_lists(self) -> bool:
        return all(isinstance(literal(value), list) for value in self.filled)

    def holds_lettered(self) -> bool:
        objects = map(literal, self.filled)
        return all(isinstance(each, dict) and all(map(_LETTER.fullmatch, each)) for each in objects)

    def holds_words(self) -> bool:
        return not any(text.isdigit() or _LETTER.fullmatch(text) for text in map(str, self.filled))


def filled_in(record: Record, columns: list[Column], role: ColumnRole) -> Column | None:
    """Of columns that do one job, the one in which the record has its value."""
    found = None
    for column in columns:
        if is_blank(value := column.of(record)):
            continue
        if found and found.of(record) != value:
            raise record.place.fault(
                "ambiguous_column",
                f"has more than one {role} column ({found.name} and {column.name})",
                _AMBIGUOUS.get(role, "Rename one."),
            )
        found = column
    return found


class Layout:
    """The columns that do each job. One that is empty in every row does none, but as an option."""

    def __init__(self, records: Sequence[Record], columns: Columns) -> None:
        self.records = records
        self.columns = columns
        self.all = [Column(records, n, columns) for n in range(len(records[0].names))]
        self.option_columns, self.counted_from_0 = self._option_columns()
        self.prompt = self._prompt()
        self.asks_by_instruction = any(each.name in USUAL["instruction"] for each in self.prompt)
        self.instructions = [each for each in self.having("instruction") if each not in self.prompt]
        self.context = self._context()
        self.cues = self.having("cue")
        self.choices = self.having("choices") or self.having("scores") or self._other_choices()
        self.wrong = [] if self.choices or self.option_columns else self.having("wrong")
        self.answer = self._answer()
        self.aliases = self.having("aliases")
        self.system = self.having("system")
        self.scorer = self.having("scorer")
        self.id = _first(self.having("id"), USUAL["id"])

    def having(self, role: ColumnRole | None) -> list[Column]:
        return [each for each in self.all if each.role == role and each.filled]

    def unused(self) -> list[Column]:
        """The columns of which nothing is sent or marked, and that the plan does not mention."""
        used = {*self.prompt, *self.instructions, *self.context, *self.cues, *self.system}
        used |= {*self.option_columns, *self.choices, *self.wrong, *self.answer, *self.scorer}
        known = self.columns.ignored | self.columns.groups
        return [each for each in self.all if each not in used and each.name not in known]

    def _prompt(self) -> list[Column]:
        found = self.having("prompt")
        if self.columns.is_named("prompt"):
            return found
        return (
            [each for each in found if each.name in usual.PROMPTS]
            or _first(found, usual.OTHER_PROMPTS)
            or self.having("instruction")[-1:]
            or _first(found, usual.AIMS)
        )

    def _context(self) -> list[Column]:
        """In the order of their names, so that the order of the columns changes no prompt."""
        found, spare = list(filter(self._is_context, self.having("context"))), self.having(None)
        if not any(usual.names_a_passage(each.name) for each in found):
            passages = [each for each in spare if usual.names_a_passage(each.heading)]
            found += [each for each in passages if not each.holds_tags()]
        if self.asks_by_instruction:  # The column `input` then holds the instruction's material.
            found += [each for each in spare if each.name == "input"]
        order = {name: rank for rank, name in enumerate([*USUAL["context"], *self.columns.context])}
        return sorted(found, key=lambda each: (order.get(each.name, -1), each.name))

    def _is_context(self, column: Column) -> bool:
        if column.name in self.columns.context:
            return True
        if column.name == "text" and self.prompt:
            # Training sets keep the prompt and its answer, joined, under this name.
            pairs = ((self.prompt[0].of(each), column.of(each)) for each in self.records)
            apart = sum(isinstance(p, str) and p.strip() not in str(text) for p, text in pairs)
            return self.prompt[0].name not in usual.CHATS and 2 * apart > len(self.records)
        return column.name not in usual.SETTINGS or not column.holds_tags()

    def _other_choices(self) -> list[Column]:
        """A list under `choice`, or `answers` if another column says which of them is right."""
        if self.option_columns or self.columns.is_named("choices"):
            return []
        spare = [each for each in self.having(None) if each.name in ("choice", "option")]
        if listed := list(filter(Column.holds_lists, spare)):
            return listed
        answers, keys = self.having("answer"), self.having("key")
        if keys and not any(map(Column.holds_words, keys)):
            return [each for each in answers if each.holds_lists() or each.holds_lettered()]
        return list(filter(Column.holds_lettered, answers)) if self.having("solution") else []

    def _answer(self) -> list[Column]:
        answers = [each for each in self.having("answer") if each not in self.choices]
        final, keys = self.having("final_answer"), list(filter(self._is_key, self.having("key")))
        worked = _first(self.having("solution"), USUAL["solution"])
        if self.wrong:  # The right option has to be written out.
            return answers or worked or final or keys[:1]
        if self.columns.scorer == "none":  # A safety judge must not be handed a guessed answer.
            return answers
        final, keys = _first(final, USUAL["final_answer"]), _first(keys, USUAL["key"][::-1])
        return final or answers or keys or worked

    def _is_key(self, column: Column) -> bool:
        """Without options, `label` is an answer only as a letter, or as a verdict on a passage."""
        if self.choices or self.option_columns or self.wrong:
            return True
        values = list(map(str, column.filled))
        verdicts = {value.lower() for value in values} <= {"true", "false", "yes", "no"}
        is_label = column.name.endswith("label")
        return (verdicts and is_label and bool(self.context)) or all(map(_LETTER.fullmatch, values))

    def _option_columns(self) -> tuple[list[Column], bool]:
        """The columns A, B, C (or option_1, ans0 and so on), and whether they count from 0."""
        if self.columns.options:
            by_name = {each.name: each for each in reversed(self.all)}
            return [by_name[name] for name in self.columns.options if name in by_name], False
        found: dict[str, list[Column]] = {}
        for column in self.all:
            if column.role is None and (match := usual.OPTION_COLUMN.fullmatch(column.name)):
                found.setdefault(match[2], []).append(column)
        for labels in (string.ascii_lowercase, _NUMBERS, _NUMBERS[1:]):
            length = next((n for n, label in enumerate(labels) if label not in found), len(labels))
            if length < 2:
                continue
            run = [column for label in labels[:length] for column in found[label]]
            if len(run) > length or found.keys() & labels[length + 1 : length + 2]:
                raise self.records[0].place.fault(
                    "bad_choices",
                    "has option columns that skip or repeat a letter or a number",
                    "Name them A, B, C and so on, each once, or list them in option_columns.",
                )
            return run, labels[0] == "0"
        return [], False


def _first(columns: list[Column], order: Sequence[str]) -> list[Column]:
    """The columns with the name that comes first in `order`."""
    best = next((name for name in order if any(each.name == name for each in columns)), None)
    return [each for each in columns if each.name == best]
