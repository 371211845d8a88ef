"""Reads users' files as people save them, and writes our files and folders whole or not at all."""

import contextlib
import io
import json
import os
import re
import secrets
import shutil
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from orchestrator.protocol.errors import BadInput

PathLike = str | os.PathLike[str]
# A file's contents, whole or in pieces.
Data = bytes | Iterator[bytes]

# The folder that holds blindeval's packages.
PACKAGES = Path(__file__).resolve().parents[2]

_PIECE_BYTES = 1 << 20
# tomllib takes a kilobyte for each table, the square of a key's depth, and more for a long number.
TOML_DEPTH, TOML_ENTRIES, TOML_WORD = 64, 200_000, 5000
_TOML_TOKEN = re.compile(
    r"""  \"{3}.*?(?:"{3,5}|\Z) | '{3}.*?(?:'{3,5}|\Z) | "[^"\n]*"? | '[^'\n]*'? | \#[^\n]*
        | (?P<word>[\w-]+) | (?P<mark>[][{}.=,\n])""",
    re.DOTALL | re.VERBOSE,
)


def read_at_most(stream: io.BufferedIOBase, count: int) -> bytes:
    """`stream.read(count)` would allocate `count` bytes, however few there are."""
    data = io.BytesIO()
    while (left := count - data.tell()) and (piece := stream.read(min(left, _PIECE_BYTES))):
        data.write(piece)
    return data.getvalue()


def read_bytes(path: Path, what: str, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            # A pipe has no size, so it is measured by reading.
            too_large = os.fstat(file.fileno()).st_size > limit
            data = b"" if too_large else read_at_most(file, limit + 1)
    except OSError as error:
        raise BadInput(
            "unreadable_file", f"cannot read {what} {path}: {error.strerror}", "Check the path."
        ) from None
    if too_large or len(data) > limit:
        problem = f"{path} is over {limit:,} bytes, too large for {what}"
        raise BadInput("file_too_large", problem, "Check the path.")
    return data


def read_text(path: Path, what: str, limit: int) -> str:
    """UTF-8 or UTF-16, with or without a byte order mark, and with any line ends."""
    data = read_bytes(path, what, limit)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        problem = f"{what} {path} is not Unicode text"
        raise BadInput("not_text", problem, "Check the path, or save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json(text: str) -> Any:
    """Repeated keys are refused, because two readers could take different ones."""
    return json.loads(text, object_pairs_hook=_without_repeats)


def read_json(path: Path, what: str, limit: int) -> Any:
    try:
        return parse_json(read_text(path, what, limit))
    except (ValueError, RecursionError) as error:
        place = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        problem = f"{what} {path} is not valid JSON{place}"
        raise BadInput("bad_json", problem, "Use the file exactly as it was written.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) != len(pairs):
        raise ValueError("a key is repeated")
    return fields


def parse_toml(text: str, name: str, parse_float: Callable[[str], Any] = float) -> dict[str, Any]:
    """Raises ValueError for what is not TOML, and refuses what would take too much memory."""
    dots = depth = entries = 0
    # With these two escapes gone, every string ends at its first closing quote.
    plain = text.replace("\\\\", "__").replace('\\"', "__")
    for token in _TOML_TOKEN.finditer(plain):
        if mark := token["mark"]:
            dots = dots + 1 if mark == "." else 0
            depth = max(0, depth + (mark in "[{") - (mark in "]}"))
            entries += mark in ".=[{"
        if dots >= TOML_DEPTH or depth > TOML_DEPTH:
            excess = f"nests keys, tables or arrays over {TOML_DEPTH} deep"
        elif entries > TOML_ENTRIES:
            excess = f"has over {TOML_ENTRIES:,} keys, tables and arrays"
        elif token["word"] and len(token["word"]) > TOML_WORD:
            excess = f"has a key or a number of over {TOML_WORD:,} characters"
        else:
            continue
        line = plain.count("\n", 0, token.start()) + 1
        problem = f"{name} {excess}, at line {line:,}"
        raise BadInput("toml_too_large", problem, "Check the path, or simplify the file there.")
    return tomllib.loads(text, parse_float=parse_float)


def parse_secret_toml(text: str, name: str, reason: str) -> dict[str, Any]:
    """Its refusal gives only the place, since tomllib's own message can quote the text."""
    try:
        return parse_toml(text, name)
    except ValueError as error:
        place = "".join(re.findall(r" \(at [\w ,]+\)$", str(error)))
        advice = "Correct it there. Curly quotes and no-break spaces are common causes."
        raise BadInput(reason, f"{name} is not valid TOML{place}", advice) from None


def json_bytes(value: Any) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def write_file(path: Path, data: Data, *, private: bool = True, replace: bool = True) -> None:
    """Without `replace`, an existing file raises FileExistsError and stays as it is."""
    path.parent.mkdir(mode=0o700 if private else 0o777, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    mode = 0o600 if private else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.writelines(data if isinstance(data, Iterator) else [data])
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else os.link)(draft, path)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_new_file(path: Path, data: bytes, *, private: bool) -> None:
    try:
        write_file(path, data, private=private, replace=False)
    except FileExistsError:
        advice = "Choose another name, or move that file away."
        raise BadInput("file_exists", f"{path} already exists", advice) from None


def require_free_or_earlier(out: Path, preamble: bytes, what: str) -> None:
    """A mistyped name must not destroy a file, so only one that begins with `preamble` may go."""
    if out.is_file():
        with out.open("rb") as file:
            if file.read(len(preamble)) == preamble:
                return
    if out.exists():
        problem = f"{out} exists, and is not an earlier {what}"
        raise BadInput("file_exists", problem, "Name another file.")


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yields an empty private draft, which takes the folder's place if nothing is raised."""
    draft, stale = (folder.with_name(f".{folder.name}.{kind}") for kind in ("draft", "stale"))
    for leftover in (draft, stale):
        shutil.rmtree(leftover, ignore_errors=True)
    draft.mkdir(mode=0o700)
    try:
        yield draft
        if folder.exists():
            folder.rename(stale)
        draft.rename(folder)
    finally:
        for leftover in (draft, stale):
            shutil.rmtree(leftover, ignore_errors=True)


def place_in(folder: Path, name: str) -> Path:
    """Where the file of that relative name goes, once the folders above it have been made."""
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    return path


def packaged(installed: str, source: str) -> Path:
    """A data folder of ours, which has one name in the wheel and another in a clone."""
    return PACKAGES / (installed if (PACKAGES / installed).is_dir() else source)
