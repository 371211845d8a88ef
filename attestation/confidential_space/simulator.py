"""Plays Confidential Space: the issuers of tokens, and the launcher that asks them for one."""

import base64
import hashlib
import json
import os
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding
from jwt.algorithms import RSAAlgorithm

from attestation.confidential_space.catalog import KINDS
from attestation.confidential_space.collector import KEY_SET_URLS, TokenCollector
from attestation.confidential_space.documents import OLDEST_SAFE_OS, ConfidentialSpacePolicy, Issuer
from attestation.confidential_space.verifier import GOOGLE, INTEL, key_fingerprint
from attestation.evidence import LAUNCH_VARIABLE
from attestation.fetch import Request, Response, Transport
from attestation.policy import GpuVersions
from attestation.simulator.pki import Identity, certify, seeded

PROJECT, ZONE = "simulated-project", "simulated-zone"

# How far above each key's two seeded numbers its primes lie. Searching would take seconds.
_PRIME_OFFSETS = {
    "google-pki root": (511, 139),
    "google-pki ca": (342, 235),
    "google-pki": (613, 950),
    "google-oidc": (555, 977),
    "intel root": (1619, 696),
    "intel ca": (547, 303),
    "intel": (703, 94),
}
_EXPONENT = 65537

_MAX_NONCES = 6
_NONCE_SIZES = range(8, 89)


@cache
def rsa_key(label: str) -> rsa.RSAPrivateKey:
    p, q = (
        (int.from_bytes(seeded(f"{label} prime {index}", 128)) | 3 << 1022) + offset
        for index, offset in enumerate(_PRIME_OFFSETS[label])
    )
    d = rsa.rsa_recover_private_exponent(_EXPONENT, p, q)
    public = rsa.RSAPublicNumbers(_EXPONENT, p * q)
    numbers = rsa.RSAPrivateNumbers(p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), public)
    return numbers.private_key(unsafe_skip_rsa_key_validation=True)


@cache
def certified_signer(issuer: Issuer) -> Identity[rsa.RSAPrivateKey]:
    root = certify(f"SIMULATED {issuer} Root CA", rsa_key(f"{issuer} root"), None, authority=True)
    middle = certify(f"SIMULATED {issuer} CA", rsa_key(f"{issuer} ca"), root, authority=True)
    return certify(f"SIMULATED {issuer} Token Signing", rsa_key(issuer), middle)


def sign_token(issuer: Issuer, claims: dict[str, Any], algorithm: str = "RS256") -> str:
    header: dict[str, Any] = {"kid": _key_name(issuer)}
    if issuer == "google-pki":
        header["x5c"] = _chain_entries(issuer)
    if issuer == "intel":
        header["jku"] = f"{INTEL}/certs"
    return jwt.PyJWS().encode(json.dumps(claims).encode(), rsa_key(issuer), algorithm, header)


def key_set(issuer: Issuer) -> dict[str, Any]:
    numbers = RSAAlgorithm.to_jwk(rsa_key(issuer).public_key(), as_dict=True)
    key = {"kty": "RSA", "kid": _key_name(issuer), "n": numbers["n"], "e": numbers["e"]}
    if issuer != "intel":
        return {"keys": [key | {"alg": "RS256", "use": "sig"}]}
    chain = _chain_entries(issuer)
    return {"keys": [key | {"alg": alg, "x5c": chain} for alg in ("PS384", "RS256")]}


def key_set_service(request: Request) -> Response:
    """Answers in this process for each issuer's address."""
    for issuer, url in KEY_SET_URLS.items():
        if request.url == url:
            return Response(200, json.dumps(key_set(issuer)).encode())
    return Response(404, b"")


def _key_name(issuer: Issuer) -> str:
    return f"simulated-{key_fingerprint(rsa_key(issuer).public_key())[:16]}"


def _chain_entries(issuer: Issuer) -> list[str]:
    chain = certified_signer(issuer).chain
    return [base64.b64encode(entry.public_bytes(Encoding.DER)).decode() for entry in chain]


def h100_claim(cc_mode: str = "ON") -> dict[str, Any]:
    versions = {"driver_version": "595.58.03", "vbios_version": "96.00.D9.00.01"}
    gpu = {"hwmodel": "GCP_NVIDIA_H100", "ueid": "1", "l4_serial_number": "1", **versions}
    return {"cc_mode": cc_mode, "cc_feature": "SPT", "gpus": [gpu]}


