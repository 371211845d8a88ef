"""A plan in plain words."""

import re

from attestation.describe import describe_policy, relaxations
from orchestrator.confined.redaction.allow_lists import beyond_ready_made
from orchestrator.ledger.wording import span
from orchestrator.plan.capacity import arbiter_capacity_bits, capacity_bits
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Interface, Plan
from orchestrator.protocol.release import Metric

METRICS_NAMED = 6
_ISSUER_NAMES = {"google": r"\b(google|deepmind|alphabet)\b", "intel": r"\bintel\b"}


def capacities(plan: Plan) -> dict[str, float]:
    arbiter = {"arbiter": arbiter_capacity_bits(plan)} if plan.arbiter else {}
    return {role.value: capacity_bits(plan, role) for role in Role} | arbiter


def what_is_learned(plan: Plan, role: Role) -> str:
    release = plan.release
    things = ["the outcome", "any alert", "roughly how long the run took"]
    metrics = release.metrics_for(role)
    things += [_metric(metric, role) for metric in metrics[:METRICS_NAMED]]
    if len(metrics) > METRICS_NAMED:
        things.append(f"{len(metrics) - METRICS_NAMED} more of the plan's metrics")
    if steps := release.progress_steps_for(role):
        things.append(f"progress in {steps} steps")
    if cap := release.responses_bytes_for(role):
        things.append(f"up to {cap:,} bytes of the model's replies{_with_thoughts(plan, role)}")
    return (
        f"The {role} can receive at most {capacity_bits(plan, role):,} bits: {'; '.join(things)}."
    )


def _with_thoughts(plan: Plan, recipient: str) -> str:
    return ", with its thoughts" * (recipient in plan.release.thinking_to)


def what_leaves(plan: Plan) -> list[str]:
    return [*(what_is_learned(plan, role) for role in Role), *_what_the_arbiter_learns(plan)]


def describe_host(plan: Plan) -> str:
    host = "Neither party hosts" if plan.host == "neither" else f"The {plan.host} hosts"
    if plan.attestation.simulated:
        return f"{host}."
    where = ", ".join(plan.places) or "any project"
    return f"{host}: the enclave runs in {where}, which the plan says belongs to {plan.host_words}."


def _thinking(interface: Interface) -> str:
    if interface.thinking == "off":
        return "Thinking is off."
    budget = "share the reply's tokens"
    if interface.thinking_tokens:
        budget = f"get up to {interface.thinking_tokens:,} tokens of their own"
    switch = "on" if interface.thinking == "on" else "left to the model's template"
    return f"Thinking is {switch}. Thoughts {budget}."


def describe_interface(interface: Interface) -> list[str]:
    return [
        f"The model offers {' and '.join(interface.calls)}, with {interface.context_tokens:,} "
        f"tokens of context and replies of up to {interface.max_new_tokens:,} tokens.",
        _thinking(interface),
    ]


def describe_program(plan: Plan, role: Role) -> str:
    program = plan.program(role)
    if program.is_stock:
        code = f"{program.code}, which the image pins"
        if program.runs_party_code:
            code += f", but which runs code of the {role}'s that the {role.other} does not see"
    elif program.shown == "redacted":
        allow = program.allow
        code = (
            f"the {role}'s own code, which the {role.other} sees with some lines hidden. Those may "
            f"use {len(allow.functions):,} listed functions, and these operators: "
            f"{', '.join(allow.operators) or 'none'}"
        )
    else:
        seen = "in full" if program.shown == "open" else "only a commitment to"
        code = f"the {role}'s own code, which the {role.other} sees {seen}"
    settings = "".join(f", {name} = {value}" for name, value in program.settings.items())
    return (
        f"The {role.program.words} is {code}. It runs in the {program.sandbox} sandbox with "
        f"{'the' if program.gpu else 'no'} GPU and {program.memory_mib:,} MiB of memory{settings}."
    )


