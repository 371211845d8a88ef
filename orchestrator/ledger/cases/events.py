"""What can be said in a case. An event is signed anywhere, and filed later by a ledger's keeper."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import Field

from orchestrator.ledger.entries import InSeries
from orchestrator.protocol.alerts import SignedAlert
from orchestrator.protocol.attempt import Total
from orchestrator.protocol.encoding import (
    Clock,
    Document,
    Format,
    Hex,
    Hex32,
    added,
    digest,
    labelled,
)
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.parties import Role
from orchestrator.protocol.signatures import (
    PublicKeyText,
    parse_public_key,
    public_key_text,
    require_signature,
)
from orchestrator.protocol.slots import Bundle
from orchestrator.storage.files import json_bytes, write_new_file
from orchestrator.storage.stored import read_document

NOTE_CHARACTERS = 2000

Note = Annotated[str, Field(max_length=NOTE_CHARACTERS)]
Word = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]{0,63}$")]


class Opened(Document):
    """`alert` is any value that tells this alert from another with the same source and reason.

    `source` is the id of a party or of the arbiter, or else the enclave's own `Source`.
    `signed_alert`, from a receipt, stands in for the signature of the person who raised it.
    """

    kind: Literal["opened"] = "opened"
    plan_digest: Hex32
    source: Word
    reason: Word
    alert: Hex32
    clock: Clock
    receipt: Hex32 | None = None
    evidence: Hex32 | None = None
    note: Note = ""
    signed_alert: SignedAlert | None = None

    @property
    def case(self) -> str:
        parts = (self.plan_digest, self.source, self.reason, self.alert)
        return digest("case", *(part.encode() for part in parts))[:16].hex()


class _InCase(Document):
    case: str = Field(pattern=r"^[0-9a-f]{32}$")
    clock: Clock


class Contained(_InCase):
    """What became known after the case was opened. `containment_ms` is an upper bound."""

    kind: Literal["contained"] = "contained"
    containment_ms: Total | None = None
    receipt: Hex32 | None = None
    evidence: Hex32 | None = None


class Quarantined(_InCase):
    """`bundle` may leave out its slot's id."""

    kind: Literal["quarantined"] = "quarantined"
    bundle: Bundle


class Suspended(_InCase):
    kind: Literal["suspended"] = "suspended"
    role: Role


class ScorerHeld(_InCase):
    kind: Literal["scorer_held"] = "scorer_held"


class Noted(_InCase):
    kind: Literal["noted"] = "noted"
    note: Note


class Rescored(_InCase):
    """`findings` is the digest of the arbiter's own record, since a ledger holds no score."""

    kind: Literal["rescored"] = "rescored"
    scorer: str = Field(min_length=1, max_length=200)
    evidence: Hex32
    findings: Hex32
    agrees: bool | None = None
    note: Note = ""


class Resolved(_InCase):
    """An upheld alert strikes the result, and its measures stay unless `lift` ends them.

    `scorers` are those whose other results it strikes too. A version 1 ruling does not say.
    """

    kind: Literal["resolved"] = "resolved"
    verdict: Literal["upheld", "revoked"]
    lift: bool = False
    round: int = Field(default=1, ge=1, lt=2**32)
    note: Note = ""
    scorers: tuple[Hex32, ...] | None = added(None, max_length=1)


Measure = Quarantined | Suspended | ScorerHeld
Event = Opened | Contained | Measure | Noted | Rescored | Resolved


class Signature(Document):
    key: PublicKeyText
    signature: Hex


class SignedEvent(Document):
    version: Annotated[int, Format.CASE_EVENTS] = Format.CASE_EVENTS.version
    event: Event = Field(discriminator="kind")
    signatures: tuple[Signature, ...] = Field(min_length=1, max_length=3)

    @property
    def signers(self) -> frozenset[str]:
        """The keys that signed. Raises if any signature is false."""
        for each in self.signatures:
            key, signature = parse_public_key(each.key), bytes.fromhex(each.signature)
            require_signature(key, signature, _signed_bytes(self.event), "a case's event")
        return frozenset(each.key for each in self.signatures)

    def countersigned(self, key: Ed25519PrivateKey) -> Self:
        added = _signature(self.event, key)
        others = (each for each in self.signatures if each.key != added.key)
        return self.model_copy(update={"signatures": (*others, added)})


def sign(event: Event, key: Ed25519PrivateKey) -> SignedEvent:
    return SignedEvent(event=event, signatures=(_signature(event, key),))


def _signature(event: Event, key: Ed25519PrivateKey) -> Signature:
    signature = key.sign(_signed_bytes(event)).hex()
    return Signature(key=public_key_text(key.public_key()), signature=signature)


def _signed_bytes(event: Event) -> bytes:
    return labelled("case event", event.encode())


class Reach(Document):
    """What other owners are shown of a case that holds a scorer, as it was before the event."""

    scorer: Hex32
    arbiter: PublicKeyText | None
    lapses_at: Clock | None
    ruling: SignedEvent | None


class Filed(InSeries):
    """An event in a ledger. A hold on a scorer has `reach`, and so has each later ruling."""

    kind: Literal["filed"] = "filed"
    signed: SignedEvent
    reach: Reach | None = None

    @property
    def event(self) -> Event:
        return self.signed.event

    @property
    def topics(self) -> tuple[str, ...]:
        return (self.series, self.reach.scorer) if self.reach else (self.series,)


class _EventFile(Document):
    """Carries signed events to a ledger that their signer cannot write to."""

    format: Literal["blindeval-case-events"]
    version: Annotated[int, Format.CASE_EVENTS]
    events: tuple[SignedEvent, ...] = Field(min_length=1, max_length=64)


def write_events(path: Path, events: Sequence[SignedEvent]) -> None:
    document = _EventFile(**Format.CASE_EVENTS.heading, events=tuple(events))
    write_new_file(path, json_bytes(document.model_dump(mode="json")), private=False)


def read_events(path: Path) -> tuple[SignedEvent, ...]:
    advice = "Pass a file that a `blindeval case` verb wrote."
    document = read_document(path, _EventFile, Format.CASE_EVENTS, MIB, "not_case_events", advice)
    return document.events
