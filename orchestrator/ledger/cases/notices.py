"""Tells a person about a case, and again while it goes unanswered.

What is due is worked out from the ledger each time, so no crash can lose a notice. One can repeat.
"""

import http.client
import ipaddress
import json
import shutil
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field

from orchestrator.ledger.cases.descriptions import case_fields, state_words
from orchestrator.ledger.cases.rules import Case, State
from orchestrator.ledger.entries import moment
from orchestrator.protocol.encoding import Clock, Document, Format
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.limits import KIB
from orchestrator.storage import stored
from orchestrator.storage.files import read_text

DELIVERY_SECONDS = 10
_SECOND_TRY_SECONDS = 0.5


class DeliveryFailed(Exception):
    """Its text is safe to store and to show."""


class Command(Document):
    kind: Literal["command"] = "command"
    words: tuple[str, ...] = Field(min_length=1, repr=False)

    @classmethod
    def of(cls, words: Sequence[str]) -> Self:
        """The program is found now, since cron has another PATH and another folder."""
        if not (program := shutil.which(words[0])):
            advice = "Give a program and then its arguments. No shell reads them."
            raise BadInput("no_such_command", "the command's first word is not a program", advice)
        return cls(words=(str(Path(program).absolute()), *words[1:]))

    def describe(self) -> str:
        return f"the command {self.words[0]}"

    def deliver(self, notice: bytes) -> None:
        try:
            code = subprocess.run(
                self.words,
                input=notice,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=DELIVERY_SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            raise DeliveryFailed(f"it took over {DELIVERY_SECONDS} seconds") from None
        except OSError as error:
            raise DeliveryFailed(f"it could not start: {error.strerror}") from None
        if code:
            raise DeliveryFailed(f"it exited with code {code}")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object) -> None:
        return None


class Webhook(Document):
    """Its address is a secret, so no message quotes it."""

    kind: Literal["webhook"] = "webhook"
    url: str = Field(repr=False)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        url = read_text(path, "the webhook's address", 16 * KIB).strip()
        if not _is_usable(url):
            problem = f"{path} does not hold one https:// address"
            advice = "Put the address alone in it, with no user name. http:// is for this machine."
            raise BadInput("bad_webhook", problem, advice)
        return cls(url=url)

    def describe(self) -> str:
        return "a webhook"

    def deliver(self, notice: bytes) -> None:
        # A proxy would be shown the whole of a plain address.
        proxies = urllib.request.ProxyHandler(None if self.url.lower().startswith("https") else {})
        request = urllib.request.Request(self.url, notice, {"Content-Type": "application/json"})
        opener = urllib.request.build_opener(proxies, _NoRedirects)
        try:
            opener.open(request, timeout=DELIVERY_SECONDS).close()
        except urllib.error.HTTPError as error:
            error.close()
            raise DeliveryFailed(f"it answered with status {error.code}") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            raise DeliveryFailed(f"it gave no answer ({type(cause).__name__})") from None


def _is_usable(url: str) -> bool:
    try:
        parts = urlsplit(url)
        if not (url.isascii() and url.isprintable() and " " not in url and parts.hostname):
            return False
        if "@" in parts.netloc or parts.port == 0:
            return False
        if parts.scheme == "http":
            return parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname).is_loopback
    except ValueError:
        return False
    return parts.scheme == "https"


class Settings(Document):
    version: Annotated[int, Format.KEY_RECORD] = Format.KEY_RECORD.version
    channel: Command | Webhook = Field(discriminator="kind")
    remind_seconds: int = Field(ge=1)


class Deliveries(Document):
    """For one case. `failures` counts the tries since the last one that worked."""

    version: Annotated[int, Format.KEY_RECORD] = Format.KEY_RECORD.version
    delivered: int = 0
    delivered_at: Clock | None = None
    failures: int = 0
    failed_at: Clock | None = None
    error: str = ""

    def describe(self) -> str:
        if self.failures:
            when = moment(self.failed_at or 0)
            return f"NOT DELIVERED after {self.failures:,} tries, the last at {when}: {self.error}."
        if self.delivered_at is None:
            return "Nobody has been notified."
        return f"Notified {self.delivered:,} time(s), last at {moment(self.delivered_at)}."


