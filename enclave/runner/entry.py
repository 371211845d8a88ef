"""Loads a program's entry point."""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any


def load_entry_point(source: str, name: str) -> Any:
    """`source` is a stock program's package, or the absolute path of a party's entry file."""
    if not source.startswith("/"):
        return getattr(importlib.import_module(source).PROGRAM, name)
    path = Path(source)
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path.name} is not a Python file")
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, name, None)):
        raise TypeError(f"the program must define a function named {name}")
    return getattr(module, name)
