"""An attempt as a ledger records it, and the Merkle proof (RFC 9162) that an approval carries."""

import hashlib
import secrets
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import Field, model_validator

from orchestrator.protocol.encoding import Clock, Document, Hex, Hex32, added, digest, labelled, u64
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.parties import Party, PartyId, Role, StoredPartyId
from orchestrator.protocol.plan import BenchmarkName, DisputeSeconds, Plan
from orchestrator.protocol.signatures import PublicKeyText, parse_public_key, require_signature
from orchestrator.protocol.slots import Bundle

Total = Annotated[int, Field(ge=0, lt=2**53)]


def entry_digest(entry: bytes) -> bytes:
    return digest("ledger entry", entry)


def hash_leaf(entry: bytes, topics: Sequence[str]) -> bytes:
    """A leaf shows only pseudonyms, so an export can prove a topic complete and hide the rest."""
    return leaf_hash(labelled("ledger leaf", entry, *map(bytes.fromhex, topics)))


class Entry(Document):
    """The salt keeps anyone from testing a guess at an entry that an export withholds."""

    salt: Hex32 = Field(default_factory=lambda: secrets.token_hex(32), repr=False)
    clock: Clock

    @property
    def topics(self) -> tuple[str, ...]:
        """An entry with no topic is private, and is never exported."""
        return ()

    @property
    def leaf(self) -> bytes:
        return hash_leaf(entry_digest(self.encode()), self.topics)


class Checkpoint(Document):
    """The keeper's statement of what its ledger held at one time."""

    ledger: Hex32
    keeper: PublicKeyText
    size: Total
    root: Hex32
    clock: Clock
    signature: Hex = "00"

    def signed(self, key: Ed25519PrivateKey) -> Self:
        return self.model_copy(update={"signature": key.sign(self._signed_bytes()).hex()})

    def verify(self) -> None:
        key, signature = parse_public_key(self.keeper), bytes.fromhex(self.signature)
        require_signature(key, signature, self._signed_bytes(), "the ledger's checkpoint")

    def _signed_bytes(self) -> bytes:
        ledger, root = bytes.fromhex(self.ledger), bytes.fromhex(self.root)
        return labelled("checkpoint", ledger, u64(self.size), root, u64(self.clock))


class Terms(Document):
    """What a ledger needs to know of a plan and its manifest."""

    plan_digest: Hex32
    benchmark: BenchmarkName
    keys: Mapping[StoredPartyId, PublicKeyText] = Field(min_length=2, max_length=16)
    # Of each party whose id is not its role.
    roles: Mapping[StoredPartyId, Role] = added({})
    arbiter: PublicKeyText | None
    dispute_seconds: DisputeSeconds
    commitments: Mapping[Bundle, Hex32]
    simulated: bool

    @classmethod
    def of(cls, plan: Plan, commitments: Mapping[Bundle, str]) -> Self:
        return cls(
            plan_digest=plan.digest,
            benchmark=plan.benchmark,
            keys={party.id: party.public_key for party in plan.parties},
            roles={each.id: each.role for each in plan.parties if each.id != each.role.value},
            arbiter=plan.arbiter.public_key if plan.arbiter else None,
            dispute_seconds=plan.alerts.dispute_seconds,
            commitments=dict(commitments),
            simulated=plan.attestation.simulated,
        )

    @model_validator(mode="after")
    def _has_two_parties(self) -> Self:
        if sorted(self.roles.get(each, each) for each in self.keys) != sorted(Role):
            raise ValueError("keys must be those of one owner and one evaluator")
        return self

    def role_of(self, party_id: PartyId) -> Role:
        return Role(self.roles.get(party_id, party_id))


class Attempt(Entry):
    """`series` and `scorer` are pseudonyms. `centibits` and `calls` are the series' totals so far.

    An instance runs once, so an approval after a new upload is a new entry with the same number.
    """

    kind: Literal["attempt"] = "attempt"
    keeper: StoredPartyId
    series: Hex32
    number: int = Field(ge=1, lt=2**53)
    scorer: Hex32
    instance_key: Hex32
    terms: Terms
    centibits: Total
    calls: Total

    @property
    def topics(self) -> tuple[str, ...]:
        return (self.series,)


class Counted(Document):
    """Shows that the evaluator's ledger held an attempt before its approval was sent."""

    attempt: Attempt
    position: Total
    path: tuple[Hex32, ...] = Field(max_length=53)
    checkpoint: Checkpoint

    def verify(
        self,
        plan: Plan,
        instance_key: str,
        commitments: Mapping[Bundle, str],
        keeper: Party,
    ) -> None:
        attempt, checkpoint = self.attempt, self.checkpoint
        this_run = (keeper.id, instance_key, Terms.of(plan, commitments))
        if (attempt.keeper, attempt.instance_key, attempt.terms) != this_run:
            raise Refused("not_counted", "the attempt in the approval is for another run")
        if checkpoint.keeper != plan.party(keeper.id).public_key:
            raise Refused("not_counted", f"the attempt is not in the {keeper.role}'s ledger")
        checkpoint.verify()
        path, root = [*map(bytes.fromhex, self.path)], bytes.fromhex(checkpoint.root)
        if not is_included(attempt.leaf, self.position, checkpoint.size, path, root):
            raise Refused("not_counted", "the ledger's checkpoint does not cover the attempt")


def leaf_hash(leaf: bytes) -> bytes:
    return hashlib.sha256(b"\x00" + leaf).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\x01" + left + right).digest()


def is_included(leaf: bytes, position: int, size: int, path: Sequence[bytes], root: bytes) -> bool:
    """RFC 9162, section 2.1.3.2. `leaf` is the leaf's hash."""
    if not 0 <= position < size:
        return False
    last, found = size - 1, leaf
    for sibling in path:
        if last == 0:
            return False
        if position & 1 or position == last:
            found = node_hash(sibling, found)
            while position and not position & 1:
                position, last = position >> 1, last >> 1
        else:
            found = node_hash(found, sibling)
        position, last = position >> 1, last >> 1
    return last == 0 and found == root
