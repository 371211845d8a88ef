"""Who may say what in a case, and how a result stands at a given time. No I/O and no clock."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

from orchestrator.ledger.cases.events import (
    Contained,
    Measure,
    Noted,
    Opened,
    Quarantined,
    Rescored,
    Resolved,
    ScorerHeld,
    SignedEvent,
)
from orchestrator.ledger.entries import Filed, Reach
from orchestrator.protocol.alerts import SignedAlert
from orchestrator.protocol.attempt import Attempt
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.outcomes import Outcome, Source
from orchestrator.protocol.parties import Role
from orchestrator.protocol.signing import parse_public_key

ARBITER = Source.ARBITER.value


class State(StrEnum):
    """From the gravest for a result to the mildest."""

    UPHELD = "upheld"
    SUSPENDED = "suspended"
    DISPUTED = "disputed"
    LAPSED = "lapsed"
    REVOKED = "revoked"


def state_of(ruling: Resolved | None, lapses_at: int | None, at: int) -> State:
    if ruling:
        return State(ruling.verdict)
    if lapses_at is None:
        return State.SUSPENDED
    return State.DISPUTED if at < lapses_at else State.LAPSED


@dataclass(frozen=True)
class Case:
    """`outcome` is how the attempt ended, if that is known. `events` starts with the opening."""

    attempt: Attempt
    outcome: Outcome | None
    events: tuple[Filed, ...]

    @classmethod
    def replay(cls, attempt: Attempt, outcome: Outcome | None, events: Iterable[Filed]) -> Self:
        # The ending may have been recorded after an event, which it must not then make too late.
        case = cls(attempt, None, ())
        for filed in events:
            case = case.after(filed)
        return replace(case, outcome=outcome)

    @property
    def opened(self) -> Opened:
        event = self.events[0].signed.event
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
    def raised_by(self) -> list[str]:
        return self.who_signed(self.events[0].signed)

    @property
    def receipt(self) -> str | None:
        return self._latest("receipt") or self.opened.receipt

    @property
    def evidence(self) -> str | None:
        return self._latest("evidence") or self.opened.evidence

    @property
    def containment_ms(self) -> int | None:
        found: int | None = self._latest("containment_ms")
        return found

    @property
    def measures(self) -> list[Measure]:
        return [e for each in self.events if isinstance(e := each.signed.event, Measure)]

    @property
    def held_scorers(self) -> tuple[str, ...]:
        """As readers know them. An owner's ledger has pseudonyms of its own, which nobody sees."""
        is_held = any(isinstance(each, ScorerHeld) for each in self.measures)
        return (self.attempt.scorer,) if is_held and self.attempt.keeper is Role.EVALUATOR else ()

    @property
    def ruling(self) -> Resolved | None:
        filed = self._last_ruling
        return filed.signed.event if filed and isinstance(filed.signed.event, Resolved) else None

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
            ruling=self._last_ruling.signed if self._last_ruling else None,
        )

    def state(self, at: int) -> State:
        return state_of(self.ruling, self.lapses_at, at)

    def measures_bind(self, at: int) -> bool:
        lifted = self.ruling is not None and self.ruling.lift
        return not lifted and self.state(at) not in (State.LAPSED, State.REVOKED)

    def who_signed(self, signed: SignedEvent) -> list[str]:
        """Which of the owner, the evaluator and the arbiter signed. Anyone else is refused."""
        terms = self.attempt.terms
        known = {terms.arbiter: ARBITER} | {key: role.value for role, key in terms.keys.items()}
        signers = signed.signers
        if not signers <= known.keys():
            problem = "an event is signed with a key that the attempt's plan does not name"
            raise Refused("not_entitled", problem, "Sign as a party or as the plan's arbiter.")
        return sorted(known[key] for key in signers)

    def after(self, filed: Filed) -> Self:
        """The case with one more event, if its signers may say it now."""
        event, who = filed.signed.event, set(self.who_signed(filed.signed))
        if isinstance(event, Opened) == bool(self.events):
            raise Refused("unknown_case", "a case must be opened once, before its other events")
        keeper_or_arbiter = {self.attempt.keeper.value, ARBITER}
        match event:
            case Opened() if event.signed_alert:
                _require_one_of(keeper_or_arbiter, who, "record the alert in a receipt")
                self._require_signed_alert(event, event.signed_alert)
            case Opened() if event.source in (*Role, ARBITER):
                _require_one_of({event.source}, who, f"raise an alert as the {event.source}")
            case Opened():
                _require_one_of(keeper_or_arbiter, who, "record the enclave's own alert")
            case Contained(receipt=None, evidence=None):
                _require_one_of({*keeper_or_arbiter, self.opened.source}, who, "time a containment")
            case Contained():
                _require_one_of(keeper_or_arbiter, who, "record a containment")
            case Rescored():
                _require_one_of({ARBITER}, who, "re-score the evidence")
            case Resolved():
                self._require_may_rule(event, who, filed.clock)
            case Noted():
                pass
            case _:
                _require_one_of(keeper_or_arbiter, who, "quarantine, suspend or hold")
                self._require_may_impose(event, filed.clock)
        return replace(self, events=(*self.events, filed))

    def _require_signed_alert(self, opened: Opened, alert: SignedAlert) -> None:
        terms = self.attempt.terms
        key = terms.arbiter if alert.source == ARBITER else terms.keys[Role(alert.source)]
        stated = (opened.plan_digest, opened.source, opened.reason)
        if key is None or stated != (alert.plan_digest, alert.source, alert.reason):
            raise Refused("not_entitled", "the signed alert is not the one that opens this case")
        alert.require_signed_by(parse_public_key(key))

    def _require_may_impose(self, measure: Measure, at: int) -> None:
        if not self.measures_bind(at):
            raise Refused("case_closed", f"case {self.id} is closed", "Open a new case.")
        commitments = self.attempt.terms.commitments
        if isinstance(measure, Quarantined) and measure.bundle not in commitments:
            problem = f"the {measure.bundle.words} is a stock one, so it has no commitment"
            raise Refused("unknown_artefact", problem, "Hold the scorer, or name an upload.")

    def _require_may_rule(self, ruling: Resolved, who: set[str], at: int) -> None:
        if ARBITER not in who and who != set(Role):
            problem = "only the arbiter, or both parties together, can uphold or revoke"
            raise Refused("not_entitled", problem, "Add the missing signature.")
        state = self.state(at)
        if state is State.REVOKED or (state is State.LAPSED and ruling.verdict == "upheld"):
            raise Refused("case_closed", f"case {self.id} is {state}", "Open a new case.")
        earlier = self._last_ruling
        if earlier and ARBITER in self.who_signed(earlier.signed):
            _require_one_of({ARBITER}, who, "change the arbiter's ruling")
        if ruling.round != (due := self.ruling.round + 1 if self.ruling else 1):
            problem = f"this ruling is for round {ruling.round}, and round {due} is due"
            raise Refused("wrong_round", problem, "Look at the case again, and sign a new one.")

    @property
    def _last_ruling(self) -> Filed | None:
        rulings = [each for each in self.events if isinstance(each.signed.event, Resolved)]
        return rulings[-1] if rulings else None

    def _latest(self, fact: str) -> Any:
        events = (each.signed.event for each in reversed(self.events))
        values = (getattr(event, fact) for event in events if isinstance(event, Contained))
        return next((value for value in values if value is not None), None)


def _require_one_of(entitled: set[str], who: set[str], action: str) -> None:
    if entitled.isdisjoint(who):
        problem = f"only the {' or the '.join(sorted(entitled))} can {action}"
        raise Refused("not_entitled", problem, "Sign it with that key.")
