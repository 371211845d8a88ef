"""Versioned files of our own. A newer release's is refused, and is never written over."""

import contextlib
import json
import re
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from orchestrator.protocol.encoding import Document, Format, describe_invalid
from orchestrator.protocol.errors import BadInput, BlindevalError
from orchestrator.storage.files import read_json, write_file

_Stored = TypeVar("_Stored", bound=Document)
_Model = TypeVar("_Model", bound=BaseModel)


class Damaged(Exception):
    """A stored file is not valid. The caller tells the user what that costs, and what to do."""


def load(path: Path, kind: type[_Stored]) -> _Stored | None:
    """None if there is no such file."""
    try:
        document = kind.model_validate_json(path.read_bytes(), context=path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValidationError:
        raise Damaged from None
    if "version" not in document.model_fields_set:
        raise Damaged
    return document


def load_or_refuse(
    path: Path,
    kind: type[_Stored],
    reason: str,
    advice: str,
    error: type[BlindevalError] = BadInput,
) -> _Stored | None:
    """As `load`, for a file whose damage is the user's to mend."""
    try:
        return load(path, kind)
    except Damaged:
        raise error(reason, f"{path} is damaged", advice) from None


def read_document(
    path: Path, kind: type[_Model], form: Format, limit: int, reason: str, advice: str
) -> _Model:
    """A JSON file that the user names, and that another tool may have saved again."""
    fields = read_json(path, f"the {form.words}", limit)
    form.refuse_newer(fields, path)
    try:
        return kind.model_validate_json(json.dumps(fields), context=path)
    except ValidationError as error:
        problem = f"{path} holds no valid {form.words}: {describe_invalid(error)}"
        raise BadInput(reason, problem, advice) from None


def require_replaceable(path: Path, kind: type[Document]) -> None:
    with contextlib.suppress(Damaged):
        load(path, kind)


def save(path: Path, document: Document) -> None:
    require_replaceable(path, type(document))
    write_file(path, document.encode())


def version_line(form: Format) -> str:
    """For a file that has no place for a `version` key."""
    return f"# {form.tag} version {form.version}\n"


def without_version_line(form: Format, text: str, source: Path) -> str:
    """Text that has no such line, like a key from ssh-keygen, is of version 1."""
    line = re.compile(rf"^[ \t]*# {form.tag} version ([0-9]{{1,9}})[ \t]*$\n?", re.MULTILINE)
    for version in line.findall(text):
        form.refuse_newer({"version": int(version)}, source)
    return line.sub("", text)
