"""What both runners do around a program: open its asset, load it, and report why it failed."""

import contextlib
import errno
import importlib
import importlib.util
import json
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from orchestrator.confined.dataset import DESCRIPTION, MOCK_HALF
from orchestrator.protocol.generated import broker_pb2 as pb
from orchestrator.protocol.outcomes import Cause

_CHAINED_ERRORS = 16


def open_asset(asset: str) -> Path:
    """The folder for the entry point. Call this before the program is imported.

    A PySyft dataset is laid out as a SyftBox in the scratch folder. The box holds links into this
    program's own asset, and no other asset is within the sandbox's reach.
    """
    folder = Path(asset)
    if not (folder / DESCRIPTION).is_file():
        return folder
    described = json.loads((folder / DESCRIPTION).read_bytes())
    owner, name, mock = str(described["owner"]), str(described["name"]), folder / MOCK_HALF
    box = Path.cwd() / ".syftbox"
    public, private = (
        box / owner / half / "syft_datasets" / name for half in ("public", "private")
    )
    _link(folder, private)
    _link(mock, public)
    mock_files = sorted(path.relative_to(mock) for path in mock.rglob("*") if path.is_file())
    metadata = {
        "name": name,
        "mock_url": f"syft://{public.relative_to(box)}",
        "private_url": f"syft://{private.relative_to(box)}",
        "mock_files_urls": [f"syft://{public.relative_to(box) / path}" for path in mock_files],
    }
    # JSON is YAML.
    (public / "dataset.yaml").write_text(json.dumps(metadata, ensure_ascii=False), "utf-8")
    os.environ.update(
        SYFTBOX_FOLDER=str(box),
        SYFTBOX_EMAIL=owner,
        SYFT_IS_IN_JOB="false" if mock.is_dir() else "true",
    )
    return private


def _link(source: Path, target: Path) -> None:
    """File by file, since a walk of the tree would not follow a link to a folder."""
    target.mkdir(parents=True)
    for entry in source.iterdir() if source.is_dir() else ():
        if entry.name in (DESCRIPTION, MOCK_HALF):
            continue
        if entry.is_dir():
            _link(entry, target / entry.name)
        else:
            (target / entry.name).symlink_to(entry)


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


def cause_of(error: BaseException | None, stage: Cause) -> Cause:
    """Libraries wrap the error that matters, with `raise ... from`."""
    for _ in range(_CHAINED_ERRORS):
        # By name, since torch and CuPy may not be installed.
        if any(kind.__name__ == "OutOfMemoryError" for kind in type(error).__mro__):
            return Cause.OUT_OF_GPU_MEMORY
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            return Cause.OUT_OF_MEMORY
        if isinstance(error, ImportError):
            return Cause.MISSING_IMPORT
        error = getattr(error, "__cause__", None)
    return stage


class Reporter(contextlib.AbstractContextManager["Reporter"]):
    """Reports an exception that leaves its block. `stage` is the cause if none is more exact."""

    def __init__(self, send: Callable[[pb.Frame], None]) -> None:
        self._send = send
        self.stage = Cause.WHILE_LOADING

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None:
            # First, since the broker answers the report by killing the program.
            with contextlib.suppress(Exception):
                traceback.print_exception(error)
            with contextlib.suppress(Exception):
                self._send(pb.Frame(failure=pb.Failure(cause=cause_of(error, self.stage))))
            os._exit(1)
