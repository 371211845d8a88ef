"""Who may sign what in a case, and how a result stands at a given time. No I/O and no clock."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from orchestrator.ledger.cases.events import (
    Contained,
    Filed,
    Measure,
    Noted,
    Opened,
    Quarantined,
    Reach,
    Rescored,
    Resolved,
    ScorerHeld,
    SignedEvent,
)
from orchestrator.ledger.entries import keepers_role
from orchestrator.protocol.alerts import SignedAlert
from orchestrator.protocol.attempt import Attempt, Terms
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import ARBITER, PartyId, Role
from orchestrator.protocol.signatures import parse_public_key
from orchestrator.protocol.slots import Bundle

_FACTS = {"receipt", "evidence", "containment_ms"}


def recipients_of(terms: Terms) -> dict[PartyId, str]:
    """The key of each party and of the arbiter: all who may sign in a case."""
    return {**terms.keys, **({ARBITER: terms.arbiter} if terms.arbiter else {})}


class State(StrEnum):
    """From the gravest for a result to the mildest."""

    UPHELD = "upheld"
    SUSPENDED = "suspended"
    DISPUTED = "disputed"
    LAPSED = "lapsed"
    REVOKED = "revoked"


def _state(ruling: Resolved | None, lapses_at: int | None, at: int) -> State:
    if ruling:
        return State(ruling.verdict)
    if lapses_at is None:
        return State.SUSPENDED
    return State.DISPUTED if at < lapses_at else State.LAPSED


@dataclass(frozen=True)
class Case:
    """`outcome` is how the attempt ended, if that is known. `events` starts with the opening.

    The later fields hold the last that any event said of each.
    """

    attempt: Attempt
    outcome: Outcome | None
    events: tuple[Filed, ...] = ()
    receipt: str | None = None
    evidence: str | None = None
    containment_ms: int | None = None
    ruling: Resolved | None = None
    signed_ruling: SignedEvent | None = None

    @classmethod
    def replay(cls, attempt: Attempt, outcome: Outcome | None, events: Iterable[Filed]) -> Self:
        # The outcome comes last: a ruling filed before it was recorded must not now be too late.
        case = cls(attempt, None)
        for filed in events:
            case = case.after(filed)
        return replace(case, outcome=outcome)

    @property
    def opened(self) -> Opened:
        event = self.events[0].event
        assert isinstance(event, Opened)
        return event

    @property
    def id(self) -> str:
        return self.opened.case

    @property
    def opened_at(self) -> int:
        """The ledger's clock, since the raiser could date an alert so that it never lapses."""
        return self.events[0].clock

    @property
    def raised_by(self) -> list[PartyId]:
        return self.who_signed(self.events[0].signed)

    @property
    def measures(self) -> list[Measure]:
        return [e for each in self.events if isinstance(e := each.event, Measure)]

    @property
    def held_scorers(self) -> tuple[str, ...]:
        """Empty in an owner's ledger, since readers know only the evaluator's pseudonyms."""
        is_held = any(isinstance(each, ScorerHeld) for each in self.measures)
        is_evaluators = keepers_role(self.attempt) is Role.EVALUATOR
        return (self.attempt.scorer,) if is_held and is_evaluators else ()

    @property
    def next_round(self) -> int:
        return self.ruling.round + 1 if self.ruling else 1

    @property
    def lapses_at(self) -> int | None:
        """Only a case about released scores lapses: its raiser may have seen that it lost."""
        if self.outcome is not Outcome.COMPLETED:
            return None
        return self.opened_at + self.attempt.terms.dispute_seconds

    @property
    def reach(self) -> Reach:
        return Reach(
            scorer=self.attempt.scorer,
            arbiter=self.attempt.terms.arbiter,
            lapses_at=self.lapses_at,
            ruling=self.signed_ruling,
        )

    def state(self, at: int) -> State:
        return _state(self.ruling, self.lapses_at, at)

    def measures_bind(self, at: int) -> bool:
        lifted = self.ruling is not None and self.ruling.lift
        return not lifted and self.state(at) not in (State.LAPSED, State.REVOKED)

    def title(self, source: str) -> str:
        """What people are shown for a signer or for the source of an alert: a party's role."""
        return str(self.attempt.terms.roles.get(PartyId(source), source)).replace("_", " ")

    def upload(self, name: Bundle) -> Bundle:
        for bundle in self.attempt.terms.commitments:
            if name in (bundle, bundle.content):
                return bundle
        problem = f"the {name.words} is a stock one, so it has no commitment"
        raise Refused("unknown_artefact", problem, "Hold the scorer, or name an upload.")

    def who_signed(self, signed: SignedEvent) -> list[PartyId]:
        """Which of the parties and the arbiter signed. Anyone else is refused."""
        known = {key: who for who, key in recipients_of(self.attempt.terms).items()}
        signers = signed.signers
        if not signers <= known.keys():
            problem = "an event is signed with a key that the attempt's plan does not name"
            raise Refused("not_entitled", problem, "Sign as a party or as the plan's arbiter.")
        return sorted(known[key] for key in signers)

    def after(self, filed: Filed) -> Self:
        """The case with one more event, if its signers may say it now."""
        event, who = filed.event, set(self.who_signed(filed.signed))
        if isinstance(event, Opened) == bool(self.events):
            raise Refused("unknown_case", "a case must be opened once, before its other events")
        keeper_or_arbiter = (self.attempt.keeper, ARBITER)
        match event:
            case Opened() if event.signed_alert:
                self._require_one_of(keeper_or_arbiter, who, "record the alert in a receipt")
                self._require_signed_alert(event, event.signed_alert)
            case Opened(source=source) if source in (*self.attempt.terms.keys, *Role, ARBITER):
                self._require_one_of([source], who, f"raise an alert as the {self.title(source)}")
            case Opened():
                self._require_one_of(keeper_or_arbiter, who, "record the enclave's own alert")
            case Contained(receipt=None, evidence=None):
                entitled = {*keeper_or_arbiter, self.opened.source}
                self._require_one_of(entitled, who, "time a containment")
            case Contained():
                self._require_one_of(keeper_or_arbiter, who, "record a containment")
            case Rescored():
                self._require_one_of([ARBITER], who, "re-score the evidence")
            case Resolved():
                self._require_may_rule(event, who, filed.clock)
            case Noted():
                pass
            case _:
                self._require_one_of(keeper_or_arbiter, who, "quarantine, suspend or hold")
                if not self.measures_bind(filed.clock):
                    raise Refused("case_closed", f"case {self.id} is closed", "Open a new case.")
                if isinstance(event, Quarantined):
                    self.upload(event.bundle)
        case = replace(self, events=(*self.events, filed))
        if isinstance(event, Opened | Contained):
            return replace(case, **event.model_dump(include=_FACTS, exclude_none=True))
        if isinstance(event, Resolved):
            return replace(case, ruling=event, signed_ruling=filed.signed)
        return case

    def _require_one_of(self, entitled: Collection[str], who: set[PartyId], action: str) -> None:
        if who.isdisjoint(entitled):
            problem = f"only the {' or the '.join(sorted(map(self.title, entitled)))} can {action}"
            raise Refused("not_entitled", problem, "Sign it with that key.")

    def _require_signed_alert(self, opened: Opened, alert: SignedAlert) -> None:
        key = recipients_of(self.attempt.terms).get(alert.source)
        stated = (opened.plan_digest, opened.source, opened.reason)
        if key is None or stated != (alert.plan_digest, alert.source, alert.reason):
            raise Refused("not_entitled", "the signed alert is not the one that opens this case")
        alert.require_signed_by(parse_public_key(key))

    def _require_may_rule(self, ruling: Resolved, who: set[PartyId], at: int) -> None:
        if ARBITER not in who and who != set(self.attempt.terms.keys):
            problem = "only the arbiter, or both parties together, can uphold or revoke"
            raise Refused("not_entitled", problem, "Add the missing signature.")
        state = self.state(at)
        if state is State.REVOKED or (state is State.LAPSED and ruling.verdict == "upheld"):
            raise Refused("case_closed", f"case {self.id} is {state}", "Open a new case.")
        if self.signed_ruling and ARBITER in self.who_signed(self.signed_ruling):
            self._require_one_of([ARBITER], who, "change the arbiter's ruling")
        if ruling.round != (due := self.next_round):
            problem = f"this ruling is for round {ruling.round}, and round {due} is due"
            raise Refused("wrong_round", problem, "Look at the case again, and sign a new one.")


@dataclass(frozen=True)
class Ruling:
    event: Resolved
    signers: frozenset[str]


@dataclass(frozen=True)
class Hold:
    """A hold on a scorer, as those outside its case see it. It reaches every earlier attempt.

    They cannot see its case, so they cannot check `reach`. `reaching` therefore keeps only the
    `rulings` whose signers a result's own plan names, and moves the rest to `ignored`.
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
        state = _state(self.ruling, self.lapses_at, at)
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
        # A released result is suspended only if its own arbiter could revoke the hold.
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
        if ruling.kind != "resolved" or ruling.case != self.id or not (by_arbiter or jointly):
            raise _unsigned_hold()
        if self.ruling and ruling.round <= self.ruling.round:
            raise Refused("wrong_round", "the rulings on a scorer are out of order")
        return replace(self, rulings=(*self.rulings, Ruling(ruling, signers)))


def holds_in(entries: Iterable[tuple[int, Filed]], keeper: str) -> list[Hold]:
    """The holds among one scorer's entries, each of which comes with its position."""
    holds: dict[str, Hold] = {}
    for position, filed in entries:
        signed, event, reach = filed.signed, filed.event, filed.reach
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
