"""Decides whether the keeper may approve an attempt, counts it, and records how it ended."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from orchestrator.ledger import accounts, charges, ladders, tree
from orchestrator.ledger.cases.docket import require_no_case
from orchestrator.ledger.entries import (
    FIRST_IN,
    UNSPENT_IN,
    Ended,
    HostsWord,
    Preempted,
    Sent,
    Spending,
    Totals,
    benchmark_of,
    totals_of,
)
from orchestrator.ledger.store import Ledger
from orchestrator.protocol.attempt import Attempt, Counted, Terms
from orchestrator.protocol.encoding import Format, canonical_json
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.limits import KIB
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Party, Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Receipt
from orchestrator.protocol.release import Value
from orchestrator.protocol.slots import Bundle
from orchestrator.storage.stored import read_document

_JUDGE_FOLDER = "judge/"


@dataclass(frozen=True)
class Proposal:
    """A run that the keeper is asked to approve. Before launch it has no manifest.

    `files` has each path and digest in the keeper's uploads. `samples` identify an owner's weights.
    """

    plan: Plan
    keeper: Party
    manifest: Manifest | None = None
    files: Mapping[Bundle, Mapping[str, str]] = field(default_factory=dict)
    samples: Collection[str] = ()

    @property
    def terms(self) -> Terms:
        return Terms.of(self.plan, self.manifest.commitments if self.manifest else {})

    @property
    def benchmark(self) -> str | None:
        """An owner counts each evaluator over all its benchmarks."""
        return self.plan.benchmark if self.keeper.role is Role.EVALUATOR else None


@dataclass(frozen=True)
class Tally:
    """Where a series stands with this attempt in it."""

    whose: str
    totals: Totals
    limits: Totals
    ladder_behind: bool = False

    @property
    def number(self) -> int:
        return self.totals["attempts"]

    def describe(self) -> str:
        totals = accounts.spent_words(self.totals, self.limits)
        caution = (
            f" Attempt {self.number - 1:,} has no recorded ending. If it ran, `collect` it first, "
            "or the Ladder will not have moved."
        ) * self.ladder_behind
        return f"With this attempt, your ledger has {self.whose} at {totals}.{caution}"


def tally(ledger: Ledger, proposal: Proposal, lifetime_bits: float | None = None) -> Tally:
    """What approving would make of the count, or the refusal that it would meet."""
    ledger.require_keeper(proposal.keeper.public_key)
    ledger.require_writable()
    with ledger.reading():
        candidate = Candidate(ledger, proposal)
        found = candidate.require_allowed()
        candidate.require_within_lifetime(lifetime_bits)
    return found


def count(ledger: Ledger, proposal: Proposal, lifetime_bits: float | None = None) -> Counted:
    """Record an attempt, once for each plan, and prove that it is recorded."""
    # One transaction, so that no other approval can come between the checks and the entry.
    with ledger.writing():
        candidate = Candidate(ledger, proposal)
        candidate.require_allowed()
        if (attempt := candidate.earlier) is None or attempt.terms != proposal.terms:
            candidate.require_within_lifetime(lifetime_bits)
            attempt = candidate.append()
        position = ledger.position_of_latest(Attempt, proposal.plan.digest)
    checkpoint = ledger.checkpoint
    path = tuple(map(bytes.hex, tree.inclusion_proof(ledger.node, position, checkpoint.size)))
    return Counted(attempt=attempt, position=position, path=path, checkpoint=checkpoint)


def totals_in(ledger: Ledger, series: str) -> dict[Spending, int]:
    # The highest number is on a first approval: the latest entry may approve an old attempt again.
    if (last := ledger.latest(Attempt, FIRST_IN + series)) is None:
        return {"attempts": 0, "centibits": 0, "calls": 0}
    position = ledger.position_of_latest(Attempt, FIRST_IN + series)
    refunds = ledger.find(Ended, UNSPENT_IN + series, after=position)
    return totals_of(last, refunds) | {"centibits": charges.spent_in(ledger, series).centibits}


class Candidate:
    """A proposal in the ledger's terms. It holds only within the transaction that made it.

    No pseudonym is made from a party's id or a slot's, which the next plan could change.
    """

    def __init__(self, ledger: Ledger, proposal: Proposal) -> None:
        plan, keeper, benchmark = proposal.plan, proposal.keeper, proposal.benchmark
        other = plan.other_slot(keeper).party
        self.ledger, self.proposal = ledger, proposal
        self.peer = accounts.peer_for(ledger, other.public_key, other.name)
        self.series = ledger.pseudonym("series", keeper.role, self.peer.account, benchmark or "")
        self.scorer = _scorer(ledger, proposal)
        self.samples = {ledger.pseudonym("sample", each) for each in proposal.samples}
        self.contents = {
            bundle: ledger.pseudonym("content", *sorted(digests.values()))
            for bundle, digests in proposal.files.items()
        }
        self.cost = charges.cost_of(plan, keeper)
        self.earlier = ledger.attempt(plan.digest)
        # The series' totals once it has this attempt. A second approval adds nothing.
        self.totals = totals_in(ledger, self.series)
        if self.earlier:
            self.totals |= {"attempts": self.earlier.number, "calls": self.earlier.calls}
        else:
            self.totals["attempts"] += 1
            self.totals["centibits"] += self.cost.centibits
            self.totals["calls"] += plan.budgets.calls

    def require_allowed(self) -> Tally:
        """Checks the benchmark's name, the cases, the Ladder and the budget. Writes nothing."""
        ledger, proposal, series = self.ledger, self.proposal, self.series
        plan, manifest, benchmark = proposal.plan, proposal.manifest, proposal.benchmark
        if benchmark:
            accounts.require_benchmark(ledger, benchmark, self.contents.get(plan.evaluation.asset))
        uses = {proposal.keeper.public_key, self.scorer, *self.contents.values()}
        require_no_case(ledger, proposal.terms, self.peer.key, series, uses)
        whose = self.peer.name + (f" on the benchmark {benchmark}" if benchmark else "")
        budget = accounts.limits_for(ledger, self.peer.account, benchmark)
        if self.earlier:
            if manifest and manifest.instance_key != self.earlier.instance_key:
                problem = f"attempt {self.earlier.number} under this plan was on another enclave"
                advice = "Another attempt needs the plan from `blindeval plan renew`."
                raise Refused("second_instance", problem, advice)
            return Tally(whose, self.totals, budget)
        behind = False
        if benchmark:
            ladders.require_ladders(ledger, series, plan)
            last = ledger.latest(Attempt, FIRST_IN + series)
            is_uncollected = last is not None and not ledger.outcome(last.terms.plan_digest)
            behind = is_uncollected and any(metric.ladder for metric in plan.release.metrics)
        accounts.require_within(self.totals, budget, whose, charges.spent_in(ledger, series).advice)
        return Tally(whose, self.totals, budget, behind)

    def spent_on_secret(self) -> charges.Spent:
        """Over every other party and recipient, without the attempt under this plan."""
        plan, benchmark = self.proposal.plan, self.proposal.benchmark
        if benchmark:
            return charges.spent_on_benchmark(self.ledger, benchmark, plan.digest)
        content = self.contents.get(plan.slot_of(self.proposal.keeper).asset)
        return charges.spent_on_weights(self.ledger, content, self.samples, plan.digest)

    def require_within_lifetime(self, most: float | None) -> None:
        if most is None:
            return
        spent, benchmark = self.spent_on_secret() + self.cost, self.proposal.benchmark
        if (total := spent.centibits / 100) > most:
            secret = f"the benchmark {benchmark}" if benchmark else "these weights"
            raise Refused(
                "over_lifetime_bits",
                f"with this run, {total:,.2f} bits of {secret} could have left to all recipients "
                f"together, and your policy's lifetime limit is {most:,.2f}",
                f"{spent.advice}Raise it with `blindeval policy set --key KEY --lifetime-bits N`.",
            )

    def append(self, scorer: str | None = None) -> Attempt:
        """Called while writing. It checks no limit. `scorer` is that of an entry that was lost."""
        ledger, proposal = self.ledger, self.proposal
        plan, now, sent = proposal.plan, ledger.now(), self.contents
        assert proposal.manifest is not None
        accounts.record_peer(ledger, self.peer)
        if proposal.benchmark:
            accounts.add_benchmark(ledger, proposal.benchmark)
            ladders.start_ladders(ledger, self.series, plan)
        ledger.append(
            Sent(clock=now, plan_digest=plan.digest, benchmark=plan.benchmark, contents=sent)
        )
        spent = charges.charge(ledger, plan, self.cost, self.series, self.samples)
        attempt = Attempt(
            clock=now,
            keeper=proposal.keeper.id,
            series=self.series,
            number=self.totals["attempts"],
            scorer=scorer or self.scorer,
            instance_key=proposal.manifest.instance_key,
            terms=proposal.terms,
            centibits=spent.centibits,
            calls=self.totals["calls"],
        )
        ledger.append(attempt)
        return attempt