def _describe_loading(plan: Plan) -> list[str]:
    again = f", and may upload again {plan.budgets.reloads} time(s)" * bool(plan.budgets.reloads)
    return [
        "A party whose program fails is told the cause, from a fixed list. If the model fails to "
        f"load, the owner gets its log{again}."
    ] * (plan.version > 1)


def sections(plan: Plan) -> dict[str, list[str]]:
    interface, budgets = plan.interface, plan.budgets
    return {
        "Parties": [
            *(f"The {party.role} is {party.name} ({party.public_key})." for party in plan.parties),
            f"{describe_host(plan)} The {plan.first_to_collect} collects its result first.",
            f"The evaluator counts this attempt on the benchmark {plan.benchmark}.",
        ],
        "The enclave must prove that it is": describe_policy(plan.attestation),
        "Programs": [
            *(describe_program(plan, role) for role in Role),
            *describe_interface(interface),
            f"A run may make {budgets.calls:,} calls "
            f"and take {span(budgets.run_seconds, exact=True)}.",
            *_describe_loading(plan),
        ],
        "What leaves, whatever the programs do": what_leaves(plan),
        "Alerts": [
            f"The arbiter is {plan.arbiter.name} ({plan.arbiter.public_key})."
            if plan.arbiter
            else "There is no arbiter, so only both parties together can resolve a case.",
            "A dispute of a released score lapses after "
            f"{span(plan.alerts.dispute_seconds, exact=True)} unless it is upheld.",
        ],
    }


def _what_the_arbiter_learns(plan: Plan) -> list[str]:
    things = "the outcome; any alert; roughly how long the run took"
    if cap := plan.alerts.transcript_bytes:
        things += f"; up to {cap:,} bytes of the prompts, the scores and the model's replies"
        things += _with_thoughts(plan, "arbiter")
    bits = arbiter_capacity_bits(plan)
    return [f"The arbiter can receive at most {bits:,} bits: {things}."] if plan.arbiter else []


def warnings(plan: Plan) -> list[str]:
    found = relaxations(plan.attestation)
    if plan.accept_host_channels or not (plan.host == "neither" or plan.attestation.simulated):
        found.append(
            "Host channels are accepted: a program could signal to the host through load, "
            "which the bit counts do not cover."
        )
    if plan.arbiter and plan.alerts.transcript_bytes:
        found.append(
            f"Whoever holds the key {plan.arbiter.public_key} can read the prompts and the "
            f"replies. Make sure that it is {plan.arbiter.name}'s, and no party's second key."
        )
    if len({metric.ladder is None for metric in plan.release.metrics_for(Role.OWNER)}) > 1:
        found.append("The owner also gets a metric with no ladder, which may tell it the score.")
    for role in Role:
        if unvetted := beyond_ready_made(plan.program(role).allow):
            found.append(
                f"The {role}'s hidden lines may use functions that are on no ready-made list. Make "
                f"sure that none does I/O or runs code: {', '.join(unvetted)}."
            )
    if plan.attestation.kind == "confidential-space":
        issuer = plan.attestation.issuer.partition("-")[0]
        found += [
            f"The {party.role}, {party.name}, looks like the token's issuer, "
            "which could vouch for an enclave that does not exist."
            for party in plan.parties
            if re.search(_ISSUER_NAMES[issuer], party.name, re.IGNORECASE)
        ]
    return found


def grid_words(metric: Metric) -> str:
    if grid := metric.range:
        return f"{grid.min} to {grid.max} in steps of {grid.step}"
    return f"one of {', '.join(metric.labels)}"


def _metric(metric: Metric, role: Role) -> str:
    if (ladder := metric.ladder) and role is Role.OWNER:
        beats = f", which changes only if it beats {ladder.best}" if ladder.best else ""
        return f"{metric.name} (the best so far, in steps of {ladder.step}{beats})"
    return f"{metric.name} ({grid_words(metric)})"
