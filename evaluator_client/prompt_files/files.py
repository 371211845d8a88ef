"""Reads a file or a folder into items: which files hold prompts, and which reader each needs."""

import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from evaluator_client.prompt_files import objects, tables
from evaluator_client.prompt_files.columns import Columns, Layout, plain_name
from evaluator_client.prompt_files.contents import GZIP_START, check_size, decode, decode_as, gunzip
from evaluator_client.prompt_files.items import Answers, Item, read_item, with_letters
from evaluator_client.prompt_files.records import Record
from evaluator_client.prompt_files.unused import refuse_unused
from orchestrator.confined.assets import files_under
from orchestrator.protocol.errors import BadInput
from orchestrator.storage.files import read_bytes

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", ".xlsx", ".parquet")

_HUB_FILES = ("dataset_info.json", "dataset_infos.json")
_LABELS = "-labels.lst"
_ZIP_START = b"PK\x03\x04"
_UNSUPPORTED_STARTS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file",
    b"\x1f\x8b": "compressed twice",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh9": "compressed with bzip2",
    b"ARROW1": "an Arrow file",
    b"\xff\xff\xff\xff": "an Arrow file",
    b"%PDF": "a PDF",
    b"version https://git-lfs": "a Git LFS pointer, not the file itself",
}
_CODE_FENCE = re.compile(r"\s*```\w*(\n.*\n)```\s*", re.DOTALL)
_FORMATS_ADVICE = (
    "Give prompts as CSV, TSV, JSON, JSON Lines, Parquet or .xlsx, plain or with gzip."
)


def read_items(path: Path, columns: Columns, beside: Collection[str] = ()) -> Iterator[Item]:
    """Every item in a file or a folder. No row is dropped unless it is wholly blank.

    `beside` names the entries at the top of a folder that hold something other than prompts.
    """
    items: list[Item] = []
    for name, file in _prompt_files(path, beside).items():
        try:
            records, encoding = read_file(file, name, columns)
            # A file that is given alone reaches the enclave without the labels beside it.
            records = _with_labels(records, file) if path.is_dir() else records
            items += _items(records, columns, encoding)
        except MemoryError:
            raise BadInput(
                "out_of_memory",
                f"reading {name} needs more memory than this process may use",
                "Remove the rows and columns that are not needed, or allow it more memory.",
            ) from None
    present = {plain_name(name) for names in {i.record.names for i in items} for name in names}
    for setting, listed in (("context", columns.context), ("option", columns.options)):
        for name in set(listed) - present:
            raise BadInput(
                "no_such_column",
                f"the setting {setting}_columns names {name!r}, and no row has that column",
                "Correct the setting.",
            )
    ids = [item.id for item in items if item.id]
    if len(set(ids)) < len(ids):
        items = [replace(item, id="") for item in items]
    return with_letters(items, columns.settings)


def _items(records: list[Record], columns: Columns, encoding: str) -> list[Item]:
    """Records with the same columns share a layout."""
    alike: dict[tuple[str, ...], list[int]] = {}
    for number, record in enumerate(records):
        alike.setdefault(record.names, []).append(number)
    layouts = {names: Layout([records[n] for n in each], columns) for names, each in alike.items()}
    unasked = [layout for layout in layouts.values() if not layout.prompt and layout.context]
    if unasked and any(layout.prompt for layout in layouts.values()):
        place = unasked[0].records[0].place
        raise place.fault("no_prompt", "has a context but no prompt", "Add its question.")
    answers = {names: Answers(layout) for names, layout in layouts.items()}
    items = [read_item(r, layouts[r.names], answers[r.names].of(r), encoding) for r in records]
    for names, numbers in alike.items():
        refuse_unused([items[n] for n in numbers], layouts[names])
    return items


def _prompt_files(path: Path, beside: Collection[str]) -> dict[str, Path]:
    """The files to read, by the name that messages use. A lone file may have any name."""
    if not path.is_dir():
        return {path.name: path}
    # A hidden file reaches the enclave only if it was given alone.
    found = dict(files_under(path)) or {f.name: f for f in path.iterdir() if f.is_file()}
    files = {
        name: file for name, file in found.items() if name.partition("/")[0].lower() not in beside
    }
    if len(files) == 1:
        return files
    listed = sorted(filter(_is_listed, files))
    chosen = {name: files[name] for name in listed if _suffix(name) in SUFFIXES}
    chosen = chosen or {name: files[name] for name in listed if _suffix(name) == ".txt"}
    if not chosen:
        raise BadInput("no_prompt_files", f"{path} holds no prompt file", _FORMATS_ADVICE)
    return chosen


def read_file(path: Path, file: str, columns: Columns) -> tuple[list[Record], str]:
    """One record for each question, and the file's encoding if it is text."""
    data = read_bytes(path, "the prompt file", sys.maxsize)
    if data.startswith(GZIP_START):
        data = gunzip(data, file)
    encoding = ""
    if data.startswith(_ZIP_START):
        records = tables.workbook_records(data, file, columns)
    elif data.startswith(objects.PARQUET_START):
        records = objects.parquet_records(data, file)
    else:
        for start, kind in _UNSUPPORTED_STARTS.items():
            if data.startswith(start):
                raise BadInput("unsupported_format", f"{file} is {kind}", _FORMATS_ADVICE)
        text, encoding = decode_as(data, file, columns.settings.encoding)
        records = _text_records(text, file, columns)
    found = [each for record in records for each in objects.questions_in(record, columns)]
    # A passage is stored once, and asked with each of its questions.
    texts = (value for record in found for value in record.values if isinstance(value, str))
    check_size(sum(map(len, texts)) - len(data), file)
    if not found:
        raise BadInput("no_prompts", f"{file} holds no prompts", "Add at least one.")
    return found, encoding


def _with_labels(records: list[Record], path: Path) -> list[Record]:
    """Some sets keep the answers to `dev.jsonl` in `dev-labels.lst`, one a line."""
    file = path.with_name(path.name.partition(".")[0] + _LABELS)
    if not file.is_file():
        return records
    labels = decode(read_bytes(file, "the labels", sys.maxsize), file.name).split()
    if len(labels) != len(records):
        raise BadInput(
            "labels_do_not_match",
            f"{file.name} has {len(labels)} labels, and {path.name} has {len(records)} items",
            "Give one label a line for each item, in the same order.",
        )
    return [
        replace(record, names=(*record.names, "label"), values=(*record.values, label))
        for record, label in zip(records, labels, strict=True)
    ]


def _text_records(text: str, file: str, columns: Columns) -> Iterator[Record]:
    if fenced := _CODE_FENCE.fullmatch(text):  # copied from a chat or a README
        text = fenced[1]
    if not text.strip():
        raise BadInput("no_prompts", f"{file} is empty", "Save or export it again.")
    starts_like_json = "".join(text[:200].split()).startswith(('{"', "[{"))
    if _suffix(file) in JSON_SUFFIXES or starts_like_json:
        return objects.json_records(text, file, columns)
    return tables.delimited_records(text, file, columns, tabs_first=_suffix(file) == ".tsv")


def _suffix(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def _is_listed(name: str) -> bool:
    # Excel leaves a ~$ lock file beside an open workbook.
    parts = Path(name).parts
    return not any(part.startswith((".", "~$")) for part in parts) and parts[-1] not in _HUB_FILES
