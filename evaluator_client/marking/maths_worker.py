"""Compares formulas for `maths.py`, which runs this file by its path.

It reads lines of JSON, [answer, formula, seconds], and writes one byte for each: y, n, or ? if
the comparison overran. A child does the work, so that one which overruns is replaced at once.
Windows cannot fork, so there the child starts afresh and its limit is time on the clock.
"""

import cmath
import faulthandler
import json
import logging
import os
import signal
import subprocess
import sys
from typing import Any

_AS_CHILD = "--child"
_MEMORY_BYTES = 1 << 30
_ROUNDED, _FLOATING_POINT = 1e-4, 1e-14
# The parser learns as it goes, and every child starts from what these have taught it.
_WARM_UP = [(r"\frac{\sqrt{2}}{2}", r"2^{-1/2}"), ("(x+1)^2", "x^2+2x+1"), ("(1,2]", r"3\pi, 0.5")]


def _same(answer: str, found: str) -> bool:
    from math_verify import verify

    wanted, given = _parsed(answer), _parsed(found)
    is_same = bool(verify(wanted, given, allow_set_relation_comp=True, timeout_seconds=None))
    if not is_same and "." not in answer + found:
        return False
    # math-verify rounds to a fixed number of places: too few for small numbers, too many for large.
    try:
        first, second = complex(wanted[0].doit()), complex(given[0].doit())
    except (TypeError, AttributeError, OverflowError, IndexError):
        return is_same
    if is_same and not (first or second or wanted[0].doit().is_zero):  # too small for a float
        return cmath.isclose(complex((given[0] / wanted[0]).doit()), 1, rel_tol=_ROUNDED)
    if not is_same and not 0 < abs(first) < cmath.inf:
        return False
    return cmath.isclose(first, second, rel_tol=_ROUNDED if is_same else _FLOATING_POINT)


def _parsed(formula: str) -> Any:
    from latex2sympy2_extended import NormalizationConfig
    from math_verify import LatexExtractionConfig, parse

    # Its list of units would also take the t from 2t. The caller has dealt with units.
    tidy = NormalizationConfig(units=False, malformed_operators=True, nits=True, boxed="none")
    config = LatexExtractionConfig(boxed_match_priority=-1, normalization_config=tidy)
    return parse(f"$${formula}$$", [config], extraction_mode="first_match", parsing_timeout=None)


def _limit_memory() -> None:
    if sys.platform == "linux":  # macOS refuses such a limit, and Windows has none.
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if hard == resource.RLIM_INFINITY or hard > _MEMORY_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, hard))


def _end_after(seconds: float) -> None:
    """Neither way needs the interpreter, which may be stuck in C. Zero lifts the limit."""
    if hasattr(signal, "setitimer"):
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, seconds)
    elif seconds:
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def _serve() -> int:
    _limit_memory()
    for line in sys.stdin.buffer:
        answer, found, seconds = json.loads(line)
        _end_after(seconds)
        verdict = _same(answer, found)
        _end_after(0)
        os.write(1, b"y" if verdict else b"n")
    return 0


def _serve_in_a_child() -> int:
    if not hasattr(os, "fork"):
        command = [sys.executable, "-I", "-B", sys.argv[0], _AS_CHILD, *sys.argv[1:]]
        return subprocess.call(command, stdin=sys.stdin, stdout=sys.stdout, stderr=sys.stderr)
    if child := os.fork():
        return os.waitpid(child, 0)[1]
    sys.exit(_serve())


def main() -> None:
    sys.path += [folder for folder in sys.argv[1:] if folder not in (*sys.path, _AS_CHILD)]
    logging.disable()
    for pair in _WARM_UP:
        _same(*pair)
    if _AS_CHILD in sys.argv:
        sys.exit(_serve())
    while _serve_in_a_child():
        os.write(1, b"?")


if __name__ == "__main__":
    main()
