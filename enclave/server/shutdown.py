"""A signal to stop. It overrides however the run ended, so its receipt need not wait for a tick.

All that a program can still choose is at which of a few moments its death shows. Those are fewer
than the endings that it could have had at the next tick, so the bit count covers them.
"""

import asyncio
import contextlib
from collections.abc import Callable

from orchestrator.protocol import limits

# Seconds after the signal at which the receipt may show. A pre-empted VM has 30.
MOMENTS = (1, 3, 6, 10, 15, 20, 60, limits.WIPE_SECONDS)


class Shutdown:
    def __init__(self) -> None:
        self._begun = asyncio.Event()
        self._began_at = 0.0

    @property
    def has_begun(self) -> bool:
        return self._begun.is_set()

    def begin(self) -> None:
        if not self.has_begun:
            self._began_at = asyncio.get_running_loop().time()
            self._begun.set()

    async def comes_before(self, moment: float) -> bool:
        """Sleeps until that moment of the event loop's clock, or until the signal."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(moment):
                await self._begun.wait()
        return self.has_begun

    async def sees(self, wiped: Callable[[], bool]) -> bool:
        """Looks only at fixed times after the signal. False if the wipe outlasts them all."""
        for seconds in MOMENTS:
            await asyncio.sleep(self._began_at + seconds - asyncio.get_running_loop().time())
            if wiped():
                return True
        return False
