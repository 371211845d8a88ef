"""What the keeper decides: who is who, which benchmarks there are, and each one's budget.

A count starts again only when the keeper says so. Whatever appends is called while writing.
"""

from collections.abc import Mapping
from typing import get_args

from orchestrator.ledger.entries import Benchmark, Budget, Peer, Sent, Spending, Totals, plain_name
from orchestrator.ledger.store import Ledger
from orchestrator.protocol.errors import BadInput, Refused


def known_peer(ledger: Ledger, key: str) -> Peer | None:
    return ledger.latest(Peer, f"key {key}")


def peer_for(ledger: Ledger, key: str, name: str) -> Peer:
    """A party is its key, whatever it is called. A known name with a new key needs a decision."""
    if known := known_peer(ledger, key):
        if known.name == name:
            return known
        return Peer(clock=ledger.now(), key=key, name=name, account=known.account)
    if namesake := ledger.latest(Peer, f"name {plain_name(name)}"):
        raise Refused(
            "key_changed",
            f"the ledger knows {namesake.name} by another key ({namesake.key}), "
            "and a new key would start its count again",
            "Run `blindeval ledger add-party NEW.pub` with --same-as OLD.pub, or with --distinct.",
        )
    return Peer(clock=ledger.now(), key=key, name=name, account=key)


def record_peer(ledger: Ledger, peer: Peer) -> None:
    if known_peer(ledger, peer.key) != peer:
        ledger.append(peer)


def add_peer(ledger: Ledger, key: str, name: str, same_as: str | None = None) -> Peer:
    earlier = known_peer(ledger, same_as) if same_as else None
    if same_as and earlier is None:
        raise Refused("unknown_party", "the ledger has never seen the earlier key", "Check it.")
    account = earlier.account if earlier else key
    if (known := known_peer(ledger, key)) is None:
        ledger.append(known := Peer(clock=ledger.now(), key=key, name=name, account=account))
    if known.account != account:
        problem = f"the ledger already counts this key, as {known.name}"
        raise Refused("party_known", problem, "Counts cannot be merged or split afterwards.")
    return known


def require_benchmark(ledger: Ledger, name: str, prompts: str | None) -> None:
    """The first name is taken as it comes. Any other is a fresh count, so it must be asked for."""
    sent = ledger.latest(Sent, f"prompts {prompts}")
    if sent and sent.benchmark != name:
        problem = f"these very prompts are counted as the benchmark {sent.benchmark}, not {name}"
        advice = f'Set benchmark = "{sent.benchmark}" in a new plan.'
        raise Refused("benchmark_renamed", problem, advice)
    if ledger.latest(Benchmark) and not ledger.latest(Benchmark, name):
        known = ", ".join(each.name for each in ledger.find(Benchmark, last=10))
        raise Refused(
            "unknown_benchmark",
            f"the plan's benchmark is {name}, and the ledger knows {known}",
            f"Correct the plan. If it really is new: `blindeval ledger add-benchmark {name}`.",
        )


def add_benchmark(ledger: Ledger, name: str) -> None:
    if not ledger.latest(Benchmark, name):
        ledger.append(Benchmark(clock=ledger.now(), name=name))


def set_budget(
    ledger: Ledger,
    limits: Mapping[Spending, int | None],
    party: tuple[str, str] | None = None,
    benchmark: str | None = None,
) -> None:
    """`party` is a public key and a name. Without it, or a benchmark, it holds for each."""
    if benchmark is not None and not ledger.latest(Benchmark, benchmark):
        problem = f"the ledger knows no benchmark {benchmark}"
        advice = "An evaluator adds one with `blindeval ledger add-benchmark`."
        raise BadInput("unknown_benchmark", problem, advice)
    account, now = None, ledger.now()
    if party:
        peer = known_peer(ledger, party[0]) or peer_for(ledger, *party)
        record_peer(ledger, peer)
        account = peer.account
    for total, n in limits.items():
        ledger.append(Budget(clock=now, account=account, benchmark=benchmark, total=total, most=n))


def limits_for(ledger: Ledger, account: str, benchmark: str | None) -> dict[Spending, int]:
    """For each total, the latest budget of the narrowest scope that has one."""
    scopes = [(account, benchmark), (account, None), (None, benchmark), (None, None)]
    limits = {}
    for total in get_args(Spending):
        budgets = (ledger.latest(Budget, f"{total} {who} {what}") for who, what in scopes)
        budget = next((each for each in budgets if each), None)
        if budget and budget.most is not None:
            limits[total] = budget.most
    return limits


def require_within(totals: Totals, limits: Totals, whose: str, about_bits: str) -> None:
    for total, most in limits.items():
        if totals[total] > most:
            raise Refused(
                "budget_spent",
                f"this would bring {whose} to {amount(total, totals[total])}, "
                f"and the lifetime budget is {amount(total, most)}",
                about_bits * (total == "centibits")
                + "Only the ledger's keeper can raise it, with `blindeval ledger budget`.",
            )


def amount(total: Spending, count: int) -> str:
    if total == "centibits":
        return f"{count / 100:,.2f} bits"
    return f"{count:,} {total.removesuffix('s') if count == 1 else total}"


def spent_words(totals: Totals, limits: Totals) -> str:
    allowed = {total: f" of the {amount(total, most)} allowed" for total, most in limits.items()}
    return "; ".join(amount(total, n) + allowed.get(total, "") for total, n in totals.items())


def in_units(totals: Totals) -> dict[str, float]:
    """Entries hold hundredths of a bit, because nothing that is signed holds a float."""
    return dict(
        ("bits", n / 100) if total == "centibits" else (total, n) for total, n in totals.items()
    )
