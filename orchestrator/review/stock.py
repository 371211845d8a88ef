"""The stock programs, as this installation holds them."""

from collections.abc import Sequence
from pathlib import Path

from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import STOCK
from orchestrator.review.files import ShownFile, indexed

_TOP = Path(__file__).resolve().parents[2]


def stock_files(role: Role, code: str) -> tuple[ShownFile, ...]:
    """Its entry module first, then all that it imports from its client and from `confined`."""
    package = STOCK[role][code].package
    shown = (f"{package.partition('.')[0]}.", "orchestrator.confined.")
    files = [_file(f"{package}.__init__")]
    for file in files:
        for module in (package, *file.imports):
            if module.startswith(shown):
                files += [each for each in _files_of(module) if each not in files]
    return tuple(files)


def recognise(role: Role, files: Sequence[ShownFile]) -> str | None:
    """The stock program of which this upload is an exact copy. A second file could override it."""
    if len(files) != 1:
        return None
    sha256 = files[0].entry.sha256
    entries = {code: _file(f"{each.package}.__init__") for code, each in STOCK[role].items()}
    return next((code for code, file in entries.items() if file.entry.sha256 == sha256), None)


def _files_of(module: str) -> list[ShownFile]:
    folder = _TOP.joinpath(*module.split("."))
    if not folder.is_dir():
        return [_file(module)]
    found = (path.relative_to(_TOP).with_suffix("") for path in sorted(folder.rglob("*.py")))
    return [_file(".".join(path.parts)) for path in found]


def _file(module: str) -> ShownFile:
    name = module.replace(".", "/") + ".py"
    return ShownFile(indexed(name, _TOP / name), _TOP / name)
