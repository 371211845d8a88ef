"""Opens a receipt's envelope. Whether to believe what is inside is for `verification` to say."""

import base64
import contextlib
import json
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from orchestrator.protocol import limits
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.formats import Format
from orchestrator.protocol.receipt import Receipt, Statement, envelope_of, signed_bytes
from orchestrator.protocol.signing import require_signature
from orchestrator.storage.files import PathLike, read_json


def read_receipt(path: PathLike) -> Receipt:
    return open_receipt(read_json(Path(path), "the receipt", limits.RECEIPT_BYTES), path)


def open_receipt(envelope: object, source: PathLike | None = None) -> Receipt:
    """Check a parsed envelope against the key that it names. That key is not yet trusted."""
    try:
        if not isinstance(envelope, dict):
            raise TypeError
        payload = base64.b64decode(envelope["payload"], validate=True)
        _refuse_newer(payload, source)
        (signer,) = envelope["signatures"]
        signature = base64.b64decode(signer["sig"], validate=True)
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signer["keyid"]))
    except (KeyError, TypeError, ValueError):
        problem = "this is not a DSSE envelope with one signature"
        raise Refused("malformed", problem, "Pass the receipt.json that `collect` wrote.") from None
    require_signature(key, signature, signed_bytes(payload), "the receipt")
    statement = Statement.decode(payload, source)
    receipt = statement.predicate
    as_written = Statement.about(receipt), envelope_of(receipt, payload, signature)
    if (statement, envelope) != as_written:
        raise Refused("malformed", "the envelope or its subjects do not match the receipt inside")
    # Verification goes through the plan's parties, so it would pass over a stranger's entry.
    ids = {party.id for party in receipt.plan.parties}
    if set(receipt.views) != ids or not {*receipt.exchanges, *receipt.approvals} <= ids:
        raise Refused("malformed", "the receipt's parties are not those of its plan")
    return receipt


def _refuse_newer(payload: bytes, source: PathLike | None) -> None:
    """This comes before the signature's check, since a later version may be signed differently."""
    with contextlib.suppress(KeyError, TypeError, ValueError, RecursionError):
        Format.RECEIPT.refuse_newer(json.loads(payload)["predicate"], source)
