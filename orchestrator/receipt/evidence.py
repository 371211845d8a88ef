"""Judges one TDX quote, GPU report or token by itself: offline, and with or without a plan.

It reads each file in the forms in which the vendors' tools write it.
"""

import base64
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from attestation.checks import Checklist
from attestation.confidential_space.collector import parse_key_set
from attestation.confidential_space.documents import (
    OLDEST_SAFE_OS,
    ConfidentialSpacePolicy,
    Issuer,
    TokenKey,
)
from attestation.confidential_space.verifier import appraise_token, authenticate_token
from attestation.evidence import LAUNCH_VARIABLE
from attestation.policy import GpuVersions
from attestation.tdx.documents import (
    CURRENT_TCB_EVALUATION,
    Collateral,
    DeviceEvidence,
    GpuPolicy,
    TdxPolicy,
)
from attestation.tdx.eventlog import check_event_log
from attestation.tdx.gpu.collector import unwrap_rim
from attestation.tdx.gpu.device import authenticate_device
from attestation.tdx.gpu.revocation import check_revocation
from attestation.tdx.gpu.verifier import (
    appraise_gpu,
    authenticate_rims,
    is_alone,
    revocable_links,
    verify_alone,
)
from attestation.tdx.verifier import appraise_platform, appraise_quote, authenticate_quote
from attestation.verify import choose_roots
from orchestrator.protocol.encoding import describe_invalid
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.plan import Plan
from orchestrator.storage.files import read_bytes, read_json, read_text

MAX_FILE = 1024 * 1024

# Without a plan, the floor is the edition that Intel served as standard at the time.
_EARLIER_TCB_EVALUATION = 17
_CURRENT_SINCE = datetime(2026, 9, 1, tzinfo=UTC)

_Policy = TypeVar("_Policy", TdxPolicy, ConfidentialSpacePolicy)


@dataclass
class Inspection:
    """Each `check_*` raises `EvidenceRefused` at the first failure, and keeps what it had found."""

    plan: Plan | None
    checks: Checklist
    allow_simulated: bool
    facts: dict[str, Any] = field(default_factory=dict)
    not_checked: list[str] = field(default_factory=list)

    def check_quote(
        self, quote: Path, collateral: Path, event_log: Path | None, report_data: bytes | None
    ) -> None:
        checks, policy = self.checks, self._adopt_policy(TdxPolicy)
        data, statements = _read_binary(quote, "the quote"), _read_collateral(collateral)
        log = _read_event_log(event_log) if event_log else None
        self.facts = dict.fromkeys(("tcb_status", "advisory_ids", "mrtd"))  # null if not authentic
        authentic = authenticate_quote(checks, data, statements)
        self.facts |= {
            "tcb_status": authentic.tcb_status,
            "advisory_ids": list(authentic.advisory_ids),
            **authentic.quote.registers,
            "report_data": authentic.quote.report_data,
            "tcb_evaluation": authentic.tcb_evaluation,
            "fmspc": authentic.platform.fmspc,
            "ppid": authentic.platform.ppid,
        }
        if policy:
            appraise_quote(checks, authentic, policy)
        else:
            recent = checks.at >= _CURRENT_SINCE
            floor = CURRENT_TCB_EVALUATION if recent else _EARLIER_TCB_EVALUATION
            appraise_platform(checks, authentic, min_evaluation=floor)
            self.not_checked.append("which image runs (pass --plan)")
        if log is not None:
            check_event_log(checks, log, authentic.quote.rtmrs)
        if report_data:
            found = authentic.quote.report_data
            checks.equal("report data", "binding_mismatch", expected=report_data.hex(), found=found)
        else:
            self.not_checked.append("that the quote is fresh (pass --report-data)")
        if policy and policy.requires_gpu:
            self.not_checked.append("the plan's GPUs")

    def check_gpu(
        self, report: Path, chain: Path, rims: Sequence[Path], ocsp: Sequence[Path], nonce: bytes
    ) -> None:
        """With no `ocsp`, revocation goes unchecked."""
        checks, planned = self.checks, self._adopt_policy(TdxPolicy)
        anything = GpuPolicy(count=1, serials="any", driver_versions="any", vbios_versions="any")
        policy = planned.gpu if planned else anything
        if not isinstance(policy, GpuPolicy):
            advice = "Leave out --plan, or use another plan."
            raise BadInput("bad_usage", "the plan names no GPU", advice)
        # Built unvalidated, since the readers bound these and the verifier names what is wrong.
        evidence = DeviceEvidence.model_construct(
            report=_read_binary(report, "the report"), chain=_read_string(chain, "the chain")
        )
        files = list(map(_read_rim, rims))
        answers = [_read_binary(path, "the OCSP response") for path in ocsp]
        gpu = authenticate_device(checks, "GPU", evidence, nonce)
        with checks.step("GPU fields"):
            measured = gpu.report.measurements.items()  # by RIM index
            self.facts = {
                "model": gpu.model,
                "serial": gpu.serial,
                **{f"{part.part.lower()}_version": part.version for part in gpu.firmware},
                "rim_ids": [part.rim_id for part in gpu.firmware],
                # Those that are all zero are left out.
                "measurements": {index: digest.hex() for index, digest in measured if any(digest)},
            }
        references = authenticate_rims(checks, files)
        if answers:
            check_revocation(checks, revocable_links([gpu], references), answers)
        else:
            self.not_checked.append("revocation (skipped on request)")
        appraise_gpu(checks, gpu, references, policy)
        if self.plan and policy.count == 1:
            with checks.step("GPU topology") as passed:
                passed(verify_alone(gpu))
        elif self.plan or not is_alone(gpu):
            self.not_checked.append("the rest of the board")
        self.not_checked.append("confidential mode, devtools or the VM (no report names them)")

    def check_token(
        self,
        file: Path,
        jwks: Path | None,
        audience: str,
        nonces: Sequence[str],
        image_digest: str | None,
        min_os_version: int | None,
    ) -> None:
        checks, plan, planned = self.checks, self.plan, self._adopt_policy(ConfidentialSpacePolicy)
        token = "".join(_read_string(file, "the token").split())
        keys = _read_key_set(jwks) if jwks else []
        if planned and (image_digest is not None or min_os_version is not None):
            advice = "Leave out --image-digest and --min-os-version, or --plan."
            raise BadInput("bad_usage", "the plan already names the image and the OS", advice)
        policy = planned or _token_policy(keys, image_digest, min_os_version)
        source = "vouched for only by the key set that you supplied"
        claims = authenticate_token(checks, token, keys, policy.issuer, source)
        self.facts = {
            "image_digest": claims.submods.container.image_digest,
            "os_version": ", ".join(claims.swversion),
        }
        if not plan and claims.submods.nvidia_gpu:
            any_h100 = GpuVersions(driver_versions="any", vbios_versions="any")
            policy = policy.model_copy(update={"gpu": any_h100})
        overrides = {LAUNCH_VARIABLE: plan.digest} if plan else {}
        appraise_token(
            checks, claims, policy, audience=audience, nonces=nonces, overrides=overrides
        )

    def _adopt_policy(self, kind: type[_Policy]) -> _Policy | None:
        """The plan's, if there is a plan. It decides which roots the checks trust."""
        if self.plan is None:
            return None
        if not isinstance(policy := self.plan.attestation, kind):
            advice = "Leave out --plan, or use the matching `evidence` command."
            raise BadInput("bad_usage", f"the plan is for {policy.kind} evidence instead", advice)
        choose_roots(self.checks, policy, self.allow_simulated)
        return policy


