"""The HTTP proxy that `HTTPS_PROXY` and `NO_PROXY` choose, and a tunnel through it."""

import base64
import contextlib
import http.client
import ipaddress
import os
import socket
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes, urlsplit

from orchestrator.party.outage import Unreachable
from orchestrator.protocol.errors import Refused

# Of a proxy's 4xx answers, those that may pass if one waits.
_BUSY = (http.client.REQUEST_TIMEOUT, http.client.TOO_MANY_REQUESTS)
_ADVICE = (
    "Check HTTPS_PROXY, and percent-encode any punctuation in its password. The proxy must "
    "allow CONNECT to the enclave's port. To go round it, list the enclave in NO_PROXY."
)


@dataclass(frozen=True)
class Proxy:
    host: str
    port: int
    authorization: str = field(repr=False)

    @property
    def address(self) -> str:
        return _joined(self.host, self.port)

    def tunnel(self, host: str, port: int, timeout: float) -> socket.socket:
        """Raises `Unreachable` only if waiting may help. No refusal holds the password."""
        target = _joined(host, port)
        lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
        lines += [f"Proxy-Authorization: {self.authorization}"] if self.authorization else []
        with contextlib.ExitStack() as on_failure:
            try:
                line = socket.create_connection((self.host, self.port), timeout)
                on_failure.enter_context(line).sendall("\r\n".join([*lines, "", ""]).encode())
                with http.client.HTTPResponse(line, method="CONNECT") as answer:
                    answer.begin()
            except (OSError, http.client.HTTPException):
                # Not the proxy's own error, which a caller could take for the target's.
                raise Unreachable(target, f"the proxy {self.address} does not answer") from None
            if answer.status != http.client.OK:
                problem = f"the proxy {self.address} gave status {answer.status} for {target}"
                if 400 <= answer.status < 500 and answer.status not in _BUSY:
                    raise Refused("proxy_refused", problem, _ADVICE)
                raise Unreachable(target, problem)
            on_failure.pop_all()
        return line


def proxy_for(host: str, port: int) -> Proxy | None:
    """A proxy's loopback is not this machine's, so such an address is always reached directly."""
    url = _variable("https_proxy")
    if not url or _is_local(host) or _is_exempt(host, port):
        return None
    with contextlib.suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        # An unescaped / ? or # in a password would make its start pass for the host and port.
        if parts.scheme == "http" and parts.hostname and url.count("@") == parts.netloc.count("@"):
            login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
            authorization = f"Basic {base64.b64encode(login).decode()}" if parts.username else ""
            return Proxy(parts.hostname, parts.port or http.client.HTTP_PORT, authorization)
    problem = "HTTPS_PROXY is not of the form http://[USER:PASSWORD@]HOST:PORT"
    raise Refused("proxy_refused", problem, _ADVICE)


def connect(host: str, port: int, timeout: float) -> socket.socket:
    if proxy := proxy_for(host, port):
        return proxy.tunnel(host, port, timeout)
    return socket.create_connection((host, port), timeout)


def _variable(name: str) -> str:
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _is_local(host: str) -> bool:
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host == "localhost"


def _is_exempt(host: str, port: int) -> bool:
    """The standard library's rule knows no address ranges, and an enclave has no name."""
    for entry in _variable("no_proxy").lower().replace(",", " ").split():
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False):
                return True
        suffix = "." + entry.lstrip("*.")
        if entry == "*" or any(f".{name}".endswith(suffix) for name in (host, _joined(host, port))):
            return True
    return False
