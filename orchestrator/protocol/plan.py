"""The plan: everything that both parties agree on before launch."""

from typing import Annotated, Literal, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import Field, model_validator

from attestation.policy import Policy
from orchestrator.confined.program import ProgramContext, Thinking
from orchestrator.protocol.arbiter import Alerts, Arbiter
from orchestrator.protocol.encoding import Document, added, digest
from orchestrator.protocol.formats import Format
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.redaction import AllowList
from orchestrator.protocol.release import Release
from orchestrator.protocol.roles import Bundle, Role
from orchestrator.protocol.signing import PublicKeyText, parse_public_key
from orchestrator.protocol.stock import STOCK_EVALUATIONS, STOCK_MODELS

OWN_CODE = "own"
BENCHMARK_NAME = r"^[a-z0-9][a-z0-9_.-]{0,63}$"
# Any other program is taken to run its party's code, so a new one is distrusted by default.
_FULLY_PINNED = {"stock:transformers", "stock:prompts", "stock:ailuminate", "stock:mock"}
STOCK = {Role.OWNER: STOCK_MODELS, Role.EVALUATOR: STOCK_EVALUATIONS}

Profile = Literal["strict", "namespaced"]
Count = Annotated[int, Field(ge=1, lt=2**32)]
Seconds = Annotated[int, Field(ge=1, le=90 * 86_400)]
BenchmarkName = Annotated[str, Field(pattern=BENCHMARK_NAME)]
SettingName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,63}$")]
# Larger integers do not survive every JSON reader.
SettingValue = str | Annotated[int, Field(gt=-(2**53), lt=2**53)] | bool | list[str]


def plan_digest(encoded_plan: bytes) -> str:
    return digest("plan", encoded_plan).hex()


class Party(Document):
    name: str = Field(min_length=1, max_length=100)
    role: Role
    public_key: PublicKeyText

    @property
    def key(self) -> Ed25519PublicKey:
        return parse_public_key(self.public_key)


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


class Program(Document):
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
        return self.code not in _FULLY_PINNED


class Programs(Document):
    model: Program
    evaluation: Program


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
        assets = {Bundle.WEIGHTS: self.weights_mib, Bundle.PROMPTS: self.prompts_mib}
        return assets.get(bundle, self.program_mib) * MIB


class Plan(Document):
    # A slot, since `model_copy` would carry a cached property into a changed copy.
    __slots__ = ("_digest",)

    version: Annotated[int, Format.PLAN]
    run_id: str = Field(pattern=r"^[0-9a-f]{32}$")
    benchmark: BenchmarkName = "default"
    parties: tuple[Party, ...] = Field(max_length=16)
    host: Literal["owner", "evaluator", "neither"]
    accept_host_channels: bool = False
    # Whose project or machine it is, where that is neither party's.
    host_name: str = added("", max_length=100)
    attestation: Policy
    interface: Interface = Field(default_factory=Interface)
    programs: Programs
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
    def _reloads_are_counted(self) -> Self:
        if self.budgets.reloads and self.version == 1:
            raise ValueError("reloads needs version = 2")
        return self

    @model_validator(mode="after")
    def _programs_are_allowed(self) -> Self:
        for role in Role:
            program = self.program(role)
            if program.is_stock and program.code not in STOCK[role]:
                known = ", ".join([OWN_CODE, *STOCK[role]])
                raise ValueError(f"the {role.program.words}'s code must be one of: {known}")
            if program.code == "stock:server" and program.sandbox != "namespaced":
                raise ValueError('stock:server needs sandbox = "namespaced" for its sockets')
            if self.host == role and program.runs_party_code and not self.accept_host_channels:
                raise ValueError(
                    f"the {role} hosts and brings code of its own, which could signal to the host "
                    "through load: use a fully pinned program or set accept_host_channels = true"
                )
        return self

    @model_validator(mode="after")
    def _gpu_is_attested_and_unshared(self) -> Self:
        users = [role for role in Role if self.program(role).gpu]
        if len(users) > 1:
            raise ValueError("at most one program gets the GPU")
        if users and not (self.attestation.requires_gpu or self.attestation.simulated):
            raise ValueError("a program gets the GPU, so [attestation] must require one")
        return self

    @model_validator(mode="after")
    def _host_is_named(self) -> Self:
        name = self.host_name.strip().casefold()
        if name and self.host != "neither":
            raise ValueError('host_name is for a third party, with host = "neither"')
        if name and name in {party.name.strip().casefold() for party in self.parties}:
            raise ValueError("host_name is a party's name, so host must be that party's role")
        if self.version > 1 and not self.attestation.simulated:
            if not self.places:
                raise ValueError("a real plan must list its projects or machines in [attestation]")
            if self.host == "neither" and not name:
                raise ValueError("a real plan must say whose machine it is, in host or host_name")
        return self

    @property
    def digest(self) -> str:
        if (known := getattr(self, "_digest", None)) is None:
            object.__setattr__(self, "_digest", known := plan_digest(self.encode()))
        return known

    @property
    def places(self) -> tuple[str, ...]:
        """The cloud projects, or else the machines, that may run it. Empty if any may."""
        policy = self.attestation
        listed = policy.machines if policy.kind == "tdx" else policy.projects
        return () if isinstance(listed, str) else listed

    @property
    def host_words(self) -> str:
        """Whose machine it is, as the plan claims."""
        if self.host == "neither":
            return self.host_name or "an unnamed third party"
        return self.party(Role(self.host)).name

    @property
    def first_to_collect(self) -> Role:
        """A host collects last, so it cannot see a bad score and pull the plug."""
        return Role.OWNER if self.host == "evaluator" else Role.EVALUATOR

    @property
    def ticks_ms(self) -> list[int]:
        return self.release.ticks_ms(self.budgets.run_seconds)

    def party(self, role: Role) -> Party:
        return next(party for party in self.parties if party.role is role)

    def program(self, role: Role) -> Program:
        return self.programs.model if role is Role.OWNER else self.programs.evaluation

    def bundles(self, role: Role) -> list[Bundle]:
        """What this party must upload. A stock program is already in the image."""
        return [role.asset] if self.program(role).is_stock else [role.asset, role.program]

    def program_context(self, role: Role) -> ProgramContext:
        return ProgramContext(
            settings=dict(self.program(role).settings),
            metrics=[metric.name for metric in self.release.metrics],
            calls=list(self.interface.calls),
            context_tokens=self.interface.context_tokens,
            max_new_tokens=self.interface.max_new_tokens,
            max_batch=self.interface.max_batch,
            gpu=self.program(role).gpu,
            memory_mib=self.program(role).memory_mib,
            thinking=self.interface.thinking,
            thinking_tokens=self.interface.thinking_tokens,
            max_calls=self.budgets.calls,
            request_mib=self.budgets.request_mib,
            response_mib=self.budgets.response_mib,
            run_seconds=self.budgets.run_seconds,
            responses_bytes=self.release.responses_bytes,
        )
