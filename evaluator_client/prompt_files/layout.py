"""Which column holds what, judged from all the rows of a file that have those columns."""

import re
import string
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evaluator_client.prompt_files import columns as usual
from evaluator_client.prompt_files.columns import ColumnRole, Columns, plain_name
from evaluator_client.prompt_files.records import Record, is_blank, literal

_TAG = re.compile(r"[\w./-]+", re.ASCII)
_LETTER = re.compile(r"\s*\(?[A-Za-z]\)?\s*")
_NUMBERS = [str(number) for number in range(27)]


class Cell(NamedTuple):
    column: str
    value: object


class Layout:
    """Each attribute that is a list holds the positions of columns."""

    def __init__(self, records: Sequence[Record], columns: Columns) -> None:
        self.records = records
        self.columns = columns
        self.names = tuple(map(plain_name, records[0].names))
        self.roles = list(map(columns.role_of, records[0].names))
        self.option_columns, self.counted_from_0 = self._option_columns()
        self.prompt = self._prompt()
        self.instructions = [n for n in self.having("instruction") if n not in self.prompt]
        self.context = self._context()
        self.cues = self.having("cue")
        self.choices = self.having("choices") or self.having("scores") or self._other_choices()
        self.wrong = [] if self.choices or self.option_columns else self.having("wrong")
        self.answer = self._answer()
        self.aliases = self.having("aliases")
        self.system = self.having("system")
        self.scorer = self.having("scorer")
        self.id = self._first(self.having("id"), usual.USUAL["id"])

    def having(self, role: ColumnRole) -> list[int]:
        """The role's columns, but for those that are empty in every row."""
        return [n for n, each in enumerate(self.roles) if each == role and any(self.filled(n))]

    def filled(self, column: int) -> Iterator[Cell]:
        values = (record.values[column] for record in self.records)
        return (Cell(self.names[column], value) for value in values if not is_blank(value))

    def cell(self, record: Record, columns: list[int], role: ColumnRole) -> Cell | None:
        """The record's one filled cell in these columns."""
        found = None
        for column in columns:
            if is_blank(value := record.values[column]):
                continue
            if found and found.value != value:
                raise record.place.fault(
                    "ambiguous_column",
                    f"has more than one {role} column ({found.column} and {self.names[column]})",
                    _AMBIGUOUS.get(role, "Rename one."),
                )
            found = Cell(self.names[column], value)
        return found

    def unused(self) -> list[int]:
        """The columns of which nothing is sent or marked, and that the plan does not mention."""
        used = {*self.prompt, *self.instructions, *self.context, *self.cues, *self.system}
        used |= {*self.option_columns, *self.choices, *self.wrong, *self.answer, *self.scorer}
        known = self.columns.ignored | self.columns.groups
        return [n for n, name in enumerate(self.names) if n not in used and name not in known]

    def _first(self, columns: list[int], order: Sequence[str]) -> list[int]:
        """The columns with the name that comes first in `order`."""
        best = next((name for name in order if any(self.names[n] == name for n in columns)), None)
        return [n for n in columns if self.names[n] == best]

    def _prompt(self) -> list[int]:
        found = self.having("prompt")
        if self.columns.is_named("prompt"):
            return found
        return (
            [n for n in found if self.names[n] in usual.PROMPTS]
            or self._first(found, usual.OTHER_PROMPTS)
            or self.having("instruction")[-1:]
            or self._first(found, usual.AIMS)
        )

    def _context(self) -> list[int]:
        """In the order of their names, so that the order of the columns changes no prompt."""
        named = self.columns.context
        found = [n for n in self.having("context") if self.names[n] in named or self._is_context(n)]
        spare = [n for n, role in enumerate(self.roles) if role is None and any(self.filled(n))]
        if not any(usual.names_a_passage(self.names[n]) for n in found):
            passages = [n for n in spare if usual.names_a_passage(self.records[0].names[n])]
            found += [n for n in passages if not self.holds_tags(n)]
        if self.asks_by_instruction():  # The column `input` then holds the instruction's material.
            found += [n for n in spare if self.names[n] == "input"]
        order = {name: rank for rank, name in enumerate([*usual.USUAL["context"], *named])}
        return sorted(found, key=lambda n: (order.get(self.names[n], -1), self.names[n]))

    def asks_by_instruction(self) -> bool:
        return any(self.names[n] in usual.USUAL["instruction"] for n in self.prompt)

    def _is_context(self, column: int) -> bool:
        if self.names[column] == "text" and self.prompt:
            # Training sets keep the prompt and its answer, joined, under this name.
            pairs = ((each.values[self.prompt[0]], each.values[column]) for each in self.records)
            apart = sum(isinstance(p, str) and p.strip() not in str(text) for p, text in pairs)
            return self.names[self.prompt[0]] not in usual.CHATS and 2 * apart > len(self.records)
        return self.names[column] not in usual.SETTINGS or not self.holds_tags(column)

    def holds_tags(self, column: int) -> bool:
        return all(_TAG.fullmatch(str(cell.value)) for cell in self.filled(column))

    def _other_choices(self) -> list[int]:
        """A list under `choice`, or `answers` if another column says which of them is right."""
        if self.option_columns or self.columns.is_named("choices"):
            return []
        spare = [n for n, name in enumerate(self.names) if name in ("choice", "option")]
        if listed := [n for n in spare if self.roles[n] is None and self._holds(n, list)]:
            return listed
        answers, keys = self.having("answer"), self.having("key")
        if keys and not any(map(self._holds_words, keys)):
            return [n for n in answers if self._holds(n, list) or self._holds_lettered(n)]
        return list(filter(self._holds_lettered, answers)) if self.having("solution") else []

    def _holds(self, column: int, kind: type) -> bool:
        cells = self.filled(column)
        return any(self.filled(column)) and all(isinstance(literal(c.value), kind) for c in cells)

    def _holds_lettered(self, column: int) -> bool:
        objects = (literal(cell.value) for cell in self.filled(column))
        return all(isinstance(each, dict) and all(map(_LETTER.fullmatch, each)) for each in objects)

    def _holds_words(self, column: int) -> bool:
        values = (str(cell.value) for cell in self.filled(column))
        return not any(value.isdigit() or _LETTER.fullmatch(value) for value in values)

    def _answer(self) -> list[int]:
        answers = [n for n in self.having("answer") if n not in self.choices]
        keys = [n for n in self.having("key") if self._is_key(n)]
        worked = self._first(self.having("solution"), usual.USUAL["solution"])
        if self.wrong:  # The right option has to be written out.
            return answers or worked or self.having("final_answer") or keys[:1]
        if self.columns.scorer == "none":  # A safety judge must not be handed a guessed answer.
            return answers
        return (
            self._first(self.having("final_answer"), usual.USUAL["final_answer"])
            or answers
            or self._first(keys, usual.USUAL["key"][::-1])
            or worked
        )

    def _is_key(self, column: int) -> bool:
        """Without options, `label` is an answer only as a letter, or as a verdict on a passage."""
        if self.choices or self.option_columns or self.wrong:
            return True
        values = [str(cell.value) for cell in self.filled(column)]
        verdicts = {value.lower() for value in values} <= {"true", "false", "yes", "no"}
        is_label = self.names[column].endswith("label")
        return (verdicts and is_label and bool(self.context)) or all(map(_LETTER.fullmatch, values))

    def _option_columns(self) -> tuple[list[int], bool]:
        """The columns A, B, C (or option_1, ans0 and so on), and whether they count from 0."""
        if self.columns.options:
            return [self.names.index(n) for n in self.columns.options if n in self.names], False
        found: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            if self.roles[column] is None and (match := usual.OPTION_COLUMN.fullmatch(name)):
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


_AMBIGUOUS = {
    "prompt": "Name the right one in prompt_column. Put the other in context_columns to send it "
    "too, or in ignore_columns.",
    "answer": "Rename one, or name the right one in answer_column.",
    "choices": "Rename one, or name the right one in choices_column.",
}
