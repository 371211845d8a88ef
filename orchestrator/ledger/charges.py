"""How many bits of the keeper's secret each attempt could let out, and their sums.

An attempt from a version 1 ledger has no `Charged` entry. Its running total leaves out the arbiter,
and the ledger does not hold the size of the transcript. So one that names an arbiter is charged the
most that any plan allows, until its own plan is shown.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, partial

from orchestrator.ledger import ladders
from orchestrator.ledger.entries import FIRST_IN, Charged, Sent
from orchestrator.ledger.store import Store
from orchestrator.plan.capacity import exposure_bits, failed_load_bits
from orchestrator.protocol import limits
from orchestrator.protocol.attempt import Attempt
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.slots import Bundle

# The largest transcript, and 32 bits for the run's ending, which no plan comes near.
_MOST_TO_AN_ARBITER = 100 * (8 * limits.TRANSCRIPT_BYTES + 32)


@dataclass(frozen=True)
class Spent:
    """`estimated` counts the attempts among these whose transcript is charged at its largest."""

    centibits: int = 0
    estimated: int = 0

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(self.centibits + other.centibits, self.estimated + other.estimated)

    def __sub__(self, other: "Spent") -> "Spent":
        return Spent(self.centibits - other.centibits, self.estimated - other.estimated)

    @property
    def advice(self) -> str:
        """Empty if the sum is exact."""
        return (
            f"The ledger lacks the transcript's size for {self.estimated:,} earlier attempt(s) "
            "with an arbiter, and charges the largest possible. Give it their plans or receipts "
            "with `blindeval ledger recount`. "
        ) * bool(self.estimated)


def cost_of(plan: Plan, role: Role) -> Spent:
    """What a run really used is not released, so an attempt costs all that its plan allows."""
    return Spent(round(100 * exposure_bits(ladders.from_the_bottom(plan), role)))


def spent_in(store: Store, series: str) -> Spent:
    if charged := store.latest(Charged, f"series {series}"):
        return Spent(charged.series_centibits, charged.series_estimated)
    return sum(_each_in(store, series).values(), Spent())


def spent_on_benchmark(store: Store, benchmark: str, but_for: str) -> Spent:
    """An evaluator's sum over all owners, without the attempt under the plan digest `but_for`."""
    total = Spent()
    for name in store.names(Attempt, FIRST_IN):
        last = store.latest(Attempt, name)
        if last and (last.keeper, last.terms.benchmark) == (Role.EVALUATOR, benchmark):
            total += spent_in(store, last.series)
    own = store.latest(Attempt, but_for)
    return total - _charge_for(store, own) if own else total


def spent_on_weights(
    store: Store, content: str | None, samples: Collection[str], but_for: str
) -> Spent:
    """An owner's sum over all evaluators, for each upload with this content or any such sample."""
    plans = {sent.plan_digest for _, sent in store.find(Sent, f"{Bundle.WEIGHTS} {content}")}
    for sample in samples:
        plans.update(charged.plan_digest for _, charged in store.find(Charged, f"sample {sample}"))
    attempts = (store.latest(Attempt, each) for each in plans - {but_for})
    return _charge_for(store, *filter(None, attempts))


def refund(store: Store, plan: Plan, attempt: Attempt) -> int:
    """Called while writing, if the model never loaded. Returns the centibits given back."""
    kept = round(100 * failed_load_bits(plan)) if attempt.keeper is Role.OWNER else 0
    charged = _charge_for(store, attempt).centibits
    _charge(store, plan, Spent(min(kept, charged)), attempt.series, ())
    return max(0, charged - kept)


def charge(store: Store, plan: Plan, role: Role, series: str, samples: Collection[str]) -> Spent:
    """Called while writing, before the attempt's entry. Returns the series' new total."""
    return _charge(store, plan, cost_of(plan, role), series, samples)


def _charge(store: Store, plan: Plan, cost: Spent, series: str, samples: Collection[str]) -> Spent:
    earlier = store.latest(Attempt, plan.digest)
    total = spent_in(store, series) + cost - (_charge_for(store, earlier) if earlier else Spent())
    store.append(
        Charged(
            clock=store.now(),
            plan_digest=plan.digest,
            series=series,
            centibits=cost.centibits,
            series_centibits=total.centibits,
            series_estimated=total.estimated,
            samples=tuple(sorted(samples)),
        )
    )
    return total


def recount(store: Store, plan: Plan) -> Spent:
    """Called while writing. The attempt holds the plan's digest, so no other plan will do."""
    if (attempt := store.latest(Attempt, plan.digest)) is None:
        problem = f"{store.path} has no attempt under plan {plan.digest[:16]}"
        advice = "`blindeval ledger list --attempts` shows the plan of each."
        raise Refused("unknown_attempt", problem, advice)
    if not store.latest(Charged, plan.digest):
        charge(store, plan, attempt.keeper, attempt.series, ())
    return _charge_for(store, attempt)


def _charge_for(store: Store, *attempts: Attempt) -> Spent:
    total, each_in = Spent(), cache(partial(_each_in, store))
    for attempt in attempts:
        charged = store.latest(Charged, plan := attempt.terms.plan_digest)
        total += Spent(charged.centibits) if charged else each_in(attempt.series)[plan]
    return total


def _each_in(store: Store, series: str) -> dict[str, Spent]:
    """By plan digest, as a version 1 ledger tells it: each step of the running total."""
    found, before = {}, 0
    for _, attempt in store.find(Attempt, FIRST_IN + series):
        arbiter = Spent(_MOST_TO_AN_ARBITER, 1) if attempt.terms.arbiter else Spent()
        found[attempt.terms.plan_digest] = Spent(attempt.centibits - before) + arbiter
        before = attempt.centibits
    return found
