"""A salt that a party keeps, which gives its asset the same commitment in every receipt."""

import contextlib
import re
import secrets
from pathlib import Path

from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.formats import Format
from orchestrator.protocol.limits import KIB
from orchestrator.storage.files import read_text, write_file
from orchestrator.storage.stored import version_line, without_version_line


def salt_in(path: Path) -> str:
    """The file is made on first use."""
    if not path.exists():
        with contextlib.suppress(FileExistsError):
            text = f"{secrets.token_hex(32)}\n{version_line(Format.SALT)}"
            write_file(path, text.encode(), replace=False)
    text = without_version_line(Format.SALT, read_text(path, "the salt", KIB), path)
    salt = text.strip().lower()
    if not re.fullmatch("[0-9a-f]{64}", salt):
        problem = f"{path} does not hold 64 hexadecimal digits"
        raise BadInput("bad_salt", problem, "Name a file that does not exist yet to make one.")
    return salt
