"""A plan in plain words.

The words name a party by its role, because the plan's writer can give it any id.
"""

import re

from attestation.confidential_space.documents import ConfidentialSpacePolicy
from attestation.describe import describe_policy, relaxations
from orchestrator.confined.redaction.allow_lists import beyond_ready_made
from orchestrator.plan.capacity import capacity_bits
from orchestrator.plan.half import Half, slot_of_role
from orchestrator.plan.wording import span
from orchestrator.protocol.parties import Arbiter, Party, Recipient, Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.release import Metric
from orchestrator.protocol.slots import Slot

METRICS_NAMED = 6
WHAT_LEAVES = "What leaves, whatever the programs do"
_ISSUER_NAMES = {"google": r"\b(google|deepmind|alphabet)\b", "intel": r"\bintel\b"}
_THINKING = {"on": "On", "off": "Off", "auto": "Left to the model's chat template"}


def sections(plan: Plan) -> dict[str, list[str]]:
    budgets, first = plan.budgets, plan.collection_order[0]
    return {
        "Parties": [
            *map(_describe_party, plan.parties),
            f"{describe_host(plan)} The {first.role} collects its result first.",
            f"The evaluator counts this attempt on the benchmark {plan.benchmark}.",
        ],
        "The enclave must prove that it is": describe_policy(plan.attestation),
        "Programs": [
            *(describe_program(plan, slot) for slot in plan.slots),
            *_describe_interface(plan),
            f"A run may make {budgets.calls:,} calls "
            f"and take {span(budgets.run_seconds, exact=True)}.",
            *_describe_loading(plan),
        ],
        WHAT_LEAVES: what_leaves(plan),
        "Alerts": [
            f"The arbiter is {plan.arbiter.name} ({plan.arbiter.public_key})."
            if plan.arbiter
            else "There is no arbiter, so only both parties together can resolve a case.",
            "A dispute of a released score lapses after "
            f"{span(plan.alerts.dispute_seconds, exact=True)} unless it is upheld.",
        ],
    }


def describe_half(half: Half, plan: Plan) -> list[str]:
    """The parts of the plan that this half decides."""
    slot = slot_of_role(plan, half.role)
    program = slot.program
    lines = [
        describe_program(plan, slot),
        f"It may use {program.scratch_mib:,} MiB of scratch and {program.threads:,} threads."
        + f" Reports call it {program.name}." * bool(program.name),
    ]
    if half.interface:
        lines += _describe_interface(plan)
        lines.append(f"A call holds up to {plan.interface.max_batch:,} requests.")
    if half.benchmark:
        lines.append(f"Attempts count under the benchmark {half.benchmark.name}.")
        lines += [_describe_recipient(plan, party) for party in plan.parties]
    return lines


def role_of(recipient: Recipient) -> str:
    return "arbiter" if isinstance(recipient, Arbiter) else recipient.role


def _describe_party(party: Party) -> str:
    alias = f", with the id {party.id}," * (party.id != party.role.value)
    return f"The {party.role}{alias} is {party.name} ({party.public_key})."


def describe_host(plan: Plan) -> str:
    host = f"The {plan.host_party.role} hosts" if plan.host_party else "Neither party hosts"
    if plan.attestation.simulated:
        return f"{host}."
    where = ", ".join(plan.attestation.places) or "any project"
    return (
        f"{host}: the enclave runs in {where}, which the plan says belongs to {host_words(plan)}."
    )


def describe_program(plan: Plan, slot: Slot) -> str:
    program, role, other = slot.program, slot.party.role, plan.other_slot(slot.party).party.role
    if program.is_stock:
        code = f"{program.code}, which the image pins"
        if program.runs_party_code:
            code += f", but which runs code of the {role}'s that the {other} does not see"
    elif program.shown == "redacted":
        code = (
            f"the {role}'s own code, which the {other} sees with some lines hidden. Those may "
            f"use {len(program.allow.functions):,} listed functions, and these operators: "
            f"{', '.join(program.allow.operators) or 'none'}"
        )
    else:
        seen = "in full" if program.shown == "open" else "only a commitment to"
        code = f"the {role}'s own code, which the {other} sees {seen}"
    settings = "".join(f", {name} = {value}" for name, value in program.settings.items())
    return (
        f"The {slot.code.words} is {code}. It runs in the {program.sandbox} sandbox with "
        f"{'the' if program.gpu else 'no'} GPU and {program.memory_mib:,} MiB of memory{settings}."
    )


def _describe_interface(plan: Plan) -> list[str]:
    interface = plan.interface
    return [
        f"The model offers {' and '.join(interface.calls)}, with {interface.context_tokens:,} "
        f"tokens of context and replies of up to {interface.max_new_tokens:,} tokens.",
        f"Thinking: {describe_thinking(plan)}",
    ]


