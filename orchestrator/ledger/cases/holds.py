"""How a case that holds a scorer bears on the results of other attempts. No I/O and no clock."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from orchestrator.ledger.cases.events import Resolved, ScorerHeld, SignedEvent
from orchestrator.ledger.cases.rules import State, state_of
from orchestrator.ledger.entries import Filed, Reach
from orchestrator.protocol.attempt import Attempt
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.outcomes import Outcome


@dataclass(frozen=True)
class Ruling:
    event: Resolved
    signers: frozenset[str]


@dataclass(frozen=True)
class Hold:
    """A hold on a scorer, as those outside its case see it. It reaches every earlier attempt.

    Its case is withheld from them, so `reach` is only the keeper's word. `reaching` therefore keeps
    just the `rulings` that a result's own plan entitles, and moves the rest to `ignored`.
    """

    id: str
    position: int
    held_at: int
    reach: Reach
    placed_by: frozenset[str]
    lapses_at: int | None
    rulings: tuple[Ruling, ...] = ()
    ignored: tuple[Ruling, ...] = ()
    suspends: bool = True

    @property
    def ruling(self) -> Resolved | None:
        return self.rulings[-1].event if self.rulings else None

    @property
    def signers(self) -> frozenset[str]:
        return self.rulings[-1].signers if self.rulings else frozenset()

    def state(self, at: int) -> State:
        state = state_of(self.ruling, self.lapses_at, at)
        return State.SUSPENDED if state is State.DISPUTED and self.suspends else state

    def reaching(self, attempt: Attempt, outcome: Outcome, plan_version: int) -> Self:
        """As it bears on one result, whose plan may have another period, owner and arbiter."""
        terms, released = attempt.terms, outcome is Outcome.COMPLETED
        counted: list[Ruling] = []
        for each in self.rulings:
            overruled = any(terms.arbiter in earlier.signers for earlier in counted)
            jointly = each.signers >= set(terms.keys.values()) and not overruled
            entitled = jointly or terms.arbiter in each.signers
            if entitled and self._is_about_the_scorer(each.event, attempt, plan_version):
                counted.append(each)
        # A released result is taken out of use only where its own arbiter can put it back.
        is_its_arbiters = terms.arbiter is not None and terms.arbiter == self.reach.arbiter
        return replace(
            self,
            rulings=tuple(counted),
            ignored=tuple(each for each in self.rulings if each not in counted),
            lapses_at=self.held_at + terms.dispute_seconds if released else self.lapses_at,
            suspends=self.reach.lapses_at is None and (is_its_arbiters or not released),
        )

    def _is_about_the_scorer(self, ruling: Resolved, attempt: Attempt, plan_version: int) -> bool:
        """Otherwise the keeper could add a hold to any upheld case, and strike what it liked."""
        if ruling.verdict == "revoked":
            return True
        if ruling.scorers is not None:
            return attempt.scorer in ruling.scorers
        came_first = self.reach.ruling is not None and self.reach.ruling.event == ruling
        return plan_version == 1 and (not came_first or attempt.terms.arbiter in self.placed_by)

    def after(self, signed: SignedEvent, keeper: str) -> Self:
        """Refuses what no honest keeper would have filed."""
        ruling, signers = signed.event, signed.signers
        by_arbiter = self.reach.arbiter in signers - {keeper}
        jointly = {keeper} < signers and self.reach.arbiter not in self.signers
        if not (
            isinstance(ruling, Resolved) and ruling.case == self.id and (by_arbiter or jointly)
        ):
            raise _unsigned_hold()
        if self.ruling and ruling.round <= self.ruling.round:
            raise Refused("wrong_round", "the rulings on a scorer are out of order")
        return replace(self, rulings=(*self.rulings, Ruling(ruling, signers)))


def holds_in(entries: Iterable[tuple[int, Filed]], keeper: str) -> list[Hold]:
    """The holds among one scorer's entries."""
    holds: dict[str, Hold] = {}
    for position, filed in entries:
        signed, event, reach = filed.signed, filed.signed.event, filed.reach
        if reach and isinstance(event, ScorerHeld) and signed.signers & {keeper, reach.arbiter}:
            hold = Hold(event.case, position, filed.clock, reach, signed.signers, reach.lapses_at)
            holds.setdefault(hold.id, hold.after(reach.ruling, keeper) if reach.ruling else hold)
        elif event.case in holds:
            holds[event.case] = holds[event.case].after(signed, keeper)
        else:
            raise _unsigned_hold()
    return list(holds.values())


def _unsigned_hold() -> Refused:
    return Refused("not_entitled", "an event about a scorer lacks the signature that it needs")