@dataclass(frozen=True)
class Sweep:
    """The ids of the cases whose notices went, and of those still due."""

    delivered: Sequence[str] = ()
    undelivered: Sequence[str] = ()
    error: str = ""


class Notifier:
    """Its records are in a private folder beside the key."""

    def __init__(self, key_path: Path, clock: Callable[[], float] = time.time) -> None:
        self._folder = Path(f"{key_path.resolve()}.notify")
        self._settings, self._clock = self._folder / "settings.json", clock

    @property
    def settings(self) -> Settings | None:
        advice = "Run `blindeval case notify` again."
        return stored.load_or_refuse(self._settings, Settings, "bad_notify_settings", advice)

    def configure(self, settings: Settings | None) -> None:
        if settings:
            stored.save(self._settings, settings)
        else:
            stored.require_replaceable(self._settings, Settings)
            self._settings.unlink(missing_ok=True)

    def deliveries(self, case: str) -> Deliveries:
        try:
            return stored.load(self._folder / f"{case}.json", Deliveries) or Deliveries()
        except stored.Damaged:
            return Deliveries()  # At worst, a notice is sent again.

    def sweep(self, cases: Sequence[Case]) -> Sweep:
        """Stops at a failure, so that a dead channel costs one wait. Those that failed go last."""
        if (settings := self.settings) is None:
            return Sweep()
        due = [case for case in cases if self._is_due(case, settings)]
        due.sort(key=lambda case: self.deliveries(case.id).failures)
        ids = [case.id for case in due]
        for done, case in enumerate(due):
            if self._try(case, settings).failures:
                time.sleep(_SECOND_TRY_SECONDS)
                if (record := self._try(case, settings)).failures:
                    return Sweep(ids[:done], ids[done:], record.error)
        return Sweep(ids)

    def _is_due(self, case: Case, settings: Settings) -> bool:
        now, record = int(self._clock()), self.deliveries(case.id)
        is_open = case.state(now) in (State.SUSPENDED, State.DISPUTED)
        if record.delivered_at is None:
            return is_open or record.failures > 0
        quiet_since = max(record.delivered_at, case.events[-1].clock)
        return is_open and (record.failures > 0 or now >= quiet_since + settings.remind_seconds)

    def _try(self, case: Case, settings: Settings) -> Deliveries:
        now, record = int(self._clock()), self.deliveries(case.id)
        try:
            settings.channel.deliver(_notice(case, record.delivered, now))
            record = Deliveries(delivered=record.delivered + 1, delivered_at=now)
        except DeliveryFailed as failure:
            failed = {"failures": record.failures + 1, "failed_at": now, "error": str(failure)}
            record = record.model_copy(update=failed)
        stored.save(self._folder / f"{case.id}.json", record)
        return record


def require_reachable(channel: Command | Webhook) -> None:
    test = {"id": f"test-{time.time_ns()}", "kind": "test", "text": "blindeval will report here."}
    try:
        channel.deliver(json.dumps(test).encode() + b"\n")
    except DeliveryFailed as failure:
        problem = f"a test did not reach {channel.describe()}: {failure}"
        raise Refused("not_delivered", problem, "Nothing was changed.") from None


def _notice(case: Case, earlier: int, now: int) -> bytes:
    """`text` has only fixed words and ids, because chat services read markup in it."""
    source, reason = case.title(case.opened.source), case.opened.reason
    text = (
        f"blindeval case {case.id}{' (SIMULATED)' * case.attempt.terms.simulated}"
        f"{' is still unanswered' * bool(earlier)}: alert from the {source}, for "
        f"{reason}. It is {state_words(case, now)}."
    )
    fields = {
        "id": f"{case.id}-{earlier + 1}",
        "kind": "reminder" if earlier else "opened",
        "text": text,
        "case": case_fields(case, now),
    }
    return json.dumps(fields).encode() + b"\n"
