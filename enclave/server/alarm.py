"""Alerts from a party or the arbiter. Nothing that the raiser hears depends on the programs."""

import asyncio

from orchestrator.protocol import limits
from orchestrator.protocol.alerts import SignedAlert


class Alarm:
    """The first alert stands, and overrides however the run ended or would have ended."""

    def __init__(self) -> None:
        self.alert: SignedAlert | None = None
        self._settles_at = 0.0

    def accept(self, alert: SignedAlert) -> asyncio.Future[None]:
        """Returns when to answer: after a fixed delay, which hides whether anything was killed."""
        if self.alert is None:
            self.alert = alert
            self._settles_at = _now() + limits.ALERT_SETTLE_MS / 1000
        return asyncio.ensure_future(_sleep_until(_now() + limits.ALERT_ANSWER_MS / 1000))

    @property
    def is_settling(self) -> bool:
        """Programs that had finished must not seem to end sooner than ones that were killed."""
        return self.alert is not None and _now() < self._settles_at


def _now() -> float:
    return asyncio.get_running_loop().time()


async def _sleep_until(moment: float) -> None:
    await asyncio.sleep(moment - _now())
