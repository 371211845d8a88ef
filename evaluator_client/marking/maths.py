"""Whether two formulas have one value, as math-verify judges it in a process of its own.

A reply such as 9^9^9^9 can keep SymPy in one call to C that no signal handler interrupts, or fill
the memory. A separate process can simply end, and what it logs of an answer goes nowhere.
"""

import atexit
import json
import subprocess
import sys
import threading
from functools import cache, lru_cache
from pathlib import Path

from orchestrator.protocol.errors import BlindevalError

_WORKER = Path(__file__).with_name("maths_worker.py")
_LONGEST_FORMULA = 1_000
# In seconds of processor time, so that a busy machine gives the same marks.
_FIRST_LIMIT, _LEAST_LIMIT = 4.0, 0.25


@lru_cache(maxsize=4096)
def same_value(answer: str, found: str) -> bool:
    """A formula that cannot be worked out within the limits is not the answer."""
    return len(found) <= _LONGEST_FORMULA + len(answer) and _worker().compare(answer, found)


class _Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._overruns = 0
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-B", _WORKER, *filter(None, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )
        atexit.register(self._process.communicate)

    def compare(self, answer: str, found: str) -> bool:
        assert self._process.stdin and self._process.stdout
        # Each overrun shortens the limit, so a model cannot hold up a run with many of them.
        seconds = max(_LEAST_LIMIT, _FIRST_LIMIT / (1 + self._overruns / 2))
        with self._lock:
            try:
                self._process.stdin.write(json.dumps([answer, found, seconds]).encode() + b"\n")
                verdict = self._process.stdout.read(1)
            except BrokenPipeError:
                verdict = b""
        if not verdict:
            raise BlindevalError(
                "no_math_verify",
                "math-verify did not start, so formulas cannot be marked",
                "Install blindeval again, with its dependencies.",
            )
        self._overruns += verdict == b"?"
        return verdict == b"y"


_worker = cache(_Worker)  # started by the first formula, as importing SymPy takes a second or two
