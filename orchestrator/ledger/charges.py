"""How many bits of the keeper's secret each attempt could let out, and their sums.

An attempt from a version 1 ledger has no `Charged` entry. Its running total leaves out the arbiter,
and the ledger does not hold the size of the transcript. So one that names an arbiter is charged the
most that any plan allows, until the keeper shows its own plan to `recount`.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache, partial

from orchestrator.ledger import ladders
from orchestrator.ledger.entries import FIRST_IN, Charged, Sent, benchmark_of, keepers_role
from orchestrator.ledger.store import Ledger
from orchestrator.plan.capacity import exposure_bits, failed_load_bits
from orchestrator.protocol import limits
from orchestrator.protocol.attempt import Attempt
from orchestrator.protocol.parties import Party, Role
from orchestrator.protocol.plan import Plan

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


def cost_of(plan: Plan, keeper: Party) -> Spent:
    """What a run really used is not released, so an attempt costs all that its plan allows."""
    return Spent(round(100 * exposure_bits(ladders.from_the_bottom(plan), keeper)))


def spent_in(ledger: Ledger, series: str) -> Spent:
    if charged := ledger.latest(Charged, f"series {series}"):
        return Spent(charged.series_centibits, charged.series_estimated)
    return sum(_version_1_charges(ledger, series).values(), Spent())


def spent_on_benchmark(ledger: Ledger, benchmark: str, but_for: str) -> Spent:
    """An evaluator's sum over all owners, without the attempt under the plan digest `but_for`."""
    attempts = ledger.latest_of_each(Attempt, FIRST_IN)
    sums = (spent_in(ledger, last.series) for last in attempts if benchmark_of(last) == benchmark)
    return sum(sums, Spent()) - _charged_under(ledger, but_for)


def spent_on_weights(
    ledger: Ledger, content: str | None, samples: Collection[str], but_for: str
) -> Spent:
    """An owner's sum over all evaluators, for each upload with this content or any such sample."""
    plans = {sent.plan_digest for sent in ledger.find(Sent, f"weights {content}")}
    for sample in samples:
        plans.update(charged.plan_digest for charged in ledger.find(Charged, f"sample {sample}"))
    return _charged_under(ledger, *plans - {but_for})


def charge(
    ledger: Ledger, plan: Plan, cost: Spent, series: str, samples: Collection[str] = ()
) -> Spent:
    """Replaces any earlier charge under this plan, and returns the series' new total."""
    total = spent_in(ledger, series) + cost - _charged_under(ledger, plan.digest)
    ledger.append(
        Charged(
            clock=ledger.now(),
            plan_digest=plan.digest,
            series=series,
            centibits=cost.centibits,
            series_centibits=total.centibits,
            series_estimated=total.estimated,
            samples=tuple(sorted(samples)),
        )
    )
    return total


def refund(ledger: Ledger, plan: Plan, attempt: Attempt) -> int:
    """For an attempt whose model never loaded. Returns the centibits given back."""
    kept = round(100 * failed_load_bits(plan)) if keepers_role(attempt) is Role.OWNER else 0
    charged = _charged_under(ledger, plan.digest).centibits
    charge(ledger, plan, Spent(min(kept, charged)), attempt.series)
    return max(0, charged - kept)


def recount(ledger: Ledger, plan: Plan) -> Spent:
    """The attempt holds its plan's digest, so the keeper cannot show a cheaper plan."""
    advice = "`blindeval ledger list --attempts` shows the plan of each."
    attempt = ledger.require_attempt(plan.digest, advice)
    if not ledger.latest(Charged, plan.digest):
        charge(ledger, plan, cost_of(plan, plan.party(attempt.keeper)), attempt.series)
    return _charged_under(ledger, plan.digest)


def _charged_under(ledger: Ledger, *plan_digests: str) -> Spent:
    total, in_version_1 = Spent(), cache(partial(_version_1_charges, ledger))
    for plan_digest in plan_digests:
        if charged := ledger.latest(Charged, plan_digest):
            total += Spent(charged.centibits)
        elif attempt := ledger.attempt(plan_digest):
            total += in_version_1(attempt.series)[plan_digest]
    return total


def _version_1_charges(ledger: Ledger, series: str) -> dict[str, Spent]:
    """By plan digest. Each is the step that its attempt made in the running total."""
    found, before = {}, 0
    for attempt in ledger.find(Attempt, FIRST_IN + series):
        arbiter = Spent(_MOST_TO_AN_ARBITER, 1) if attempt.terms.arbiter else Spent()
        found[attempt.terms.plan_digest] = Spent(attempt.centibits - before) + arbiter
        before = attempt.centibits
    return found
