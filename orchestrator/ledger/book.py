"""A key's ledger, as the parties' steps and the commands use it."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.ledger import accounts, charges, counting, preemptions, tree
from orchestrator.ledger.cases import casework
from orchestrator.ledger.cases.events import SignedEvent
from orchestrator.ledger.cases.rules import Case
from orchestrator.ledger.counting import NO_LIMIT, Files, Lifetime, Tally
from orchestrator.ledger.entries import Benchmark, Budget, Peer, Spending
from orchestrator.ledger.store import Store
from orchestrator.protocol.attempt import Attempt, Counted
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Receipt
from orchestrator.protocol.release import Value
from orchestrator.storage.files import PathLike


class Ledger(contextlib.AbstractContextManager["Ledger"]):
    """Found by its key's path. Reading needs no more; each write takes the key, to sign."""

    def __init__(self, key_path: PathLike, clock: Callable[[], float] = time.time) -> None:
        self.store = Store(Path(key_path), clock)

    def __exit__(self, *_: object) -> None:
        self.store.close()

    # Attempts.

    def tally(
        self,
        plan: Plan,
        role: Role,
        manifest: Manifest | None,
        files: Files,
        lifetime: Lifetime = NO_LIMIT,
    ) -> Tally:
        """What approving would make of the count, or the refusal that it would meet."""
        self.store.require_keeper(plan.party(role).public_key)
        self.store.require_writable()
        with self.store.reading():
            found = counting.tally(self.store, plan, role, manifest, files)
            counting.require_within_lifetime(self.store, plan, role, files, lifetime)
        return found

    def bits_spent(self, plan: Plan, role: Role, files: Files, samples: Collection[str]) -> float:
        """Of this secret, to anyone, in every attempt but the one under this plan."""
        with self.store.reading():
            return counting.spent_on_secret(self.store, plan, role, files, samples).centibits / 100

    def count(
        self,
        key: Ed25519PrivateKey,
        plan: Plan,
        role: Role,
        manifest: Manifest,
        files: Files,
        lifetime: Lifetime = NO_LIMIT,
    ) -> Counted:
        """Record an attempt, once for each plan, and prove that it is recorded."""
        with self.store.writing(key):
            counting.record_attempt(self.store, plan, role, manifest, files, lifetime)
            ((position, attempt),) = self.store.find(Attempt, plan.digest, last=1)
        checkpoint = self.store.checkpoint
        path = tree.inclusion_proof(self.store.node, position, checkpoint.size)
        hashes = tuple(each.hex() for each in path)
        return Counted(attempt=attempt, position=position, path=hashes, checkpoint=checkpoint)

    def attempt(self, plan_digest: str) -> Attempt | None:
        return self.store.latest(Attempt, plan_digest)

    def outcome(self, plan_digest: str) -> Outcome | None:
        return casework.outcome_of(self.store, plan_digest)

    def record_ending(
        self,
        key: Ed25519PrivateKey,
        plan: Plan,
        outcome: Outcome,
        metrics: Mapping[str, Value | None],
        receipt: Receipt | None = None,
    ) -> None:
        with self.store.writing(key):
            counting.record_ending(self.store, plan, outcome, metrics, receipt)

    def record_preemption(self, key: Ed25519PrivateKey, record: preemptions.Record) -> Attempt:
        with self.store.writing(key):
            return preemptions.file_record(self.store, record)

    # What the keeper decides.

    def add_party(
        self, key: Ed25519PrivateKey, public_key: str, name: str, same_as: str | None = None
    ) -> Peer:
        with self.store.writing(key):
            return accounts.add_peer(self.store, public_key, name, same_as)

    def add_benchmark(self, key: Ed25519PrivateKey, name: str) -> None:
        with self.store.writing(key):
            accounts.add_benchmark(self.store, name)

    def recount(self, key: Ed25519PrivateKey, plans: Iterable[Plan]) -> list[float]:
        """Charge the attempt under each plan what that plan allows, and return those bits."""
        with self.store.writing(key):
            return [charges.recount(self.store, plan).centibits / 100 for plan in plans]

    def set_budget(
        self,
        key: Ed25519PrivateKey,
        limits: Mapping[Spending, int | None],
        party: tuple[str, str] | None = None,
        benchmark: str | None = None,
    ) -> None:
        """`party` is a public key and a name. Without it, or a benchmark, it holds for each."""
        store, account = self.store, None
        with store.writing(key):
            if benchmark is not None and not store.latest(Benchmark, benchmark):
                problem = f"the ledger knows no benchmark {benchmark}"
                advice = "An evaluator adds one with `blindeval ledger add-benchmark`."
                raise BadInput("unknown_benchmark", problem, advice)
            if party:
                peer = accounts.known_peer(store, party[0]) or accounts.peer_for(store, *party)
                accounts.record_peer(store, peer)
                account = peer.account
            for total, most in limits.items():
                now = store.now()
                store.append(
                    Budget(clock=now, account=account, benchmark=benchmark, total=total, most=most)
                )

    # Cases.

    def file(self, key: Ed25519PrivateKey, first: SignedEvent, *more: SignedEvent) -> Case:
        """File all the events or none, and return the case of the last."""
        with self.store.writing(key):
            return [casework.file_event(self.store, each) for each in (first, *more)][-1]

    def cases(self) -> list[Case]:
        return casework.cases_named(self.store, "opened")
