"""Keeps the replies that the plan releases: the benchmark's first ones, as many as fit."""

import heapq
import math

from orchestrator.protocol.generated import broker_pb2 as pb
from orchestrator.protocol.limits import KIB
from orchestrator.protocol.release import Release
from orchestrator.protocol.view import Reply, omitted_line

_ITEM_CHARACTERS = KIB // 4
_COUNT_BYTES = len(omitted_line(2**32))


class Responses:
    def __init__(self, release: Release) -> None:
        self._cap = release.responses_bytes
        self._with_thinking = "evaluator" in release.thinking_to
        self._room = self._cap - _COUNT_BYTES
        self._seen = 0
        # Negated positions and numbers, so the benchmark's last reply is the first to go.
        self._kept: list[tuple[int, int, bytes]] = []
        self._omitted_from = math.inf

    def keep(self, places: list[tuple[int, str]], replies: pb.Generations) -> None:
        """`places` has the position and the item of each request."""
        for (position, item), reply in zip(places, replies.items, strict=False):
            self._seen += 1
            if position >= self._omitted_from:
                continue
            line = Reply(
                item[:_ITEM_CHARACTERS] or f"request {self._seen}",
                reply.text,
                reply.stop_reason,
                reply.thinking if self._with_thinking else "",
            ).line()
            heapq.heappush(self._kept, (-position, -self._seen, line))
            self._room -= len(line)
            while self._room < 0 and self._kept:
                negated, _, line = heapq.heappop(self._kept)
                self._omitted_from, self._room = -negated, self._room + len(line)

    def lines(self) -> bytes:
        kept = (line for _, _, line in sorted(self._kept, reverse=True))
        lines = b"".join(kept) + omitted_line(self._seen - len(self._kept))
        return lines if len(lines) <= self._cap else b""
