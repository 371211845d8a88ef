"""Folders that are the whole of something or absent, never a part that looks complete."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yields an empty private draft, which takes the folder's place if nothing is raised."""
    draft, stale = (folder.with_name(f".{folder.name}.{kind}") for kind in ("draft", "stale"))
    for leftover in (draft, stale):
        shutil.rmtree(leftover, ignore_errors=True)
    draft.mkdir(mode=0o700)
    try:
        yield draft
        if folder.exists():
            folder.rename(stale)
        draft.rename(folder)
    finally:
        for leftover in (draft, stale):
            shutil.rmtree(leftover, ignore_errors=True)
