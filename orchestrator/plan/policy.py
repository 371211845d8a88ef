"""A party's standing policy: the file beside its key, and its objections to a plan.

The other party may have written the plan, so every way of approving one calls `require_consent`.
"""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import tomlkit
from pydantic import Field, ValidationError

from attestation.describe import relaxations
from orchestrator.confined.stock import stock_evaluation
from orchestrator.plan.capacity import exposure_bits
from orchestrator.plan.file import read_plan
from orchestrator.protocol.encoding import Document, Format, Hex32, describe_invalid
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.parties import Party, Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.signatures import PublicKeyText
from orchestrator.protocol.slots import Kind, Slot
from orchestrator.storage.files import PathLike, parse_toml, read_text, write_file

# Each default admits the scores of any stock program. The evaluator's are lower, because a
# benchmark is far smaller than a model.
BITS = {Role.OWNER: 8192, Role.EVALUATOR: 128}
LIFETIME_BITS = {Role.OWNER: 1_048_576, Role.EVALUATOR: 8192}

_HEADING = "# What this key approves. `blindeval policy show` explains it.\n"
# The keys that list what the key's holder has checked outside the plan.
_CONFIRMED = {"images", "projects", "arbiters"}

Bits = Annotated[int, Field(ge=0, lt=2**63)]
Measurement = Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]{0,31}:[0-9a-f]{64}$")]


class StandingPolicy(Document):
    """Where a limit on bits is None, the default for the key's role in the plan applies."""

    version: Annotated[int, Format.POLICY] = Format.POLICY.version
    bits: Bits | None = None
    lifetime_bits: Bits | None = None
    replies: bool = False
    transcript: bool = False
    thinking: bool = False
    open_code: bool = False
    waivers: bool = False
    relaxed_attestation: bool = False
    host_channels: bool = False
    images: list[Measurement] = Field(default=[])
    # By the other party's key: one party's neutral host may be the next run's other party.
    projects: dict[PublicKeyText, list[str]] = Field(default={})
    arbiters: list[PublicKeyText] = Field(default=[])
    dispute_seconds: int = Field(default=86_400, ge=0, lt=2**63)
    only_plan: Hex32 | None = None
    allowed_plans: list[Hex32] = Field(default=[])

    def bits_for(self, role: Role) -> int:
        return BITS[role] if self.bits is None else self.bits

    def lifetime_bits_for(self, role: Role) -> int:
        return LIFETIME_BITS[role] if self.lifetime_bits is None else self.lifetime_bits


def policy_path(key: PathLike) -> Path:
    return Path(f"{Path(key).resolve()}.policy")


def read_policy(key: PathLike) -> StandingPolicy:
    """The policy of the private key at `key`. A key that has none has the defaults."""
    path = policy_path(key)
    if not Path(key).is_file():
        raise BadInput("unreadable_file", f"there is no private key {key}", "Check the path.")
    if not (path.exists() or path.is_symlink()):
        return StandingPolicy()
    try:
        fields = parse_toml(read_text(path, "the standing policy", MIB), str(path))
    except (ValueError, RecursionError) as error:
        raise _invalid(path, f"it is not TOML: {error}") from None
    if not fields:  # A failed copy can empty it, and the defaults may be looser than what it held.
        raise _invalid(path, "it is empty")
    Format.POLICY.refuse_newer(fields, path)
    return _validated(fields, path)


def set_policy(key: PathLike, **changes: Any) -> StandingPolicy:
    """Change the named keys of the policy, and keep the rest. None restores a key's default."""
    path, fields = policy_path(key), read_policy(key).model_dump() | changes
    policy = _validated({name: value for name, value in fields.items() if value is not None}, path)
    write_file(path, (_HEADING + tomlkit.dumps(policy.model_dump(exclude_none=True))).encode())
    return policy


def allow_plan(key: PathLike, plan: PathLike) -> StandingPolicy:
    """Exempt this one plan from the policy. Any change to the plan ends the exemption."""
    allowed = [*read_policy(key).allowed_plans, read_plan(plan).digest]
    return set_policy(key, allowed_plans=list(dict.fromkeys(allowed)))


def _validated(fields: dict[str, Any], path: Path) -> StandingPolicy:
    try:
        return StandingPolicy.model_validate(fields)
    except ValidationError as error:
        raise _invalid(path, describe_invalid(error)) from None


def _invalid(path: Path, cause: str) -> BadInput:
    advice = "Correct it; docs/reference/plan.md has its keys. Without it, the defaults apply."
    return BadInput("bad_policy", f"the standing policy {path} is invalid: {cause}", advice)


class Objection(NamedTuple):
    """`key` is the policy's key that the plan goes beyond."""

    key: str
    cause: str


