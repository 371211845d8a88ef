"""How a case that holds a scorer bears on the results of other attempts. No I/O and no clock."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from orchestrator.ledger.cases import State, state_of
from orchestrator.ledger.entries import Filed, Reach
from orchestrator.ledger.events import Resolved, ScorerHeld, SignedEvent
from orchestrator.protocol.attempt import Terms
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.roles import Outcome


@dataclass(frozen=True)
class Hold:
    """A hold on a scorer, as those outside its case see it. It reaches every earlier attempt.

    `ends_at` is the end of a released result's own dispute period. `signers` signed the ruling.
    """

    id: str
    position: int
    held_at: int
    reach: Reach
    ruling: Resolved | None = None
    signers: frozenset[str] = frozenset()
    ends_at: int | None = None
    on_keepers_word: bool = False

    @property
    def lapses_at(self) -> int | None:
        ends = (self.reach.lapses_at, self.ends_at)
        return min((each for each in ends if each is not None), default=None)

    def state(self, at: int) -> State:
        if self.ruling is None and self.ends_at is not None and at >= self.ends_at:
            return State.LAPSED
        return state_of(self.ruling, self.reach.lapses_at, at)

    def reaching(self, terms: Terms, outcome: Outcome) -> Self:
        """As it bears on one result, whose plan may have another period, owner and arbiter."""
        released = outcome is Outcome.COMPLETED
        named = terms.arbiter in self.signers or self.signers >= set(terms.keys.values())
        return replace(
            self,
            ends_at=self.held_at + terms.dispute_seconds if released else None,
            on_keepers_word=self.ruling is not None and not named,
        )

    def after(self, signed: SignedEvent, keeper: str) -> Self:
        """The case's owner stays hidden, so its half of a joint ruling is the keeper's word."""
        ruling, signers = signed.event, signed.signers
        by_arbiter = self.reach.arbiter in signers - {keeper}
        jointly = {keeper} < signers and self.reach.arbiter not in self.signers
        if not (
            isinstance(ruling, Resolved) and ruling.case == self.id and (by_arbiter or jointly)
        ):
            raise _unsigned_hold()
        if self.ruling and ruling.round <= self.ruling.round:
            raise Refused("wrong_round", "the rulings on a scorer are out of order")
        return replace(self, ruling=ruling, signers=signers)


def holds_in(entries: Iterable[tuple[int, Filed]], keeper: str) -> list[Hold]:
    """The holds among one scorer's entries."""
    holds: dict[str, Hold] = {}
    for position, filed in entries:
        signed, event, reach = filed.signed, filed.signed.event, filed.reach
        if reach and isinstance(event, ScorerHeld) and signed.signers & {keeper, reach.arbiter}:
            hold = Hold(event.case, position, filed.clock, reach)
            holds.setdefault(hold.id, hold.after(reach.ruling, keeper) if reach.ruling else hold)
        elif event.case in holds:
            holds[event.case] = holds[event.case].after(signed, keeper)
        else:
            raise _unsigned_hold()
    return list(holds.values())


def _unsigned_hold() -> Refused:
    return Refused("not_entitled", "an event about a scorer lacks the signature that it needs")
