"""Gives the other party's files names that are safe on any disk, in any shell and in any editor."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable

from orchestrator.review.text import visible

# A leading dot too: git, direnv and editors obey `.git`, `.envrc` and `.vscode` unasked.
_UNSAFE = re.compile(
    r"""[%<>"|?*$`;&'~!]|^[-. ]|[. ]$|^(?=(con|prn|aux|nul|com\w|lpt\w) *(\.|$)).""", re.IGNORECASE
)
_LONGEST_BYTES = 200


def safe_paths(paths: Iterable[str]) -> dict[str, str]:
    """Ordinary paths stay as they are. No two results collide, even where case is ignored."""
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
