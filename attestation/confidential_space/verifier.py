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

from attestation import certificates
from attestation.certificates import TEST_OIDC_KEY, TEST_ROOTS, Roots, refusing
from attestation.checks import Checklist, Platform, check_versions, patch_weaknesses
from attestation.confidential_space import collector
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

    def tcb_statuses(self, issuer: Issuer) -> dict[str, str]:
        """By whose opinion it is. Intel's tokens carry both, and Google's can be the kinder one."""
        tdx = self.tdx[0] if isinstance(self.tdx, tuple) else self.tdx
        intels = {"Intel's": tdx.attester_tcb_status} if issuer == "intel" else {}
        return intels | {"Google's": tdx.gcp_attester_tcb_status}


def verify(
    checks: Checklist,
    evidence: TokenEvidence,
    policy: ConfidentialSpacePolicy,
    *,
    binding: bytes,
    launch: str,
) -> Platform:
    claims = authenticate_token(checks, evidence.token, evidence.keys, policy.issuer)
    audience, nonces = collector.TOKEN_AUDIENCE, [collector.token_nonce(binding)]
    overrides = {LAUNCH_VARIABLE: launch}
    appraise_token(checks, claims, policy, audience=audience, nonces=nonces, overrides=overrides)
    weaknesses = patch_weaknesses(claims.tcb_statuses(policy.issuer).values())
    if (version := int(claims.swversion[0])) < OLDEST_SAFE_OS:
        weaknesses.append(f"The evidence shows the unsafe Confidential Space image {version}.")
    vm = claims.submods.gce
    return Platform(f"the Google Cloud project {vm.project_id} ({vm.zone})", tuple(weaknesses))


def confirm_issuer(evidence: Evidence, policy: ConfidentialSpacePolicy) -> None:
    """Ask the issuer whether a token's archived key is its own.

    A party must call this before it sends a secret: offline, nothing stands behind an OIDC key.
    """
    if policy.issuer == "google-pki" or policy.simulated:
        return
    published = collector.fetch_key_set(policy.issuer)
    archived = evidence.keys if isinstance(evidence, TokenEvidence) else ()
    # Whole entries: a name can be copied, and so can numbers beside another chain.
    if not archived or any(key not in published for key in archived):
        problem = "the token is signed with a key that its issuer does not publish"
        raise EvidenceRefused("token_key_not_published", problem)


def authenticate_token(
    checks: Checklist,
    token: str,
    keys: Sequence[TokenKey],
    issuer: Issuer,
    key_source: str = "vouched for only by the parties, who found it in the issuer's key set",
) -> Claims:
    """`key_source` says where a Google OIDC key came from, since no root stands behind it."""
    roots, at = checks.roots, checks.at
    with checks.step("token format") as passed:
        header = collector.read_header(token)
        passed("a signed JWT")
    algorithms = ["RS256", "PS384"] if issuer == "intel" else ["RS256"]
    found = str(header.get("alg"))
    checks.among("token algorithm", "bad_token_algorithm", allowed=algorithms, found=found)
    with checks.step("token key") as passed:
        if issuer == "google-pki":
            key, description = _certified_key(header.get("x5c"), roots.google_pki, at)
        elif issuer == "intel":
            entries = list(collector.choose_key(keys, header).x5c)
            key, description = _certified_key(entries, roots.intel_trust_authority, at)
        else:
            key, description = _bare_key(collector.choose_key(keys, header), roots, key_source)
        passed(description)
    with checks.step("token signature") as passed:
        claims = _signed_claims(token, key, algorithms)
        passed("made with that key")
    expected = INTEL if issuer == "intel" else GOOGLE
    checks.equal("issuer", "wrong_issuer", expected=expected, found=claims.iss)
    with checks.step("token lifetime") as passed:
        out_of_range = (ValueError, OverflowError, OSError)
        with refusing(out_of_range, "malformed_evidence", "its times are out of range"):
            start = datetime.fromtimestamp(max(claims.iat, claims.nbf), UTC)
            end = datetime.fromtimestamp(claims.exp, UTC)
        require_within("the token", "token_expired", start, end, at, early=EARLY_LEEWAY)
        passed(f"valid from {start:%F %T} to {end:%F %T} UTC")
    return claims


def key_fingerprint(key: RSAPublicKey) -> str:
    encoded = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(encoded).hexdigest()


def _certified_key(entries: Any, root: str, at: datetime) -> tuple[RSAPublicKey, str]:
    if not entries or not isinstance(entries, list) or not all(type(e) is str for e in entries):
        raise EvidenceRefused("token_key_missing", "expected a certificate chain, found none")
    chain = certificates.load_entries(entries)
    description = certificates.verify_chain(chain, length=3, root=root, at=at)
    return _strong_rsa(chain[0].public_key()), description


