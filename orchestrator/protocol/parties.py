"""Who takes part: the parties, who sign, and the arbiter. Each of them is a recipient."""

from enum import StrEnum
from typing import Annotated, ClassVar, NewType, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import Field, model_validator

from orchestrator.protocol.encoding import Document, Hex, added, labelled
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.sealing import seal_to
from orchestrator.protocol.signatures import PublicKeyText, parse_public_key, require_signature

ID_PATTERN = r"^[a-z][a-z0-9-]{0,31}$"

PartyId = NewType("PartyId", str)
ARBITER = PartyId("arbiter")


class Role(StrEnum):
    OWNER = "owner"
    EVALUATOR = "evaluator"


# As a document holds it. Version 1 had no ids, so some documents keep one under the key `role`.
StoredPartyId = Annotated[PartyId, Field(pattern=ID_PATTERN)]


class Party(Document):
    """Someone with a key, who fills a slot and approves the run."""

    given_id: StoredPartyId | None = added(None, alias="id")
    name: str = Field(min_length=1, max_length=100)
    role: Role
    public_key: PublicKeyText

    @property
    def id(self) -> PartyId:
        return self.given_id or PartyId(self.role)

    @property
    def key(self) -> Ed25519PublicKey:
        return parse_public_key(self.public_key)

    def is_in(self, names: tuple[str, ...]) -> bool:
        """A plan's lists name a party by its id or by its role."""
        return self.id in names or self.role in names


def vouched_bytes(seal_key: bytes) -> bytes:
    return labelled("arbiter", seal_key)


class Arbiter(Document):
    """Rules on cases. It is no party: it uploads nothing, approves nothing and gets no view.

    The signature stops a party from putting a key of its own under the arbiter's name.
    """

    id: ClassVar[PartyId] = ARBITER
    name: str = Field(min_length=1, max_length=100)
    public_key: PublicKeyText
    seal_key: Hex
    seal_key_signature: Hex

    @model_validator(mode="after")
    def _owns_the_seal_key(self) -> Self:
        seal_key, signature = bytes.fromhex(self.seal_key), bytes.fromhex(self.seal_key_signature)
        try:
            require_signature(self.key, signature, vouched_bytes(seal_key), "seal_key")
            seal_to(seal_key, b"", b"")
        except Refused as refusal:
            raise ValueError(refusal.message) from None
        return self

    @property
    def key(self) -> Ed25519PublicKey:
        return parse_public_key(self.public_key)


Recipient = Party | Arbiter
