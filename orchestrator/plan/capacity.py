"""How many bits the two programs, working together, could send to one recipient."""

import math

from orchestrator.protocol.alerts import CONTAINMENT_MS
from orchestrator.protocol.outcomes import (
    BUDGETS,
    CHOSEN_REASONS,
    CRASHES,
    FAILED,
    LOAD_FAILURES,
    OVER_BUDGET,
    Outcome,
    Reason,
    Source,
)
from orchestrator.protocol.parties import Arbiter, Party, Recipient, Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.release import Metric
from orchestrator.protocol.slots import Kind

# Every alert that a run can raise by itself, with the outcome that goes with it.
RUN_ALERTS = (
    *((Outcome.HELD, Source.EVALUATION_PROGRAM, reason) for reason in CHOSEN_REASONS),
    *((OVER_BUDGET[kind], Source.TRIPWIRE, Reason.BROKEN_BUDGET) for kind in Kind),
    *((FAILED[kind], Source.TRIPWIRE, Reason.MALFORMED_FRAME) for kind in Kind),
)
_WITHOUT_AN_ALERT = set(Outcome) - {Outcome.COMPLETED, Outcome.HELD, *OVER_BUDGET.values()}
_SUMMARIES_OF_A_FAILED_LOAD = 16


def timelines(plan: Plan, party: Party) -> int:
    """The ways a run can look until it ends: the ending's tick, and progress at each before it.

    Progress never falls, so k earlier ticks and p steps give C(k + p, p) histories. Their sum over
    k below T is C(T + p, p + 1), which is T when no progress is released.
    """
    steps = plan.release.progress_steps_for(party)
    return math.comb(len(plan.ticks_ms) + steps, steps + 1)


def _endings_without_scores(plan: Plan) -> int:
    """Each alert is an ending of its own, and so is each failure that raises none."""
    by_the_run = len(RUN_ALERTS) * (len(CONTAINMENT_MS) + 1)
    return len(_WITHOUT_AN_ALERT) + by_the_run + len(plan.recipients) * len(CHOSEN_REASONS)


def _further_causes(plan: Plan, party: Party) -> int:
    """A party is told which way its own program crashed, or which budget it went over."""
    kind = plan.slot_of(party).kind
    overruns = (len(BUDGETS[kind]) - 1) * (len(CONTAINMENT_MS) + 1)
    return 0 if plan.version == 1 else len(CRASHES[kind]) - 1 + overruns


def endings(plan: Plan, party: Party) -> int:
    """Success has one ending for each possible view."""
    views = math.prod(symbols_for(metric, party) for metric in plan.release.metrics_for(party))
    return _endings_without_scores(plan) + _further_causes(plan, party) + views


def _endings_after_a_failed_load(plan: Plan) -> int:
    """The failure's outcome, a person's alert, or no receipt."""
    after = len(LOAD_FAILURES) + len(plan.recipients) * len(CHOSEN_REASONS) + 1
    return 0 if plan.version == 1 else after


def observations(plan: Plan, recipient: Recipient) -> int:
    """Everything that `recipient` could observe, released replies and the transcript apart."""
    ticks, after_a_failed_load = len(plan.ticks_ms), _endings_after_a_failed_load(plan)
    if isinstance(recipient, Arbiter):
        # It reads the receipt, or sees that there is none. That shows only the last failed load.
        return ticks * (_endings_without_scores(plan) + 2 + max(0, after_a_failed_load - 1))
    of_a_run = _observations_of_a_run(plan, recipient)
    # A failed load shows at any tick. It can carry only the owner's secret, which the owner has.
    if recipient.role is Role.OWNER:
        return of_a_run
    return (of_a_run + ticks * after_a_failed_load) * _earlier_loads(plan)


def _earlier_loads(plan: Plan) -> int:
    """The histories before the last load: each load that failed did so at one of the ticks."""
    return sum(len(plan.ticks_ms) ** failed for failed in range(plan.budgets.reloads + 1))


def _observations_of_a_run(plan: Plan, party: Party) -> int:
    # One more ending: the wipe fails or overruns, and the enclave exits with no receipt.
    ended = timelines(plan, party) * (endings(plan, party) + 1)
    # A run that overruns can also move its progress at the last tick, which no ending does.
    steps = plan.release.progress_steps_for(party)
    return ended + (math.comb(len(plan.ticks_ms) + steps - 1, steps - 1) if steps else 0)


def capacity_bits(plan: Plan, recipient: Recipient) -> float:
    """log2 of the number of things that `recipient` could observe, rounded up to two places."""
    if isinstance(recipient, Arbiter):
        return _bits(observations(plan, recipient), plan.alerts.transcript_bytes)
    return _bits(observations(plan, recipient), plan.release.responses_bytes_for(recipient))


def capacities(plan: Plan) -> dict[str, float]:
    """The bit count of each recipient, by its id."""
    return {str(each.id): capacity_bits(plan, each) for each in plan.recipients}


def exposure_bits(plan: Plan, party: Party) -> float:
    """How much of this party's secret can leave in one run, to all other recipients together."""
    others = (each for each in plan.recipients if each.id != party.id)
    return round(sum(capacity_bits(plan, each) for each in others), 2)


def failed_load_bits(plan: Plan) -> float:
    """How much of the owner's secret can leave if the model never loads."""
    histories = _earlier_loads(plan) * len(plan.ticks_ms)
    # The arbiter's transcript then holds no frame, only which of a few things went wrong.
    summaries = _SUMMARIES_OF_A_FAILED_LOAD if plan.alerts.transcript_bytes else 1
    return _bits(histories * _endings_after_a_failed_load(plan) * summaries, 0)


def _bits(things: int, free_bytes: int) -> float:
    return math.ceil((math.log2(things) + 8 * free_bytes) * 100) / 100


def symbols_for(metric: Metric, party: Party) -> int:
    """How many different symbols a completed run can show to `party`."""
    if metric.ladder is None or party.role is not Role.OWNER:
        return metric.levels + 1
    return len(metric.rungs()) + (metric.ladder.best is None)
