"""Keeps the answers of Intel's and NVIDIA's services, since every exchange needs many of them."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from attestation.fetch import Request, Response, Sleep, Transport, fetch, send

# Well inside the shortest life of anything fetched, which is a day for OCSP.
CACHE_SECONDS = 3600


@dataclass
class Fetcher:
    transport: Transport = send
    sleep: Sleep = time.sleep
    clock: Callable[[], float] = time.monotonic
    _kept: dict[Request, tuple[float, Response]] = field(default_factory=dict)

    def fetch(self, request: Request) -> Response:
        now = self.clock()
        self._kept = {key: kept for key, kept in self._kept.items() if now < kept[0]}
        if request not in self._kept:
            self._kept[request] = (now + CACHE_SECONDS, fetch(request, self.transport, self.sleep))
        return self._kept[request][1]

    def forget(self) -> None:
        """Drop everything, because something proved unusable."""
        self._kept = {}
