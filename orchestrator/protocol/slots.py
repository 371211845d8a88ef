"""A slot is the place for one confined program, and for the bundles that its party uploads."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any, Literal, NewType, Self

from pydantic import AfterValidator, Field, model_validator
from pydantic_core import CoreSchema, core_schema

from orchestrator.protocol.encoding import Document, added
from orchestrator.protocol.parties import ID_PATTERN, Party, Role, StoredPartyId
from orchestrator.protocol.programs import STOCK_EVALUATIONS, STOCK_MODELS, StockEntry

OWN_CODE = "own"

SlotId = NewType("SlotId", str)
StoredSlotId = Annotated[SlotId, Field(pattern=ID_PATTERN)]
Profile = Literal["strict", "namespaced"]
Count = Annotated[int, Field(ge=1, lt=2**32)]
Operator = Literal["arithmetic", "comparison", "indexing"]
SettingName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,63}$")]
# Larger integers do not survive every JSON reader.
SettingValue = str | Annotated[int, Field(gt=-(2**53), lt=2**53)] | bool | list[str]


class Kind(StrEnum):
    MODEL = "model"
    EVALUATION = "evaluation"

    @property
    def role(self) -> Role:
        """Who may fill such a slot."""
        return Role.OWNER if self is Kind.MODEL else Role.EVALUATOR

    @property
    def asset(self) -> str:
        return "weights" if self is Kind.MODEL else "prompts"

    @property
    def entry_file(self) -> str:
        return "model.py" if self is Kind.MODEL else "evaluate.py"

    @property
    def stock(self) -> dict[str, StockEntry]:
        return STOCK_MODELS if self is Kind.MODEL else STOCK_EVALUATIONS


class Bundle(str):
    """The name of a set of files that is uploaded and committed to as one.

    It is `weights`, `prompts`, `model_program` or `evaluation_program`. A slot whose id is not
    its kind puts that id and a dot in front.
    """

    @property
    def content(self) -> str:
        """The name without the slot's id. Commitments cover this, so that no id changes one."""
        return self.rpartition(".")[2]

    @property
    def is_program(self) -> bool:
        return self.endswith("_program")

    @property
    def kind(self) -> Kind:
        return Kind.MODEL if self.endswith(("weights", "model_program")) else Kind.EVALUATION

    @property
    def words(self) -> str:
        return self.content.replace("_", " ")

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        name = rf"{ID_PATTERN[:-1]}\.|^"
        pattern = f"({name})(weights|prompts|model_program|evaluation_program)$"
        text = core_schema.str_schema(pattern=pattern)
        return core_schema.no_info_after_validator_function(cls, text)


def _exact_name(name: str) -> str:
    if set(name) & set("*?[]"):
        raise ValueError("a wildcard would admit functions such as numpy.save: list exact names")
    if not re.fullmatch(r"[A-Za-z]\w*(\.[A-Za-z]\w*)+", name, re.ASCII):
        raise ValueError("a function needs its full public name, such as numpy.tanh")
    return name


_in_order = AfterValidator(lambda names: tuple(sorted(set(names))))


class AllowList(Document):
    """Exact names only. A ready-made list is written out, so changing it changes no plan."""

    functions: Annotated[
        tuple[Annotated[str, Field(max_length=200), AfterValidator(_exact_name)], ...], _in_order
    ] = ()
    operators: Annotated[tuple[Operator, ...], _in_order] = ()


class Program(Document):
    """A table under the plan's `programs`, whose key is its slot's id."""

    kind: Kind | None = added(None)
    party: StoredPartyId | None = added(None)
    code: str
    # What its party calls the model or the benchmark. Nothing checks the claim.
    name: str = added("", max_length=100)
    shown: Literal["open", "redacted", "sealed"]
    allow: AllowList = Field(default_factory=AllowList)
    sandbox: Profile = "strict"
    gpu: bool = False
    memory_mib: Count = 16_384
    scratch_mib: Count = 4096
    threads: int = Field(default=1024, ge=1, le=32_768)
    settings: dict[SettingName, SettingValue] = Field(default={}, max_length=64)

    @model_validator(mode="after")
    def _only_own_code_is_redacted(self) -> Self:
        if self.shown == "redacted" and self.is_stock:
            raise ValueError("a stock program is public, so it cannot be redacted")
        if self.shown != "redacted" and (self.allow.functions or self.allow.operators):
            raise ValueError('an allow-list is enforced only with shown = "redacted"')
        return self

    @property
    def is_stock(self) -> bool:
        return self.code != OWN_CODE

    @property
    def runs_party_code(self) -> bool:
        """Some stock programs only host the party's code: its task files or its server."""
        entry = STOCK_MODELS.get(self.code) or STOCK_EVALUATIONS.get(self.code)
        return not (entry and entry.fully_pinned)


@dataclass(frozen=True)
class Slot:
    id: SlotId
    kind: Kind
    party: Party
    program: Program = field(compare=False)

    @property
    def asset(self) -> Bundle:
        return self._bundle(self.kind.asset)

    @property
    def code(self) -> Bundle:
        return self._bundle(f"{self.kind}_program")

    @property
    def bundles(self) -> list[Bundle]:
        """What its party must upload. A stock program is already in the image."""
        return [self.asset] if self.program.is_stock else [self.asset, self.code]

    def _bundle(self, name: str) -> Bundle:
        return Bundle(name if self.id == self.kind.value else f"{self.id}.{name}")


def resolve_slot(slot_id: SlotId, program: Program, parties: tuple[Party, ...]) -> Slot:
    """Fill in what a short plan leaves out. This is also the migration from version 1.

    A party with no id goes by its role. A slot with no kind is of the kind that its id names, and
    one with no party belongs to the only party whose role can fill it.
    """
    named = next((kind for kind in Kind if kind.value == slot_id), None)
    if (kind := program.kind or named) is None or named not in (kind, None):
        raise ValueError(f"programs.{slot_id}.kind must be {named or 'model or evaluation'}")
    able = [each for each in parties if each.role is kind.role and program.party in (each.id, None)]
    if len(able) != 1:
        raise ValueError(f"programs.{slot_id}.party must be the id of an {kind.role}")
    return Slot(slot_id, kind, able[0], program)
