"""A ledger as a file for others: a signed checkpoint, then one line of JSON for each leaf."""

import contextlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.ledger.history import History, Leaf
from orchestrator.ledger.store import Store
from orchestrator.protocol import limits
from orchestrator.protocol.attempt import Attempt, Checkpoint, entry_digest
from orchestrator.protocol.encoding import Document, canonical_json
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.formats import Format
from orchestrator.protocol.signing import public_key_text
from orchestrator.storage.files import PathLike, parse_json, read_text

_DIGEST = re.compile("[0-9a-f]{64}")
_AS_WRITTEN = re.compile(
    r'\{(?:"entry":(\{.*\})|"seal":"([0-9a-f]{64})"),"topics":\[((?:"[0-9a-f]{64}",?)*)\]\}'
)
_HEADING_BYTES = 64 * limits.KIB
_HOW = "Pass the file that `blindeval ledger export` wrote."


class _Heading(Document):
    format: Literal["blindeval-ledger-export"]
    version: Annotated[int, Format.LEDGER_EXPORT]
    checkpoint: Checkpoint


def export_bytes(store: Store, key: Ed25519PrivateKey, series: Collection[str]) -> bytes:
    """Discloses those series, and the holds on their scorers. The checkpoint is signed now."""
    store.require_keeper(public_key_text(key.public_key()))
    with store.reading():
        checkpoint = store.sign_checkpoint(key, store.checkpoint.size)
    shown = set(series)
    for each in series:
        shown.update(name.split()[-1] for name in store.names(Attempt, f"scored {each} "))
    lines = [_Heading(**Format.LEDGER_EXPORT.heading, checkpoint=checkpoint).encode()]
    for topics, entry in store.rows(checkpoint.size):
        listed = ",".join(f'"{topic}"' for topic in topics).encode()
        if shown.isdisjoint(topics):
            lines.append(
                b'{"seal":"%b","topics":[%b]}' % (entry_digest(entry).hex().encode(), listed)
            )
        else:
            lines.append(b'{"entry":%b,"topics":[%b]}' % (entry, listed))
    return b"\n".join(lines) + b"\n"


def require_replaceable(out: Path) -> None:
    """A slip in --out must not cost anyone a key, a ledger or a receipt."""
    if out.exists() and not _is_export(out):
        problem = f"{out} exists, and is not an earlier export"
        raise BadInput("file_exists", problem, "Name another file with --out.")


def read_export(path: PathLike) -> History:
    """The file, checked against its own signed checkpoint. Whose key that is, is not judged."""
    path = Path(path)
    if _first_line(path).startswith(b"SQLite format 3\0"):
        raise BadInput("not_an_export", f"{path} is the ledger itself, which is private", _HOW)
    return parse_export(
        read_text(path, "the ledger's export", limits.LEDGER_EXPORT_BYTES), str(path)
    )


def parse_export(text: str, name: str) -> History:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    try:
        fields = parse_json(lines[0][1] if lines else "")
        Format.LEDGER_EXPORT.refuse_newer(fields, name)
        heading = _Heading.model_validate_json(json.dumps(fields))
    except (ValueError, KeyError, TypeError, RecursionError):
        raise BadInput("not_an_export", f"{name} is not a ledger's export", _HOW) from None
    # Bytes that hash to the signed root are the keeper's own, so they need not be encoded again.
    with contextlib.suppress(Refused):
        return History(heading.checkpoint, _leaves(lines[1:], name, _leaf_as_written))
    return History(heading.checkpoint, _leaves(lines[1:], name, _leaf_saved_again))


def _leaves(
    lines: Iterable[tuple[int, str]], name: str, read: Callable[[str], Leaf]
) -> Iterator[Leaf]:
    for number, line in lines:
        try:
            yield read(line)
        except (ValueError, KeyError, TypeError, RecursionError):
            problem = f"line {number} of {name} is not a leaf of a ledger"
            raise Refused("malformed", problem, "Get a fresh copy of the export.") from None


def _leaf_as_written(line: str) -> Leaf:
    if (found := _AS_WRITTEN.fullmatch(line)) is None:
        raise ValueError
    text, seal, listed = found.groups()
    topics = listed.split('"')[1::2]
    if seal:
        return Leaf(topics, bytes.fromhex(seal), None)
    return Leaf(topics, entry_digest(entry := text.encode()), entry)


def _leaf_saved_again(line: str) -> Leaf:
    fields = parse_json(line)
    topics = fields["topics"]
    if len(fields) != 2 or not isinstance(topics, list) or not all(map(_DIGEST.fullmatch, topics)):
        raise ValueError
    if "seal" in fields:
        if not _DIGEST.fullmatch(fields["seal"]):
            raise ValueError
        return Leaf(topics, bytes.fromhex(fields["seal"]), None)
    entry = canonical_json(fields["entry"])
    return Leaf(topics, entry_digest(entry), entry)


def _is_export(path: Path) -> bool:
    try:
        fields = json.loads(_first_line(path))
    except (ValueError, RecursionError):
        return False
    is_export = isinstance(fields, dict) and fields.get("format") == Format.LEDGER_EXPORT.tag
    if is_export:
        Format.LEDGER_EXPORT.refuse_newer(fields, path)
    return is_export


def _first_line(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.readline(_HEADING_BYTES)