def _token_policy(
    keys: list[TokenKey], digest: str | None, min_os_version: int | None
) -> ConfidentialSpacePolicy:
    if not re.fullmatch("sha256:[0-9a-f]{64}", digest := (digest or "").strip().lower()):
        advice = "Pass sha256: and the 64 hex digits of the image that you reviewed, or --plan."
        raise BadInput("bad_usage", "--image-digest is missing or not a digest", advice)
    # What the user supplied names the issuer. The token's own word is not taken for it.
    with_keys: Issuer = "intel" if any(key.x5c for key in keys) else "google-oidc"
    return ConfidentialSpacePolicy(
        kind="confidential-space",
        simulated=False,
        issuer=with_keys if keys else "google-pki",
        image_digest=digest,
        min_os_version=min_os_version or OLDEST_SAFE_OS,
        projects="any",
        zones="any",
        gpu="none",
    )


def _read_collateral(path: Path) -> Collateral:
    fields = read_json(path, "the collateral", MAX_FILE)
    try:
        # Other tools add a PCK chain. Only the one inside the quote is used.
        return Collateral.model_validate(fields, extra="ignore")
    except ValidationError as error:
        cause = describe_invalid(error)
        advice = f"It must be a JSON object with {', '.join(Collateral.model_fields)}."
        raise BadInput("bad_file", f"{path} is not TDX collateral ({cause})", advice) from None


def _read_key_set(path: Path) -> list[TokenKey]:
    with suppress(ValueError):
        if keys := parse_key_set(_read_string(path, "the key set")):
            return keys
    advice = 'Save the issuer\'s key set unchanged: {"keys": [...]}.'
    raise BadInput("bad_file", f"{path} is not a JWKS with an RSA key", advice)


def _read_event_log(path: Path) -> bytes:
    data, text = _read_either(path, "the event log")
    return text.encode() if text.startswith("[") else data


def _read_binary(path: Path, what: str) -> bytes:
    """Raw bytes, or the hex or base64 text in which vendors' tools print them."""
    data, text = _read_either(path, what)
    text = "".join(text.split())
    with suppress(ValueError):
        return bytes.fromhex(text.removeprefix("0x"))
    with suppress(ValueError):
        return base64.b64decode(text, validate=True)
    return data


def _read_string(path: Path, what: str) -> str:
    if not (text := read_text(path, what, MAX_FILE).strip()):
        raise _empty(path, what)
    return text


def _read_rim(path: Path) -> bytes:
    """The XML itself, or the JSON in which NVIDIA's service sends it."""
    data, _ = _read_either(path, "the RIM")
    with suppress(ValueError):
        return unwrap_rim(data)
    return data


def _read_either(path: Path, what: str) -> tuple[bytes, str]:
    """A file that may be binary or text, as both. It may be a pipe, which can be read only once."""
    if not (data := read_bytes(path, what, MAX_FILE)):
        raise _empty(path, what)
    return data, data.decode(json.detect_encoding(data), errors="replace").strip()


def _empty(path: Path, what: str) -> BadInput:
    return BadInput("bad_file", f"{what} {path} is empty", "Check how it was saved.")
