"""Bytes to text, and cells to the one spelling that the model sees."""

import json
import re
import unicodedata

from evaluator_client.programs.prompt_files.records import Place, UnreadableCell
from orchestrator.protocol.errors import BadInput

# Windows-1252 decodes nearly anything. These bytes mean another alphabet, or damaged UTF-8.
# A no-break space does not count: French puts one inside each quotation mark.
_NOT_WESTERN = re.compile(rb"[\x80-\x9f\xa1-\xff]{4}|\xc3[\x80-\xbf]|\xe2\x80")
# UTF-16 with no byte-order mark is recognised only if it starts with ASCII.
_WIDE_ASCII = re.compile(rb"(?:[ -~]\x00){4}")
_SURROGATE = re.compile("[\ud800-\udfff]")


def decode(data: bytes, file: str) -> str:
    """Unicode in any of its forms, or else Windows-1252. No statistics: every machine agrees."""
    encodings: list[str] = [json.detect_encoding(data)]
    if encodings == ["utf-8"] and b"\0" in data and _WIDE_ASCII.search(data):
        encodings = []
    elif encodings == ["utf-8"] and not (data.isascii() or _NOT_WESTERN.search(data)):
        encodings.append("cp1252")
    for encoding in encodings:
        try:
            return _unix_lines(data.decode(encoding))
        except UnicodeDecodeError:
            continue
    raise BadInput(
        "unknown_encoding",
        f"{file} is not text in UTF-8, UTF-16 or Windows-1252",
        "Save it as UTF-8 (in Excel, 'CSV UTF-8') or as an .xlsx workbook.",
    )


def cell_text(value: object, place: Place, role: str) -> str:
    """The cell's text, trimmed, with LF line ends and composed accents."""
    if isinstance(value, str) and value.isascii():
        return _unix_lines(value).strip()
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, UnreadableCell):
        raise place.fault(
            "unreadable_cell",
            f"has {value.holds} as its {role}",
            "Format the cell as text and type it again. If that is what you mean, use a JSON file.",
        )
    if not isinstance(value, str):
        raise place.fault(
            "not_text", f"has a list or an object as its {role}", "Write it as plain text."
        )
    if _SURROGATE.search(value):
        raise place.fault(
            "broken_character",
            f"has half of a Unicode character in its {role}",
            "Restore or remove the character, which is often an emoji that was cut short.",
        )
    return unicodedata.normalize("NFC", _unix_lines(value)).strip()


def _unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
