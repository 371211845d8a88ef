"""The server's command, its process, and HTTP to it over the sandbox's own loopback.

Only `http.client` is used, so no proxy or redirect applies.
"""

import contextlib
import http.client
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt

from orchestrator.confined.hugging_face.folder import chat_template_in
from orchestrator.confined.program import ProgramContext
from orchestrator.confined.stock import StockSettings
from orchestrator.protocol import limits
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.storage.files import read_at_most

HOST = "127.0.0.1"

_PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")
_IN_WEIGHTS = re.compile(r"\{weights\}/([^\s:,\"']+)")
# Where a confined program looks for commands.
_PATH = (os.path.dirname(sys.executable), "/usr/local/bin", "/usr/bin", "/bin")
# A server that tried to reach its hub or its makers would only wait for a timeout.
_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": HOST,
}

SEE_LOG = "`blindeval-owner rehearse --show-log` shows the server's output."

_POLL_SECONDS = 0.2
_RETRY_SECONDS = (0.2, 1, 5)
_BUSY = (429, 502, 503)
# llama.cpp fails every running request when together they fill its cache.
_CACHE_FULL = "context size has been exceeded"
_REPLY_BYTES = 8 * limits.FRAME_BYTES  # Log-probabilities take many times the text's size.


def _from_text(parse: Callable[[str], Any]) -> BeforeValidator:
    """For a setting that may also be written as one text."""
    return BeforeValidator(lambda value: parse(value) if isinstance(value, str) else value)


Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Variable = Annotated[str, Field(pattern=r"^\w+=[^\x00]*$")]


class Settings(StockSettings):
    program = "stock:server"

    command: Annotated[list[Word], _from_text(shlex.split), Field(min_length=1)]
    environment: Annotated[list[Variable], _from_text(shlex.split)] = Field(default=[])
    model: str = ""
    extra_body: Annotated[dict[str, Any], _from_text(json.loads)] = Field(default={})
    start_text: str = ""
    concurrency: int = Field(default=64, ge=1, le=1024)
    start_seconds: PositiveInt = 1800
    request_seconds: PositiveInt = 1800


def _command(
    settings: Settings, weights: Path, port: int, context: ProgramContext
) -> tuple[list[str], dict[str, str]]:
    """The server's words and environment, with the plan's placeholders filled in."""
    values = {
        "weights": weights,
        "host": HOST,
        "port": port,
        "context_tokens": context.context_tokens,
    }

    def fill(found: re.Match[str]) -> str:
        if found[1] not in values:
            known = ", ".join(f"{{{name}}}" for name in values)
            problem = f"the server's command has the unknown placeholder {found[0]}"
            raise BadInput("bad_command", problem, f"Choose from {known}.")
        return str(values[found[1]])

    words = [_PLACEHOLDER.sub(fill, word) for word in settings.command]
    variables = dict(_PLACEHOLDER.sub(fill, each).split("=", 1) for each in settings.environment)
    if not any("{port}" in each for each in settings.command + settings.environment):
        problem = "the server's command does not say which port to listen on"
        raise BadInput("bad_command", problem, "Add an option such as --port {port}.")
    return words, _OFFLINE | variables


def describe_command(settings: Settings, path: Path, context: ProgramContext) -> dict[str, Any]:
    """Refuse a command that could not start in the sandbox, as far as that shows from here."""
    _command(settings, path, 0, context)
    for name in _IN_WEIGHTS.findall(" ".join(settings.command + settings.environment)):
        # One file arrives in a folder of its own, and hidden files at the top stay at home.
        travels = (path / name).exists() if path.is_dir() else name == path.name
        if name.startswith(".") or not travels:
            problem = f"the server's command names {name}, which is not among the weights"
            raise BadInput("not_found", problem, "Add it, or correct the plan's command.")
    program = settings.command[0]
    if program.startswith("{weights}/"):
        return {"server": program, "server_from": "the weights"}
    found = shutil.which(program, path=os.pathsep.join(_PATH))
    if not found or os.path.dirname(found) not in _PATH:
        raise BadInput(
            "server_not_found",
            f"the sandbox would not find {program}: it looks in {', '.join(_PATH)}",
            "Install it there, or put it among the weights and name it as {weights}/NAME.",
        )
    return {"server": found, "server_from": "this machine; the enclave's image must have it too"}


