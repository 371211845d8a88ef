"""A view as its recipient reads it, stores it and publishes it, and what its cause means."""

import contextlib
import json
import re
import struct
from pathlib import Path
from typing import Any, Self

from orchestrator.protocol import limits
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.errors import SIMULATED_NOTICE, Refused
from orchestrator.protocol.outcomes import Cause
from orchestrator.protocol.parties import Party
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Receipt
from orchestrator.protocol.release import (
    CAUSE_BYTES,
    SALT_BYTES,
    Release,
    Reply,
    Value,
    View,
    omitted_line,
)
from orchestrator.storage.files import PathLike, read_json

# Escapes can make a response in a view file six times its length in the view.
_FILE_BYTES = 8 * limits.RESPONSES_BYTES
_LAST_LINE_BYTES = 32

_REHEARSE = "`rehearse --show-log` prints its output at home"
# Each cause in plain words, and what its party can do about it.
_MEANINGS = {
    Cause.OUT_OF_MEMORY: (
        "ran out of memory",
        "Use smaller batches or smaller weights, or launch a machine with more memory.",
    ),
    Cause.OUT_OF_GPU_MEMORY: (
        "ran out of GPU memory",
        "Use smaller batches, a shorter context or smaller weights, or launch a larger GPU.",
    ),
    Cause.MISSING_IMPORT: (
        "imported a package that the enclave's image lacks",
        "Put the package's source in the program's folder, or use an image that has it.",
    ),
    Cause.BAD_REPLY: (
        "returned something that the interface does not allow",
        "A model returns one str or Generation for each request, and `evaluate` returns a dict. "
        f"{_REHEARSE}.",
    ),
    Cause.WHILE_LOADING: (
        "failed while loading",
        f"Check its files' names and its settings. {_REHEARSE}.",
    ),
    Cause.WHILE_ANSWERING: (
        "failed while answering",
        f"Try it on long, empty and non-English prompts, and on full batches. {_REHEARSE}.",
    ),
    Cause.WHILE_EVALUATING: (
        "failed while evaluating",
        f"Check that it copes with empty, long and cut-off replies. {_REHEARSE}.",
    ),
    Cause.MEMORY_MIB: (
        "used more memory than its memory_mib",
        "Raise the program's memory_mib in a new plan, or use smaller batches or files.",
    ),
    Cause.SCRATCH_MIB: (
        "wrote more than its scratch_mib, or too many files",
        "Raise the program's scratch_mib in a new plan, or switch off its caches and logs.",
    ),
    Cause.THREADS: (
        "started more threads than its budget",
        "Raise the program's threads in a new plan, or start fewer workers.",
    ),
    Cause.RESPONSE_MIB: (
        "sent more than the plan's response_mib",
        "Raise budgets.response_mib in a new plan, or lower max_new_tokens or thinking_tokens.",
    ),
    Cause.REQUEST_MIB: (
        "sent more than the plan's request_mib",
        "Raise budgets.request_mib in a new plan, or ask fewer or shorter prompts.",
    ),
    Cause.CALLS: (
        "made more calls than the plan allows",
        "Raise budgets.calls in a new plan, or ask fewer prompts.",
    ),
    Cause.MAX_BATCH: (
        "sent a batch that was empty or over max_batch",
        "Call the `model` that `evaluate` is given, which splits batches by itself.",
    ),
}


def cause_words(cause: str) -> str:
    """The end of a sentence whose subject is the program."""
    return f"{_MEANINGS[Cause(cause)][0]} ({cause})"


def advice_for(cause: str) -> str:
    return _MEANINGS[Cause(cause)][1]


class OpenedView(View):
    """The enclave only writes views, so the code that reads one is here."""

    @classmethod
    def decode(cls, release: Release, party: Party, data: bytes) -> Self:
        count = len(release.metrics_for(party))
        end = SALT_BYTES + 4 * count
        last = end + release.responses_bytes_for(party)
        if len(data) not in (last, last + CAUSE_BYTES):
            raise Refused("malformed", "the view does not have the length that the plan fixes")
        symbols = struct.unpack(f">{count}I", data[SALT_BYTES:end])
        cause = data[last:].rstrip(b"\0").decode(errors="replace") if data[last:] else None
        return cls(release, party, data[:SALT_BYTES], symbols, data[end:last].rstrip(b"\0"), cause)

    @property
    def reply_bytes(self) -> int:
        """The room for replies that the plan gives this recipient."""
        return self.release.responses_bytes_for(self.party)

    @property
    def metrics(self) -> dict[str, Value | None]:
        """Each metric's value, or None where the program gave none that fits the grid."""
        pairs = zip(self.release.metrics_for(self.party), self.symbols, strict=True)
        return {metric.name: metric.value_of(symbol) for metric, symbol in pairs}

    @property
    def replies(self) -> list[Reply]:
        lines = self.response_lines.split(b"\n")[:-1]
        return [_reply(line) for line in (lines if self.replies_omitted is None else lines[:-1])]

    @property
    def replies_omitted(self) -> int | None:
        """None where the view does not say."""
        last = self.response_lines[-_LAST_LINE_BYTES:].rstrip(b"\n").rpartition(b"\n")[2]
        return int(last) if last.isdigit() else None


