"""The standing policy, and the file beside a key that holds it."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from orchestrator.plan import toml_text
from orchestrator.plan.file import read_plan
from orchestrator.protocol.encoding import Document, Hex32, describe_invalid
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.formats import Format
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.parties import Role
from orchestrator.protocol.signing import PublicKeyText
from orchestrator.storage.files import PathLike, parse_toml, read_text, write_file

# Each admits the scores of any stock program. A benchmark is far smaller than a model.
BITS = {Role.OWNER: 8192, Role.EVALUATOR: 128}
LIFETIME_BITS = {Role.OWNER: 1_048_576, Role.EVALUATOR: 8192}

_HEADING = "# What this key approves. `blindeval policy show` explains it.\n"

Bits = Annotated[int, Field(ge=0, lt=2**63)]
Measurement = Annotated[str, Field(pattern=r"^(sha256|tdx):[0-9a-f]{64}$")]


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
    if not fields:  # As a failed copy leaves it. The defaults may be looser than what it held.
        raise _invalid(path, "it is empty")
    Format.POLICY.refuse_newer(fields, path)
    return _validated(fields, path)


def set_policy(key: PathLike, **changes: Any) -> StandingPolicy:
    """Change the named keys of the policy, and keep the rest. None restores a key's default."""
    path, fields = policy_path(key), read_policy(key).model_dump() | changes
    policy = _validated({name: value for name, value in fields.items() if value is not None}, path)
    write_file(path, (_HEADING + toml_text.keys(policy.model_dump(exclude_none=True))).encode())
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
    advice = "Correct it; docs/policy.md lists every key. Without the file, the defaults apply."
    return BadInput("bad_policy", f"the standing policy {path} is invalid: {cause}", advice)
