"""Keeps the answers of Intel's and NVIDIA's services, since every exchange needs many of them."""

from dataclasses import dataclass, field
from time import monotonic

from attestation.fetch import Request, Response, Transport, fetch, send

# Well inside the shortest life of anything fetched, which is a day for OCSP.
CACHE_SECONDS = 3600


@dataclass(kw_only=True)
class CachedService:
    transport: Transport = send
    _kept: dict[Request, tuple[float, Response]] = field(default_factory=dict)

    def fetch(self, request: Request) -> Response:
        now = monotonic()
        self._kept = {key: kept for key, kept in self._kept.items() if now < kept[0]}
        if request not in self._kept:
            self._kept[request] = (now + CACHE_SECONDS, fetch(request, self.transport))
        return self._kept[request][1]

    def forget(self) -> None:
        """Drop everything, because something proved unusable."""
        self._kept = {}
