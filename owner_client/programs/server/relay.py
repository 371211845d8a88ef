"""Answers the broker's batches with concurrent requests, which the server batches for itself."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from orchestrator.confined.program import (
    GenerateRequest,
    Generation,
    Likelihood,
    LikelihoodRequest,
    ProgramContext,
)
from owner_client.programs.server.generation import Generator
from owner_client.programs.server.likelihood import Scorer
from owner_client.programs.server.process import Server
from owner_client.programs.server.settings import Settings
from owner_client.programs.server.window import Window

_Request = TypeVar("_Request")
_Reply = TypeVar("_Reply")


class Relay:
    """It has only the calls that the plan offers, and the broker passes on no others."""

    def __init__(self, server: Server, settings: Settings, context: ProgramContext) -> None:
        self.server = server
        self._concurrency = settings.concurrency
        server.wait_until_ready()
        window = Window(server, context.context_tokens)
        if "generate" in context.calls:
            self._generator = Generator(server, window, context)
        if "loglikelihood" in context.calls:
            self._scorer = Scorer(server, context.context_tokens, settings.start_text)

    def generate(self, requests: list[GenerateRequest]) -> list[Generation]:
        return self._each(self._generator, requests)

    def loglikelihood(self, requests: list[LikelihoodRequest]) -> list[Likelihood]:
        return self._each(self._scorer, requests)

    def _each(self, answer: Callable[[_Request], _Reply], batch: list[_Request]) -> list[_Reply]:
        with ThreadPoolExecutor(self._concurrency) as pool:
            return list(pool.map(answer, batch))
