"""The record of the public surface, and what counts as breaking it.

A surface maps the name of each thing to its terms. A parameter's name is that of its function,
command or program, followed by its own in brackets.
"""

from tests.support import ROOT
from tests.surface import commands, names, protos, python_api, settings, tour

RECORD = ROOT / "docs" / "public-surface.txt"
PARTS = (commands, tour, python_api, settings, names, protos)

_SEPARATOR = " : "
_HEADING = """\
# All that blindeval promises to keep. compatibility.md says what each kind of line means.
# `python -m tests.surface` writes this file.
"""


def current():
    return {name: terms for part in PARTS for name, terms in part.describe().items()}


def recorded(path=RECORD):
    lines = path.read_text(encoding="utf-8").splitlines()
    return dict(line.split(_SEPARATOR, 1) for line in lines if line and not line.startswith("#"))


def write(surface, path=RECORD):
    kinds = {}
    for name in sorted(surface):
        kinds.setdefault(name.split()[0], []).append(f"{name}{_SEPARATOR}{surface[name]}\n")
    path.write_text("\n".join([_HEADING, *map("".join, kinds.values())]), encoding="utf-8")


def breaks(promised, offered):
    """Any change of terms counts, so that a person judges even a harmless one."""
    found = [f"removed: {name}" for name in promised if name not in offered]
    for name, terms in offered.items():
        if promised.get(name, terms) != terms:
            found.append(f"changed: {name}, from `{promised[name]}` to `{terms}`")
        elif name not in promised and terms.startswith("required") and _of(name) in promised:
            found.append(f"newly required: {name}")
    return found


def additions(promised, offered):
    return [name for name in offered if name not in promised]


def _of(parameter):
    return parameter.partition("(")[0].strip()
