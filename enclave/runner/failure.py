"""Tells the broker why a program is failing, as one of the fixed causes."""

import contextlib
import errno
import os
import traceback
from collections.abc import Callable

from orchestrator.protocol.generated import broker_pb2 as pb
from orchestrator.protocol.outcomes import Cause

_CHAINED_ERRORS = 16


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