def _bare_key(entry: TokenKey, roots: Roots, source: str) -> tuple[RSAPublicKey, str]:
    damaged = (jwt.PyJWTError, ValueError)
    with refusing(damaged, "malformed_evidence", "the key's numbers are damaged"):
        key = _strong_rsa(RSAAlgorithm.from_jwk({"kty": "RSA", "n": entry.n, "e": entry.e}))
    simulated = roots == TEST_ROOTS
    if (key_fingerprint(key) == TEST_OIDC_KEY) != simulated:
        problem = "a simulated plan accepts the public test key alone, and no other plan does"
        raise EvidenceRefused("untrusted_root", problem)
    return key, "SIMULATED: the public test key" if simulated else f"{entry.kid}, {source}"


def _strong_rsa(key: object) -> RSAPublicKey:
    if not isinstance(key, RSAPublicKey) or key.key_size < _MIN_KEY_BITS:
        problem = f"expected RSA of {_MIN_KEY_BITS} bits or more"
        raise EvidenceRefused("bad_token_algorithm", problem)
    return key


def _signed_claims(token: str, key: RSAPublicKey, algorithms: list[str]) -> Claims:
    # The JWS layer alone: pyjwt's claim checks read the wall clock and skip absent claims.
    with refusing((jwt.PyJWTError,), "bad_signature", "that key did not sign this token"):
        payload = jwt.PyJWS().decode(token, key, algorithms)
    try:
        return Claims.model_validate_json(payload)
    except ValidationError as error:
        claim = ".".join(map(str, error.errors()[0]["loc"])) or "set"
        problem = f"the claim {claim} is missing or of the wrong type"
        raise EvidenceRefused("malformed_evidence", problem) from None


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
    _appraise_os(checks, claims, policy.min_os_version)
    _appraise_container(checks, claims.submods.container, policy.image_digest, overrides)
    _appraise_gpu(checks, claims.submods.nvidia_gpu, policy)
    _same(checks, "audience", "wrong_audience", expected=audience, found=claims.aud)
    if not nonces or not all(nonces):
        raise checks.refusal("binding", "binding_mismatch", "there is no nonce to compare with")
    _same(checks, "binding", "binding_mismatch", expected=list(nonces), found=claims.nonces)


def _appraise_machine(checks: Checklist, claims: Claims, policy: ConfidentialSpacePolicy) -> None:
    model = "INTEL_TDX" if policy.issuer == "intel" else "GCP_INTEL_TDX"
    for name, reason, expected, found in (
        ("platform", "not_confidential_space", "CONFIDENTIAL_SPACE", claims.swname),
        ("debug state", "debug_mode", "disabled-since-boot", claims.dbgstat),
        ("hardware", "wrong_hardware", model, claims.hwmodel),
        ("secure boot", "not_confidential_space", "true", json.dumps(claims.secboot)),
    ):
        checks.equal(name, reason, expected=expected, found=found)
    for whose, status in claims.tcb_statuses(policy.issuer).items():
        name = f"TCB status ({whose})"
        checks.among(name, "tcb_not_accepted", allowed=policy.tcb_statuses, found=status)
    place = claims.submods.gce
    checks.among("project", "machine_not_allowed", allowed=policy.projects, found=place.project_id)
    checks.among("zone", "machine_not_allowed", allowed=policy.zones, found=place.zone)


def _appraise_os(checks: Checklist, claims: Claims, oldest: int) -> None:
    version, space = ", ".join(claims.swversion), claims.submods.confidential_space
    recent = bool(re.fullmatch("[0-9]{6}", version)) and int(version) >= oldest
    floor = f"{oldest} or later"
    checks.require("OS version", "os_not_accepted", recent, expected=floor, found=version)
    # Not LATEST, which lapses on the day that a newer image comes out.
    stable, support = "STABLE" in space.support_attributes, ", ".join(space.support_attributes)
    checks.require("OS support", "os_not_accepted", stable, expected="STABLE", found=support)
    monitoring = space.monitoring_enabled
    off = "memory" in monitoring and not any(monitoring.values())
    wanted, found = json.dumps({"memory": False}), json.dumps(monitoring)
    checks.require("monitoring", "monitoring_enabled", off, expected=wanted, found=found)


def _appraise_container(
    checks: Checklist, container: Container, image: str, overrides: Mapping[str, str]
) -> None:
    checks.equal("image", "measurement_mismatch", expected=image, found=container.image_digest)
    own = bool(container.args) and not container.cmd_override
    command = json.dumps(container.cmd_override or container.args)
    checks.require("command", "command_overridden", own, expected="the image's own", found=command)
    names = sorted(container.env_override)
    allowed = [name for name in names if name in overrides]
    _same(checks, "environment overrides", "environment_overridden", expected=allowed, found=names)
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
