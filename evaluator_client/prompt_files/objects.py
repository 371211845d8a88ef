"""JSON, JSON Lines and Parquet, whose values can be lists and objects.

Questions inside other objects, such as several under one passage, each become a flat record.
"""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from evaluator_client.prompt_files.columns import CHATS, Columns, plain_name
from evaluator_client.prompt_files.contents import check_size
from evaluator_client.prompt_files.records import JSON, Place, Record, RepeatedKey, as_json, literal
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import MIB

_VALUE_START = re.compile(r"[^\s\ufeff]")

Fields = Collection[tuple[str, object]]

_DEEPEST = 6
_ABOUT_THE_FILE = frozenset(["name", "description", "title", "id", "contributors"])
_QUESTION_LISTS = frozenset(["questions", "problems", "qas", "qapairs"])
_PARALLEL = {"questions": "question", "answers": "answer", "options": "options"}
_SHARED = ("instruction", "context", "system")

PARQUET_START = b"PAR1"
# What a value costs in memory at least. A run of equal values takes almost no room in the file.
_VALUE_BYTES = 32
_BATCH_BYTES = 8 * MIB


def json_records(text: str, file: str, columns: Columns) -> Iterator[Record]:
    """Objects one after another, an array of them, or one object around them all."""
    values = list(_values(text, file))
    match values:
        case [(_, list(listed))]:
            values = [(Place(file, "record", n), each) for n, each in enumerate(listed, start=1)]
        case [(place, dict(document))] if records := _unwrapped(document, place, columns):
            yield from records
            return
    for place, value in values:
        if not isinstance(value, dict):
            raise place.not_an_object()
        yield Record(place, tuple(value), tuple(value.values()))


def _values(text: str, file: str) -> Iterator[tuple[Place, object]]:
    line, counted, end = 1, 0, 0
    while start := _VALUE_START.search(text, end):
        line += text.count("\n", counted, start.start())
        counted = start.start()
        place = Place(file, "line", line)
        try:
            value, end = JSON.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            raise place.fault(
                "bad_json",
                f"starts JSON that is not valid (at line {error.lineno}, column {error.colno})",
                "Look there for a missing quote or bracket, a stray comma or a comment.",
            ) from None
        except RecursionError:
            raise place.fault("bad_json", "is nested too deeply", "Flatten it.") from None
        except RepeatedKey:
            problem = "starts JSON in which an object has a key twice"
            raise place.fault("repeated_key", problem, "Keep one of them.") from None
        yield place, value


def _unwrapped(document: dict[str, object], place: Place, columns: Columns) -> list[Record]:
    """The items in a file that is one object around them all, or none if it is itself an item."""
    roles = ("prompt", "instruction", "answer")
    fields = {name: value for name, value in document.items() if columns.role_of(name) in roles}
    unlike_chats = [name for name in fields if plain_name(name) not in CHATS]
    if columns.header_score(unlike_chats) and all(map(_is_column, fields.values())):
        raise place.fault(
            "unclear_json",
            "has several prompts under one key, which could be a table's column or one chat",
            'Write one object for each item (in pandas, orient="records"), or call a chat turns.',
        )
    if not _children(document.items(), columns, _DEEPEST):
        return []
    kept = [
        (name, value)
        for name, value in document.items()
        if plain_name(name) not in _ABOUT_THE_FILE or columns.role_of(name) in ("context", "prompt")
    ]
    leaves = enumerate(_leaves(kept, place, columns, _DEEPEST), start=1)
    return [_record(Record(Place(place.file, "record", n), (), ()), leaf) for n, leaf in leaves]


def _is_column(value: object) -> bool:
    if isinstance(value, dict):
        return bool(value) and all(map(str.isdigit, value))
    return isinstance(value, list) and len(value) > 1 and not isinstance(value[0], dict)


def questions_in(record: Record, columns: Columns) -> list[Record]:
    """The record itself, unless it holds its question in an object, or holds several."""
    is_flat = not any(isinstance(value, list | dict) for value in record.values)
    if is_flat and _QUESTION_LISTS.isdisjoint(record.names):
        return [record]
    fields = list(zip(record.names, record.values, strict=True))
    leaves = list(_leaves(fields, record.place, columns, _DEEPEST))
    if len(leaves) == 1:
        return [record if leaves[0] == fields else _record(record, leaves[0])]
    return [
        _record(replace(record, place=replace(record.place, part=number)), leaf)
        for number, leaf in enumerate(leaves, start=1)
    ]


def _record(like: Record, fields: Fields) -> Record:
    return replace(like, names=tuple(n for n, _ in fields), values=tuple(v for _, v in fields))


