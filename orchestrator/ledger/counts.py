"""A ledger's counts, one for each party and benchmark, as `ledger list` shows them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.ledger import accounts, charges, entries, ladders
from orchestrator.ledger.attempts import totals_in
from orchestrator.ledger.entries import Ending, Rung, Totals, benchmark_of, others_key
from orchestrator.ledger.history import History, history_of
from orchestrator.ledger.store import Ledger
from orchestrator.protocol.attempt import Attempt
from orchestrator.protocol.parties import Role
from orchestrator.protocol.release import Ladder


@dataclass(frozen=True)
class Count:
    """`last` is its highest attempt. An export has no names, budgets or Ladders.

    `attempts` is empty unless each attempt was asked for.
    """

    last: Attempt
    totals: Totals
    attempts: Sequence[tuple[Attempt, Ending]]
    name: str | None = None
    account: str | None = None
    limits: Totals = field(default_factory=dict)
    ladders: Mapping[str, Ladder] = field(default_factory=dict)
    advice: str = ""

    @property
    def role(self) -> Role:
        """The other party's."""
        return Role.OWNER if benchmark_of(self.last) else Role.EVALUATOR

    def lines(self) -> list[str]:
        """A heading, then its details."""
        on = f", on the benchmark {name}" if (name := benchmark_of(self.last)) else ""
        return [
            f"The {self.role} {self.name or others_key(self.last)}{on}",
            accounts.spent_words(self.totals, self.limits),
            *([self.advice.strip()] if self.advice else []),
            *(f"{name}: {ladders.as_toml(ladder)}" for name, ladder in self.ladders.items()),
            *(
                f"{'-' if ending is entries.Remark.NEVER_LOADED else each.number:>4}  "
                f"{entries.moment(each.clock)}  plan {each.terms.plan_digest[:16]}  "
                f"{entries.ending_words(ending).removeprefix('with ')}"
                f"{'  SIMULATED' * each.terms.simulated}"
                for each, ending in self.attempts
            ),
        ]

    def fields(self) -> dict[str, Any]:
        return {
            "role": self.role,
            "name": self.name,
            "key": others_key(self.last),
            "benchmark": benchmark_of(self.last),
            "spent": accounts.in_units(self.totals),
            "budget": accounts.in_units(self.limits),
            "ladders": {name: ladder.model_dump() for name, ladder in self.ladders.items()},
            "attempts": [
                {"number": each.number, "clock": each.clock, "outcome": ending}
                | each.terms.model_dump(include={"plan_digest", "commitments", "simulated"})
                for each, ending in self.attempts
            ],
        }


def counts_in_ledger(ledger: Ledger, each_attempt: bool = False) -> list[Count]:
    """The totals come from the index, so they cost the same at any number of attempts."""
    counts, lasts = [], ledger.latest_of_each(Attempt, entries.FIRST_IN)
    history = history_of(ledger) if each_attempt else None
    for last in lasts:
        if (peer := accounts.known_peer(ledger, others_key(last))) is None:
            raise ledger.damaged("its index has lost an entry")
        totals = totals_in(ledger, last.series)
        advice = charges.spent_in(ledger, last.series).advice
        listed = history.series(last.series).listed if history else ()
        limits = accounts.limits_for(ledger, peer.account, benchmark_of(last))
        rungs = {r.metric: r.ladder for r in ledger.latest_of_each(Rung, f"{last.series} ")}
        counts.append(Count(last, totals, listed, peer.name, peer.account, limits, rungs, advice))
    return sorted(counts, key=lambda count: (count.name, benchmark_of(count.last) or ""))


def counts_in_export(history: History, each_attempt: bool = False) -> list[Count]:
    counts = []
    for series in history.disclosed_series():
        *_, last = series.attempts.values()
        totals = entries.totals_of(last, series.refunds)
        counts.append(Count(last, totals, series.listed if each_attempt else ()))
    return counts
