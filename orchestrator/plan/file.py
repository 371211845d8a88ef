"""Reads a plan from TOML, and gives its file a new run id."""

import contextlib
import json
import re
import secrets
import tomllib
from pathlib import Path

from pydantic import ValidationError

from orchestrator.protocol import limits
from orchestrator.protocol.encoding import describe_invalid
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.formats import Format
from orchestrator.protocol.plan import Plan
from orchestrator.storage.files import PathLike, parse_toml, read_bytes, read_text


def read_plan(path: PathLike) -> Plan:
    """Read and validate a plan file, or raise `BadInput`."""
    text = read_text(Path(path), "the plan", limits.PLAN_BYTES)
    return parse_plan(text, f"the plan {path}", path)


def renewed(path: Path) -> bytes:
    """The file with a new run id. Every other character, and its encoding, stay as they are."""
    old, data = read_plan(path), read_bytes(path, "the plan", limits.PLAN_BYTES)
    text = data.decode(encoding := json.detect_encoding(data))
    wanted = old.model_copy(update={"run_id": secrets.token_hex(16)})
    # A comment or a setting may quote the id too.
    for found in re.finditer(old.run_id, text):
        draft = text[: found.start()] + wanted.run_id + text[found.end() :]
        with contextlib.suppress(BadInput):
            if parse_plan(re.sub(r"\r\n?", "\n", draft), str(path)).digest == wanted.digest:
                return draft.encode(encoding)
    problem = f"the run_id in {path} is written with escapes"
    raise BadInput("bad_plan", problem, f'Write it as run_id = "{old.run_id}".')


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
        raise BadInput("bad_plan", problem, "Correct it; docs/plan.md lists every key.") from None
    if len(plan.encode()) > limits.PLAN_BYTES:
        problem = f"{name} is over {limits.PLAN_BYTES:,} bytes with its defaults written out"
        raise BadInput("bad_plan", problem, "Use fewer metrics, labels or settings.")
    return plan
