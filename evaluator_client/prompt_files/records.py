"""What every file format is read into, and how the value of one cell is read."""

import ast
import json
import math
import re
import string
import unicodedata
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.protocol.errors import BadInput

LETTERS = string.ascii_uppercase

_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
# NumPy puts no commas between strings, and Python would join those into one.
_PIECE = re.compile(rf"""({_STRING})(\s*+(?=['"]))?|\barray\(|,\s*+dtype=\w+\)""")

_SURROGATE = re.compile("[\ud800-\udfff]")
_ADDRESS = re.compile(r"https?://\S+")
# Thai to Myanmar, Khmer, kana and Han put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_FULL_STOPS = (".", "?", "!", ":", "\u3002", "\uff1f", "\uff01", "\u061f", "\u0964")


@dataclass(frozen=True, slots=True)
class Place:
    """Where a record is, as its author would count: a spreadsheet's row or an editor's line.

    Cells are read through it, so that a refusal says where the cell is.
    """

    file: str
    unit: str
    number: int
    # Counted from 1, where one row holds several questions.
    part: int = 0

    def __str__(self) -> str:
        part = f"question {self.part} in " if self.part else ""
        return f"{part}{self.unit} {self.number} of {self.file}"

    @property
    def is_row(self) -> bool:
        """In CSV and in a workbook, a list can only be written as text."""
        return self.unit == "row"

    def fault(self, reason: str, problem: str, advice: str) -> BadInput:
        """An error that points at the record. `problem` must not quote it."""
        return BadInput(reason, f"{self} {problem}", advice)

    def not_an_object(self) -> BadInput:
        advice = 'Write each item like {"prompt": "...", "answer": "..."}.'
        return self.fault("not_an_object", "is not a JSON object", advice)

    def cell_text(self, value: object, role: str) -> str:
        """The cell's text, trimmed, with LF line ends and composed accents."""
        if isinstance(value, str) and value.isascii():
            return unix_lines(value).strip()
        if value is None:
            return ""
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, UnreadableCell):
            raise self.fault(
                "unreadable_cell",
                f"has {value.holds} as its {role}",
                "Format the cell as text and type it again. "
                "If that is what you mean, use a JSON file.",
            )
        if not isinstance(value, str):
            raise self.fault(
                "not_text", f"has a list or an object as its {role}", "Write it as plain text."
            )
        if _SURROGATE.search(value):
            raise self.fault(
                "broken_character",
                f"has half of a Unicode character in its {role}",
                "Restore or remove the character, which is often an emoji that was cut short.",
            )
        return unicodedata.normalize("NFC", unix_lines(value)).strip()

    def structure(self, text: str, role: str) -> object:
        """The list or object that a cell has to spell."""
        if isinstance(parsed := literal(text), str):
            raise self.fault(
                "bad_json",
                f"does not have valid JSON as its {role}",
                'Write a JSON list with double quotes, like ["first", "second"].',
            )
        return parsed


@dataclass(frozen=True, slots=True)
class Record:
    """One row or JSON object. Numbers are kept as text, so that all formats agree."""

    place: Place
    names: tuple[str, ...]
    values: tuple[object, ...]
    # Spreadsheets write semicolons where the comma is the decimal mark.
    from_semicolon_file: bool = False
    rows_above_header: int = 0


@dataclass(frozen=True, slots=True)
class UnreadableCell:
    """A cell that holds no text, or not what was typed. It is a fault only if it is used."""

    holds: str


def is_blank(value: object) -> bool:
    return not value.strip() if isinstance(value, str) else value in (None, [], {})


class RepeatedKey(Exception):
    pass


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields = dict(pairs)
    if len(fields) != len(pairs):
        raise RepeatedKey
    return fields


# pandas writes NaN for an empty cell.
JSON = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_int=str,
    parse_float=str,
    parse_constant=lambda name: None if name == "NaN" else name,
    strict=False,
)


def literal(value: object) -> object:
    """The list or object that a cell spells. Any other cell is returned as it is."""
    if not isinstance(value, str) or not (text := value.strip()).startswith(("[", "{")):
        return value
    try:
        return JSON.decode(text)
    except RepeatedKey:
        return value
    except (ValueError, RecursionError):
        pass
    python = _PIECE.sub(lambda piece: (piece[1] or "") + "," * (piece[2] is not None), text)
    try:
        with warnings.catch_warnings(action="ignore"):  # a warning would quote the cell
            parsed = ast.literal_eval(python)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return value
    return as_json(parsed) if isinstance(parsed, list | dict) else value


def as_json(value: object) -> object:
    """A Python value as the JSON reader would give it, which keeps numbers as text."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, dict):
        return {str(key): as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    if isinstance(value, bytes):
        return UnreadableCell("binary data")
    return None if isinstance(value, float) and math.isnan(value) else str(value)


def without_addresses(text: str) -> str:
    """The start of the text without its URLs, which is enough to tell its kind."""
    return _ADDRESS.sub("", text[:2000]).strip()


def is_sentence(text: str) -> bool:
    """Whether this reads as prose. A label or a URL does not."""
    text = without_addresses(text)
    words = len(text.split()) + len(_UNSPACED.findall(text)) // 2
    return words >= (3 if text.endswith(_FULL_STOPS) else 6)


def holds_a_sentence(value: object) -> bool:
    return any(isinstance(leaf, str) and is_sentence(leaf) for leaf in leaves(value))


def leaves(value: object) -> Iterator[object]:
    """The value itself or, of a list or an object, all the plain values in it."""
    if isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    else:
        yield value


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
