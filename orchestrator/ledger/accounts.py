"""Whose attempts, and on which benchmark. A count starts again only when the keeper says so."""

from orchestrator.ledger.entries import Benchmark, Peer, Sent, plain_name
from orchestrator.ledger.store import Store
from orchestrator.protocol.errors import Refused


def known_peer(store: Store, key: str) -> Peer | None:
    return store.latest(Peer, f"key {key}")


def peer_for(store: Store, key: str, name: str) -> Peer:
    """A party is its key, whatever it is called. A known name with a new key needs a decision."""
    if known := known_peer(store, key):
        if known.name == name:
            return known
        return Peer(clock=store.now(), key=key, name=name, account=known.account)
    if namesake := store.latest(Peer, f"name {plain_name(name)}"):
        raise Refused(
            "key_changed",
            f"the ledger knows {namesake.name} by another key ({namesake.key}), "
            "and a new key would start its count again",
            "Run `blindeval ledger add-party NEW.pub` with --same-as OLD.pub, or with --distinct.",
        )
    return Peer(clock=store.now(), key=key, name=name, account=key)


def record_peer(store: Store, peer: Peer) -> None:
    if known_peer(store, peer.key) != peer:
        store.append(peer)


def add_peer(store: Store, key: str, name: str, same_as: str | None) -> Peer:
    earlier = known_peer(store, same_as) if same_as else None
    if same_as and earlier is None:
        raise Refused("unknown_party", "the ledger has never seen the earlier key", "Check it.")
    account = earlier.account if earlier else key
    if (known := known_peer(store, key)) is None:
        store.append(known := Peer(clock=store.now(), key=key, name=name, account=account))
    if known.account != account:
        problem = f"the ledger already counts this key, as {known.name}"
        raise Refused("party_known", problem, "Counts cannot be merged or split afterwards.")
    return known


def require_benchmark(store: Store, name: str, prompts: str | None) -> None:
    """The first name is taken as it comes. Any other is a fresh count, so it must be asked for."""
    sent = store.latest(Sent, f"prompts {prompts}")
    if sent and sent.benchmark != name:
        problem = f"these very prompts are counted as the benchmark {sent.benchmark}, not {name}"
        advice = f'Set benchmark = "{sent.benchmark}" in a new plan.'
        raise Refused("benchmark_renamed", problem, advice)
    if store.latest(Benchmark) and not store.latest(Benchmark, name):
        known = ", ".join(each.name for _, each in store.find(Benchmark, last=10))
        raise Refused(
            "unknown_benchmark",
            f"the plan's benchmark is {name}, and the ledger knows {known}",
            f"Correct the plan. If it really is new: `blindeval ledger add-benchmark {name}`.",
        )


def add_benchmark(store: Store, name: str) -> None:
    if not store.latest(Benchmark, name):
        store.append(Benchmark(clock=store.now(), name=name))
