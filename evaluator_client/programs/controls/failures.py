"""A control that fails ends the run with an alert."""

import contextlib
from collections.abc import Iterator

from orchestrator.confined.program import Model
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.outcomes import Reason


class ControlFailed(BadInput):
    alert = Reason.WEAK_GRADER


class GraderGamed(ControlFailed):
    alert = Reason.GRADER_GAMED


@contextlib.contextmanager
def alerting(model: Model) -> Iterator[None]:
    try:
        yield
    except ControlFailed as failure:
        model.alert(failure.alert, str(failure))
