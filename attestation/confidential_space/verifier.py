"""Judges a Confidential Space token: first that it is authentic, then that it is acceptable.

The caller names the issuer, and the token has no say in that. Anyone can rent a VM and get an
authentic token. A claim that is absent reads as empty, which no check accepts.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from jwt.algorithms import RSAAlgorithm
from pydantic import BaseModel, ConfigDict, ValidationError

from attestation.certificates import TEST_OIDC_KEY, TEST_ROOTS, Roots, load_entries, verify_chain
from attestation.checks import Checklist, Platform, check_versions, patch_weaknesses
from attestation.confidential_space.collector import (
    KEY_SET_URLS,
    TOKEN_AUDIENCE,
    choose_key,
    fetch_key_set,
    read_header,
    token_nonce,
)
from attestation.confidential_space.documents import (
    OLDEST_SAFE_OS,
    ConfidentialSpacePolicy,
    Issuer,
    TokenEvidence,
    TokenKey,
)
from attestation.evidence import (
    EARLY_LEEWAY,
    LAUNCH_VARIABLE,
    Evidence,
    EvidenceRefused,
    require_within,
)

GOOGLE = "https://confidentialcomputing.googleapis.com"
INTEL = "https://portal.trustauthority.intel.com"
_MIN_KEY_BITS = 2048


class _Claims(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True)


class Container(_Claims):
    image_digest: str = ""
    restart_policy: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    # The launcher leaves these two out when they are empty.
    env_override: dict[str, str] = {}
    cmd_override: list[str] = []


class Space(_Claims):
    support_attributes: list[str] = []
    monitoring_enabled: dict[str, bool] = {}


class Instance(_Claims):
    project_id: str = ""
    zone: str = ""


class Gpu(_Claims):
    hwmodel: str = ""
    driver_version: str = ""
    vbios_version: str = ""


class Gpus(_Claims):
    cc_mode: str = ""
    cc_feature: str = ""
    gpus: list[Gpu] = []


class Submodules(_Claims):
    container: Container = Container()
    confidential_space: Space = Space()
    gce: Instance = Instance()
    nvidia_gpu: Gpus | None = None


class Tdx(_Claims):
    gcp_attester_tcb_status: str = ""
    attester_tcb_status: str = ""


class Claims(_Claims):
    iat: int
    nbf: int
    exp: int
    iss: str = ""
    aud: str | list[str] = ""
    eat_nonce: str | list[str] = []
    swname: str = ""
    swversion: list[str] = []
    hwmodel: str = ""
    dbgstat: str = ""
    secboot: bool = False
    tdx: Tdx | tuple[Tdx] = Tdx()
    submods: Submodules = Submodules()

    @property
    def nonces(self) -> list[str]:
        """Google writes a lone nonce as a string; Intel always writes a list."""
        return [self.eat_nonce] if isinstance(self.eat_nonce, str) else self.eat_nonce


def verify(
    checks: Checklist,
    evidence: TokenEvidence,
    policy: ConfidentialSpacePolicy,
    *,
    binding: bytes,
    launch: str,
    roots: Roots,
    at: datetime,
) -> Platform:
    claims = authenticate_token(
        checks, evidence.token, evidence.keys, issuer=policy.issuer, roots=roots, at=at
    )
    appraise_token(
        checks,
        claims,
        policy,
        audience=TOKEN_AUDIENCE,
        nonces=[token_nonce(binding)],
        overrides={LAUNCH_VARIABLE: launch},
    )
    return platform_of(claims, policy)


def confirm_issuer(
    evidence: Evidence, policy: ConfidentialSpacePolicy, *, key_set_url: str = ""
) -> None:
    """Ask the issuer whether a token's archived key is its own.

    A party must call this before it sends a secret: offline, nothing stands behind an OIDC key.
    """
    if policy.issuer == "google-pki" or policy.simulated:
        return
    published = fetch_key_set(key_set_url or KEY_SET_URLS[policy.issuer])
    archived = evidence.keys if isinstance(evidence, TokenEvidence) else ()
    # Whole entries: a name can be copied, and so can numbers beside another chain.
    if not archived or any(key not in published for key in archived):
        problem = "the token is signed with a key that its issuer does not publish"
        raise EvidenceRefused("token_key_not_published", problem)


def authenticate_token(
    checks: Checklist,
    token: str,
    keys: Sequence[TokenKey],
    *,
    issuer: Issuer,
    roots: Roots,
    at: datetime,
    key_source: str = "vouched for only by the parties, who found it in the issuer's key set",
) -> Claims:
    """`key_source` says where a Google OIDC key came from, since no root stands behind it."""
    with checks.step("token format") as passed:
        header = read_header(token)
        passed("a signed JWT")
    algorithms = ["RS256", "PS384"] if issuer == "intel" else ["RS256"]
    found = str(header.get("alg"))
    checks.among("token algorithm", "bad_token_algorithm", allowed=algorithms, found=found)
    with checks.step("token key") as passed:
        if issuer == "google-pki":
            key, description = _certified_key(header.get("x5c"), roots.google_pki, at)
        elif issuer == "intel":
            entries = list(choose_key(keys, header).x5c)
            key, description = _certified_key(entries, roots.intel_trust_authority, at)
        else:
            key, description = _bare_key(choose_key(keys, header), roots, key_source)
        passed(description)
    with checks.step("token signature") as passed:
        claims = _signed_claims(token, key, algorithms)
        passed("made with that key")
    expected = INTEL if issuer == "intel" else GOOGLE
    checks.equal("issuer", "wrong_issuer", expected=expected, found=claims.iss)
    with checks.step("token lifetime") as passed:
        passed(_verify_lifetime(claims, at))
    return claims


def key_fingerprint(key: RSAPublicKey) -> str:
    encoded = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(encoded).hexdigest()


def _certified_key(entries: Any, root: str, at: datetime) -> tuple[RSAPublicKey, str]:
    if not entries or not isinstance(entries, list) or not all(type(e) is str for e in entries):
        raise EvidenceRefused("token_key_missing", "expected a certificate chain, found none")
    chain = load_entries(entries)
    description = verify_chain(chain, length=3, root=root, at=at)
    return _strong_rsa(chain[0].public_key()), description


def _bare_key(entry: TokenKey, roots: Roots, source: str) -> tuple[RSAPublicKey, str]:
    try:
        key = _strong_rsa(RSAAlgorithm.from_jwk({"kty": "RSA", "n": entry.n, "e": entry.e}))
    except (jwt.PyJWTError, ValueError):
        raise EvidenceRefused("malformed_evidence", "the key's numbers are damaged") from None
    simulated = roots == TEST_ROOTS
    if (key_fingerprint(key) == TEST_OIDC_KEY) != simulated:
        problem = "a simulated plan accepts the public test key alone, and no other plan does"
        raise EvidenceRefused("untrusted_root", problem)
    return key, "SIMULATED: the public test key" if simulated else f"{entry.kid}, {source}"


def _strong_rsa(key: object) -> RSAPublicKey:
    if not isinstance(key, RSAPublicKey) or key.key_size < _MIN_KEY_BITS:
        raise EvidenceRefused(
            "bad_token_algorithm", f"expected RSA of {_MIN_KEY_BITS} bits or more"
        )
    return key


def _signed_claims(token: str, key: RSAPublicKey, algorithms: list[str]) -> Claims:
    # The JWS layer alone: pyjwt's claim checks read the wall clock and skip absent claims.
    try:
        payload = jwt.PyJWS().decode(token, key, algorithms)
    except jwt.PyJWTError:
        raise EvidenceRefused("bad_signature", "that key did not sign this token") from None
    try:
        return Claims.model_validate_json(payload)
    except ValidationError as error:
        claim = ".".join(map(str, error.errors()[0]["loc"])) or "set"
        problem = f"the claim {claim} is missing or of the wrong type"
        raise EvidenceRefused("malformed_evidence", problem) from None


def _verify_lifetime(claims: Claims, at: datetime) -> str:
    try:
        start = datetime.fromtimestamp(max(claims.iat, claims.nbf), UTC)
        end = datetime.fromtimestamp(claims.exp, UTC)
    except (ValueError, OverflowError, OSError):
        raise EvidenceRefused("malformed_evidence", "its times are out of range") from None
    require_within("the token", "token_expired", start, end, at, early=EARLY_LEEWAY)
    return f"valid from {start:%F %T} to {end:%F %T} UTC"


def appraise_token(
    checks: Checklist,
    claims: Claims,
    policy: ConfidentialSpacePolicy,
    *,
    audience: str,
    nonces: Sequence[str],
    overrides: Mapping[str, str],
) -> None:
    """`nonces` and `overrides` (of the environment) must match whole."""
    _appraise_machine(checks, claims, policy)
    _appraise_os(checks, claims.swversion, claims.submods.confidential_space, policy)
    _appraise_container(checks, claims.submods.container, policy)
    _appraise_environment(checks, claims.submods.container, overrides)
    _appraise_gpu(checks, claims.submods.nvidia_gpu, policy)
    _same(checks, "audience", "wrong_audience", expected=audience, found=claims.aud)
    if not nonces or not all(nonces):
        raise checks.refusal("binding", "binding_mismatch", "there is no nonce to compare with")
    _same(checks, "binding", "binding_mismatch", expected=list(nonces), found=claims.nonces)


def platform_of(claims: Claims, policy: ConfidentialSpacePolicy) -> Platform:
    """For a token that has passed `appraise_token`."""
    found = patch_weaknesses(_tcb_statuses(claims, policy).values())
    if (version := int(claims.swversion[0])) < OLDEST_SAFE_OS:
        found.append(f"The evidence shows the unsafe Confidential Space image {version}.")
    vm = claims.submods.gce
    return Platform(f"the Google Cloud project {vm.project_id} ({vm.zone})", tuple(found))


def _tcb_statuses(claims: Claims, policy: ConfidentialSpacePolicy) -> dict[str, str]:
    tdx = claims.tdx[0] if isinstance(claims.tdx, tuple) else claims.tdx
    # Intel's tokens carry both opinions, and Google's can be the kinder one.
    intels = {"TCB status (Intel's)": tdx.attester_tcb_status} if policy.issuer == "intel" else {}
    return intels | {"TCB status (Google's)": tdx.gcp_attester_tcb_status}


def _appraise_machine(checks: Checklist, claims: Claims, policy: ConfidentialSpacePolicy) -> None:
    by_intel = policy.issuer == "intel"
    checks.equal(
        "platform", "not_confidential_space", expected="CONFIDENTIAL_SPACE", found=claims.swname
    )
    checks.equal("debug state", "debug_mode", expected="disabled-since-boot", found=claims.dbgstat)
    model = "INTEL_TDX" if by_intel else "GCP_INTEL_TDX"
    checks.equal("hardware", "wrong_hardware", expected=model, found=claims.hwmodel)
    _same(checks, "secure boot", "not_confidential_space", expected=True, found=claims.secboot)
    for name, status in _tcb_statuses(claims, policy).items():
        checks.among(name, "tcb_not_accepted", allowed=policy.tcb_statuses, found=status)
    place = claims.submods.gce
    checks.among("project", "machine_not_allowed", allowed=policy.projects, found=place.project_id)
    checks.among("zone", "machine_not_allowed", allowed=policy.zones, found=place.zone)


def _appraise_os(
    checks: Checklist, versions: list[str], space: Space, policy: ConfidentialSpacePolicy
) -> None:
    version = ", ".join(versions)
    checks.require(
        "OS version",
        "os_not_accepted",
        bool(re.fullmatch("[0-9]{6}", version)) and int(version) >= policy.min_os_version,
        expected=f"{policy.min_os_version} or later",
        found=version or "nothing",
    )
    # Not LATEST, which lapses on the day that a newer image comes out.
    checks.require(
        "OS support",
        "os_not_accepted",
        "STABLE" in space.support_attributes,
        expected="STABLE",
        found=", ".join(space.support_attributes) or "nothing",
    )
    monitoring = space.monitoring_enabled
    checks.require(
        "monitoring",
        "monitoring_enabled",
        "memory" in monitoring and not any(monitoring.values()),
        expected='{"memory": false}',
        found=json.dumps(monitoring),
    )


def _appraise_container(
    checks: Checklist, container: Container, policy: ConfidentialSpacePolicy
) -> None:
    digest = container.image_digest
    checks.equal("image", "measurement_mismatch", expected=policy.image_digest, found=digest)
    checks.require(
        "command",
        "command_overridden",
        bool(container.args) and not container.cmd_override,
        expected="the image's own",
        found=json.dumps(container.cmd_override or container.args),
    )


def _appraise_environment(
    checks: Checklist, container: Container, overrides: Mapping[str, str]
) -> None:
    _same(
        checks,
        "environment overrides",
        "environment_overridden",
        expected=sorted(container.env_override.keys() & overrides.keys()),
        found=sorted(container.env_override),
    )
    for name, value in overrides.items():
        checks.equal(name, "launch_mismatch", expected=value, found=container.env.get(name, ""))
    restart = container.restart_policy
    checks.equal("restart policy", "restart_allowed", expected="Never", found=restart)


def _appraise_gpu(checks: Checklist, claim: Gpus | None, policy: ConfidentialSpacePolicy) -> None:
    if policy.gpu == "none":
        checks.equal("GPUs", "gpu_unexpected", expected="none", found="some" if claim else "none")
        return
    if claim is None or not claim.gpus:
        raise checks.refusal("GPUs", "gpu_missing", "expected 1, found none")
    checks.equal("GPUs", "gpu_unexpected", expected="1", found=str(len(claim.gpus)))
    reason = "gpu_devtools" if claim.cc_mode == "DEVTOOLS" else "gpu_not_confidential"
    checks.equal("GPU mode", reason, expected="ON", found=claim.cc_mode)
    checks.equal("GPU protection", "gpu_not_confidential", expected="SPT", found=claim.cc_feature)
    (gpu,) = claim.gpus
    checks.equal("GPU model", "gpu_model_mismatch", expected="GCP_NVIDIA_H100", found=gpu.hwmodel)
    check_versions(checks, "GPU", policy.gpu, driver=gpu.driver_version, vbios=gpu.vbios_version)


def _same(checks: Checklist, name: str, reason: str, *, expected: object, found: object) -> None:
    """Compare as JSON, so that neither a substring nor a list with the value in it passes."""
    checks.equal(name, reason, expected=json.dumps(expected), found=json.dumps(found))
