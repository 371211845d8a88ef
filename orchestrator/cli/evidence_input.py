"""What `blindeval evidence` is given: files as vendors' tools write them, times and hex."""

import base64
import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli.output import bad_usage
from orchestrator.protocol.errors import BadInput
from orchestrator.storage.files import read_bytes, read_json, read_text

if TYPE_CHECKING:
    from attestation.evidence import Collateral, TokenKey
    from orchestrator.protocol.plan import Plan

MAX_FILE = 1024 * 1024


def read_plan_for(path: Path | None, kind: str) -> "Plan | None":
    if path is None:
        return None
    from orchestrator.plan.file import read_plan

    plan = read_plan(path)
    if plan.attestation.kind != kind:
        problem = f"{path} is a plan for {plan.attestation.kind} evidence, not for this kind"
        raise bad_usage(problem, "Leave out --plan, or use the matching `evidence` command.")
    return plan


def read_collateral(path: Path) -> "Collateral":
    from pydantic import ValidationError

    from attestation.evidence import Collateral

    try:
        # Other tools add a PCK chain. Only the one inside the quote is used.
        return Collateral.model_validate(
            read_json(path, "the collateral", MAX_FILE), extra="ignore"
        )
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        advice = f"It must be a JSON object with {', '.join(Collateral.model_fields)}."
        raise BadInput("bad_file", f"{path} is not TDX collateral ({cause})", advice) from None


def read_key_set(path: Path) -> list["TokenKey"]:
    from attestation.confidential_space.collector import parse_key_set

    with suppress(ValueError):
        if keys := parse_key_set(read_string(path, "the key set")):
            return keys
    advice = 'Save the issuer\'s key set unchanged: {"keys": [...]}.'
    raise BadInput("bad_file", f"{path} is not a JWKS with an RSA key", advice)


def read_event_log(path: Path) -> bytes:
    data = _read_data(path, "the event log")
    text = _as_text(data)
    return text.encode() if text.startswith("[") else data


def read_binary(path: Path, what: str) -> bytes:
    """Raw bytes, or the hex or base64 text in which vendors' tools print them."""
    data = _read_data(path, what)
    text = "".join(_as_text(data).split())
    with suppress(ValueError):
        return bytes.fromhex(text.removeprefix("0x"))
    with suppress(ValueError):
        return base64.b64decode(text, validate=True)
    return data


def read_string(path: Path, what: str) -> str:
    if not (text := read_text(path, what, MAX_FILE).strip()):
        raise _empty(path, what)
    return text


def read_rim(path: Path) -> bytes:
    """The XML itself, or the JSON in which NVIDIA's service sends it."""
    from attestation.tdx.gpu.collector import unwrap_rim

    data = _read_data(path, "the RIM")
    with suppress(ValueError):
        return unwrap_rim(data)
    return data


def _read_data(path: Path, what: str) -> bytes:
    if not (data := read_bytes(path, what, MAX_FILE)):
        raise _empty(path, what)
    return data


def _empty(path: Path, what: str) -> BadInput:
    return BadInput("bad_file", f"{what} {path} is empty", "Check how it was saved.")


def _as_text(data: bytes) -> str:
    """For files that may be binary or text, and may be pipes that can be read only once."""
    return data.decode(json.detect_encoding(data), errors="replace").strip()


def parse_time(text: str | None) -> datetime:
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


def parse_hex(text: str, size: int, option: str) -> bytes:
    with suppress(ValueError):
        if len(value := bytes.fromhex(text.strip().lower().removeprefix("0x"))) == size:
            return value
    raise bad_usage(f"{option} is not {size} bytes of hex", f"Pass exactly {2 * size} hex digits.")
