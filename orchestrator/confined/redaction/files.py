"""Which files a redacted program may hold: only text that a reviewer reads as Python would."""

import io
import re
import sys
import tokenize
from pathlib import PurePosixPath

from orchestrator.confined.redaction.findings import Unfit
from orchestrator.protocol.programs import PACKAGES
from orchestrator.protocol.slots import AllowList

# Generous, because a marker that is misspelt or misplaced would publish what it was meant to hide.
LIKE_A_MARKER = re.compile(r"#\W*syft[-_ ]?restrict\W*(:|obfusc|hid)", re.IGNORECASE)

_LOADED_UNREAD = set(".dll .dylib .egg .pth .pyc .pyd .pyo .pyw .pyz .so .whl .zip".split())
_BESIDE_THE_ASSET = "put data beside your weights or prompts"


def text_of(path: str, data: bytes, allow: AllowList) -> str:
    """The file's text, with line feeds alone."""
    name = PurePosixPath(path)
    if name.suffix.lower() in _LOADED_UNREAD or "__pycache__" in name.parts:
        raise Unfit(0, "unreadable-code", "Python could load this, and nobody could review it")
    _require_no_shadow(name, allow)
    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Unfit(0, "not-text", f"this is not UTF-8 text: save it so, or {_BESIDE_THE_ASSET}")
    if name.suffix == ".py":
        _require_utf8_cookie(text)
    elif LIKE_A_MARKER.search(text):
        raise Unfit(0, "marker-outside-python", "only a .py file can hide lines; remove this file")
    return text


def _require_no_shadow(name: PurePosixPath, allow: AllowList) -> None:
    """The program's folder comes first on the module path."""
    if len(name.parts) == 1 and name.suffix != ".py":
        return
    module = name.parts[0].removesuffix(".py")
    trusted = {function.partition(".")[0] for function in allow.functions}
    if module in trusted or (
        name.suffix == ".py" and module in {*sys.stdlib_module_names, *PACKAGES}
    ):
        raise Unfit(0, "shadows-module", f"this would be imported in place of {module}; rename it")


def _require_utf8_cookie(text: str) -> None:
    """Under another encoding, what reads as a comment can be code."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(text.encode()).readline)
    except SyntaxError:
        encoding = ""
    if encoding.lower() not in ("utf-8", "utf8"):
        raise Unfit(1, "coding-cookie", "it declares an encoding other than UTF-8; remove that")
