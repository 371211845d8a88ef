"""What an export says about one receipt's result: which attempt of how many, and if it stands."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.ledger.cases.descriptions import case_fields
from orchestrator.ledger.cases.rules import Case, Hold, State
from orchestrator.ledger.entries import Ending, Remark, ending_words, moment
from orchestrator.ledger.history import History
from orchestrator.plan.wording import span
from orchestrator.protocol.attempt import Attempt
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.receipt import Receipt

_CLOCK_SKEW_SECONDS = 300
_UNSPENT = Remark.NEVER_LOADED


@dataclass(frozen=True)
class Standing:
    """How a result stands at the export's clock, since nothing later is known.

    `outcomes` has one for each attempt that counts, and `number` is this one's place among them.
    It is None for one of the `unspent`, in which the model never loaded.
    """

    attempt: Attempt
    outcomes: tuple[Ending, ...]
    cases: tuple[Case, ...]
    holds: tuple[Hold, ...]
    as_of: int
    age: int
    number: int | None
    unspent: int

    @property
    def attempts(self) -> int:
        return len(self.outcomes)

    @property
    def state(self) -> State | None:
        """The gravest state of any case that reaches the result."""
        states = {each.state(self.as_of) for each in self.reaching}
        return next((state for state in State if state in states), None)

    @property
    def reaching(self) -> Sequence[Case | Hold]:
        return (*self.cases, *self.holds)

    def require_stands(self) -> None:
        ids = ", ".join(each.id for each in self.reaching if each.state(self.as_of) is self.state)
        if self.state is State.UPHELD:
            advice = "Do not rely on any score that came with it."
            raise Refused("result_struck", f"the result was struck by case {ids}", advice)
        if self.state is State.SUSPENDED:
            advice = "Ask for a new export once the arbiter, or both parties, have resolved it."
            raise Refused("result_suspended", f"the result is suspended by case {ids}", advice)

    def place_words(self) -> str:
        if self.number is None:
            return f"no attempt spent, beside {self.attempts:,}"
        return f"attempt {self.number:,} of {self.attempts:,}"

    def describe(self) -> str:
        all_endings = endings([*self.outcomes, *[_UNSPENT] * self.unspent])
        return (
            f"{self.place_words()} by this owner on the "
            f"benchmark {self.attempt.terms.benchmark} ({all_endings}), "
            f"in an export signed {span(self.age)} ago, at {moment(self.as_of)}"
        )

    def cases_words(self) -> str:
        if self.state is State.DISPUTED:
            return "the result is DISPUTED, and stands unless that is upheld"
        return "none is open or upheld" if self.reaching else "none reaches this result"

    def fields(self) -> dict[str, Any]:
        return {
            "outcomes": Counter(outcome or "unknown" for outcome in self.outcomes),
            "never_loaded": self.unspent,
            "as_of": self.as_of,
            "age_seconds": self.age,
            "disputed": self.state is State.DISPUTED,
            "cases": [case_fields(case, self.as_of) for case in self.reaching],
        }


def require_agrees(history: History, receipt: Receipt) -> None:
    if history.checkpoint.keeper != receipt.plan.evaluation.party.public_key:
        problem = "the ledger is not that of the receipt's evaluator"
        raise Refused("wrong_ledger", problem, "Ask the evaluator for an export.")
    if counted := receipt.counted:
        history.require_extends(counted.checkpoint, (counted.position, counted.attempt.leaf))


def standing_of(history: History, receipt: Receipt, now: int) -> Standing | None:
    """None if the evaluator never approved, so that no program ran and nothing was counted."""
    require_agrees(history, receipt)
    if (as_of := history.checkpoint.clock) > now + _CLOCK_SKEW_SECONDS:
        problem = "the export is dated in the future, which would hide its age and end disputes"
        raise Refused("export_from_future", problem, "Check your clock, or ask for a new export.")
    if counted := receipt.counted:
        position, attempt = counted.position, counted.attempt
    elif voided := history.attempt_under(receipt.plan.digest):
        position, attempt = voided
    else:
        return None
    series = history.series(attempt.series)
    plan_digest = attempt.terms.plan_digest
    # Where the receipt and the keeper's entry differ on the ending, the receipt is believed.
    outcomes = series.endings | {plan_digest: receipt.outcome if receipt.loaded else _UNSPENT}
    cases = tuple(
        replace(case, outcome=receipt.outcome)
        for case in series.cases
        if case.opened.plan_digest == plan_digest
    )
    holds = tuple(
        hold.reaching(attempt, receipt.outcome, receipt.plan.version)
        for hold in history.holds(attempt.scorer)
        if hold.position > position and all(hold.id != case.id for case in cases)
    )
    spent = [plan for plan in series.attempts if outcomes[plan] is not _UNSPENT]
    number = spent.index(plan_digest) + 1 if plan_digest in spent else None
    ended, unspent = tuple(map(outcomes.get, spent)), len(series.attempts) - len(spent)
    return Standing(attempt, ended, cases, holds, as_of, max(0, now - as_of), number, unspent)


def endings(outcomes: Iterable[Ending]) -> str:
    counts = Counter(outcomes).most_common()
    return ", ".join(f"{n:,} {ending_words(outcome)}" for outcome, n in counts)