def _leaves(fields: Fields, place: Place, columns: Columns, depth: int) -> Iterator[Fields]:
    lists = _children(fields, columns, depth)
    if not lists:
        yield from _parallel(_lifted(fields, columns), place, columns)
        return
    if len(lists) > 1 and any(isinstance(value, list) for name, value in fields if name in lists):
        raise place.fault(
            "unclear_json",
            "has more than one list of items",
            "Keep one, or put the keys of the others in ignore_columns.",
        )
    around = [(name, value) for name, value in fields if name not in lists]
    for name, children in lists.items():
        for child in children:
            if not isinstance(child, dict):
                raise place.not_an_object()
            own = set(map(plain_name, child))
            shared = [
                (key, value)
                for key, value in around
                if plain_name(key) not in own or columns.role_of(key) in _SHARED
            ]
            keyed = [("id", name)] if len(lists) > 1 and "id" not in own else []
            for leaf in _leaves(child.items(), place, columns, depth - 1):
                yield [*shared, *leaf, *keyed]


def _children(fields: Fields, columns: Columns, depth: int) -> dict[str, list[object]]:
    """By key, the objects that have a question in them or below them."""
    # Beside a prompt or an answer, questions are its examples or its parts, and not items.
    has_answer = any(columns.role_of(n) == "answer" and isinstance(v, str) for n, v in fields)
    if not depth or has_answer or _has_prompt(fields, columns):
        return {}
    found: dict[str, list[object]] = {}
    for name, written in fields:
        if plain_name(name) in columns.ignored:
            continue
        value = literal(written) if plain_name(name) in _QUESTION_LISTS else written
        children = value if isinstance(value, list) else [value]
        objects = [child for child in children if isinstance(child, dict)]
        below = (_children(each.items(), columns, depth - 1) for each in objects)
        if any(map(columns.header_score, objects)) or any(below):
            found[name] = children
    return found


def _has_prompt(fields: Fields, columns: Columns) -> bool:
    return any(columns.role_of(name) == "prompt" for name, _ in fields)


def _lifted(fields: Fields, columns: Columns) -> Fields:
    """{"question": {"stem": ..., "choices": ...}} as if the inner fields were columns."""
    flat: list[tuple[str, object]] = []
    for name, value in fields:
        if isinstance(value, dict) and columns.role_of(name) == "prompt":
            inner = {plain_name(key): key for key in value}
            stem = next((inner[key] for key in ("stem", "text", "question") if key in inner), None)
            if stem and plain_name(name) not in CHATS and "role" not in inner:
                flat += [(name if key == stem else key, each) for key, each in value.items()]
                continue
        flat.append((name, value))
    return flat


def _parallel(fields: Fields, place: Place, columns: Columns) -> Iterator[Fields]:
    """A list of questions, with a list of answers and perhaps of options, in the same order."""
    lists = {
        name: value
        for name, value in fields
        if name.lower() in _PARALLEL and isinstance(value, list) and value
    }
    if "questions" not in map(str.lower, lists) or _has_prompt(fields, columns):
        yield fields
        return
    answers_elsewhere = any(name.lower() == "answers" and name not in lists for name, _ in fields)
    if len(set(map(len, lists.values()))) > 1 or answers_elsewhere:
        raise place.fault(
            "unclear_json",
            "has a list of questions, but not one answer and one set of options for each",
            "Write one object for each question.",
        )
    around = [(name, value) for name, value in fields if name not in lists]
    names = [_PARALLEL[name.lower()] for name in lists]
    for values in zip(*lists.values(), strict=True):
        yield [*around, *zip(names, values, strict=True)]


def parquet_records(data: bytes, file: str) -> Iterator[Record]:
    import pyarrow  # slow to import, and most files are not Parquet
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data), pre_buffer=False)
        names = tuple(table.schema_arrow.names)
        classes = _class_names(table.schema_arrow.metadata or {})
        for number, row in enumerate(_rows(table, file), start=1):
            values = [
                classes.get(name, {}).get(value, value) if isinstance(value, str) else value
                for name, value in zip(names, map(as_json, row), strict=True)
            ]
            yield Record(Place(file, "record", number), names, tuple(values))
    except MemoryError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError):
        # The library's messages can quote cells.
        raise BadInput(
            "bad_parquet", f"{file} is damaged or cut short", "Download or export it again."
        ) from None


def _rows(table: Any, file: str) -> Iterator[tuple[object, ...]]:
    groups = map(table.metadata.row_group, range(table.num_row_groups))
    chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
    stated = sum(chunk.total_uncompressed_size for chunk in chunks)
    size = _VALUE_BYTES * sum(chunk.num_values for chunk in chunks)
    check_size(size + stated, file)
    # A long text that every row repeats is stored once, so all rows are measured first.
    batch_size = max(4, min(1024, _BATCH_BYTES // (stated + 1)))
    for batch in table.iter_batches(batch_size, use_threads=False):
        for column in batch.columns:
            # pandas' categories stay encoded in memory, until each row gets its own text.
            size += (column.dictionary_decode() if hasattr(column, "dictionary") else column).nbytes
        check_size(size, file)
    for batch in table.iter_batches(batch_size, use_threads=False):
        columns = (column.to_pylist(maps_as_pydicts="strict") for column in batch.columns)
        yield from zip(*columns, strict=True)


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[str, str]]:
    """Hugging Face stores a class as a number, and the names of the classes in the schema."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {
            column: {str(number): str(name) for number, name in enumerate(feature["names"])}
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (KeyError, ValueError, TypeError, AttributeError):
        return {}
