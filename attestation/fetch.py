"""HTTP for collateral, RIMs, OCSP, key sets and tokens: bounded and retried."""

import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http.client import HTTPException, InvalidURL
from time import sleep
from urllib import request as http
from urllib.error import URLError

from attestation.evidence import EvidenceRefused

TIMEOUT_SECONDS = 15
RETRY_DELAYS = (0.5, 2.0, 4.0)
MAX_RESPONSE = 1024 * 1024


@dataclass(frozen=True)
class Request:
    """A GET, or a POST when it has a body."""

    url: str
    body: bytes | None = None
    content_type: str = ""


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)  # names in lower case


# Sends one request. Raises OSError when no answer came.
Transport = Callable[[Request], Response]


def send(
    request: Request, timeout: float = TIMEOUT_SECONDS, plain: http.HTTPHandler | None = None
) -> Response:
    """Verifies TLS, honours HTTPS_PROXY and follows no redirect. `plain` handles http://."""
    opener = http.OpenerDirector()
    proxy = http.getproxies_environment().get("https")
    proxies = {"https": proxy} if proxy else {}
    for handler in (http.ProxyHandler(proxies), http.HTTPSHandler(), plain or http.HTTPHandler()):
        opener.add_handler(handler)
    if not request.url.lower().startswith(("http://", "https://")):
        raise unusable(request, "is not an http or https address")
    headers = {"Content-Type": request.content_type} if request.content_type else {}
    try:
        with opener.open(http.Request(request.url, request.body, headers), None, timeout) as answer:
            body = answer.read(MAX_RESPONSE + 1)
    except URLError as error:
        if not isinstance(cause := error.reason, ssl.SSLCertVerificationError):
            raise OSError(cause) from None
        raise unusable(request, f"has an untrusted certificate ({cause.verify_message})") from None
    except (ValueError, InvalidURL):  # Their text could hold the proxy's password.
        raise unusable(request, "is malformed, or else HTTPS_PROXY is") from None
    except HTTPException as error:
        raise OSError(f"broken HTTP: {type(error).__name__}") from None
    if len(body) > MAX_RESPONSE:
        raise unusable(request, f"sent more than {MAX_RESPONSE} bytes")
    if answer.length:
        raise OSError("the answer was cut short")
    return Response(answer.status, body, {key.lower(): value for key, value in answer.getheaders()})


def fetch(request: Request, transport: Transport = send) -> Response:
    """A good answer. Only what may be an outage is retried."""
    for delay in (0, *RETRY_DELAYS):
        sleep(delay)
        try:
            response = transport(request)
        except OSError as error:
            problem = f"did not answer ({error})"
            continue
        if response.status == 200:
            return response
        excerpt = response.body[:120].decode(errors="replace").strip()
        problem = f"answered {response.status} {ascii(excerpt) if excerpt else ''}".rstrip()
        if response.status < 500 and response.status != 429:
            break
    raise unusable(request, problem)


def unusable(request: Request, problem: str) -> EvidenceRefused:
    return EvidenceRefused("service_unavailable", f"{request.url} {problem}")
