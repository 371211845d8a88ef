"""Turns a file's bytes into lines that hide nothing and command nothing."""

import io
import re
import tokenize

# Python calls these printable, and they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def visible(text: str) -> str:
    """Spells out each control, direction or invisible character but the tab, as `<U+202E>`."""
    if text.isprintable() and not _BLANK.search(text):
        return text
    return "".join(
        char
        if char == "\t" or (char.isprintable() and not _BLANK.match(char))
        else f"<U+{ord(char):04X}>"
        for char in text
    )


def declared_encoding(source: bytes) -> str:
    """The encoding in which Python would read this source."""
    lines = io.BytesIO(b"\n".join(source.splitlines()[:2]))
    try:
        encoding = tokenize.detect_encoding(lines.readline)[0]
    except SyntaxError:
        return "utf-8"
    return "utf-8" if encoding.lower() in ("utf8", "utf-8-sig") else encoding


def lines_of(data: bytes, encoding: str) -> list[str] | None:
    """Split as Python does, so that a lone CR cannot hide code in a comment. None if binary."""
    if b"\0" in data:
        return None
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except (ValueError, LookupError):
        return None
    lines = re.split("\r\n|\r|\n", text)
    return lines if lines[-1] else lines[:-1]
