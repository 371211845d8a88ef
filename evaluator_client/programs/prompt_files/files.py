"""Which files hold prompts, and which reader each one needs."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from evaluator_client.programs.prompt_files.columns import Columns
from evaluator_client.programs.prompt_files.delimited import delimited_records
from evaluator_client.programs.prompt_files.json_files import json_records
from evaluator_client.programs.prompt_files.records import Record
from evaluator_client.programs.prompt_files.text import decode
from evaluator_client.programs.prompt_files.workbooks import workbook_records
from orchestrator.assets import files_under
from orchestrator.protocol.errors import BadInput

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")

_ZIP_START = b"PK\x03\x04"
_UNSUPPORTED_STARTS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file",
    b"PAR1": "a Parquet file",
    b"\x1f\x8b": "compressed with gzip",
    b"%PDF": "a PDF",
    b"version https://git-lfs": "a Git LFS pointer, not the file itself",
}
_CODE_FENCE = re.compile(r"\s*```\w*(\n.*\n)```\s*", re.DOTALL)
_FORMATS_ADVICE = "Give prompts as CSV, TSV, JSON, JSON Lines or .xlsx."


def prompt_files(path: Path, beside: Collection[str] = ()) -> dict[str, Path]:
    """The files to read, by the name that messages use. A lone file may have any name.

    `beside` names the entries at the top of a folder that hold something other than prompts.
    """
    if not path.is_dir():
        return {path.name: path}
    # A hidden file reaches the enclave only if it was given alone.
    found = dict(files_under(path)) or {f.name: f for f in path.iterdir() if f.is_file()}
    files = {name: file for name, file in found.items() if name.partition("/")[0] not in beside}
    if len(files) == 1:
        return files
    chosen = {name: files[name] for name in sorted(files) if _holds_prompts(Path(name))}
    if not chosen:
        raise BadInput("no_prompt_files", f"{path} holds no prompt file", _FORMATS_ADVICE)
    return chosen


def read_records(path: Path, file: str, columns: Columns, sheet: str) -> Iterator[Record]:
    data = _read(path, file)
    if data.startswith(_ZIP_START):
        return workbook_records(data, file, columns, sheet)
    for start, kind in _UNSUPPORTED_STARTS.items():
        if data.startswith(start):
            raise BadInput("unsupported_format", f"{file} is {kind}", _FORMATS_ADVICE)
    text = decode(data, file)
    if fenced := _CODE_FENCE.fullmatch(text):  # copied from a chat or a README
        text = fenced[1]
    if not text.strip():
        raise BadInput("no_prompts", f"{file} is empty", "Save or export it again.")
    if path.suffix.lower() in JSON_SUFFIXES or _starts_like_json(text):
        return json_records(text, file, columns)
    return delimited_records(text, file, columns)


def _holds_prompts(name: Path) -> bool:
    # Excel leaves a ~$ lock file beside an open workbook.
    hidden = any(part.startswith((".", "~$")) for part in name.parts)
    return not hidden and name.suffix.lower() in JSON_SUFFIXES + TABLE_SUFFIXES


def _starts_like_json(text: str) -> bool:
    return "".join(text[:200].split()).startswith(('{"', "[{"))


def _read(path: Path, file: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BadInput(
            "unreadable_file",
            f"cannot read {file}: {error.strerror}",
            "Check the path and the file's permissions.",
        ) from None
