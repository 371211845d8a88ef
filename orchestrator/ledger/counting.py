"""Decides whether an attempt may be approved, and writes it down."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.ledger import accounts, budgets, charges, ladders
from orchestrator.ledger.cases import measures
from orchestrator.ledger.entries import FIRST_IN, UNSPENT_IN, Ended, Peer, Sent, Spending
from orchestrator.ledger.store import Store
from orchestrator.protocol.attempt import Attempt, Terms
from orchestrator.protocol.encoding import canonical_json
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Receipt
from orchestrator.protocol.release import Value
from orchestrator.protocol.slots import Bundle

_JUDGE_FOLDER = "judge/"

# For each of the keeper's own uploads, each file's path and digest.
Files = Mapping[Bundle, Mapping[str, str]]


@dataclass(frozen=True)
class Lifetime:
    """The most `bits` of a secret that may ever leave. `samples` identify an owner's weights."""

    bits: float | None = None
    samples: Collection[str] = ()


NO_LIMIT = Lifetime()


@dataclass(frozen=True)
class Tally:
    """Where a series stands with this attempt in it. An owner's series spans all benchmarks."""

    peer: Peer
    benchmark: str | None
    series: str
    totals: Mapping[Spending, int]
    limits: Mapping[Spending, int]
    ladder_behind: bool = False

    @property
    def number(self) -> int:
        return self.totals["attempts"]

    @property
    def whose(self) -> str:
        return self.peer.name + (f" on the benchmark {self.benchmark}" if self.benchmark else "")

    def describe(self) -> str:
        totals = "; ".join(budgets.spent(name, n, self.limits) for name, n in self.totals.items())
        caution = (
            f" Attempt {self.number - 1:,} has no recorded ending. If it ran, `collect` it first, "
            "or the Ladder will not have moved."
        ) * self.ladder_behind
        return f"With this attempt, your ledger has {self.whose} at {totals}.{caution}"


def tally(store: Store, plan: Plan, role: Role, manifest: Manifest | None, files: Files) -> Tally:
    """Raises if anything known so far forbids the attempt. Writes nothing."""
    commitments = manifest.commitments if manifest else {}
    contents = _contents(store, files)
    peer, benchmark, series = _series_of(store, plan, role)
    if benchmark:
        accounts.require_benchmark(store, benchmark, contents.get(Bundle.PROMPTS))
    scorer = _scorer(store, plan, commitments, files)
    measures.require_no_case(store, Terms.of(plan, commitments), role, series, scorer, contents)
    limits = budgets.limits_for(store, peer.account, benchmark)
    if counted := store.latest(Attempt, plan.digest):
        if manifest and manifest.instance_key != counted.instance_key:
            problem = f"attempt {counted.number} under this plan was on another enclave"
            advice = "Another attempt needs the plan from `blindeval plan renew`."
            raise Refused("second_instance", problem, advice)
        bits = charges.spent_in(store, series).centibits
        return Tally(peer, benchmark, series, totals_of(counted) | {"centibits": bits}, limits)
    if role is Role.EVALUATOR:
        ladders.require_ladders(store, series, plan.release)
    last = last_attempt(store, series)
    spent = charges.spent_in(store, series) + charges.cost_of(plan, role)
    totals = _totals_after(store, series, plan)
    totals["centibits"] = spent.centibits
    laddered = role is Role.EVALUATOR and any(metric.ladder for metric in plan.release.metrics)
    behind = laddered and last is not None and not store.latest(Ended, last.terms.plan_digest)
    found = Tally(peer, benchmark, series, totals, limits, behind)
    budgets.require_within(totals, limits, found.whose, spent.advice)
    return found


def spent_on_secret(
    store: Store, plan: Plan, role: Role, files: Files, samples: Collection[str]
) -> charges.Spent:
    """Over every other party and recipient, without the attempt under this plan."""
    if role is Role.EVALUATOR:
        return charges.spent_on_benchmark(store, plan.benchmark, plan.digest)
    content = _contents(store, files).get(Bundle.WEIGHTS)
    return charges.spent_on_weights(store, content, _disguised(store, samples), plan.digest)


def require_within_lifetime(
    store: Store, plan: Plan, role: Role, files: Files, lifetime: Lifetime
) -> None:
    if lifetime.bits is None:
        return
    spent = spent_on_secret(store, plan, role, files, lifetime.samples)
    if (total := (spent + charges.cost_of(plan, role)).centibits / 100) > lifetime.bits:
        secret = "these weights" if role is Role.OWNER else f"the benchmark {plan.benchmark}"
        raise Refused(
            "over_lifetime_bits",
            f"with this run, {total:,.2f} bits of {secret} could have left to all recipients "
            f"together, and your policy's lifetime limit is {lifetime.bits:,.2f}",
            f"{spent.advice}Raise it with `blindeval policy set --key KEY --lifetime-bits N`.",
        )


def record_attempt(
    store: Store, plan: Plan, role: Role, manifest: Manifest, files: Files, lifetime: Lifetime
) -> None:
    """Called while writing, so that no other approval can come between the check and the entry."""
    found, terms = tally(store, plan, role, manifest, files), Terms.of(plan, manifest.commitments)
    if (counted := store.latest(Attempt, plan.digest)) and counted.terms == terms:
        return
    require_within_lifetime(store, plan, role, files, lifetime)
    _append_attempt(store, plan, role, manifest, files, lifetime.samples, found, None)