class _Throttle:
    """How many requests are in flight at once. It falls when the server's cache is full."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._taken = 0
        self._freed = threading.Condition()

    @contextlib.contextmanager
    def taken(self) -> Iterator[int]:
        """Waits for a turn, and gives the limit. Under a limit of 1, the request runs alone."""
        with self._freed:
            self._freed.wait_for(lambda: self._taken < self._limit)
            self._taken += 1
            limit = self._limit
        try:
            yield limit
        finally:
            with self._freed:
                self._taken -= 1
                self._freed.notify()

    def lower(self, too_many: int) -> None:
        """Requests that fail under the same limit lower it only once."""
        with self._freed:
            self._limit = min(self._limit, max(1, too_many // 2))


class RequestFailed(Exception):
    """One request got no usable reply. `said` can quote a prompt, so it is not in the message."""

    def __init__(self, status: int = 0, said: str = "") -> None:
        super().__init__(f"HTTP {status}" if status else "no usable reply")
        self.status = status
        self.said = said


class Server:
    def __init__(self, settings: Settings, weights: Path, context: ProgramContext) -> None:
        self.settings = settings
        self.chat_template = chat_template_in(weights)
        self._port = _free_port()
        words, variables = _command(settings, weights, self._port, context)
        try:
            # Popen closes every other descriptor, so the server does not get the broker's socket.
            self._process = subprocess.Popen(
                words, env=os.environ | variables, stdin=subprocess.DEVNULL
            )
        except OSError as error:
            problem = f"cannot start {settings.command[0]}: {error.strerror}"
            raise Refused("server_not_found", problem, "Correct the plan's command.") from None
        self._model = settings.model
        self._throttle = _Throttle(settings.concurrency)
        self._runs_at_once = settings.concurrency
        self.context_tokens = 0  # unless the server says

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + self.settings.start_seconds
        while (left := deadline - time.monotonic()) > 0:
            with contextlib.suppress(RequestFailed):
                self._learn_from(self._exchange("GET", "/v1/models", None, left))
                return
            self._require_running()
            time.sleep(_POLL_SECONDS)
        problem = f"the server did not answer within {self.settings.start_seconds} seconds"
        raise Refused("server_not_ready", problem, f"Raise start_seconds. {SEE_LOG}")

    def post(self, path: str, fields: dict[str, Any]) -> Any:
        body = {**self.settings.extra_body, **fields, "model": self._model}
        pauses = list(_RETRY_SECONDS)
        while True:
            try:
                with self._throttle.taken() as limit:
                    return self._exchange("POST", path, body, self.settings.request_seconds)
            except RequestFailed as failure:
                self._require_running()
                if failure.status == 500 and _CACHE_FULL in failure.said.lower() and limit > 1:
                    self._throttle.lower(min(limit, self._runs_at_once))
                    continue
                may_pass = failure.status in _BUSY or isinstance(failure.__cause__, ConnectionError)
                if not (pauses and may_pass):
                    raise
            time.sleep(pauses.pop(0))

    def stop(self) -> None:
        """For use outside the sandbox, which itself ends every process of a program."""
        self._process.kill()
        self._process.wait()

    def _learn_from(self, listed: Any) -> None:
        """vLLM and SGLang give their context in the list of models, and llama.cpp in /props."""
        try:
            self._model = self._model or str(listed["data"][0]["id"])
        except (LookupError, TypeError):
            advice = "Name it in the setting model."
            raise Refused("no_model_listed", "the server lists no model", advice) from None
        with contextlib.suppress(LookupError, TypeError, ValueError):
            entry = {each["id"]: each for each in listed["data"]}[self._model]
            self.context_tokens = int(entry["max_model_len"])
        with contextlib.suppress(RequestFailed, LookupError, TypeError, ValueError):
            properties = self._exchange("GET", "/props", None, self.settings.request_seconds)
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


def _free_port() -> int:
    try:
        with socket.create_server((HOST, 0)) as probe:
            return int(probe.getsockname()[1])
    except PermissionError:
        problem = "stock:server needs sockets, which the strict sandbox does not allow"
        advice = 'Set sandbox = "namespaced" for the model program.'
        raise BadInput("wrong_sandbox", problem, advice) from None