def _scorer(ledger: Ledger, proposal: Proposal) -> str:
    """The program, its settings and any judge. An owner knows the program only by commitment."""
    slot = proposal.plan.evaluation
    code = proposal.files.get(slot.code) or proposal.terms.commitments.get(slot.code)
    prompts = proposal.files.get(slot.asset, {})
    judge = {path: each for path, each in prompts.items() if path.startswith(_JUDGE_FOLDER)}
    described = canonical_json([slot.program.code, slot.program.settings, code, judge])
    return ledger.pseudonym("scorer", described.decode())


# Endings. Both are recorded while writing, and recording one again changes nothing.


def record_ending(
    ledger: Ledger,
    plan: Plan,
    outcome: Outcome,
    metrics: Mapping[str, Value | None],
    receipt: Receipt | None = None,
) -> None:
    """With the `receipt`, the entry has the enclave's signature, and may give the attempt back."""
    attempt = ledger.attempt(plan.digest)
    if attempt is None or ledger.outcome(plan.digest):
        return
    series = attempt.series
    ended = Ended(clock=ledger.now(), series=series, plan_digest=plan.digest, outcome=outcome)
    if receipt and receipt.instance_key == attempt.instance_key:
        word = {"loaded": receipt.loaded, "signature": receipt.ending_signature}
        (ended := ended.model_copy(update=word)).verify(attempt)
    if not ended.loaded:
        back = {"centibits": charges.refund(ledger, plan, attempt), "calls": plan.budgets.calls}
        ended = ended.model_copy(update=back)
    ledger.append(ended)
    if outcome is Outcome.COMPLETED and benchmark_of(attempt):
        ladders.record_ladders(ledger, series, plan, metrics)


