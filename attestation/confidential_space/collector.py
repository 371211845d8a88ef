"""Asks Confidential Space's launcher for a token, and its issuer for the key that signed it."""

import base64
import hashlib
import json
import re
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from time import monotonic, sleep
from typing import Any
from urllib.request import HTTPHandler

import jwt
from cryptography import x509

from attestation.confidential_space.documents import (
    MAX_TOKEN,
    ConfidentialSpacePolicy,
    Issuer,
    TokenEvidence,
    TokenKey,
)
from attestation.evidence import EARLY_LEEWAY, Evidence, EvidenceRefused, labelled, require_within
from attestation.fetch import Request, Transport, fetch, send, unusable
from attestation.platforms import ON_HARDWARE
from attestation.policy import Policy

# Fixed, so that no caller can make the enclave mint a credential for another service.
TOKEN_AUDIENCE = "blindeval.attestation.v1"

# A token's own `jku` is never followed: it would let the token choose who vouches for it.
KEY_SET_URLS: dict[Issuer, str] = {
    "google-oidc": "https://www.googleapis.com/service_accounts/v1/metadata/jwk/"
    "signer@confidentialspace-sign.iam.gserviceaccount.com",
    "intel": "https://portal.trustauthority.intel.com/certs",
}

# The service allows a project five tokens a second.
MIN_INTERVAL_SECONDS = 0.25

# Every claim that the verifier compares with a policy, at any depth.
JUDGED_CLAIMS = frozenset(
    """
    args attester_tcb_status aud cc_feature cc_mode cmd_override confidential_space container
    dbgstat driver_version env env_override gce gcp_attester_tcb_status gpus hwmodel image_digest
    iss memory monitoring_enabled nvidia_gpu project_id restart_policy secboot submods
    support_attributes swname swversion tdx vbios_version zone
    """.split()
)


class _LauncherHandler(HTTPHandler):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def http_open(self, request: Any) -> HTTPResponse:
        connection = HTTPConnection(request.host)
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(request.timeout)
            connection.sock.connect(str(self._path))
            return self.do_open(lambda *_, **__: connection, request)


@dataclass
class TokenCollector:
    """The audience is fixed and the nonce is a hash: no caller's text reaches the token.

    The enclave does not judge its tokens. They come from the attested launcher, and all that it
    hands out say the same of the VM. So once a party has accepted one, only time can fail another.
    """

    launcher: Path
    key_service: Transport = send
    _next_request: float = 0
    _first_claims: object = None
    _one_at_a_time: threading.Lock = field(default_factory=threading.Lock)

    def collect(self, policy: Policy, binding: bytes) -> Evidence:
        if not isinstance(policy, ConfidentialSpacePolicy):
            problem = f"the plan asks for {policy.kind}, but this is Confidential Space"
            raise EvidenceRefused("wrong_evidence_kind", problem)
        # A simulated plan would fetch a real issuer's keys. With PKI there are none to fetch, so
        # the image can be tried against a simulated launcher with no switch of its own.
        has_key_set = policy.issuer in KEY_SET_URLS
        if policy.simulated and has_key_set and self.key_service is send:
            raise EvidenceRefused("wrong_evidence_kind", ON_HARDWARE)
        with self._one_at_a_time:
            token = self._request_token(policy.issuer, token_nonce(binding))
            claims = _read_claims(token, _judged)
            self._first_claims = self._first_claims or claims
            if claims != self._first_claims:
                problem = "the issuer now says something else of this VM than in its first token"
                raise EvidenceRefused("collection_failed", f"{problem}, so launch again")
        if not has_key_set:
            return TokenEvidence(token=token, keys=())
        key = choose_key(fetch_key_set(policy.issuer, self.key_service), read_header(token))
        return TokenEvidence(token=token, keys=(key,))

    def require_valid(
        self, evidence: Evidence, policy: Policy, binding: bytes, at: datetime
    ) -> None:
        assert isinstance(evidence, TokenEvidence)
        header, claims = read_header(evidence.token), _read_claims(evidence.token)
        for entry in evidence.keys[0].x5c if evidence.keys else header.get("x5c", ()):
            der = base64.b64decode(re.sub("-----.*?-----", "", entry))  # Older tokens hold PEM.
            certificate = x509.load_der_x509_certificate(der)
            start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
            require_within("the token's certificate", "certificate_expired", start, end, at)
        start = datetime.fromtimestamp(max(claims["iat"], claims["nbf"]), UTC)
        end = datetime.fromtimestamp(claims["exp"], UTC)
        require_within("the token", "token_expired", start, end, at, early=EARLY_LEEWAY)

    def _request_token(self, issuer: Issuer, nonce: str) -> str:
        path = "/v1/intel/token" if issuer == "intel" else "/v1/token"
        token_type = "PKI" if issuer == "google-pki" else "OIDC"
        body = json.dumps({"audience": TOKEN_AUDIENCE, "token_type": token_type, "nonces": [nonce]})
        request = Request(f"http://launcher{path}", body.encode(), "application/json")
        sleep(max(0, self._next_request - monotonic()))
        self._next_request = monotonic() + MIN_INTERVAL_SECONDS
        answer = fetch(request, partial(send, plain=_LauncherHandler(self.launcher))).body.strip()
        if not answer or len(answer) > MAX_TOKEN or not answer.isascii():
            raise unusable(request, "sent no token")
        return answer.decode()


def on_hardware(launcher: Path, environment: Mapping[str, str]) -> TokenCollector:
    return TokenCollector(launcher)


def token_nonce(binding: bytes) -> str:
    return hashlib.sha256(labelled("token nonce", binding)).hexdigest()


def read_header(token: str) -> dict[str, Any]:
    """The header, which nothing has verified."""
    try:
        return jwt.get_unverified_header(token)
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise EvidenceRefused("malformed_evidence", "it is not a signed JWT") from None


def _read_claims(token: str, each_object: Callable[[dict[str, Any]], Any] = dict) -> Any:
    read_header(token)
    return json.loads(jwt.utils.base64url_decode(token.split(".")[1]), object_hook=each_object)


def _judged(claims: dict[str, Any]) -> dict[str, Any]:
    if "support_attributes" in claims:  # LATEST lapses when a newer image comes out.
        claims["support_attributes"] = "STABLE" in claims["support_attributes"]
    return {name: claims[name] for name in claims.keys() & JUDGED_CLAIMS}


def parse_key_set(text: str | bytes) -> list[TokenKey]:
    """The RSA keys of a JWKS. Raises ValueError for anything that is not one."""
    try:
        return [
            TokenKey.model_validate({"alg": "RS256", **entry}, extra="ignore")
            for entry in json.loads(text)["keys"]
            if entry["kty"] == "RSA"
        ]
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError("not a JSON Web Key Set") from error


def choose_key(keys: Sequence[TokenKey], header: dict[str, Any]) -> TokenKey:
    """By name and by algorithm, because Intel lists each key twice under one name."""
    for key in keys:
        if (key.kid, key.alg) == (header.get("kid"), header.get("alg")):
            return key
    found = ", ".join(f"{key.kid} ({key.alg})" for key in keys) or "no keys"
    problem = f"expected key {header.get('kid')} ({header.get('alg')}), found {found}"
    raise EvidenceRefused("token_key_missing", problem)


def fetch_key_set(issuer: Issuer, transport: Transport = send) -> list[TokenKey]:
    request = Request(KEY_SET_URLS[issuer])
    try:
        return parse_key_set(fetch(request, transport).body)
    except ValueError:
        raise unusable(request, "sent no key set") from None