def record_past_attempt(
    store: Store,
    plan: Plan,
    role: Role,
    manifest: Manifest,
    files: Files,
    samples: Collection[str],
    scorer: str | None,
) -> Attempt:
    """Called while writing, for an attempt that the ledger has lost. No limit applies."""
    peer, benchmark, series = _series_of(store, plan, role)
    found = Tally(peer, benchmark, series, _totals_after(store, series, plan), {})
    return _append_attempt(store, plan, role, manifest, files, samples, found, scorer)


def _series_of(store: Store, plan: Plan, role: Role) -> tuple[Peer, str | None, str]:
    other = plan.party(role.other)
    peer = accounts.peer_for(store, other.public_key, other.name)
    benchmark = plan.benchmark if role is Role.EVALUATOR else None
    return peer, benchmark, store.pseudonym("series", role, peer.account, benchmark or "")


def _totals_after(store: Store, series: str, plan: Plan) -> dict[Spending, int]:
    """The bits are left at 0, since only the charges give them."""
    before = totals_of(last_attempt(store, series), refunds_since_last(store, series))
    calls = before["calls"] + plan.budgets.calls
    return {"attempts": before["attempts"] + 1, "centibits": 0, "calls": calls}


def _append_attempt(
    store: Store,
    plan: Plan,
    role: Role,
    manifest: Manifest,
    files: Files,
    samples: Collection[str],
    found: Tally,
    scorer: str | None,
) -> Attempt:
    is_first = store.latest(Attempt, plan.digest) is None
    accounts.record_peer(store, found.peer)
    if found.benchmark:
        accounts.add_benchmark(store, found.benchmark)
        ladders.start_ladders(store, found.series, plan.release)
    now, contents = store.now(), _contents(store, files)
    store.append(
        Sent(clock=now, plan_digest=plan.digest, benchmark=plan.benchmark, contents=contents)
    )
    spent = charges.charge(store, plan, role, found.series, _disguised(store, samples))
    attempt = Attempt(
        clock=now,
        keeper=role,
        series=found.series,
        number=found.number,
        scorer=scorer or _scorer(store, plan, manifest.commitments, files),
        instance_key=manifest.instance_key,
        terms=Terms.of(plan, manifest.commitments),
        centibits=spent.centibits,
        calls=found.totals["calls"],
    )
    store.append(attempt, [FIRST_IN + found.series] if is_first else [])
    return attempt


def record_ending(
    store: Store,
    plan: Plan,
    outcome: Outcome,
    metrics: Mapping[str, Value | None],
    receipt: Receipt | None = None,
) -> None:
    """With the `receipt`, the entry carries the enclave's word, and may give the attempt back."""
    attempt = store.latest(Attempt, plan.digest)
    if attempt is None or store.latest(Ended, plan.digest):
        return
    series = attempt.series
    ended = Ended(clock=store.now(), series=series, plan_digest=plan.digest, outcome=outcome)
    if receipt and receipt.instance_key == attempt.instance_key:
        word = {"loaded": receipt.loaded, "signature": receipt.ending_signature}
        (ended := ended.model_copy(update=word)).verify(attempt)
    if not ended.loaded:
        back = {"centibits": charges.refund(store, plan, attempt), "calls": plan.budgets.calls}
        ended = ended.model_copy(update=back)
    store.append(ended)
    if outcome is Outcome.COMPLETED and attempt.keeper is Role.EVALUATOR:
        ladders.record_ladders(store, series, plan.release, metrics)


def last_attempt(store: Store, series: str) -> Attempt | None:
    """The highest number. The latest entry may be a second approval of an earlier attempt."""
    return store.latest(Attempt, FIRST_IN + series)


def refunds_since_last(store: Store, series: str) -> list[Ended]:
    """The last attempt's totals allow for any earlier ones."""
    since = max((at for at, _ in store.find(Attempt, FIRST_IN + series, last=1)), default=0)
    return [ended for at, ended in store.find(Ended, UNSPENT_IN + series) if at > since]


def totals_of(attempt: Attempt | None, refunds: Sequence[Ended] = ()) -> dict[Spending, int]:
    if attempt is None:
        return {"attempts": 0, "centibits": 0, "calls": 0}
    return {
        "attempts": attempt.number - len(refunds),
        "centibits": attempt.centibits - sum(each.centibits for each in refunds),
        "calls": attempt.calls - sum(each.calls for each in refunds),
    }


def _contents(store: Store, files: Files) -> dict[Bundle, str]:
    return {
        bundle: store.pseudonym("content", *sorted(digests.values()))
        for bundle, digests in files.items()
    }


def _disguised(store: Store, samples: Collection[str]) -> set[str]:
    return {store.pseudonym("sample", each) for each in samples}


def _scorer(store: Store, plan: Plan, commitments: Mapping[Bundle, str], files: Files) -> str:
    """The program, its settings and any judge. An owner knows the program only by commitment."""
    program = plan.evaluation.program
    code = files.get(Bundle.EVALUATION_PROGRAM) or commitments.get(Bundle.EVALUATION_PROGRAM)
    prompts = files.get(Bundle.PROMPTS, {})
    judge = {path: each for path, each in prompts.items() if path.startswith(_JUDGE_FOLDER)}
    described = canonical_json([program.code, program.settings, code, judge])
    return store.pseudonym("scorer", described.decode())