def require_consent(key: Path, plan: Plan, party: Party) -> int | None:
    """Returns the lifetime limit on bits that the ledger must apply, if there is one."""
    policy = read_policy(key)
    if plan.digest in policy.allowed_plans:
        return None
    if found := objections(policy, plan, party):
        causes = "; ".join(f"{cause} ({name})" for name, cause in found)
        confirm = "`blindeval policy set` confirms an image, a project or an arbiter. "
        raise Refused(
            "against_policy",
            f"your standing policy does not admit this plan: {causes}",
            confirm
            * any(each.key in _CONFIRMED for each in found)
            + "Ask for another plan or, if you accept all of that, run: "
            f"blindeval policy allow PLAN --key {shlex.quote(str(key))}",
        )
    return policy.lifetime_bits_for(party.role)


def objections(policy: StandingPolicy, plan: Plan, party: Party) -> list[Objection]:
    """Where the plan goes beyond this party's policy, even if the policy exempts it."""
    ours, other = plan.slot_of(party), plan.other_slot(party).party
    return [
        *_to_the_release(policy, plan, ours),
        *_to_the_program(policy, ours, other),
        *_to_the_machine(policy, plan, ours, other),
        *_to_the_terms(policy, plan, other),
    ]


def _to_the_release(policy: StandingPolicy, plan: Plan, ours: Slot) -> Iterator[Objection]:
    bits, most = exposure_bits(plan, ours.party), policy.bits_for(ours.party.role)
    if bits > most:
        yield Objection("bits", f"{bits:,} bits of your {ours.asset.words} can leave, not {most:,}")
    if (cap := plan.alerts.transcript_bytes) and not policy.transcript:
        yield Objection("transcript", f"the arbiter gets {cap:,} bytes of prompts and replies")
    if ours.kind is Kind.MODEL:
        if (cap := plan.release.responses_bytes) and not policy.replies:
            yield Objection("replies", f"the evaluator gets {cap:,} bytes of your model's replies")
        if (readers := plan.release.thinking_to) and not policy.thinking:
            yield Objection("thinking", f"your model's thoughts go to the {' and '.join(readers)}")


def _to_the_program(policy: StandingPolicy, ours: Slot, other: Party) -> Iterator[Objection]:
    program = ours.program
    if program.shown == "open" and not (program.is_stock or policy.open_code):
        yield Objection("open_code", f"the {other.role} reads all of your {ours.code.words}")
    stock = stock_evaluation(program.code) if ours.kind is Kind.EVALUATION else None
    if stock and not policy.waivers:
        yield from (Objection("waivers", cause) for cause in stock.waivers(program.settings))


def _to_the_machine(
    policy: StandingPolicy, plan: Plan, ours: Slot, other: Party
) -> Iterator[Objection]:
    if not policy.relaxed_attestation:
        for sentence in relaxations(plan.attestation):
            yield Objection("relaxed_attestation", sentence[0].lower() + sentence[1:].rstrip("."))
    is_real = not plan.attestation.simulated
    # Every other promise is kept by the image, and the evidence proves only that it is the plan's.
    if is_real and (image := plan.attestation.measurement) not in policy.images:
        cause = f"your {ours.asset.words} go to the image {image}"
        yield Objection("images", f"{cause}, and you have not confirmed its source")
    confirmed = policy.projects.get(other.public_key, [])
    # Even a stock program runs something of its party's: a chat template, a judge or a pattern.
    if plan.host_party == other and (is_real or plan.accept_host_channels):
        if not policy.host_channels:
            cause = f"the {other.role} hosts, and its program can signal to it through load"
            yield Objection("host_channels", cause)
    # The evidence proves which project runs the enclave, but only the plan says whose that is.
    elif is_real and not (
        plan.attestation.places and set(plan.attestation.places) <= set(confirmed)
    ):
        where = ", ".join(plan.attestation.places) or "any project"
        cause = f"the enclave runs in {where}, and you have not confirmed that this {other.role} "
        yield Objection("projects", f"{cause}has no access to it")


def _to_the_terms(policy: StandingPolicy, plan: Plan, other: Party) -> Iterator[Objection]:
    # An arbiter can end a hold or strike a result, and only the plan says who holds its key.
    arbiter = None if plan.attestation.simulated else plan.arbiter
    if arbiter and arbiter.public_key not in policy.arbiters:
        cause = (
            f"the key {arbiter.public_key} rules on cases, and you have not confirmed that it "
            f"is the arbiter's and not the {other.role}'s"
        )
        yield Objection("arbiters", cause)
    if (seconds := plan.alerts.dispute_seconds) < policy.dispute_seconds:
        yield Objection("dispute_seconds", f"a dispute lapses after {seconds:,} seconds")
    if policy.only_plan not in (None, plan.digest):
        yield Objection("only_plan", "it is not the one plan that your policy names")
