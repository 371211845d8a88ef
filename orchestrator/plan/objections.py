"""Holds a plan against a party's standing policy."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from attestation.describe import relaxations
from orchestrator.confined.stock import stock_evaluation
from orchestrator.plan.capacity import exposure_bits
from orchestrator.plan.policy import StandingPolicy, read_policy
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan

_CONFIRMED = {"images", "projects", "arbiters"}


class Objection(NamedTuple):
    """`key` is the policy's key that the plan goes beyond."""

    key: str
    cause: str


def objections(policy: StandingPolicy, plan: Plan, role: Role) -> list[Objection]:
    """Whether or not the policy exempts this plan."""
    kinds = (_to_the_release, _to_the_program, _to_the_machine)
    found = [each for kind in kinds for each in kind(policy, plan, role)]
    # An arbiter can end a hold or strike a result, and only the plan says who holds its key.
    arbiter = None if plan.attestation.simulated else plan.arbiter
    if arbiter and arbiter.public_key not in policy.arbiters:
        cause = (
            f"the key {arbiter.public_key} rules on cases, and you have not confirmed that it "
            f"is the arbiter's and not the {role.other}'s"
        )
        found.append(Objection("arbiters", cause))
    if (seconds := plan.alerts.dispute_seconds) < policy.dispute_seconds:
        found.append(Objection("dispute_seconds", f"a dispute lapses after {seconds:,} seconds"))
    if policy.only_plan not in (None, plan.digest):
        found.append(Objection("only_plan", "it is not the one plan that your policy names"))
    return found


def require_consent(key: Path, plan: Plan, role: Role) -> int | None:
    """Returns the lifetime limit on bits that the ledger must apply, if there is one."""
    policy = read_policy(key)
    if plan.digest in policy.allowed_plans:
        return None
    if found := objections(policy, plan, role):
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
    return policy.lifetime_bits_for(role)


def _to_the_release(policy: StandingPolicy, plan: Plan, role: Role) -> Iterator[Objection]:
    bits, most = exposure_bits(plan, role), policy.bits_for(role)
    if bits > most:
        yield Objection("bits", f"{bits:,} bits of your {role.asset} can leave, not {most:,}")
    if (cap := plan.alerts.transcript_bytes) and not policy.transcript:
        yield Objection("transcript", f"the arbiter gets {cap:,} bytes of prompts and replies")
    if role is Role.OWNER:
        if (cap := plan.release.responses_bytes) and not policy.replies:
            yield Objection("replies", f"the evaluator gets {cap:,} bytes of your model's replies")
        if (readers := plan.release.thinking_to) and not policy.thinking:
            yield Objection("thinking", f"your model's thoughts go to the {' and '.join(readers)}")


def _to_the_program(policy: StandingPolicy, plan: Plan, role: Role) -> Iterator[Objection]:
    program = plan.program(role)
    if program.shown == "open" and not (program.is_stock or policy.open_code):
        yield Objection("open_code", f"the {role.other} reads all of your {role.program.words}")
    if role is Role.EVALUATOR and not policy.waivers and (stock := stock_evaluation(program.code)):
        yield from (Objection("waivers", cause) for cause in stock.waivers(program.settings))


def _to_the_machine(policy: StandingPolicy, plan: Plan, role: Role) -> Iterator[Objection]:
    if not policy.relaxed_attestation:
        for sentence in relaxations(plan.attestation):
            yield Objection("relaxed_attestation", sentence[0].lower() + sentence[1:].rstrip("."))
    is_real = not plan.attestation.simulated
    # Every other promise is kept by the image, and the evidence proves only that it is the plan's.
    if is_real and (image := plan.attestation.measurement) not in policy.images:
        cause = f"your {role.asset} go to the image {image}, and you have not confirmed its source"
        yield Objection("images", cause)
    confirmed = policy.projects.get(plan.party(role.other).public_key, [])
    # Even a stock program runs something of its party's: a chat template, a judge or a pattern.
    if plan.host == role.other and (is_real or plan.accept_host_channels):
        if not policy.host_channels:
            cause = f"the {role.other} hosts, and its program can signal to it through load"
            yield Objection("host_channels", cause)
    # The evidence proves which project runs the enclave, but only the plan says whose that is.
    elif is_real and not (plan.places and set(plan.places) <= set(confirmed)):
        where = ", ".join(plan.places) or "any project"
        cause = f"the enclave runs in {where}, and you have not confirmed that this {role.other} "
        cause += "has no access to it"
        yield Objection("projects", cause)
