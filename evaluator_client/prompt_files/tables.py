"""CSV, TSV and Excel workbooks: finds the header under any title, and skips what is not data."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count, islice, repeat, takewhile
from operator import is_not
from typing import Any, NamedTuple

from evaluator_client.prompt_files.columns import Columns, plain_name
from evaluator_client.prompt_files.contents import check_size
from evaluator_client.prompt_files.records import (
    LETTERS,
    Place,
    Record,
    UnreadableCell,
    is_blank,
    is_sentence,
)
from orchestrator.protocol.errors import BadInput

HEADER_SEARCH_ROWS = 50
_NUMBER = re.compile(r"-?\d[\d,.]*")

# A prompt that starts with = or - becomes one of these in a spreadsheet, and is exported so.
_FORMULA_ERRORS = {
    text: UnreadableCell("a formula error")
    for text in ("#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#N/A", "#NUM!", "#NULL!", "#ERROR!")
}

_Row = Sequence[object]

MAX_CELL_CHARACTERS = 2**31 - 1  # the csv module's default would refuse long-context prompts
_NO_CELLS: list[str] = []  # shared, so that a blank line costs no list

# A row is read from column A to its last cell, even if that cell has only a format.
_READ_CELL_BYTES = 8
_KEPT_CELL_BYTES = 64
_LAST_ROW = 2**20
_COLUMNS_KEPT_IN_PLACE = 26


class _Header(NamedTuple):
    number: int
    names: tuple[str, ...]
    score: int


def _headers(tables: Iterable[Iterable[_Row]], file: str, columns: Columns) -> dict[int, _Header]:
    """By position, of those sheets, or ways to split a text, that have one."""
    found = {n: header for n, rows in enumerate(tables) if (header := _find_header(rows, columns))}
    if not found:
        problem = f"has no header with a prompt column in its first {HEADER_SEARCH_ROWS} rows"
        raise BadInput("no_prompt_column", f"{file} {problem}", columns.advice("prompt"))
    return found


def _find_header(rows: Iterable[_Row], columns: Columns) -> _Header | None:
    """The earliest of the rows that name the most known columns."""
    top = list(islice(rows, HEADER_SEARCH_ROWS))
    candidates = [
        _Header(number, _names(row), score)
        for number, row in enumerate(top, start=1)
        if (score := columns.header_score(row))
    ]
    likely = [header for header in candidates if not _is_an_item(header.names, columns)]
    if not (likely or columns.is_named("prompt")) and (implied := _implied_header(top)):
        return implied
    return max(likely or candidates, key=lambda header: header.score, default=None)


def _is_an_item(cells: Sequence[str], columns: Columns) -> bool:
    """The options that follow a question may be words like "problem" and "answer"."""
    before = takewhile(lambda cell: columns.role_of(cell) in (None, "unsent"), cells)
    return any(_is_a_question(cell) for cell in before if columns.role_of(cell) is None)


def _is_a_question(text: str) -> bool:
    """The start of a sentence, which an option finishes, counts too."""
    return len(text.split()) > 2 or is_sentence(text)


def _implied_header(rows: Sequence[_Row]) -> _Header | None:
    """With no header, a row is a question and a number, or a question, options and a letter."""
    skipped = int(bool(rows and rows[0]) and str(rows[0][0]).startswith("sep="))  # from Excel
    cells = [names for row in rows[skipped:] if (names := _names(row))]
    if not cells or 2 * sum(map(_is_a_question, {row[0] for row in cells})) < len(cells):
        return None
    width = max(map(len, cells))
    answers = {row[-1].upper() for row in cells}
    if width == 2 and all(map(_NUMBER.fullmatch, answers)) and not answers <= {"0", "1"}:
        return _Header(skipped, ("question", "answer"), 0)
    letters = LETTERS[: width - 2]
    # If the second cell is the question, the first is a passage or a subject.
    if width < 4 or not answers <= set(letters) or all("?" in "".join(r[1:2]) for r in cells):
        return None
    return _Header(skipped, ("question", *letters, "answer"), 0)


def _table_records(
    rows: Sequence[_Row], header: _Header, file: str, columns: Columns, *, semicolons: bool = False
) -> Iterator[Record]:
    width = len(header.names)
    above = rows[: max(0, header.number - 1)]
    _refuse_items_above(above, header, file, columns)
    title = [row for row in above if not all(map(is_blank, row))]
    if any(map(columns.header_score, title[:-1])):  # a header, with rows of its own
        raise _second_header(Place(file, "row", header.number))
    lowered = [name.lower() for name in header.names]
    known = set(map(plain_name, header.names)) - {""}
    for number, row in enumerate(rows[header.number :], start=header.number + 1):
        names = _names(row)
        # The header comes again where exports were joined end to end.
        if all(map(is_blank, row)) or [name.lower() for name in names] == lowered:
            continue
        place = Place(file, "row", number)
        # One column's name could be a prompt. Two in a row are another table's header.
        score = columns.header_score(names)
        has_two = score > 1 or (score and len(known.intersection(map(plain_name, names))) > 1)
        if has_two and not _is_an_item(names, columns):
            raise _second_header(place)
        if not all(map(is_blank, row[width:])):
            raise place.fault(
                "extra_cells",
                "has more cells than the header has names",
                "Give every column a name, and put quotes around a cell that holds the separator.",
            )
        cells = [_FORMULA_ERRORS.get(str(cell), cell) for cell in row[:width]]
        values = (*cells, *[None] * (width - len(row)))
        yield Record(place, header.names, values, semicolons, len(title))


def _refuse_items_above(rows: Sequence[_Row], header: _Header, file: str, columns: Columns) -> None:
    """A sort that takes the header along leaves items above it."""
    asked = [n for n, name in enumerate(header.names) if columns.role_of(name) == "prompt"]
    for number, cells in enumerate(map(_names, rows), start=1):
        if len(cells) == len(header.names) > 1 and any(
            cells[n].endswith("?") or (is_sentence(cells[n]) and all(cells)) for n in asked
        ):
            raise Place(file, "row", number).fault(
                "row_above_header",
                "looks like an item, but is above the header",
                "Move the header to the top or, if the row is a title, delete it.",
            )


def _second_header(place: Place) -> BadInput:
    return place.fault(
        "second_header",
        "looks like a header, and so does a different row above it",
        "Keep one header, or put each table in its own file. If it is an item, use a JSON file.",
    )


def _names(row: _Row) -> tuple[str, ...]:
    names = [cell.strip("\ufeff \t") if isinstance(cell, str) else "" for cell in row]
    while names and not names[-1]:
        names.pop()
    return tuple(names)


def delimited_records(
    text: str, file: str, columns: Columns, *, tabs_first: bool
) -> Iterator[Record]:
    """The separator is the one under which a header appears."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    text = text.rstrip("\n") + "\n"
    # A header of one column fits any separator, and then the first is taken.
    separators = "\t,;|" if tabs_first else ",;\t|"
    splits = (_reader(io.StringIO(text), each, strict=False) for each in separators)
    headers = _headers(splits, file, columns)
    best = max(headers, key=lambda n: (headers[n].score, len(headers[n].names)))
    rows = _delimited_rows(text, separators[best], headers[best], file)
    return _table_records(rows, headers[best], file, columns, semicolons=separators[best] == ";")


