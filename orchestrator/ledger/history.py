"""A ledger's leaves, checked against a signed checkpoint, and the entries that are disclosed."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.ledger import tree
from orchestrator.ledger.cases.events import Opened
from orchestrator.ledger.cases.holds import holds_in
from orchestrator.ledger.cases.rules import Case
from orchestrator.ledger.endings import Ending, ending_of
from orchestrator.ledger.entries import Ended, Filed, Preempted, decode_entry
from orchestrator.protocol.attempt import Attempt, Checkpoint, Entry, hash_leaf
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.parties import Role

_DISTRUST = "Keep both files: they are signed evidence against the ledger's keeper."


@dataclass(frozen=True, slots=True)
class Leaf:
    """`entry` is the encoding that `seal` was made from, unless it is withheld."""

    topics: list[str]
    seal: bytes
    entry: bytes | None


@dataclass(frozen=True)
class Series:
    """One owner on one benchmark. The keys are plan digests, in the order of the attempts."""

    attempts: dict[str, Attempt]
    endings: dict[str, Ending]
    cases: list[Case]
    # Those that gave an attempt back since the last one was counted.
    refunds: list[Ended]


class History:
    def __init__(self, checkpoint: Checkpoint, leaves: Iterable[Leaf]) -> None:
        checkpoint.verify()
        self.checkpoint = checkpoint
        self._entries: dict[int, tuple[list[str], bytes]] = {}
        self._topics: dict[str, list[int]] = defaultdict(list)
        self._hashes: list[bytes] = []
        for position, leaf in enumerate(leaves):
            self._hashes.append(hash_leaf(leaf.seal, leaf.topics))
            for topic in leaf.topics:
                self._topics[topic].append(position)
            if leaf.entry is not None:
                self._entries[position] = leaf.topics, leaf.entry
        self.nodes = tree.nodes_over(self._hashes)
        size, advice = len(self._hashes), "Get a fresh copy from the ledger's keeper."
        if size < checkpoint.size:
            problem = (
                f"the ledger has {size:,} of the {checkpoint.size:,} entries that it signs for"
            )
            raise Refused("ledger_shortened", problem, advice)
        if (size, tree.root(self.nodes, size).hex()) != (checkpoint.size, checkpoint.root):
            problem = "the ledger's entries are not those that its checkpoint signs for"
            raise Refused("ledger_rewritten", problem, advice)

    def require_extends(self, earlier: Checkpoint, known: tuple[int, bytes] | None = None) -> None:
        """`known` is a position and a leaf that the earlier checkpoint is proved to cover."""
        ours = self.checkpoint
        if earlier.keeper != ours.keeper:
            raise Refused("wrong_ledger", "the two checkpoints are from different keys")
        if earlier.ledger != ours.ledger:
            raise Refused("ledger_forked", "this key has kept more than one ledger", _DISTRUST)
        proof = tree.consistency_proof(self.nodes, earlier.size, ours.size)
        roots = bytes.fromhex(earlier.root), bytes.fromhex(ours.root)
        if tree.is_consistent(earlier.size, roots[0], ours.size, roots[1], proof):
            return
        if known and known[1] in self._hashes:
            moved = self._hashes.index(known[1]) != known[0]
            if moved or ours.size >= earlier.size:
                problem = (
                    "the ledger holds the receipt's attempt, but the history around it differs"
                )
                raise Refused("ledger_rewritten", problem, _DISTRUST)
        if ours.size >= earlier.size:
            problem = "the ledger has another history than the one that was signed for earlier"
            raise Refused("ledger_forked", problem, _DISTRUST)
        problem = f"the ledger has {ours.size:,} entries, and {earlier.size:,} were signed for"
        if ours.clock <= earlier.clock:
            raise Refused("export_too_old", f"{problem} since", "Ask for a new export.")
        raise Refused("ledger_shortened", f"{problem} earlier", _DISTRUST)

    def about(self, topic: str) -> list[tuple[int, Entry]]:
        """Every entry on a topic. The leaves show that none is left out."""
        if not self._discloses(topic):
            problem = "the export withholds entries that bear on this receipt"
            advice = "Ask for one made with `blindeval ledger export --receipt`."
            raise Refused("export_incomplete", problem, advice)
        return [(position, self._entry(position)) for position in self._topics.get(topic, [])]

    def series(self, topic: str) -> Series:
        attempts: dict[str, Attempt] = {}
        ended: dict[str, Ended] = {}
        preempted: dict[str, Preempted] = {}
        refunds: list[Ended] = []
        unspent = 0
        events: dict[str, list[Filed]] = defaultdict(list)
        for _, entry in self.about(topic):
            if isinstance(entry, Attempt):
                self._require_next(entry, attempts, unspent)
                refunds = refunds if entry.terms.plan_digest in attempts else []
                attempts[entry.terms.plan_digest] = entry
            elif isinstance(entry, Ended | Preempted) and entry.plan_digest not in attempts:
                problem = "the ledger has an ending of no attempt"
                raise Refused("ledger_miscounted", problem, _DISTRUST)
            elif isinstance(entry, Preempted):
                preempted[entry.plan_digest] = entry
            elif isinstance(entry, Ended):
                entry.verify(attempts[entry.plan_digest])
                if ended.setdefault(entry.plan_digest, entry) is entry and not entry.loaded:
                    refunds.append(entry)
                    unspent += 1
            elif isinstance(entry, Filed):
                events[entry.signed.event.case].append(entry)
        outcomes = {plan_digest: each.outcome for plan_digest, each in ended.items()}
        cases = []
        for filed in events.values():
            opened = filed[0].signed.event
            if not isinstance(opened, Opened) or opened.plan_digest not in attempts:
                raise Refused("unknown_case", "the ledger has a case about no attempt")
            plan_digest = opened.plan_digest
            cases.append(Case.replay(attempts[plan_digest], outcomes.get(plan_digest), filed))
        endings = {plan: ending_of(ended.get(plan), preempted.get(plan)) for plan in attempts}
        return Series(attempts, endings, cases, refunds)

    def disclosed_series(self) -> list[Series]:
        """Checks every topic that is disclosed in full, those of scorers included."""
        found = []
        for topic in filter(self._discloses, self._topics):
            if self._entry(self._topics[topic][0]).topics[0] == topic:
                found.append(self.series(topic))
            else:
                filed = [(at, e) for at, e in self.about(topic) if isinstance(e, Filed)]
                holds_in(filed, self.checkpoint.keeper)
        subjects = [{_subject(each) for each in series.attempts.values()} for series in found]
        if len(set().union(*subjects)) != sum(map(len, subjects)):
            raise Refused("ledger_miscounted", "the ledger keeps two counts of the same thing")
        return found

    def cases(self) -> list[Case]:
        return [case for series in self.disclosed_series() for case in series.cases]

    def attempt_under(self, plan_digest: str) -> tuple[int, Attempt] | None:
        for position, (_, data) in reversed(self._entries.items()):
            entry = self._entry(position) if plan_digest.encode() in data else None
            if isinstance(entry, Attempt) and entry.terms.plan_digest == plan_digest:
                return position, entry
        return None

    def _discloses(self, topic: str) -> bool:
        return all(position in self._entries for position in self._topics.get(topic, []))

    def _entry(self, position: int) -> Entry:
        topics, data = self._entries[position]
        if list((entry := decode_entry(data)).topics) != topics:
            raise Refused("ledger_miscounted", "an entry is filed under the wrong topic", _DISTRUST)
        return entry

    def _require_next(self, attempt: Attempt, earlier: dict[str, Attempt], unspent: int) -> None:
        same = earlier.get(attempt.terms.plan_digest)
        following = len(earlier) - unspent + 1
        due = (same.number, same.instance_key) if same else (following, attempt.instance_key)
        if (attempt.number, attempt.instance_key) != due:
            problem = "the ledger's attempts are not numbered one after another"
            raise Refused("ledger_miscounted", problem, _DISTRUST)
        if attempt.terms.keys[attempt.keeper] != self.checkpoint.keeper:
            raise Refused("ledger_miscounted", "the ledger holds another key's attempt", _DISTRUST)


def _subject(attempt: Attempt) -> tuple[str, ...]:
    benchmark = attempt.terms.benchmark if attempt.keeper is Role.EVALUATOR else ""
    return attempt.keeper, attempt.terms.keys[attempt.keeper.other], benchmark
