"""`blindeval evidence`: judge one quote, GPU report or token, offline and without a session."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli.evidence_input import (
    parse_hex,
    parse_time,
    read_binary,
    read_collateral,
    read_event_log,
    read_key_set,
    read_plan_for,
    read_rim,
    read_string,
)
from orchestrator.cli.evidence_report import reporting
from orchestrator.cli.group import Verbs
from orchestrator.cli.options import allow_simulated_option, path_option, together
from orchestrator.cli.output import Output, bad_usage, verb

if TYPE_CHECKING:
    from attestation.evidence import TokenKey
    from attestation.policy import ConfidentialSpacePolicy, Issuer
    from attestation.tdx.gpu.device import Device
    from attestation.tdx.verifier import AuthenticQuote
    from orchestrator.protocol.plan import Plan

# Without a plan, the floor is the edition that Intel served as standard at the time.
_EARLIER_TCB_EVALUATION = 17
_CURRENT_SINCE = datetime(2026, 9, 1, tzinfo=UTC)

_shared_options = together(
    click.option("--at", metavar="TIME", help="ISO 8601 (UTC) or Unix seconds. Default: now."),
    path_option("--plan", "FILE", "Apply this plan's policy.", "plan_file"),
    allow_simulated_option,
)


@click.command()
@click.argument("quote", type=Path)
@path_option("--collateral", "FILE", "Intel's collateral, as JSON.", required=True)
@path_option("--event-log", "FILE", "A CCEL or dstack log to replay into the RTMRs.")
@click.option("--report-data", metavar="HEX", help="The 64 bytes that the quote must carry.")
@_shared_options
@verb
def tdx(
    output: Output,
    quote: Path,
    collateral: Path,
    event_log: Path | None,
    report_data: str | None,
    at: str | None,
    plan_file: Path | None,
    allow_simulated: bool,
) -> None:
    """Check an Intel TDX quote and print its measurements."""
    from attestation.policy import CURRENT_TCB_EVALUATION
    from attestation.tdx.eventlog import check_event_log
    from attestation.tdx.verifier import appraise_platform, appraise_quote, authenticate_quote

    plan, moment = read_plan_for(plan_file, "tdx"), parse_time(at)
    data, statements = read_binary(quote, "the quote"), read_collateral(collateral)
    log = read_event_log(event_log) if event_log else None
    expected = None if report_data is None else parse_hex(report_data, 64, "--report-data").hex()
    with reporting(output, plan, allow_simulated) as (checks, facts, roots):
        facts |= dict.fromkeys(("tcb_status", "advisory_ids", "mrtd"))  # null if not authentic
        authentic = authenticate_quote(checks, data, statements, root=roots.intel_sgx, at=moment)
        facts |= _quote_facts(authentic)
        if plan and plan.attestation.kind == "tdx":
            appraise_quote(checks, authentic, plan.attestation)
        else:
            floor = CURRENT_TCB_EVALUATION if moment >= _CURRENT_SINCE else _EARLIER_TCB_EVALUATION
            appraise_platform(checks, authentic, min_evaluation=floor)
            facts["not_checked"].append("which image runs (pass --plan)")
        if log is not None:
            check_event_log(checks, log, authentic.quote.rtmrs)
        if expected:
            found = authentic.quote.report_data
            checks.equal("report data", "binding_mismatch", expected=expected, found=found)
        else:
            facts["not_checked"].append("that the quote is fresh (pass --report-data)")
        if plan and plan.attestation.requires_gpu:
            facts["not_checked"].append("the plan's GPUs")


@click.command()
@click.argument("report", type=Path)
@path_option("--chain", "FILE", "The GPU's certificates, as PEM.", required=True)
@path_option("--rim", "FILE", "Twice: the driver's and the VBIOS's.", "rims", multiple=True)
@click.option("--nonce", metavar="HEX", required=True, help="The 32 bytes given to the GPU.")
@path_option("--ocsp", "FILE", "An OCSP response. Repeat, or list several.", multiple=True)
@click.argument("more_ocsp", type=Path, nargs=-1, metavar="")
@click.option("--skip-revocation", is_flag=True, help="Do without OCSP responses.")
@_shared_options
@verb
def gpu(
    output: Output,
    report: Path,
    chain: Path,
    rims: tuple[Path, ...],
    nonce: str,
    ocsp: tuple[Path, ...],
    more_ocsp: tuple[Path, ...],
    skip_revocation: bool,
    at: str | None,
    plan_file: Path | None,
    allow_simulated: bool,
) -> None:
    """Check an NVIDIA H100 report against NVIDIA's reference values."""
    from attestation.evidence import DeviceEvidence
    from attestation.policy import GpuPolicy
    from attestation.tdx.gpu.device import authenticate_device
    from attestation.tdx.gpu.revocation import check_revocation
    from attestation.tdx.gpu.verifier import (
        appraise_gpu,
        authenticate_rims,
        is_alone,
        revocable_links,
        verify_alone,
    )

    if more_ocsp and not ocsp:
        raise bad_usage(f"{more_ocsp[0]} follows no option", "Give each RIM its own --rim.")
    if bool(ocsp) == skip_revocation:
        advice = "Pass either --ocsp FILE... or --skip-revocation."
        raise bad_usage("revocation must be either checked or skipped", advice)
    plan, moment = read_plan_for(plan_file, "tdx"), parse_time(at)
    anything = GpuPolicy(count=1, serials="any", driver_versions="any", vbios_versions="any")
    policy = plan.attestation.gpu if plan else anything
    if not isinstance(policy, GpuPolicy):
        raise bad_usage("the plan names no GPU", "Leave out --plan, or use another plan.")
    challenge = parse_hex(nonce, 32, "--nonce")
    # Built unvalidated, since the readers bound these and the verifier names what is wrong.
    device = DeviceEvidence.model_construct(
        report=read_binary(report, "the report"), chain=read_string(chain, "the chain")
    )
    files = list(map(read_rim, rims))
    answers = [read_binary(path, "the OCSP response") for path in ocsp + more_ocsp]
    with reporting(output, plan, allow_simulated) as (checks, facts, roots):
        found = authenticate_device(
            checks, "GPU", device, nonce=challenge, root=roots.nvidia_device, at=moment
        )
        with checks.step("GPU fields"):
            facts |= _gpu_facts(found)
        references = authenticate_rims(checks, files, root=roots.nvidia_rim, at=moment)
        if skip_revocation:
            facts["not_checked"].append("revocation (skipped on request)")
        else:
            check_revocation(checks, revocable_links([found], references), answers, moment)
        appraise_gpu(checks, found, references, policy)
        if plan and policy.count == 1:
            with checks.step("GPU topology") as passed:
                passed(verify_alone(found))
        elif plan or not is_alone(found):
            facts["not_checked"].append("the rest of the board")
        facts["not_checked"].append("confidential mode, devtools or the VM (no report names them)")


