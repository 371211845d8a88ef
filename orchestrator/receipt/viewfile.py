"""A view as its recipient stores and publishes it."""

import json
import re
from pathlib import Path
from typing import Any

from orchestrator.protocol import limits
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.formats import Format
from orchestrator.protocol.outcomes import Cause
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import SIMULATED_NOTICE, Receipt
from orchestrator.protocol.view import Reply, View, omitted_line
from orchestrator.storage.files import PathLike, read_json

# Escapes can make a response in a view file six times its length in the view.
_FILE_BYTES = 8 * limits.RESPONSES_BYTES


def read_view(path: PathLike) -> Any:
    """The file's fields, which nothing vouches for until `open_view` has accepted them."""
    fields = read_json(Path(path), "the view", _FILE_BYTES)
    Format.VIEW.refuse_newer(fields, path)
    return fields


def view_fields(view: View, receipt: Receipt) -> dict[str, Any]:
    return {
        **({"notice": SIMULATED_NOTICE} if receipt.simulated else {}),
        "format": Format.VIEW.tag,
        # The oldest that can hold it.
        "version": 1 if view.replies_omitted is None and view.cause is None else 2,
        "simulated": receipt.simulated,
        "plan_digest": receipt.plan.digest,
        "recipient": view.role.value,
        "outcome": receipt.outcome.value,
        **({} if view.cause is None else {"cause": view.cause or None}),
        "metrics": view.metrics,
        **(_response_fields(view) if view.release.responses_bytes_for(view.role) else {}),
        "salt": view.salt.hex(),
    }


def _response_fields(view: View) -> dict[str, Any]:
    replies = view.replies
    texts = {"responses": [reply.text for reply in replies]}
    if view.replies_omitted is None:
        return texts
    details = [
        {"item": reply.item, "stop_reason": reply.stop_reason, "thinking": reply.thinking}
        for reply in replies
    ]
    return texts | {"response_details": details, "responses_omitted": view.replies_omitted}


def open_view(fields: Any, receipt: Receipt) -> View:
    """Accept a parsed view file only if every field is the one that the receipt commits to."""
    try:
        view = _claimed_view(fields, receipt.plan)
        unchanged = _exact(fields) == _exact(view_fields(view, receipt))
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise Refused("malformed", "this is not a view file") from None
    fits = len(view.response_lines) <= view.release.responses_bytes_for(view.role)
    if not (unchanged and fits and view.commitment == receipt.views[view.role]):
        problem = f"this is not the view that the enclave gave the {view.role}"
        raise Refused("view_mismatch", problem)
    return view


def _claimed_view(fields: Any, plan: Plan) -> View:
    match fields:
        case {"recipient": str(recipient), "salt": str(salt), "metrics": dict(metrics)}:
            role, release = Role(recipient), plan.release
            if re.fullmatch("[0-9a-f]{64}", salt):
                # Any other value reads as null, and so fails the comparison of the fields.
                values = {name: v for name, v in metrics.items() if type(v) in (int, float, str)}
                symbols = tuple(m.symbol_for(values.get(m.name)) for m in release.metrics_for(role))
                lines, cause = _claimed_lines(fields), _claimed_cause(fields, plan)
                return View(release, role, bytes.fromhex(salt), symbols, lines, cause)
    raise ValueError


def _claimed_cause(fields: dict[str, Any], plan: Plan) -> str | None:
    """Any value that is not on the list reads as null, as with a metric."""
    known = next((cause for cause in Cause if cause == fields.get("cause")), "")
    return None if plan.version == 1 else known


def replies_in(fields: dict[str, Any]) -> tuple[Reply, ...]:
    """Raises ValueError or TypeError if the fields are not those of a view."""
    texts = fields.get("responses", [])
    details = fields.get("response_details", [{"item": ""}] * len(texts))
    return tuple(Reply(text=text, **more) for text, more in zip(texts, details, strict=True))


def _claimed_lines(fields: dict[str, Any]) -> bytes:
    omitted = fields.get("responses_omitted")
    last = b"" if omitted is None else omitted_line(omitted)
    return b"".join(map(Reply.line, replies_in(fields))) + last


def _exact(fields: Any) -> str:
    """For comparing: 1 equals 1.0, as tools that reformat JSON assume, but never equals true."""
    return json.dumps(json.loads(json.dumps(fields), parse_int=float), sort_keys=True)
