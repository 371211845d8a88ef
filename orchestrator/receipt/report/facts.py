"""What was tested, where, and who else could read it: said alike by `verify` and `report`."""

from dataclasses import asdict
from typing import Any

from attestation.describe import relaxations
from orchestrator.plan.capacity import arbiter_capacity_bits, exposure_bits
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Receipt
from orchestrator.protocol.slots import Bundle
from orchestrator.protocol.view import View
from orchestrator.receipt.verification import Verified

_THINKING = {"on": "On", "off": "Off", "auto": "Left to the model's chat template"}


def fact_lines(verified: Verified) -> dict[str, str]:
    plan = verified.receipt.plan
    lines = {
        "Model": _model(plan),
        "Weights": _weights(verified.receipt) or "None were committed to.",
        "Thinking": _thinking(plan),
        "Host": _host(verified),
        "Arbiter": _arbiter(plan),
        "Could leave": _exposure(plan),
    }
    for view in verified.views:
        if view.release.responses_bytes_for(view.role):
            lines["Replies"] = _replies(view)
    return lines


def fact_fields(verified: Verified) -> dict[str, Any]:
    """The same for `--json`."""
    plan = verified.receipt.plan
    arbiter = plan.arbiter and {
        "name": plan.arbiter.name,
        "public_key": plan.arbiter.public_key,
        "transcript_bytes": plan.alerts.transcript_bytes,
        "thinking": "arbiter" in plan.release.thinking_to,
        "bits": arbiter_capacity_bits(plan),
    }
    replies = (
        {"released": len(view.replies), "omitted": view.replies_omitted}
        for view in verified.views
        if view.release.responses_bytes_for(view.role)
    )
    return {
        "model": {
            "name": plan.model.program.name,
            "owner": plan.party(Role.OWNER).name,
            "weights": _weights(verified.receipt),
            "thinking": plan.interface.thinking,
            "thinking_tokens": plan.interface.thinking_tokens,
        },
        "host": {
            "party": plan.host,
            "name": _host_name(plan) or None,
            "accept_host_channels": plan.accept_host_channels,
        },
        "platforms": [asdict(platform) for platform in verified.platforms],
        "relaxations": relaxations(plan.attestation),
        "arbiter": arbiter,
        "exposure_bits": {role.value: exposure_bits(plan, role) for role in Role},
        "replies": next(replies, None),
    }


def model_title(plan: Plan) -> str:
    return plan.model.program.name or f"{plan.party(Role.OWNER).name}'s unnamed model"


def _arbiter(plan: Plan) -> str:
    if plan.arbiter is None:
        return "None."
    opens = "the receipt, and no prompt, reply or score"
    if plan.alerts.transcript_bytes:
        opens = f"the receipt, and {transcript_words(plan)}"
    return f"{plan.arbiter.name} can read {opens}: at most {arbiter_capacity_bits(plan):,} bits."


def transcript_words(plan: Plan) -> str:
    thoughts = " and thoughts," if "arbiter" in plan.release.thinking_to else ""
    return (
        f"a transcript of up to {plan.alerts.transcript_bytes:,} bytes of the prompts, "
        f"the model's replies{thoughts} and the scores"
    )


def _model(plan: Plan) -> str:
    owner = plan.party(Role.OWNER).name
    if name := plan.model.program.name:
        return f"{name}, as its owner, {owner}, calls it. Only the commitment identifies it."
    return f"Its owner, {owner}, gave it no name in the plan. The commitment identifies it."


def _weights(receipt: Receipt) -> str | None:
    return receipt.manifest.commitments[Bundle.WEIGHTS] if receipt.manifest else None


def _thinking(plan: Plan) -> str:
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


def _host_name(plan: Plan) -> str:
    return plan.host_name if plan.host == "neither" else plan.party(Role(plan.host)).name


def _host(verified: Verified) -> str:
    plan = verified.receipt.plan
    if plan.attestation.simulated:
        return "A simulator, which hides nothing from whoever ran it."
    places = " and ".join(platform.place for platform in verified.platforms) or "a place"
    if not (name := _host_name(plan)):
        return f"It ran in {places}. The plan does not say whose that is."
    who = "who is neither party" if plan.host == "neither" else f"the {plan.host}"
    return f"It ran in {places}, which the plan says belongs to {name}, {who}."


def _exposure(plan: Plan) -> str:
    others = " and the arbiter together" if plan.arbiter else ""
    return (
        f"At most {exposure_bits(plan, Role.OWNER):,} bits of the model, to the evaluator{others}. "
        f"At most {exposure_bits(plan, Role.EVALUATOR):,} bits of the prompts, "
        f"to the owner{others}."
    )


def _replies(view: View) -> str:
    thoughts = ", with their thoughts" if "evaluator" in view.release.thinking_to else ""
    held = f"The {view.role}'s view holds {len(view.replies):,} of the model's replies{thoughts}."
    cap = f"the plan's {view.release.responses_bytes:,} bytes"
    if view.replies_omitted is None:
        return f"{held} It does not say whether any were left out for want of room in {cap}."
    if view.replies_omitted:
        return f"{held} {view.replies_omitted:,} more did not fit in {cap}, and were left out."
    return f"{held} None was left out."
