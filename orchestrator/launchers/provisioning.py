"""The three ways in which Google lends a VM, and which one a launch uses."""

from enum import StrEnum

from orchestrator.protocol.errors import BadInput

FLEX_START_MAX_HOURS = 7 * 24
MAX_QUEUE_MINUTES = 120


class Provisioning(StrEnum):
    """Safest first."""

    ON_DEMAND = "on-demand"
    FLEX_START = "flex-start"
    SPOT = "spot"

    def flags(self, queue_minutes: int) -> list[str]:
        if self is not Provisioning.FLEX_START:
            return [f"--provisioning-model={'SPOT' if self is Provisioning.SPOT else 'STANDARD'}"]
        return [
            "--provisioning-model=FLEX_START",
            f"--request-valid-for-duration={queue_minutes}m",
            "--reservation-affinity=none",
            # Otherwise gcloud itself would wait in the queue, where Ctrl-C could not undo it.
            "--async",
        ]


def choose(wanted: str | None, machine_type: str, gpu: bool, hours: int) -> Provisioning:
    """Google lends a single H100 only by flex-start or Spot, and no C3 by flex-start."""
    offered = [Provisioning.FLEX_START if gpu else Provisioning.ON_DEMAND, Provisioning.SPOT]
    chosen = Provisioning(wanted) if wanted else offered[0]
    if chosen not in offered:
        problem = f"Google does not offer {machine_type} as {chosen}"
        raise BadInput("bad_provisioning", problem, f"Choose {' or '.join(offered)}.")
    if chosen is Provisioning.FLEX_START and hours > FLEX_START_MAX_HOURS:
        problem = f"a flex-start VM lasts at most {FLEX_START_MAX_HOURS} hours, not {hours:,}"
        advice = (
            f"Shorten the plan's deadlines, or pass --max-hours {FLEX_START_MAX_HOURS}. "
            "--provisioning spot has no such limit, but Google can take that VM back at any time."
        )
        raise BadInput("plan_too_large", problem, advice)
    return chosen
