"""How many bits the two programs, working together, could send to one party or the arbiter."""

import math

from orchestrator.protocol.alerts import CONTAINMENT_MS, RUN_ALERTS, signers
from orchestrator.protocol.causes import BUDGETS, CRASHES
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.roles import CHOSEN_REASONS, LOAD_FAILURES, OVER_BUDGET, Outcome, Role

_WITHOUT_AN_ALERT = set(Outcome) - {Outcome.COMPLETED, Outcome.HELD, *OVER_BUDGET.values()}
_SUMMARIES_OF_A_FAILED_LOAD = 16


def timelines(plan: Plan, role: Role) -> int:
    """The ways a run can look until it ends: the ending's tick, and progress at each before it.

    Progress never falls, so k earlier ticks and p steps give C(k + p, p) histories. Their sum over
    k below T is C(T + p, p + 1), which is T when no progress is released.
    """
    steps = plan.release.progress_steps_for(role)
    return math.comb(len(plan.ticks_ms) + steps, steps + 1)


def _endings_without_scores(plan: Plan) -> int:
    """Each alert is an ending of its own, and so is each failure that raises none."""
    by_the_run = len(RUN_ALERTS) * (len(CONTAINMENT_MS) + 1)
    return len(_WITHOUT_AN_ALERT) + by_the_run + len(signers(plan)) * len(CHOSEN_REASONS)


def _further_causes(plan: Plan, role: Role) -> int:
    """A party is told which way its own program crashed, or which budget it went over."""
    overruns = (len(BUDGETS[role]) - 1) * (len(CONTAINMENT_MS) + 1)
    return 0 if plan.version == 1 else len(CRASHES[role]) - 1 + overruns


def endings(plan: Plan, role: Role) -> int:
    """Success has one ending for each possible view."""
    views = math.prod(metric.symbols_for(role) for metric in plan.release.metrics_for(role))
    return _endings_without_scores(plan) + _further_causes(plan, role) + views


def _endings_after_a_failed_load(plan: Plan) -> int:
    """The failure's outcome, a person's alert, or no receipt."""
    after = len(LOAD_FAILURES) + len(signers(plan)) * len(CHOSEN_REASONS) + 1
    return 0 if plan.version == 1 else after


def observations(plan: Plan, role: Role) -> int:
    """Everything that `role` could observe, released responses apart.

    A failed load shows at any tick. It can carry only the owner's secret, so only the evaluator's
    count has it.
    """
    if role is Role.OWNER:
        return _observations_of_a_run(plan, role)
    ticks = len(plan.ticks_ms)
    last_load = _observations_of_a_run(plan, role) + ticks * _endings_after_a_failed_load(plan)
    return last_load * sum(ticks**failed for failed in range(plan.budgets.reloads + 1))


def _observations_of_a_run(plan: Plan, role: Role) -> int:
    # One more ending: the wipe fails or overruns, and the enclave exits with no receipt.
    ended = timelines(plan, role) * (endings(plan, role) + 1)
    # A run that overruns can also move its progress at the last tick, which no ending does.
    steps = plan.release.progress_steps_for(role)
    return ended + (math.comb(len(plan.ticks_ms) + steps - 1, steps - 1) if steps else 0)


def capacity_bits(plan: Plan, role: Role) -> float:
    """log2 of the number of things that `role` could observe, rounded up to two places."""
    return _bits(observations(plan, role), plan.release.responses_bytes_for(role))


def arbiter_capacity_bits(plan: Plan) -> float:
    """The arbiter can read the receipt, or see that there is none, and open the transcript."""
    ended = len(plan.ticks_ms) * (_endings_without_scores(plan) + 2)
    # Of failed loads, a receipt shows only the last.
    ended += len(plan.ticks_ms) * max(0, _endings_after_a_failed_load(plan) - 1)
    return _bits(ended, plan.alerts.transcript_bytes)


def exposure_bits(plan: Plan, role: Role) -> float:
    """How much of this party's secret can leave in one run, to all other recipients together."""
    to_the_arbiter = arbiter_capacity_bits(plan) if plan.arbiter else 0
    return round(capacity_bits(plan, role.other) + to_the_arbiter, 2)


def failed_load_bits(plan: Plan) -> float:
    """How much of the owner's secret can leave if the model never loads."""
    histories = sum(len(plan.ticks_ms) ** (1 + each) for each in range(plan.budgets.reloads + 1))
    # The arbiter's transcript then holds no frame, only which of a few things went wrong.
    summaries = _SUMMARIES_OF_A_FAILED_LOAD if plan.alerts.transcript_bytes else 1
    return _bits(histories * _endings_after_a_failed_load(plan) * summaries, 0)


def _bits(things: int, free_bytes: int) -> float:
    return math.ceil((math.log2(things) + 8 * free_bytes) * 100) / 100
