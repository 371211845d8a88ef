"""A view as its recipient stores and publishes it."""

import json
import re
from pathlib import Path
from typing import Any

from orchestrator.files import PathLike, read_json
from orchestrator.protocol import limits
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.formats import Format
from orchestrator.protocol.receipt import Receipt
from orchestrator.protocol.release import Release
from orchestrator.protocol.roles import SIMULATED_NOTICE, Role
from orchestrator.protocol.view import View, response_line

# Escapes can make a response in a view file six times its length in the view.
_FILE_BYTES = 8 * limits.RESPONSES_BYTES


def read_view(path: PathLike) -> Any:
    """The file's fields, which nothing vouches for until `open_view` has accepted them."""
    fields = read_json(Path(path), "the view", _FILE_BYTES)
    Format.VIEW.refuse_newer(fields, path)
    return fields


def view_fields(view: View, receipt: Receipt) -> dict[str, Any]:
    has_responses = view.release.responses_bytes_for(view.role)
    return {
        **({"notice": SIMULATED_NOTICE} if receipt.simulated else {}),
        "format": Format.VIEW.tag,
        "version": 1,  # that of a version 1 receipt's views, whichever release checks them
        "simulated": receipt.simulated,
        "plan_digest": receipt.plan.digest,
        "recipient": view.role.value,
        "outcome": receipt.outcome.value,
        "metrics": view.metrics,
        **({"responses": view.responses} if has_responses else {}),
        "salt": view.salt.hex(),
    }


def open_view(fields: Any, receipt: Receipt) -> View:
    """Accept a parsed view file only if every field is the one that the receipt commits to."""
    try:
        view = _claimed_view(fields, receipt.plan.release)
        unchanged = _exact(fields) == _exact(view_fields(view, receipt))
    except (ValueError, OverflowError, RecursionError):
        raise Refused("malformed", "this is not a view file") from None
    fits = len(view.response_lines) <= view.release.responses_bytes_for(view.role)
    if not (unchanged and fits and view.commitment == receipt.views[view.role]):
        problem = f"this is not the view that the enclave gave the {view.role}"
        raise Refused("view_mismatch", problem)
    return view


def _claimed_view(fields: Any, release: Release) -> View:
    match fields:
        case {"recipient": str(recipient), "salt": str(salt), "metrics": dict(metrics)}:
            role, responses = Role(recipient), fields.get("responses", [])
            are_texts = isinstance(responses, list) and all(isinstance(r, str) for r in responses)
            if are_texts and re.fullmatch("[0-9a-f]{64}", salt):
                # Any other value reads as null, and so fails the comparison of the fields.
                values = {name: v for name, v in metrics.items() if type(v) in (int, float, str)}
                symbols = tuple(m.symbol_for(values.get(m.name)) for m in release.metrics_for(role))
                lines = b"".join(map(response_line, responses))
                return View(release, role, bytes.fromhex(salt), symbols, lines)
    raise ValueError


def _exact(fields: Any) -> str:
    """For comparing: 1 equals 1.0, as tools that reformat JSON assume, but never equals true."""
    return json.dumps(json.loads(json.dumps(fields), parse_int=float), sort_keys=True)
