"""Gathers the requests of concurrent samples into the broker's batches."""

import asyncio

from orchestrator.confined.program import GenerateRequest, Generation, Model

_QUIET_SECONDS = 0.05


class Batcher:
    def __init__(self, model: Model, max_batch: int) -> None:
        self._model = model
        self._max_batch = max_batch
        self._waiting: list[tuple[GenerateRequest, asyncio.Future[Generation]]] = []
        self._sender: asyncio.Task[None] | None = None

    def ask(self, request: GenerateRequest) -> asyncio.Future[Generation]:
        reply: asyncio.Future[Generation] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, reply))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())
        return reply

    async def _send_all(self) -> None:
        while self._waiting:
            await self._until_full_or_quiet()
            batch = self._waiting[: self._max_batch]
            del self._waiting[: self._max_batch]
            await self._send([(request, reply) for request, reply in batch if not reply.done()])

    async def _until_full_or_quiet(self) -> None:
        seen = 0
        while seen < len(self._waiting) < self._max_batch:
            seen = len(self._waiting)
            await asyncio.sleep(_QUIET_SECONDS)

    async def _send(self, batch: list[tuple[GenerateRequest, asyncio.Future[Generation]]]) -> None:
        try:
            answers = await asyncio.to_thread(self._model.generate, [each for each, _ in batch])
        except Exception as error:  # Every sample that waits must hear of it, or it would hang.
            for _, reply in batch:
                if not reply.done():
                    reply.set_exception(error)
            return
        for (_, reply), answer in zip(batch, answers, strict=True):
            if not reply.done():  # A sample that ran out of time has stopped waiting.
                reply.set_result(answer)