def _reader(lines: io.StringIO, separator: str, *, strict: bool) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _delimited_rows(text: str, separator: str, header: _Header, file: str) -> list[list[str]]:
    """Strict below the header, because a stray quote would otherwise swallow the rows after it."""
    lines = io.StringIO(text)
    top = list(islice(_reader(lines, separator, strict=False), header.number))
    width = len(top[-1] if header.score else header.names)
    unquoted = _unquoted_tsv(text[lines.tell() :], width) if separator == "\t" else None
    rows = list(top)
    start = lines.tell()
    try:
        for row in _reader(lines, separator, strict=True):
            if len(row) < len(header.names) and not all(map(is_blank, row)) and not unquoted:
                raise Place(file, "line", text.count("\n", 0, start) + 1).fault(
                    "short_row",
                    f"has {len(row)} of the table's {len(header.names)} cells",
                    "Add the missing cell, or a separator for one that is meant to be empty.",
                )
            rows.append(row or _NO_CELLS)
            start = lines.tell()
    except csv.Error:
        if unquoted:
            return top + unquoted
        raise Place(file, "row", len(rows) + 1).fault(
            "bad_quotes",
            "has a cell that starts with a quotation mark but does not end with one",
            'Put quotes around the whole cell, and write each quote inside it twice ("").',
        ) from None
    for number, row in enumerate(rows[len(top) :] if unquoted else (), start=len(top) + 1):
        if any("\n" in cell and "\t" in cell for cell in row) or 0 < len(row) < width:
            raise Place(file, "row", number).fault(
                "ambiguous_quotes",
                "has a quoted cell whose lines could also be rows of their own",
                "Save the file as CSV, JSON Lines or .xlsx.",
            )
    return rows