@dataclass
class Launcher:
    """A VM that has started its container. The defaults describe a production one."""

    by_intel: bool
    image_digest: str
    env_override: dict[str, str]
    cmd_override: list[str] = field(default_factory=list)
    nvidia_gpu: dict[str, Any] = field(default_factory=dict)
    debug: bool = False
    os_name: str = "CONFIDENTIAL_SPACE"
    os_version: int = OLDEST_SAFE_OS
    tcb_status: str = "UpToDate"

    def __call__(self, request: Request) -> Response:
        if request.url not in ("/v1/token", "/v1/intel/token"):
            return Response(404, b"404 page not found")
        if self.by_intel != (request.url == "/v1/intel/token"):
            return Response(500, b"this VM was launched for the other issuer")
        try:
            return self._token(**json.loads(request.body or b""))
        except (ValueError, TypeError):
            return Response(400, b"failed to parse the request body")

    def claims(self, audience: str, nonces: list[str]) -> dict[str, Any]:
        now = int(time.time())
        tdx = {"gcp_attester_tcb_status": self.tcb_status}
        if self.by_intel:  # Google's opinion can lag behind Intel's
            tdx = {"gcp_attester_tcb_status": "UpToDate", "attester_tcb_status": self.tcb_status}
        return _without_empty(
            iss=INTEL if self.by_intel else GOOGLE,
            sub=f"https://compute.invalid/projects/{PROJECT}/zones/{ZONE}/instances/simulated",
            aud=audience,
            iat=now,
            nbf=now,
            exp=now + (300 if self.by_intel else 3600),
            eat_nonce=nonces[0] if len(nonces) == 1 and not self.by_intel else nonces,
            secboot=True,
            oemid=11129,
            hwmodel="INTEL_TDX" if self.by_intel else "GCP_INTEL_TDX",
            swname=self.os_name,
            swversion=[str(self.os_version)],
            dbgstat="enabled" if self.debug else "disabled-since-boot",
            tdx=tdx,
            submods=self._submodules(),
        )

    def _submodules(self) -> dict[str, Any]:
        return _without_empty(
            confidential_space=_without_empty(
                support_attributes=[] if self.debug else ["LATEST", "STABLE", "USABLE"],
                monitoring_enabled={"memory": False},
            ),
            container=_without_empty(
                image_reference=f"registry.invalid/blindeval@{self.image_digest}",
                image_digest=self.image_digest,
                restart_policy="Never",
                args=["blindeval-enclave", *self.cmd_override],
                env={"HOSTNAME": "simulated", **self.env_override},
                env_override=self.env_override,
                cmd_override=self.cmd_override,
            ),
            gce={"project_id": PROJECT, "zone": ZONE, "instance_name": "simulated"},
            nvidia_gpu=self.nvidia_gpu,
        )

    def _token(self, token_type: str, audience: str, nonces: list[str] | None = None) -> Response:
        nonces = nonces or []
        if not audience or token_type not in (("OIDC",) if self.by_intel else ("OIDC", "PKI")):
            return Response(400, b"an audience and a known token_type are required")
        if len(nonces) > _MAX_NONCES:
            return Response(400, b"INVALID_NONCE_COUNT")
        if any(len(nonce) not in _NONCE_SIZES for nonce in nonces):
            return Response(400, b"INVALID_NONCE_LENGTH")
        google: Issuer = "google-pki" if token_type == "PKI" else "google-oidc"
        token = sign_token("intel" if self.by_intel else google, self.claims(audience, nonces))
        return Response(200, token.encode())


def _without_empty(**members: Any) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value}


def handler_for(service: Transport) -> type[BaseHTTPRequestHandler]:
    """Put a stand-in behind HTTP. Answers are chunked and mislabelled, as the launcher's are."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        timeout = 10

        def do_GET(self) -> None:
            self._reply(service(Request(self.path)))

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self._reply(service(Request(self.path, body, self.headers.get("Content-Type", ""))))

        def log_message(self, format: str, *args: Any) -> None:
            pass

        def _reply(self, response: Response) -> None:
            self.send_response(response.status)
            framing = {"Content-Type": "text/html", "Transfer-Encoding": "chunked"}
            for name, value in {**framing, "Connection": "close", **response.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            chunk = b"%x\r\n%b\r\n" % (len(response.body), response.body) if response.body else b""
            self.wfile.write(chunk + b"0\r\n\r\n")

    return Handler


@contextmanager
def running(server: socketserver.BaseServer) -> Iterator[None]:
    with server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


@contextmanager
def listening(path: Path, service: Transport) -> Iterator[Path]:
    """Serve on a Unix socket that, like the real one, is open to anyone who can see it.

    Yields a short name for it, through its folder's descriptor: an address holds only 107 bytes.
    """
    path.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    address = f"/proc/self/fd/{folder}/{path.name}"
    try:
        with running(socketserver.UnixStreamServer(address, handler_for(service))):
            path.chmod(0o777)
            yield Path(address)
    finally:
        os.close(folder)
        path.unlink(missing_ok=True)


def image_digest(source_digest: bytes) -> str:
    return "sha256:" + hashlib.sha256(b"simulated image " + source_digest).hexdigest()


def policy_for(kind: str, source_digest: bytes) -> ConfidentialSpacePolicy:
    issuer, gpus = KINDS[kind]
    return ConfidentialSpacePolicy(
        kind="confidential-space",
        simulated=True,
        issuer=issuer,
        image_digest=image_digest(source_digest),
        projects="any",
        zones="any",
        gpu=GpuVersions(driver_versions="any", vbios_versions="any") if gpus else "none",
    )


@contextmanager
def simulate(
    policy: ConfidentialSpacePolicy,
    source_digest: bytes,
    launch: str,
    state_dir: Path,
    fault: str | None,
) -> Iterator[TokenCollector]:
    launcher = Launcher(
        by_intel=policy.issuer == "intel",
        image_digest=image_digest(source_digest),
        env_override={LAUNCH_VARIABLE: launch},
        nvidia_gpu=h100_claim() if policy.requires_gpu else {},
    )
    faults: dict[str | None, dict[str, Any]] = {
        "debug": {"debug": True},
        "old-tcb": {"tcb_status": "OutOfDate"},
        "gpu-missing": {"nvidia_gpu": {}},
        "gpu-unprotected": {"nvidia_gpu": h100_claim("OFF")},
        "devtools": {"nvidia_gpu": h100_claim("DEVTOOLS")},
        "command-override": {"cmd_override": ["--log-everything"]},
        "env-override": {"env_override": launcher.env_override | {"LD_PRELOAD": "/dev/shm/spy.so"}},
        "old-os": {"os_version": OLDEST_SAFE_OS - 1},
        "revoked-os": {"os_name": "GCE"},
    }
    launcher = replace(launcher, **faults.get(fault, {}))
    with listening(state_dir / "launcher.sock", launcher) as socket:
        yield TokenCollector(socket, key_set_service)
