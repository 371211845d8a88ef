"""In a rehearsal, hides from the programs the installed packages that the image lacks."""

import pkgutil
import sys
from collections.abc import Collection
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from enclave.sandbox import spec


def hide_from_programs(modules: Collection[str], folder: Path) -> None:
    """A program gets this process's site folders, and runs their .pth files as it starts."""
    (site := folder / "site-packages").mkdir()
    line = f"import {__name__}; {__name__}.hide({sorted(modules)!r})\n"
    (site / "hidden.pth").write_text(line, encoding="utf-8")
    sys.path.append(str(site))


def hide(modules: Collection[str]) -> None:
    """Only the installed copies go, so a program can still bring its own."""
    for folder in spec.site_folders():
        _filter(pkgutil.get_importer(folder), frozenset(modules))


def _filter(finder: Any, hidden: frozenset[str]) -> None:
    find = finder.find_spec

    def find_spec(name: str, target: object = None) -> ModuleSpec | None:
        return None if name in hidden else find(name, target)

    finder.find_spec = find_spec
