"""Makes a folder of tasks behave as its author expects: each file is found and can be imported."""

import builtins
import codecs
import contextlib
import hashlib
import importlib.util
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from evaluator_client.prompt_files.contents import decode
from orchestrator.confined.assets import as_a_folder, files_under

_USUAL_SUFFIXES = {".py": ".py", ".ipynb": ".ipynb", ".yaml": ".yaml", ".yml": ".yaml"}
_DEFINES_A_TASK = re.compile(r"^(?:task|group) *:", re.MULTILINE)
_PREFIX = "_task_folder_"


@contextlib.contextmanager
def as_usually_saved(folder: Path) -> Iterator[Path]:
    """A harness passes over `quiz.PY`, `quiz.yml` or a byte order mark, and scores the rest."""
    files = dict(files_under(folder))
    odd = {
        name: usual
        for name, file in files.items()
        if (usual := _usual_name(name, file)) not in files or (usual == name and _has_mark(file))
    }
    if not odd:
        yield folder
        return
    with as_a_folder(folder) as copy:
        for name, usual in odd.items():  # The old name stays, since another file may use it.
            (copy / usual).unlink(missing_ok=True)
            (copy / usual).write_bytes(files[name].read_bytes().removeprefix(codecs.BOM_UTF8))
        yield copy.resolve()


def _usual_name(name: str, file: Path) -> str:
    suffix = _USUAL_SUFFIXES.get(file.suffix.lower(), file.suffix)
    is_odd_yaml = suffix == ".yaml" and file.suffix != suffix
    if is_odd_yaml and not _DEFINES_A_TASK.search(decode(file.read_bytes(), name)):
        return name
    return name.removesuffix(file.suffix) + suffix


def _has_mark(file: Path) -> bool:
    return file.suffix == ".py" and file.read_bytes().startswith(codecs.BOM_UTF8)


@contextlib.contextmanager
def importing_neighbours(folder: Path) -> Iterator[None]:
    """A task's file can import those beside it or above it, when it is loaded or later.

    The import path alone would not do: two tasks' `helpers.py` would be taken for one module.
    """
    importer = _Importer(folder)
    importlib.invalidate_caches()
    try:
        with (
            patch.object(builtins, "__import__", importer),
            patch.object(sys, "path", [*sys.path, str(folder)]),
        ):
            yield
    finally:
        for name in [name for name in sys.modules if name.startswith(_PREFIX)]:
            del sys.modules[name]


class _Importer:
    """Imports a neighbour as part of a package that stands for its folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._import = builtins.__import__

    def __call__(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        home = self._home(name, globals or {}, level)
        if home is None:
            return self._import(name, globals, locals, fromlist, level)
        return self._import(name, {"__package__": _package(home)}, None, fromlist, 1)

    def _home(self, name: str, importer: Mapping[str, Any], level: int) -> Path | None:
        """The folder that holds `name`, or None to leave the import to Python."""
        file = importer.get("__file__")
        if not (isinstance(file, str) and file.startswith(str(self._folder))):
            return None
        homes = [each for each in Path(file).parents if each.is_relative_to(self._folder)]
        if level:
            package = importer.get("__package__") or ""
            is_in_a_package = package.startswith(_PREFIX) and package.count(".") >= level
            return None if is_in_a_package or level > len(homes) else homes[level - 1]
        top = name.partition(".")[0]
        if self._is_installed(top):
            return None
        found = {home: spec for home in homes if (spec := PathFinder.find_spec(top, [str(home)]))}
        # A folder of data can have the name of a module above it.
        return min(found, key=lambda home: not found[home].has_location, default=None)

    def _is_installed(self, name: str) -> bool:
        try:
            spec = importlib.util.find_spec(name)
        except ValueError:  # It is loaded already, and has no spec.
            return True
        if spec is None:
            return False
        places = [spec.origin] if spec.origin else list(spec.submodule_search_locations or [])
        return not any(Path(place).is_relative_to(self._folder) for place in places)


def _package(home: Path) -> str:
    name = _PREFIX + hashlib.sha256(bytes(home)).hexdigest()[:16]
    if name not in sys.modules:
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(home)]
        sys.modules[name] = importlib.util.module_from_spec(spec)
    return name
