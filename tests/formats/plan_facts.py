"""All that is worked out from a plan, and so could drift from one release to the next."""

from orchestrator.plan.capacity import capacities
from orchestrator.plan.file import read_plan


def plan_facts(path):
    plan = read_plan(path)
    return {
        "digest": plan.digest,
        "measurement": plan.attestation.measurement,
        "ticks": len(plan.ticks_ms),
        "bits": capacities(plan),
    }
