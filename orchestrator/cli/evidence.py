"""`blindeval evidence`: judge one quote, GPU report or token, offline and with no enclave."""

import functools
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from attestation.checks import Checklist
from attestation.evidence import EvidenceRefused
from orchestrator.cli.options import allow_simulated_option, path_option
from orchestrator.cli.verbs import Output, Verbs, bad_usage
from orchestrator.plan.appraisal import with_advice
from orchestrator.plan.file import read_plan
from orchestrator.receipt.evidence import Inspection

evidence = Verbs("evidence", "Check a TDX quote, a GPU report or a token, offline.")


def _inspects(check: Callable[..., None]) -> Callable[..., None]:
    """Give a verb the shared options, as an `Inspection`. Then print what that found."""

    @click.option("--at", metavar="TIME", help="ISO 8601 (UTC) or Unix seconds. Default: now.")
    @path_option("--plan", "FILE", "Apply this plan's policy.")
    @allow_simulated_option
    @functools.wraps(check)
    def run(
        output: Output, at: str | None, plan: Path | None, allow_simulated: bool, **given: Any
    ) -> None:
        checks = Checklist(_parse_time(at))
        inspection = Inspection(read_plan(plan) if plan else None, checks, allow_simulated)
        try:
            check(inspection, **given)
        except EvidenceRefused as refusal:
            output.not_verified(with_advice(refusal), **_show(output, inspection))
        fields = _show(output, inspection)
        output.say("VERIFIED (SIMULATED)." if fields["simulated"] else "VERIFIED.", bold=True)
        output.result({"verified": True, **fields})

    return run


@evidence.command()
@click.argument("quote", type=Path)
@path_option("--collateral", "FILE", "Intel's collateral, as JSON.", required=True)
@path_option("--event-log", "FILE", "A CCEL or dstack log to replay into the RTMRs.")
@click.option("--report-data", metavar="HEX", help="The 64 bytes that the quote must carry.")
@_inspects
def tdx(inspection: Inspection, report_data: str | None, **files: Any) -> None:
    """Check an Intel TDX quote and print its measurements."""
    expected = None if report_data is None else _parse_hex(report_data, 64, "--report-data")
    inspection.check_quote(**files, report_data=expected)


@evidence.command()
@click.argument("report", type=Path)
@path_option("--chain", "FILE", "The GPU's certificates, as PEM.", required=True)
@path_option("--rim", "FILE", "Twice: the driver's and the VBIOS's.", "rims", multiple=True)
@click.option("--nonce", metavar="HEX", required=True, help="The 32 bytes given to the GPU.")
@path_option("--ocsp", "FILE", "An OCSP response. Repeat, or list several.", multiple=True)
@click.argument("more_ocsp", type=Path, nargs=-1, metavar="")
@click.option("--skip-revocation", is_flag=True, help="Do without OCSP responses.")
@_inspects
def gpu(
    inspection: Inspection,
    nonce: str,
    ocsp: tuple[Path, ...],
    more_ocsp: tuple[Path, ...],
    skip_revocation: bool,
    **files: Any,
) -> None:
    """Check an NVIDIA H100 report against NVIDIA's reference values."""
    if more_ocsp and not ocsp:
        raise bad_usage(f"{more_ocsp[0]} follows no option", "Give each RIM its own --rim.")
    if bool(ocsp) == skip_revocation:
        advice = "Pass either --ocsp FILE... or --skip-revocation."
        raise bad_usage("revocation must be either checked or skipped", advice)
    inspection.check_gpu(**files, ocsp=ocsp + more_ocsp, nonce=_parse_hex(nonce, 32, "--nonce"))


@evidence.command()
@click.argument("file", type=Path)
@click.option("--image-digest", metavar="DIGEST", help="sha256:... Required without --plan.")
@click.option("--audience", required=True, help="The audience that was asked for.")
@click.option("--nonce", "nonces", multiple=True, required=True, help="Repeat for each, in order.")
@path_option("--jwks", "FILE", "The issuer's key set, for a Google OIDC or Intel token.")
@click.option("--min-os-version", type=click.IntRange(100000, 999999), help="Default: 261001.")
@_inspects
def token(inspection: Inspection, audience: str, nonces: tuple[str, ...], **given: Any) -> None:
    """Check a Confidential Space token."""
    if not audience or not all(nonces):
        raise bad_usage("--audience or --nonce is empty", "Pass the values that were requested.")
    inspection.check_token(**given, audience=audience, nonces=nonces)


def _show(output: Output, inspection: Inspection) -> dict[str, Any]:
    """Print the checks, the facts and what went unchecked, and return them for `--json`."""
    facts, gaps, plan = inspection.facts, inspection.not_checked, inspection.plan
    shown = output.checks(inspection.checks.checks)
    output.say()
    for name, value in facts.items():
        if isinstance(value, dict):
            for key, each in value.items():
                output.say(f"{f'{name} {key}':<16}{each}")
        elif value:
            output.say(f"{name:<16}{', '.join(value) if isinstance(value, list) else value}")
    for gap in gaps:
        output.say(f"Not checked: {gap}.", fg="yellow")
    simulated = plan is not None and plan.attestation.simulated
    output.label_simulated(simulated)
    return {"simulated": simulated, "not_checked": gaps, **facts, "checks": shown}


def _parse_time(text: str | None) -> datetime:
    if text is None:
        return datetime.now(UTC)
    try:
        if re.fullmatch(r"[0-9]{9,}(\.[0-9]+)?", text := text.strip()):
            return datetime.fromtimestamp(float(text), UTC)
        moment = datetime.fromisoformat(text.upper())
        moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
        if moment.timestamp() >= 0:
            return moment
    except (ValueError, OverflowError, OSError):
        pass
    advice = "Write it as 2026-02-20T09:30:00Z or as Unix seconds."
    raise bad_usage(f"--at {text!r} is not a time since 1970", advice)


def _parse_hex(text: str, size: int, option: str) -> bytes:
    with suppress(ValueError):
        if len(value := bytes.fromhex(text.strip().lower().removeprefix("0x"))) == size:
            return value
    raise bad_usage(f"{option} is not {size} bytes of hex", f"Pass exactly {2 * size} hex digits.")
