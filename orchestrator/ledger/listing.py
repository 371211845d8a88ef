"""A ledger's counts, one for each party and benchmark, from the ledger itself or from an export."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.ledger import accounts, budgets, charges, counting, ladders, wording
from orchestrator.ledger.endings import Ending, Remark, ending_of, ending_words
from orchestrator.ledger.entries import FIRST_IN, Ended, Preempted, Rung, Spending
from orchestrator.ledger.history import History
from orchestrator.ledger.store import Store
from orchestrator.protocol.attempt import Attempt
from orchestrator.protocol.parties import Role
from orchestrator.protocol.release import Ladder


@dataclass(frozen=True)
class Count:
    """An export has no names, budgets or ladders, so it leaves those empty."""

    last: Attempt
    name: str | None = None
    account: str | None = None
    limits: Mapping[Spending, int] = field(default_factory=dict)
    ladders: Mapping[str, Ladder] = field(default_factory=dict)
    attempts: tuple[tuple[Attempt, Ending], ...] = ()
    spent: charges.Spent | None = None
    refunds: Sequence[Ended] = ()

    @property
    def totals(self) -> dict[Spending, int]:
        signed = counting.totals_of(self.last, self.refunds)
        return signed | {"centibits": self.spent.centibits} if self.spent else signed

    @property
    def key(self) -> str:
        return _others_key(self.last)

    @property
    def benchmark(self) -> str | None:
        return _benchmark(self.last)

    def lines(self) -> list[str]:
        """A heading, then its details."""
        on = f", on the benchmark {self.benchmark}" if self.benchmark else ""
        return [
            f"The {self.last.keeper.other} {self.name or self.key}{on}",
            "; ".join(budgets.spent(total, n, self.limits) for total, n in self.totals.items()),
            *([self.spent.advice.strip()] if self.spent and self.spent.estimated else []),
            *(f"{name}: {ladders.as_toml(ladder)}" for name, ladder in self.ladders.items()),
            *(
                f"{'-' if outcome is Remark.NEVER_LOADED else each.number:>4}  "
                f"{wording.moment(each.clock)}  plan "
                f"{each.terms.plan_digest[:16]}  "
                f"{ending_words(outcome).removeprefix('with ')}"
                f"{'  SIMULATED' * each.terms.simulated}"
                for each, outcome in self.attempts
            ),
        ]

    def fields(self) -> dict[str, Any]:
        return {
            "role": self.last.keeper.other,
            "name": self.name,
            "key": self.key,
            "benchmark": self.benchmark,
            "spent": budgets.in_units(self.totals),
            "budget": budgets.in_units(self.limits),
            "ladders": {name: ladder.model_dump() for name, ladder in self.ladders.items()},
            "attempts": [
                {"number": each.number, "clock": each.clock, "outcome": outcome}
                | each.terms.model_dump(include={"plan_digest", "commitments", "simulated"})
                for each, outcome in self.attempts
            ],
        }


def counts_in_store(store: Store, *, each_attempt: bool = False) -> list[Count]:
    counts = []
    for name in store.names(Attempt, FIRST_IN):
        series = name.removeprefix(FIRST_IN)
        last = counting.last_attempt(store, series)
        peer = accounts.known_peer(store, _others_key(last)) if last else None
        if last is None or peer is None:
            raise store.damaged("its index has lost an entry")
        rungs = (store.latest(Rung, each) for each in store.names(Rung, f"{series} "))
        counts.append(
            Count(
                last,
                peer.name,
                peer.account,
                budgets.limits_for(store, peer.account, _benchmark(last)),
                {rung.metric: rung.ladder for rung in rungs if rung},
                _attempts(store, series) if each_attempt else (),
                charges.spent_in(store, series),
                counting.refunds_since_last(store, series),
            )
        )
    return sorted(counts, key=lambda count: (count.name, count.benchmark or ""))


def counts_in_export(history: History, *, each_attempt: bool = False) -> list[Count]:
    counts = []
    for series in history.disclosed_series():
        rows = tuple((each, series.endings[plan]) for plan, each in series.attempts.items())
        shown = rows if each_attempt else ()
        counts.append(Count(rows[-1][0], attempts=shown, refunds=series.refunds))
    return counts


def _attempts(store: Store, series: str) -> tuple[tuple[Attempt, Ending], ...]:
    latest = {each.terms.plan_digest: each for _, each in store.find(Attempt, f"series {series}")}
    return tuple(
        (each, ending_of(store.latest(Ended, plan), store.latest(Preempted, plan)))
        for plan, each in latest.items()
    )


def _others_key(attempt: Attempt) -> str:
    return attempt.terms.keys[attempt.keeper.other]


def _benchmark(attempt: Attempt) -> str | None:
    return attempt.terms.benchmark if attempt.keeper is Role.EVALUATOR else None
