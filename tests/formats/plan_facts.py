"""All that is worked out from a plan, and so could drift from one release to the next."""

from orchestrator.plan.capacity import arbiter_capacity_bits, capacity_bits
from orchestrator.plan.file import read_plan
from orchestrator.protocol.parties import Role


def plan_facts(path):
    plan = read_plan(path)
    bits = {role.value: capacity_bits(plan, role) for role in Role}
    return {
        "digest": plan.digest,
        "measurement": plan.attestation.measurement,
        "ticks": len(plan.ticks_ms),
        "bits": bits | ({"arbiter": arbiter_capacity_bits(plan)} if plan.arbiter else {}),
    }
