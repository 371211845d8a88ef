"""Public names that load on first use, so that `--help` and confined programs start quickly."""

import importlib
from collections.abc import Callable, Collection, Mapping
from typing import Any


def exports(package: str, names: Mapping[str, Collection[str]]) -> Callable[[str], Any]:
    """A package's `__getattr__`, from the names that each module defines."""
    modules = {name: module for module, defined in names.items() for name in defined}

    def load(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(modules[name]), name)

    return load