def describe_thinking(plan: Plan) -> str:
    interface = plan.interface
    reply = f"the reply's {interface.max_new_tokens:,} tokens"
    if plan.version == 1:
        return (
            f"{_THINKING['auto']}, within {reply}. Images made for plans of this version "
            "marked a thought as part of the reply."
        )
    if interface.thinking == "off":
        budget = ""
    elif interface.thinking_tokens:
        budget = f", with up to {interface.thinking_tokens:,} tokens besides {reply}"
    else:
        budget = f", within {reply}"
    words = f"{_THINKING[interface.thinking]}{budget}."
    if plan.model.program.runs_party_code:
        words += " Nothing checks that the owner's own code obeys this."
    return words


def _describe_loading(plan: Plan) -> list[str]:
    again = f", and may upload again {plan.budgets.reloads} time(s)" * bool(plan.budgets.reloads)
    return [
        "A party whose program fails is told the cause, from a fixed list. If the model fails to "
        f"load, the owner gets its log{again}."
    ] * (plan.version > 1)


def what_leaves(plan: Plan) -> list[str]:
    return [_describe_recipient(plan, recipient) for recipient in plan.recipients]


def _describe_recipient(plan: Plan, recipient: Recipient) -> str:
    bits, things = capacity_bits(plan, recipient), "; ".join(released_to(plan, recipient))
    return f"The {role_of(recipient)} can receive at most {bits:,} bits: {things}."


def released_to(plan: Plan, recipient: Recipient) -> list[str]:
    """All that a run can show to this recipient."""
    release, things = plan.release, ["the outcome", "any alert", "roughly how long the run took"]
    if isinstance(recipient, Arbiter):
        if plan.alerts.transcript_bytes:
            things.append(f"both parties' secrets, in {describe_transcript(plan)}")
        return things
    metrics = release.metrics_for(recipient)
    things += [describe_metric(metric, recipient) for metric in metrics[:METRICS_NAMED]]
    if len(metrics) > METRICS_NAMED:
        things.append(f"{len(metrics) - METRICS_NAMED} more of the plan's metrics")
    if steps := release.progress_steps_for(recipient):
        things.append(f"progress in {steps} steps")
    if cap := release.responses_bytes_for(recipient):
        thoughts = ", with its thoughts" * (recipient.role in release.thinking_to)
        things.append(f"up to {cap:,} bytes of the model's replies{thoughts}")
    return things


def describe_transcript(plan: Plan) -> str:
    thoughts = " and thoughts," if "arbiter" in plan.release.thinking_to else ""
    return (
        f"a transcript of up to {plan.alerts.transcript_bytes:,} bytes of the prompts, "
        f"the model's replies{thoughts} and the scores"
    )


def describe_metric(metric: Metric, party: Party) -> str:
    if (ladder := metric.ladder) and party.role is Role.OWNER:
        beats = f", which changes only if it beats {ladder.best}" if ladder.best else ""
        return f"{metric.name} (the best so far, in steps of {ladder.step}{beats})"
    return f"{metric.name} ({grid_words(metric)})"


def grid_words(metric: Metric) -> str:
    if grid := metric.range:
        return f"{grid.min} to {grid.max} in steps of {grid.step}"
    return f"one of {', '.join(metric.labels)}"


def warnings(plan: Plan) -> list[str]:
    found = relaxations(plan.attestation)
    if plan.accept_host_channels or (plan.host_party and not plan.attestation.simulated):
        found.append(
            "Host channels are accepted: a program could signal to the host through load, "
            "which the bit counts do not cover."
        )
    if plan.arbiter and plan.alerts.transcript_bytes:
        found.append(
            f"Whoever holds the key {plan.arbiter.public_key} can read the prompts and the "
            f"replies. Make sure that it is {plan.arbiter.name}'s, and no party's second key."
        )
    if len({metric.ladder is None for metric in plan.release.metrics_for(plan.model.party)}) > 1:
        found.append("The owner also gets a metric with no ladder, which may tell it the score.")
    for slot in plan.slots:
        if unvetted := beyond_ready_made(slot.program.allow):
            found.append(
                f"The {slot.party.role}'s hidden lines may use functions that are on no ready-made "
                f"list. Make sure that none does I/O or runs code: {', '.join(unvetted)}."
            )
    if isinstance(plan.attestation, ConfidentialSpacePolicy):
        issuer = plan.attestation.issuer.partition("-")[0]
        found += [
            f"The {party.role}, {party.name}, looks like the token's issuer, "
            "which could vouch for an enclave that does not exist."
            for party in plan.parties
            if re.search(_ISSUER_NAMES[issuer], party.name, re.IGNORECASE)
        ]
    return found


def host_words(plan: Plan) -> str:
    """Whose machine it is, as the plan claims."""
    host = plan.host_party
    return host.name if host else plan.host_name or "an unnamed third party"
