"""The two ways to reach a person. A webhook's address is a secret, so no message quotes it."""

import http.client
import ipaddress
import shutil
import subprocess
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field

from orchestrator.protocol.encoding import Document
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import KIB
from orchestrator.storage.files import read_text

DELIVERY_SECONDS = 10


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
