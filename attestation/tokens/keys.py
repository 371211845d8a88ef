"""Issuers' key sets: reading one, choosing from it, and asking the issuer for the current one."""

import json
from collections.abc import Sequence
from typing import Any

import jwt

from attestation.errors import EvidenceRefused
from attestation.evidence import TokenKey
from attestation.fetch import Fetcher, Request, unusable
from attestation.policy import Issuer

# A token's own `jku` is never followed: it would let the token choose who vouches for it.
KEY_SET_URLS: dict[Issuer, str] = {
    "google-oidc": "https://www.googleapis.com/service_accounts/v1/metadata/jwk/"
    "signer@confidentialspace-sign.iam.gserviceaccount.com",
    "intel": "https://portal.trustauthority.intel.com/certs",
}


def read_header(token: str) -> dict[str, Any]:
    """The header, which nothing has verified."""
    try:
        return jwt.get_unverified_header(token)
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise EvidenceRefused("malformed_evidence", "it is not a signed JWT") from None


def parse_key_set(text: str | bytes) -> list[TokenKey]:
    """The RSA keys of a JWKS. Raises ValueError for anything that is not one."""
    try:
        return [
            TokenKey(
                kid=entry["kid"],
                alg=entry.get("alg", "RS256"),
                n=entry["n"],
                e=entry["e"],
                x5c=entry.get("x5c", ()),
            )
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


def fetch_key_set(fetcher: Fetcher, url: str) -> list[TokenKey]:
    try:
        return parse_key_set(fetcher.fetch(Request(url)).body)
    except ValueError:
        fetcher.forget()
        raise unusable(Request(url), "sent no key set") from None
