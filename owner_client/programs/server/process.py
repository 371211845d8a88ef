"""The server's process, and HTTP to it. Its address is on the sandbox's own loopback."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import time
from pathlib import Path
from typing import Any

from orchestrator.confined.program import ProgramContext
from orchestrator.protocol import limits
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.storage.files import read_at_most
from owner_client.programs.server.command import HOST, build
from owner_client.programs.server.settings import Settings
from owner_client.programs.server.slots import Slots
from owner_client.programs.transformers.folder import chat_template_in

SEE_LOG = "`blindeval-owner rehearse --show-log` shows the server's output."

_POLL_SECONDS = 0.2
_RETRY_SECONDS = (0.2, 1, 5)
_BUSY = (429, 502, 503)
_REPLY_BYTES = 8 * limits.FRAME_BYTES  # Log-probabilities take many times the text's size.


class RequestFailed(Exception):
    """One request got no usable reply. `said` can quote a prompt, so it is not in the message."""

    def __init__(self, status: int = 0, said: str = "") -> None:
        super().__init__(f"HTTP {status}" if status else "no usable reply")
        self.status = status
        self.said = said

    @property
    def found_the_cache_full(self) -> bool:
        """llama.cpp fails every running request when together they fill its cache."""
        return self.status == 500 and "context size has been exceeded" in self.said.lower()


class Server:
    def __init__(self, settings: Settings, weights: Path, context: ProgramContext) -> None:
        self._settings = settings
        self.chat_template = chat_template_in(weights)
        self._port = _free_port()
        command = build(settings, weights, self._port, context)
        try:
            # Popen closes every other descriptor, so the server does not get the broker's socket.
            self._process = subprocess.Popen(
                command.words, env=os.environ | command.environment, stdin=subprocess.DEVNULL
            )
        except OSError as error:
            problem = f"cannot start {settings.command[0]}: {error.strerror}"
            raise Refused("server_not_found", problem, "Correct the plan's command.") from None
        self._model = settings.model
        self.extra_body = settings.extra_body
        self._slots = Slots(settings.concurrency)
        self._runs_at_once = settings.concurrency
        self.context_tokens = 0  # unless the server says

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + self._settings.start_seconds
        while (left := deadline - time.monotonic()) > 0:
            with contextlib.suppress(RequestFailed):
                listed = self._exchange("GET", "/v1/models", None, left)
                self._model = self._model or _first_model(listed)
                self._describe(listed)
                return
            self._require_running()
            time.sleep(_POLL_SECONDS)
        problem = f"the server did not answer within {self._settings.start_seconds} seconds"
        raise Refused("server_not_ready", problem, f"Raise start_seconds. {SEE_LOG}")

    def post(self, path: str, fields: dict[str, Any]) -> Any:
        body = {**self._settings.extra_body, **fields, "model": self._model}
        pauses = list(_RETRY_SECONDS)
        while True:
            try:
                with self._slots.taken() as limit:
                    return self._exchange("POST", path, body, self._settings.request_seconds)
            except RequestFailed as failure:
                self._require_running()
                if failure.found_the_cache_full and limit > 1:
                    self._slots.lower(min(limit, self._runs_at_once))
                    continue
                if not pauses or not (failure.status in _BUSY or _was_cut_off(failure)):
                    raise
            time.sleep(pauses.pop(0))

    def stop(self) -> None:
        """For use outside the sandbox, which itself ends every process of a program."""
        self._process.kill()
        self._process.wait()

    def _describe(self, listed: Any) -> None:
        """vLLM and SGLang give their context in the list of models, and llama.cpp in /props."""
        with contextlib.suppress(LookupError, TypeError, ValueError):
            entry = {each["id"]: each for each in listed["data"]}[self._model]
            self.context_tokens = int(entry["max_model_len"])
        with contextlib.suppress(RequestFailed, LookupError, TypeError, ValueError):
            properties = self._exchange("GET", "/props", None, self._settings.request_seconds)
            self.context_tokens = int(properties["default_generation_settings"]["n_ctx"])
            self._runs_at_once = int(properties["total_slots"])
            self.chat_template = str(properties["chat_template"])

    def _exchange(self, method: str, path: str, body: Any, seconds: float) -> Any:
        connection = http.client.HTTPConnection(HOST, self._port, timeout=seconds)
        encoded = None if body is None else json.dumps(body).encode()
        try:
            connection.request(method, path, encoded, {"Content-Type": "application/json"})
            response = connection.getresponse()
            content = read_at_most(response, _REPLY_BYTES)
            if response.status != http.client.OK:
                raise RequestFailed(response.status, content.decode(errors="replace"))
            return json.loads(content)
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise RequestFailed from error
        finally:
            connection.close()

    def _require_running(self) -> None:
        """A dead server fails the run. A score of 0 would look like a result."""
        if (code := self._process.poll()) is not None:
            raise Refused("server_exited", f"the server exited with code {code}", SEE_LOG)


def _was_cut_off(failure: RequestFailed) -> bool:
    return isinstance(failure.__cause__, ConnectionError)


def _free_port() -> int:
    try:
        with socket.create_server((HOST, 0)) as probe:
            return int(probe.getsockname()[1])
    except PermissionError:
        problem = "stock:server needs sockets, which the strict sandbox does not allow"
        advice = 'Set sandbox = "namespaced" for the model program.'
        raise BadInput("wrong_sandbox", problem, advice) from None


def _first_model(listed: Any) -> str:
    try:
        return str(listed["data"][0]["id"])
    except (LookupError, TypeError):
        advice = "Name it in the setting model."
        raise Refused("no_model_listed", "the server lists no model", advice) from None
