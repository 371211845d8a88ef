"""Keeps `stop` from calling a VM gone while something is still creating it."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from orchestrator.protocol.errors import Refused


@contextlib.contextmanager
def exclusive_use(state: Path) -> Iterator[tuple[int, ...]]:
    """Yields descriptors for gcloud to inherit, so that the lock outlives a killed `launch`."""
    if sys.platform == "win32":
        yield ()
        return
    import fcntl

    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = os.open(state, os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            problem = f"a `launch` or `stop` from {state}, or its gcloud, is still at work"
            advice = "Repeat this when it has ended. Ctrl-C makes a `launch` undo its work."
            raise Refused("in_progress", problem, advice) from None
        yield (folder,)
    finally:
        os.close(folder)