def _unquoted_tsv(text: str, width: int) -> list[list[str]] | None:
    """Scripts write TSV with no quoting at all. Then every line is as wide as the header."""
    rows = [line.split("\t") for line in text.split("\n")]
    return rows if all(len(row) == width for row in rows if any(row)) else None


def workbook_records(data: bytes, file: str, columns: Columns) -> Iterator[Record]:
    """Cells are read as the values that Excel last showed."""
    sheet = columns.settings.sheet
    sheets = _read_sheets(data, file, sheet)
    if sheet and not sheets:
        raise BadInput(
            "no_such_sheet", f"{file} has no sheet called {sheet!r}", "Correct the setting sheet."
        )
    (position, header), *others = _headers(sheets, file, columns).items()
    if others:
        raise BadInput(
            "ambiguous_sheet",
            f"{file} has {len(others) + 1} sheets with a prompt column",
            "Name the one to use in the setting sheet, or move the others to another file.",
        )
    return _table_records(sheets[position], header, file, columns)


def _read_sheets(data: bytes, file: str, wanted: str) -> list[list[_Row]]:
    import openpyxl  # slow to import, and most files are not workbooks

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_size(sum(part.file_size for part in archive.infolist()), file)
        with warnings.catch_warnings(action="ignore"):
            shown, typed = (
                openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=data_only)
                for data_only in (True, False)
            )
            return [
                _sheet_rows(sheet, typed[sheet.title], file)
                for sheet in shown.worksheets
                if (sheet.title == wanted if wanted else sheet.sheet_state == "visible")
            ]
    except (BadInput, MemoryError):
        raise
    except Exception:  # openpyxl lets zip, XML and key errors through, and they can quote cells
        raise BadInput(
            "bad_workbook",
            f"{file} is damaged, or is not an .xlsx workbook",
            "Open it and save it again as .xlsx or CSV.",
        ) from None


def _sheet_rows(shown: Any, typed: Any, file: str) -> list[_Row]:
    from openpyxl.cell.read_only import EMPTY_CELL

    for sheet in (shown, typed):
        sheet.reset_dimensions()  # some writers declare too few rows
    filled, read = {}, 0
    for number, (row, as_typed) in enumerate(zip(shown.rows, typed.rows, strict=True)):
        if number >= _LAST_ROW:
            raise ValueError("no sheet has so many rows")
        if not row:
            continue
        check_size(read := read + len(row) * _READ_CELL_BYTES, file)
        present = compress(count(), map(is_not, row, repeat(EMPTY_CELL)))
        values = ((column, _value(row[column], as_typed[column])) for column in present)
        if cells := {column: value for column, value in values if not is_blank(value)}:
            filled[number] = cells
    # Far columns move up to the others, so that one stray cell does not widen every row.
    used = {column for cells in filled.values() for column in cells}
    columns = sorted(used.union(range(min(max(used, default=0), _COLUMNS_KEPT_IN_PLACE))))
    check_size(len(filled) * len(columns) * _KEPT_CELL_BYTES, file)
    height = max(filled, default=-1) + 1
    return [list(map(filled[n].get, columns)) if n in filled else () for n in range(height)]


def _value(cell: Any, as_typed: Any) -> object:
    value = cell.value
    # Libraries save a formula with no result. One whose result is empty has the type "str".
    if value is None and as_typed.data_type == "f" and cell.data_type != "str":
        return UnreadableCell("a formula that was never calculated")
    if value is None or isinstance(value, bool):
        return value
    if cell.data_type == "e":
        return UnreadableCell("a formula error")
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")  # how Excel stores a carriage return
    if not isinstance(value, int | float):
        return UnreadableCell("a date or a time")  # Excel turns a typed 1/2 into one
    if "%" in cell.number_format:
        return f"{value * 100:.15g}%"
    return str(value) if isinstance(value, int) else f"{value:.15g}"
