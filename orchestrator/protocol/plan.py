"""The plan: everything that both parties agree on before launch."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from attestation.platforms import AnyPolicy
from orchestrator.protocol import limits
from orchestrator.protocol.encoding import Document, Format, added, digest
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.outcomes import Source
from orchestrator.protocol.parties import ARBITER, ID_PATTERN, Arbiter, Party, Recipient, Role
from orchestrator.protocol.programs import Thinking
from orchestrator.protocol.release import Release
from orchestrator.protocol.slots import (
    OWN_CODE,
    Bundle,
    Count,
    Kind,
    Program,
    Slot,
    StoredSlotId,
    resolve_slot,
)

BENCHMARK_NAME = r"^[a-z0-9][a-z0-9_.-]{0,63}$"
NEITHER = "neither"

Seconds = Annotated[int, Field(ge=1, le=90 * 86_400)]
DisputeSeconds = Annotated[int, Field(ge=1, le=365 * 86_400)]
BenchmarkName = Annotated[str, Field(pattern=BENCHMARK_NAME)]


def plan_digest(encoded_plan: bytes) -> str:
    return digest("plan", encoded_plan).hex()


class Interface(Document):
    """What the model offers. The owner publishes this as its mock."""

    calls: tuple[Literal["generate", "loglikelihood"], ...] = Field(
        default=("generate",), min_length=1, max_length=2
    )
    context_tokens: Count = 2048
    max_new_tokens: Count = 256
    max_batch: int = Field(default=256, ge=1, le=16_384)
    thinking: Thinking = added("auto")
    thinking_tokens: int = added(0, ge=0, lt=2**32)

    @model_validator(mode="after")
    def _leaves_room_for_a_prompt(self) -> Self:
        if self.max_new_tokens >= self.context_tokens:
            raise ValueError("max_new_tokens must be below context_tokens")
        return self


class Budgets(Document):
    calls: Count = 1_000_000
    request_mib: Count = 1024
    response_mib: Count = 1024
    weights_mib: Count = 262_144
    prompts_mib: Count = 32_768
    program_mib: Count = 1024
    setup_seconds: Seconds = 14_400
    run_seconds: Seconds = 14_400
    collect_seconds: Seconds = 1800
    # How often the owner may upload again after its model has failed to load.
    reloads: int = added(0, ge=0, le=8)

    def upload_bytes(self, bundle: Bundle) -> int:
        asset_mib = self.weights_mib if bundle.kind is Kind.MODEL else self.prompts_mib
        return (self.program_mib if bundle.is_program else asset_mib) * MIB


class Alerts(Document):
    dispute_seconds: DisputeSeconds = 14 * 86_400
    transcript_bytes: int = Field(default=0, ge=0, le=limits.TRANSCRIPT_BYTES)

    @model_validator(mode="after")
    def _leaves_room_for_frames(self) -> Self:
        if 0 < self.transcript_bytes < 2 * limits.TRANSCRIPT_SUMMARY_BYTES:
            least = 2 * limits.TRANSCRIPT_SUMMARY_BYTES
            raise ValueError(f"transcript_bytes is 0, or at least {least}")
        return self


class Plan(Document):
    # Not a cached property, which `model_copy` would carry into a changed copy.
    __slots__ = ("_digest",)

    version: Annotated[int, Format.PLAN]
    run_id: str = Field(pattern=r"^[0-9a-f]{32}$")
    benchmark: BenchmarkName = "default"
    parties: tuple[Party, ...] = Field(max_length=16)
    # A party's id or role, or "neither".
    host: str = Field(pattern=ID_PATTERN)
    accept_host_channels: bool = False
    # Whose project or machine it is, where that is neither party's.
    host_name: str = added("", max_length=100)
    attestation: AnyPolicy
    interface: Interface = Field(default_factory=Interface)
    programs: dict[StoredSlotId, Program] = Field(max_length=16)
    budgets: Budgets = Field(default_factory=Budgets)
    release: Release
    arbiter: Arbiter | None = None
    alerts: Alerts = Field(default_factory=Alerts)

    @model_validator(mode="after")
    def _has_two_parties(self) -> Self:
        if sorted(party.role for party in self.parties) != sorted(Role):
            raise ValueError("parties must list one owner and one evaluator")
        if len({party.public_key for party in self.parties}) != len(self.parties):
            raise ValueError("the parties must have different keys")
        taken = {ARBITER, NEITHER, Source.TRIPWIRE, *Role}
        for party in self.parties:
            if party.id != party.role.value and party.id in taken:
                raise ValueError(f"the {party.role}'s id, {party.id}, already has another meaning")
            taken.add(party.id)
        return self

    @model_validator(mode="after")
    def _has_two_slots(self) -> Self:
        if sorted(slot.kind for slot in self.slots) != sorted(Kind):
            raise ValueError("programs must hold one model and one evaluation")
        named = any(party.given_id for party in self.parties) or any(
            program.kind or program.party for program in self.programs.values()
        )
        if self.version == 1 and (named or self.budgets.reloads):
            raise ValueError("id, kind, party and reloads need version = 2")
        return self

    @model_validator(mode="after")
    def _recipients_are_parties(self) -> Self:
        if self.host != NEITHER and not self.host_party:
            raise ValueError('host must be "neither", or the id or role of a party')
        lists = {f"the `to` of {metric.name}": metric.to for metric in self.release.metrics}
        for place, names in {**lists, "progress_to": self.release.progress_to}.items():
            if not set(names) <= {*Role, *(party.id for party in self.parties)}:
                raise ValueError(f"{place} must list ids or roles of parties")
        for metric in self.release.metrics:
            if metric.ladder and not all(party.is_in(metric.to) for party in self.parties):
                raise ValueError("a ladder needs both parties in `to`")
        return self

    @model_validator(mode="after")
    def _arbiter_is_no_party(self) -> Self:
        if self.arbiter and self.arbiter.public_key in {party.public_key for party in self.parties}:
            raise ValueError("the arbiter's key is a party's, which could read the other's secret")
        if self.alerts.transcript_bytes and not self.arbiter:
            raise ValueError("transcript_bytes needs an [arbiter] to seal the transcript to")
        return self

    @model_validator(mode="after")
    def _thinking_has_a_way_out(self) -> Self:
        if "evaluator" in self.release.thinking_to and not self.release.responses_bytes:
            raise ValueError("thinking reaches the evaluator with replies, so set responses_bytes")
        if "arbiter" in self.release.thinking_to and not self.alerts.transcript_bytes:
            raise ValueError("thinking reaches the arbiter in the transcript: set transcript_bytes")
        return self

    @model_validator(mode="after")
    def _programs_are_allowed(self) -> Self:
        for slot in self.slots:
            program, hosts = slot.program, slot.party == self.host_party
            stock = slot.kind.stock.get(program.code)
            if program.is_stock and not stock:
                known = ", ".join([OWN_CODE, *slot.kind.stock])
                raise ValueError(f"the {slot.code.words}'s code must be one of: {known}")
            if stock and stock.sandbox == "namespaced" and program.sandbox != "namespaced":
                raise ValueError(f'{program.code} needs sandbox = "namespaced" for its sockets')
            if hosts and program.runs_party_code and not self.accept_host_channels:
                raise ValueError(
                    f"the {slot.party.role} hosts and brings code of its own, which could signal "
                    "to the host through load: use a fully pinned program or set "
                    "accept_host_channels = true"
                )
        return self

    @model_validator(mode="after")
    def _gpu_is_attested_and_unshared(self) -> Self:
        users = [slot for slot in self.slots if slot.program.gpu]
        if len(users) > 1:
            raise ValueError("at most one program gets the GPU")
        if users and not (self.attestation.requires_gpu or self.attestation.simulated):
            raise ValueError("a program gets the GPU, so [attestation] must require one")
        return self

    @model_validator(mode="after")
    def _host_is_named(self) -> Self:
        name = self.host_name.strip().casefold()
        if name and self.host_party:
            raise ValueError('host_name is for a third party, with host = "neither"')
        if name and name in {party.name.strip().casefold() for party in self.parties}:
            raise ValueError("host_name is a party's name, so host must be that party's role")
        if self.version > 1 and not self.attestation.simulated:
            if not self.attestation.places:
                raise ValueError("a real plan must list its projects or machines in [attestation]")
            if not (self.host_party or name):
                raise ValueError("a real plan must say whose machine it is, in host or host_name")
        return self

    @property
    def digest(self) -> str:
        if (known := getattr(self, "_digest", None)) is None:
            object.__setattr__(self, "_digest", known := plan_digest(self.encode()))
        return known

    @property
    def host_party(self) -> Party | None:
        return next((party for party in self.parties if party.is_in((self.host,))), None)

    @property
    def collection_order(self) -> list[Party]:
        """A host collects last, so it cannot see a bad score and pull the plug."""
        return sorted(self.parties, key=lambda p: (p == self.host_party, p.role is Role.OWNER))

    @property
    def ticks_ms(self) -> list[int]:
        return self.release.ticks_ms(self.budgets.run_seconds)

    @property
    def recipients(self) -> list[Recipient]:
        return [*self.parties, *([self.arbiter] if self.arbiter else [])]

    @property
    def slots(self) -> list[Slot]:
        """Models come first."""
        slots = (resolve_slot(*each, self.parties) for each in sorted(self.programs.items()))
        return sorted(slots, key=lambda slot: slot.kind is Kind.EVALUATION)

    @property
    def model(self) -> Slot:
        return self.slots[0]

    @property
    def evaluation(self) -> Slot:
        return self.slots[-1]

    def party(self, party_id: str) -> Party:
        """Any id that the plan lacks is refused, so this can be given a peer's word."""
        for party in self.parties:
            if party.id == party_id:
                return party
        raise Refused("unknown_role", "the plan has no party of that id")

    def slot_of(self, party: Party) -> Slot:
        return next(slot for slot in self.slots if slot.party.id == party.id)

    def other_slot(self, party: Party) -> Slot:
        return next(slot for slot in self.slots if slot.party.id != party.id)

    def context_of(self, slot: Slot) -> dict[str, Any]:
        """The public parts of the plan that concern one program: a `ProgramContext`'s fields."""
        return {
            **self.interface.model_dump(mode="json"),
            **slot.program.model_dump(mode="json", include={"settings", "gpu", "memory_mib"}),
            **self.budgets.model_dump(include={"request_mib", "response_mib", "run_seconds"}),
            "metrics": [metric.name for metric in self.release.metrics],
            "max_calls": self.budgets.calls,
            "responses_bytes": self.release.responses_bytes,
        }
