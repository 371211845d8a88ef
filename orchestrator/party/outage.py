"""How long a step goes on trying when the enclave does not answer. Every step is safe to repeat."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from orchestrator.protocol.errors import BadInput, Refused

VARIABLE = "BLINDEVAL_OUTAGE_SECONDS"
# For a command whose user wants an answer now.
BRIEF_SECONDS = 2
# A shut port means that the enclave has exited, unless a tunnel or a relay is restarting. A VM's
# port stays shut for two minutes, and after that nothing answers at all.
_SHUT_SECONDS = 60
# The enclave closes its connections as a run begins, and again if the model fails to load.
_HANDOVERS = 2
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
# Longer than it takes to notice a line that is dead from the start.
_LASTING_SECONDS = 600

_Result = TypeVar("_Result")


class Unreachable(Refused):
    """`is_shut` if the enclave's machine itself said that nothing listens there."""

    def __init__(self, address: str, cause: str = "", is_shut: bool = False) -> None:
        super().__init__(
            "enclave_unreachable",
            f"no answer from the enclave at {address}" + (f": {cause}" if cause else ""),
            "Check the address and your network, then repeat the command. If the enclave has "
            "exited after a run, ask the other party or the host for your sealed result, and pass "
            "it to `collect --from`. An enclave launched in its place must be attested afresh.",
        )
        self.is_shut = is_shut


@dataclass(frozen=True)
class Patience:
    """`seconds` is asked as each outage begins. `on_loss` hears of one that outlasts a moment."""

    seconds: Callable[[], float] = lambda: BRIEF_SECONDS
    on_loss: Callable[[str, float], None] = lambda problem, seconds: None
    on_return: Callable[[], None] = lambda: None

    def ride_out(self, attempt: Callable[[], _Result], probe: Callable[[], object]) -> _Result:
        """Repeat `attempt` each time `probe` finds that the line is up again.

        The probe's failure is the one reported, since it names the cause and gRPC's does not.
        """
        most, outage = _most_seconds(), None
        while True:
            started = time.monotonic()
            try:
                return attempt()
            except Unreachable as failure:
                # After an attempt that lasted, such as an upload, this is another outage.
                if outage is None or time.monotonic() - started > _LASTING_SECONDS:
                    outage = _Outage(min(self.seconds(), most), self)
                outage.wait_for(probe, failure)


class _Outage:
    def __init__(self, seconds: float, patience: Patience) -> None:
        self._patience = patience
        self._began = self._last_not_shut = time.monotonic()
        self._seconds = seconds
        self._pause = _FIRST_PAUSE
        self._failed_attempts = 0

    def wait_for(self, probe: Callable[[], object], failure: Unreachable) -> None:
        """Returns once the probe gets through, and raises if time is up first."""
        was_said = has_probed = False
        self._failed_attempts += 1
        while True:
            now = time.monotonic()
            left = self._began + self._seconds - now
            if not failure.is_shut:
                self._last_not_shut = now
            is_over = left <= 0 or now - self._last_not_shut >= _SHUT_SECONDS
            if is_over and (has_probed or self._failed_attempts > _HANDOVERS):
                raise failure
            if self._pause > 2 * _FIRST_PAUSE and self._seconds > BRIEF_SECONDS and not was_said:
                was_said = True
                limit = min(left, _SHUT_SECONDS) if failure.is_shut else left
                self._patience.on_loss(failure.message, limit)
            time.sleep(min(self._pause, left) if left > 0 else self._pause)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            try:
                probe()
            except Unreachable as again:
                failure, has_probed = again, True
                continue
            if was_said:
                self._patience.on_return()
            return


def _most_seconds() -> float:
    text = os.environ.get(VARIABLE, "").strip()
    if text and not text.isdecimal():
        problem = f"{VARIABLE} is not a whole number of seconds"
        raise BadInput("bad_option", problem, "Correct it, or unset it.")
    return float(text) if text else math.inf


BRIEFLY = Patience()