class _Preemption(BaseModel):
    """As much as a ledger keeps of the file that the host's `stop` writes. Nobody signs it."""

    format: Literal["blindeval-preemption"]
    # Release 0.1.0 kept only its first 20 digits.
    plan_digest: str = Field(pattern=r"^[0-9a-f]{20,64}$")
    instance_id: HostsWord
    cause: HostsWord
    time: HostsWord


def record_preemption(ledger: Ledger, path: Path) -> Attempt:
    advice = "Pass the preemption-*.json that the host's `blindeval stop` wrote."
    record = read_document(path, _Preemption, Format.PREEMPTION, 64 * KIB, "malformed", advice)
    digest = next(ledger.names(Attempt, record.plan_digest), record.plan_digest)
    attempt = ledger.require_attempt(digest, "Nothing was counted, so nothing needs filing.")
    if outcome := ledger.outcome(digest):
        problem = f"attempt {attempt.number:,} has a receipt, which says {outcome}"
        raise Refused("already_ended", problem, "Readers are shown that, so file nothing.")
    if not ledger.latest(Preempted, digest):
        said, now = record.model_dump(include={"instance_id", "cause", "time"}), ledger.now()
        ledger.append(Preempted(clock=now, series=attempt.series, plan_digest=digest, **said))
    return attempt
