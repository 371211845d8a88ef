"""Holds each plan's Ladder to the best value that the owner has been told so far."""

from collections.abc import Mapping
from decimal import Decimal

import tomlkit

from orchestrator.ledger.entries import Rung
from orchestrator.ledger.store import Ledger
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.release import Ladder, Value


def require_ladders(ledger: Ledger, series: str, plan: Plan) -> None:
    """Refuses any other `best`, since an owner who chose it could search for its exact score."""
    for metric in plan.release.metrics_for(plan.model.party):
        rung = ledger.latest(Rung, f"{series} {metric.name}")
        if metric.ladder != (due := rung.ladder if rung else _fresh(metric.ladder)):
            assert due is not None
            problem = f"the plan's ladder for {metric.name} is not where the ledger has it"
            raise Refused("ladder_mismatch", problem, f"In a new plan, write: {as_toml(due)}")


def start_ladders(ledger: Ledger, series: str, plan: Plan) -> None:
    """At approval, so that a Ladder binds even if its first run is never collected."""
    for metric in plan.release.metrics:
        if metric.ladder and not ledger.latest(Rung, f"{series} {metric.name}"):
            ledger.append(
                Rung(clock=ledger.now(), series=series, metric=metric.name, ladder=metric.ladder)
            )


def from_the_bottom(plan: Plan) -> Plan:
    """What an attempt is charged for. Exports show the bits, which must not give `best` away."""
    metrics = tuple(
        metric.model_copy(update={"ladder": _fresh(metric.ladder)})
        for metric in plan.release.metrics
    )
    release = plan.release.model_copy(update={"metrics": metrics})
    return plan.model_copy(update={"release": release})


def record_ladders(
    ledger: Ledger, series: str, plan: Plan, metrics: Mapping[str, Value | None]
) -> None:
    """Works out, from the evaluator's view of a completed run, what the gate told the owner."""
    for metric in plan.release.metrics:
        if (ladder := metric.ladder) is None:
            continue
        symbol = metric.shown_to(plan.model.party, metric.symbol_for(metrics[metric.name]))
        # Two runs can be under way at once, and then the other may have climbed higher.
        rung = ledger.latest(Rung, f"{series} {metric.name}")
        told = (metric.value_of(symbol), rung.ladder.best if rung else None)
        values = [Decimal(str(value)) for value in told if value is not None]
        best = (max if ladder.better == "higher" else min)(values, default=None)
        text = None if best is None else format(best, "f")
        moved = Ladder(step=ladder.step, best=text, better=ladder.better)
        # Even if it has not moved: an export shows that there is an entry here.
        ledger.append(Rung(clock=ledger.now(), series=series, metric=metric.name, ladder=moved))


def _fresh(ladder: Ladder | None) -> Ladder | None:
    return ladder and ladder.model_copy(update={"best": None})


def as_toml(ladder: Ladder) -> str:
    table = tomlkit.inline_table()
    table.update(ladder.model_dump(exclude_defaults=True))
    return f"ladder = {table.as_string()}"
