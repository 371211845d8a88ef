"""Reads a whole ledger back, and checks everything that is derived from its entries."""

from collections.abc import Iterator

from orchestrator.ledger import tree
from orchestrator.ledger.cases.casework import barred_by, load_case
from orchestrator.ledger.entries import FIRST_IN, Filed, decode_entry
from orchestrator.ledger.history import History, Leaf
from orchestrator.ledger.store import Store
from orchestrator.protocol.attempt import Attempt, Entry, entry_digest, hash_leaf


def audit(store: Store) -> History:
    """The ledger's history, with nothing withheld."""
    checkpoint = store.checkpoint
    history = History(checkpoint, _leaves(store, checkpoint.size))
    counted: set[str] = set()
    for position, (topics, data) in enumerate(store.rows(checkpoint.size)):
        leaf = hash_leaf(entry_digest(data), topics)
        for level, offset, found in tree.new_nodes(history.nodes, position, leaf):
            if store.node(level, offset) != found:
                raise store.damaged(f"its tree does not match entry {position:,}")
        entry, is_first = decode_entry(data), False
        if isinstance(entry, Attempt):
            is_first = entry.terms.plan_digest not in counted
            counted.add(entry.terms.plan_digest)
        if not store.is_named(entry, position, more_names_of(store, entry, is_first)):
            raise store.damaged(f"its index has lost entry {position:,}")
    return history


def more_names_of(store: Store, entry: Entry, is_first: bool) -> list[str]:
    """Those that depend on other entries. `is_first` is for an attempt, under its plan."""
    if isinstance(entry, Attempt) and is_first:
        return [FIRST_IN + entry.series]
    if isinstance(entry, Filed) and (case := load_case(store, entry.signed.event.case)):
        return barred_by(store, case.attempt, entry.signed.event)
    return []


def _leaves(store: Store, size: int) -> Iterator[Leaf]:
    return (Leaf(topics, entry_digest(entry), entry) for topics, entry in store.rows(size))
