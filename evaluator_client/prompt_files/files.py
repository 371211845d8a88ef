"""Which files hold prompts, and which reader each one needs."""

import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from evaluator_client.prompt_files.columns import Columns
from evaluator_client.prompt_files.contents import GZIP_START, check_size, decode, decode_as, gunzip
from evaluator_client.prompt_files.objects import (
    PARQUET_START,
    json_records,
    parquet_records,
    questions_in,
)
from evaluator_client.prompt_files.records import Record
from evaluator_client.prompt_files.tables import delimited_records, workbook_records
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


def prompt_files(path: Path, beside: Collection[str] = ()) -> dict[str, Path]:
    """The files to read, by the name that messages use. A lone file may have any name.

    `beside` names the entries at the top of a folder that hold something other than prompts.
    """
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
        records = workbook_records(data, file, columns)
    elif data.startswith(PARQUET_START):
        records = parquet_records(data, file)
    else:
        for start, kind in _UNSUPPORTED_STARTS.items():
            if data.startswith(start):
                raise BadInput("unsupported_format", f"{file} is {kind}", _FORMATS_ADVICE)
        text, encoding = decode_as(data, file, columns.settings.encoding)
        records = _text_records(text, file, columns)
    found = [question for record in records for question in questions_in(record, columns)]
    # A passage is stored once, and asked with each of its questions.
    texts = (value for record in found for value in record.values if isinstance(value, str))
    check_size(sum(map(len, texts)) - len(data), file)
    if not found:
        raise BadInput("no_prompts", f"{file} holds no prompts", "Add at least one.")
    return found, encoding


def with_labels(records: list[Record], path: Path) -> list[Record]:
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
        return json_records(text, file, columns)
    return delimited_records(text, file, columns, tabs_first=_suffix(file) == ".tsv")


def _suffix(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def _is_listed(name: str) -> bool:
    # Excel leaves a ~$ lock file beside an open workbook.
    parts = Path(name).parts
    return not any(part.startswith((".", "~$")) for part in parts) and parts[-1] not in _HUB_FILES
