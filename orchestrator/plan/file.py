"""A plan as a TOML file, and the file in which an arbiter sends its table for one."""

import json
import re
import secrets
import tomllib
from pathlib import Path

import tomlkit
from pydantic import ValidationError

from orchestrator.protocol import limits
from orchestrator.protocol.encoding import Format, describe_invalid
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.parties import Arbiter
from orchestrator.protocol.plan import Plan
from orchestrator.storage.files import PathLike, parse_toml, read_bytes, read_text, write_new_file
from orchestrator.storage.stored import version_line, without_version_line


def read_plan(path: PathLike) -> Plan:
    """Read and validate a plan file, or raise `BadInput`."""
    text = read_text(Path(path), "the plan", limits.PLAN_BYTES)
    return parse_plan(text, f"the plan {path}", path)


def parse_plan(text: str, name: str, source: PathLike | None = None) -> Plan:
    try:
        # A decimal stays as it was typed: no float ever reaches the digest.
        table = parse_toml(text, name, parse_float=str)
        Format.PLAN.refuse_newer(table, source)
        encoded = json.dumps(table)
    except (ValueError, TypeError, RecursionError) as error:
        cause = error if isinstance(error, tomllib.TOMLDecodeError) else "an unsupported value"
        advice = "Correct it, or start again with `blindeval plan init`."
        raise BadInput("bad_plan", f"{name} is not valid TOML: {cause}", advice) from None
    try:
        plan = Plan.model_validate_json(encoded)
    except ValidationError as error:
        problem = f"{name} is invalid: {describe_invalid(error)}"
        advice = "Correct it; docs/reference/plan.md lists every key."
        raise BadInput("bad_plan", problem, advice) from None
    if len(plan.encode()) > limits.PLAN_BYTES:
        problem = f"{name} is over {limits.PLAN_BYTES:,} bytes with its defaults written out"
        raise BadInput("bad_plan", problem, "Use fewer metrics, labels or settings.")
    return plan


def renewed(path: Path) -> bytes:
    """The file with a new run id. Its comments, layout and encoding stay as they are."""
    read_plan(path)  # Only a valid plan, within the limits on TOML, reaches the editor.
    data = read_bytes(path, "the plan", limits.PLAN_BYTES)
    text = data.decode(encoding := json.detect_encoding(data))
    # `read_plan` takes a lone carriage return for a line end, and TOML does not.
    document = tomlkit.parse(re.sub(r"\r(?!\n)", "\n", text))
    document["run_id"] = secrets.token_hex(16)
    return document.as_string().encode(encoding)


def write_arbiter(path: Path, arbiter: Arbiter) -> None:
    text = version_line(Format.ARBITER) + tomlkit.dumps({"arbiter": arbiter.model_dump()})
    write_new_file(path, text.encode(), private=False)


def read_arbiter(path: Path) -> Arbiter:
    text = read_text(path, "the arbiter's keys", 64 * limits.KIB)
    text = without_version_line(Format.ARBITER, text, path)
    try:
        return Arbiter.model_validate(parse_toml(text, str(path))["arbiter"])
    except (ValueError, KeyError):
        advice = "Pass the file that the arbiter's `blindeval case arbiter` wrote, unchanged."
        raise BadInput("bad_arbiter", f"{path} does not hold an arbiter's keys", advice) from None