def _reply(line: bytes) -> Reply:
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(line):
            case str(text):
                return Reply("", text)
            case [str(item), str(text), str(stop_reason), str(thinking)]:
                return Reply(item, text, stop_reason, thinking)
    raise Refused("malformed", "the view's responses are not lines of JSON")


def read_view(path: PathLike) -> Any:
    """The file's fields, which nothing vouches for until `open_view` has accepted them."""
    fields = read_json(Path(path), "the view", _FILE_BYTES)
    Format.VIEW.refuse_newer(fields, path)
    return fields


def view_fields(view: OpenedView, receipt: Receipt) -> dict[str, Any]:
    return {
        **({"notice": SIMULATED_NOTICE} if receipt.simulated else {}),
        "format": Format.VIEW.tag,
        # The oldest version that can hold this view, so that older releases can read it.
        "version": 1 if view.replies_omitted is None and view.cause is None else 2,
        "simulated": receipt.simulated,
        "plan_digest": receipt.plan.digest,
        "recipient": view.party.id,
        "outcome": receipt.outcome.value,
        **({} if view.cause is None else {"cause": view.cause or None}),
        "metrics": view.metrics,
        **(_response_fields(view) if view.reply_bytes else {}),
        "salt": view.salt.hex(),
    }


def _response_fields(view: OpenedView) -> dict[str, Any]:
    replies = view.replies
    texts = {"responses": [reply.text for reply in replies]}
    if view.replies_omitted is None:
        return texts
    details = [
        {"item": reply.item, "stop_reason": reply.stop_reason, "thinking": reply.thinking}
        for reply in replies
    ]
    return texts | {"response_details": details, "responses_omitted": view.replies_omitted}


def open_view(fields: Any, receipt: Receipt) -> OpenedView:
    """Accept a parsed view file only if every field is the one that the receipt commits to."""
    try:
        view = _claimed_view(fields, receipt.plan)
        unchanged = _exact(fields) == _exact(view_fields(view, receipt))
    except (KeyError, ValueError, TypeError, OverflowError, RecursionError):
        raise Refused("malformed", "this is not a view file") from None
    fits = len(view.response_lines) <= view.reply_bytes
    if not (unchanged and fits and view.commitment == receipt.views[view.party.id]):
        problem = f"this is not the view that the enclave gave the {view.party.role}"
        raise Refused("view_mismatch", problem)
    return view


def _claimed_view(fields: Any, plan: Plan) -> OpenedView:
    """A value or a cause that the plan lacks reads as null, and so fails the comparison."""
    party = {each.id: each for each in plan.parties}[fields["recipient"]]
    if not (re.fullmatch("[0-9a-f]{64}", fields["salt"]) and isinstance(fields["metrics"], dict)):
        raise ValueError
    values = {name: v for name, v in fields["metrics"].items() if type(v) in (int, float, str)}
    released = plan.release.metrics_for(party)
    symbols = tuple(each.symbol_for(values.get(each.name)) for each in released)
    lines = b"".join(map(Reply.line, replies_in(fields)))
    if (omitted := fields.get("responses_omitted")) is not None:
        lines += omitted_line(omitted)
    known = next((cause for cause in Cause if cause == fields.get("cause")), "")
    cause = None if plan.version == 1 else known
    return OpenedView(plan.release, party, bytes.fromhex(fields["salt"]), symbols, lines, cause)


def replies_in(fields: dict[str, Any]) -> tuple[Reply, ...]:
    """Raises ValueError or TypeError if the fields are not those of a view."""
    texts = fields.get("responses", [])
    details = fields.get("response_details", [{"item": ""}] * len(texts))
    return tuple(Reply(text=text, **more) for text, more in zip(texts, details, strict=True))


def _exact(fields: Any) -> str:
    """For comparing: 1 equals 1.0, as tools that reformat JSON assume, but never equals true."""
    return json.dumps(json.loads(json.dumps(fields), parse_int=float), sort_keys=True)