@click.command()
@click.argument("file", type=Path)
@click.option("--image-digest", metavar="DIGEST", help="sha256:... Required without --plan.")
@click.option("--audience", required=True, help="The audience that was asked for.")
@click.option("--nonce", "nonces", multiple=True, required=True, help="Repeat for each, in order.")
@path_option("--jwks", "FILE", "The issuer's key set, for a Google OIDC or Intel token.")
@click.option("--min-os-version", type=click.IntRange(100000, 999999), help="Default: 261001.")
@_shared_options
@verb
def token(
    output: Output,
    file: Path,
    image_digest: str | None,
    audience: str,
    nonces: tuple[str, ...],
    jwks: Path | None,
    min_os_version: int | None,
    at: str | None,
    plan_file: Path | None,
    allow_simulated: bool,
) -> None:
    """Check a Confidential Space token."""
    from attestation.confidential_space.verifier import appraise_token, authenticate_token
    from attestation.evidence import LAUNCH_VARIABLE
    from attestation.policy import GpuVersions

    if not audience or not all(nonces):
        raise bad_usage("--audience or --nonce is empty", "Pass the values that were requested.")
    plan, moment = read_plan_for(plan_file, "confidential-space"), parse_time(at)
    text = "".join(read_string(file, "the token").split())
    keys = read_key_set(jwks) if jwks else []
    policy = _token_policy(plan, keys, image_digest, min_os_version)
    overrides = {LAUNCH_VARIABLE: plan.digest} if plan else {}
    with reporting(output, plan, allow_simulated) as (checks, facts, roots):
        claims = authenticate_token(
            checks,
            text,
            keys,
            issuer=policy.issuer,
            roots=roots,
            at=moment,
            key_source="vouched for only by the key set that you supplied",
        )
        facts |= {
            "image_digest": claims.submods.container.image_digest,
            "os_version": ", ".join(claims.swversion),
        }
        if not plan and claims.submods.nvidia_gpu:
            any_h100 = GpuVersions(driver_versions="any", vbios_versions="any")
            policy = policy.model_copy(update={"gpu": any_h100})
        appraise_token(
            checks, claims, policy, audience=audience, nonces=nonces, overrides=overrides
        )


def _quote_facts(authentic: "AuthenticQuote") -> dict[str, Any]:
    quote = authentic.quote
    return {
        "tcb_status": authentic.tcb_status,
        "advisory_ids": list(authentic.advisory_ids),
        "mrtd": quote.mrtd,
        **{f"rtmr{index}": value for index, value in enumerate(quote.rtmrs)},
        "mrconfigid": quote.mrconfigid,
        "mrowner": quote.mrowner,
        "mrownerconfig": quote.mrownerconfig,
        "xfam": quote.xfam,
        "report_data": quote.report_data,
        "tcb_evaluation": authentic.tcb_evaluation,
        "fmspc": authentic.platform.fmspc,
        "ppid": authentic.platform.ppid,
    }


def _gpu_facts(device: "Device") -> dict[str, Any]:
    """Measurements go by RIM index. Those that are all zero are left out."""
    measured = device.report.measurements.items()
    return {
        "model": device.model,
        "serial": device.serial,
        **{f"{part.part.lower()}_version": part.version for part in device.firmware},
        "rim_ids": [part.rim_id for part in device.firmware],
        "measurements": {index: digest.hex() for index, digest in measured if any(digest)},
    }


def _token_policy(
    plan: "Plan | None", keys: list["TokenKey"], digest: str | None, min_os_version: int | None
) -> "ConfidentialSpacePolicy":
    from attestation.policy import OLDEST_SAFE_OS, ConfidentialSpacePolicy

    if plan and plan.attestation.kind == "confidential-space":
        if digest is not None or min_os_version is not None:
            advice = "Leave out --image-digest and --min-os-version, or --plan."
            raise bad_usage("the plan already names the image and the OS version", advice)
        return plan.attestation
    if not re.fullmatch("sha256:[0-9a-f]{64}", digest := (digest or "").strip().lower()):
        advice = "Pass sha256: and the 64 hex digits of the image that you reviewed, or --plan."
        raise bad_usage("--image-digest is missing or not a digest", advice)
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


evidence = Verbs(
    "evidence", [tdx, gpu, token], "Check a TDX quote, a GPU report or a token, offline."
)
