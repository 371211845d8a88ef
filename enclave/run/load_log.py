"""The model program's output while it loads, and the padding that makes it safe to return."""

import os
import threading
from collections.abc import Callable
from pathlib import Path

from orchestrator.protocol import limits

LOG_BYTES = limits.MIB
_GAP = b"\n[The middle of this log did not fit, and was left out.]\n"
_HALF = (LOG_BYTES - len(_GAP)) // 2
_LEAST_BYTES, _LEAST_ENTRIES = 64 * limits.MIB, 64
_BLOCK_BYTES = 512


class LoadLog:
    """Reads a pipe into memory, and drops whatever comes once the model has loaded."""

    def __init__(self, has_loaded: Callable[[], bool]) -> None:
        source, sink = os.pipe()
        os.fchmod(sink, 0o622)  # A program with its own uid may open /dev/stderr by name.
        self.sink = open(sink, "wb")  # noqa: SIM115
        self._kept = bytearray()
        self._reader = threading.Thread(target=self._read, args=[source, has_loaded], daemon=True)
        self._reader.start()

    def close(self) -> bytes:
        """Call this once the program is gone."""
        self.sink.close()
        self._reader.join()
        return bytes(self._kept)

    def _read(self, source: int, has_loaded: Callable[[], bool]) -> None:
        while piece := os.read(source, LOG_BYTES):
            if not has_loaded():
                self._kept += piece
            if len(self._kept) > LOG_BYTES:
                self._kept[_HALF:-_HALF] = _GAP
        os.close(source)


def hide_size(secret: Path, padding: Path) -> None:
    """A loading model can read how much of the disk and the page cache is in use, and log it.

    So `secret` leaves the cache, and `padding` rounds its bytes and its files up to powers of two.
    """
    entries = list(secret.rglob("*"))
    for path in filter(Path.is_file, entries):
        with path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    for number in range(_room_above(len(entries), _LEAST_ENTRIES)):
        (padding / str(number)).touch()
    used = _BLOCK_BYTES * sum(path.stat().st_blocks for path in (*entries, padding))
    with (padding / "0").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, _room_above(used, _LEAST_BYTES))


def _room_above(amount: int, least: int) -> int:
    return max(least, 1 << amount.bit_length()) - amount
