"""Makes the other party's text safe for a terminal, and its file names safe for any disk."""

import hashlib
import io
import re
import tokenize
import unicodedata
from collections.abc import Iterable

# Python calls these printable, and they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
# A leading dot too: git, direnv and editors obey `.git`, `.envrc` and `.vscode` unasked.
_UNSAFE = re.compile(
    r"""[%<>"|?*$`;&'~!]|^[-. ]|[. ]$|^(?=(con|prn|aux|nul|com\w|lpt\w) *(\.|$)).""", re.IGNORECASE
)
_LONGEST_BYTES = 200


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


def safe_paths(paths: Iterable[str]) -> dict[str, str]:
    """Names that no shell or editor acts on. No two collide, even where case is ignored.

    Ordinary paths stay as they are.
    """
    safe = {"": ""}
    taken: set[str] = set()
    paths = list(paths)
    for path in paths:
        parent = ""
        for name in path.split("/"):
            whole = f"{parent}/{name}"
            if whole not in safe:
                safe[whole] = f"{safe[parent]}/{_escaped(name)}"
                if _folded(safe[whole]) in taken:
                    safe[whole] = f"{safe[parent]}/{_tag(name)}{_escaped(name)}"
                taken.add(_folded(safe[whole]))
            parent = whole
    return {path: safe[f"/{path}"][1:] for path in paths}


def _escaped(name: str) -> str:
    plain = _UNSAFE.sub(lambda found: _percent(found[0]), name)
    plain = "".join(char if visible(char) == char else _percent(char) for char in plain)
    if len(plain.encode()) > _LONGEST_BYTES:
        return _tag(name) + plain.encode()[-_LONGEST_BYTES // 2 :].decode(errors="ignore")
    return plain


def _percent(char: str) -> str:
    return "".join(f"%{byte:02X}" for byte in char.encode())


def _tag(name: str) -> str:
    return f"%-{hashlib.sha256(name.encode()).hexdigest()[:32]}-"


def _folded(path: str) -> str:
    return unicodedata.normalize("NFKC", path).casefold()
