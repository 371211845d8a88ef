"""A ledger's whole history, read from an export or from the ledger, and checked as a reader would.

An export is a signed checkpoint, then one line of JSON for each leaf. A line holds its entry or,
where that is withheld, only the entry's digest.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from orchestrator.ledger import entries, tree
from orchestrator.ledger.cases.docket import case_names
from orchestrator.ledger.cases.events import Filed, Opened
from orchestrator.ledger.cases.rules import Case, Hold, holds_in
from orchestrator.ledger.entries import Ended, Ending, Preempted, Remark
from orchestrator.ledger.store import Ledger
from orchestrator.protocol import limits
from orchestrator.protocol.attempt import Attempt, Checkpoint, Entry, entry_digest, hash_leaf
from orchestrator.protocol.encoding import Document, Format, canonical_json
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.outcomes import Outcome
from orchestrator.storage.files import PathLike, parse_json, read_text, write_file

_DISTRUST = "Keep both files: they are signed evidence against the ledger's keeper."
_HOW = "Pass the file that `blindeval ledger export` wrote."
_HEADING_BYTES = 64 * limits.KIB
# A line as `export_bytes` writes it, which is its canonical form.
_LEAF = re.compile(
    r'\{(?:"entry":(?P<entry>\{.*\})|"seal":"(?P<digest>[0-9a-f]{64})"),'
    r'"topics":\[(?P<topics>"[0-9a-f]{64}"(?:,"[0-9a-f]{64}")*|)\]\}'
)
_KINDS: dict[bytes, type[Entry]] = {
    entries.kind_name(kind).encode(): kind
    for kind in (Attempt, Ended, Preempted, Filed, *entries.PRIVATE_KINDS)
}
# In canonical form, an entry's own kind comes before any other. Its class then checks it.
_KIND = re.compile(rb'"kind":"([a-z]+)"')

# An entry's topics, its digest and, unless it is withheld, the encoding that was digested.
Leaf = tuple[list[str], bytes, bytes | None]


def decode_entry(data: bytes) -> Entry:
    found = _KIND.search(data)
    if not (kind := found and _KINDS.get(found[1])):
        raise Refused("malformed", "a ledger entry is of no known kind")
    return kind.decode(data)


class _OtherEntries(Refused):
    """The leaves do not hash to the root that their checkpoint signs for."""


@dataclass
class Series:
    """One series, replayed entry by entry. The keys are plan digests, in the attempts' order."""

    keeper: str
    attempts: dict[str, Attempt] = field(default_factory=dict)
    endings: dict[str, Ending] = field(default_factory=dict)
    # The endings that gave an attempt back since the last one was counted.
    refunds: list[Ended] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)
    unspent: int = 0

    @property
    def listed(self) -> list[tuple[Attempt, Ending]]:
        return [(each, self.endings[plan]) for plan, each in self.attempts.items()]

    def replay(self, found: Iterable[Entry]) -> None:
        outcomes: dict[str, Outcome] = {}
        events: dict[str, list[Filed]] = defaultdict(list)
        for entry in found:
            match entry:
                case Attempt():
                    self._count(entry)
                case Ended() | Preempted() if entry.plan_digest not in self.attempts:
                    raise _miscounted("the ledger has an ending of no attempt")
                case Preempted() if entry.plan_digest not in outcomes:
                    self.endings[entry.plan_digest] = Remark.PREEMPTED_SAYS_HOST
                case Ended():
                    entry.verify(self.attempts[entry.plan_digest])
                    if entry.plan_digest not in outcomes:
                        outcomes[entry.plan_digest] = entry.outcome
                        self._end(entry)
                case Filed():
                    events[entry.event.case].append(entry)
        for filed in events.values():
            opened = filed[0].event
            if not isinstance(opened, Opened) or opened.plan_digest not in self.attempts:
                raise Refused("unknown_case", "the ledger has a case about no attempt")
            attempt, outcome = self.attempts[opened.plan_digest], outcomes.get(opened.plan_digest)
            self.cases.append(Case.replay(attempt, outcome, filed))

    def _count(self, attempt: Attempt) -> None:
        terms, same = attempt.terms, self.attempts.get(attempt.terms.plan_digest)
        following = len(self.attempts) - self.unspent + 1
        due = (same.number, same.instance_key) if same else (following, attempt.instance_key)
        if (attempt.number, attempt.instance_key) != due:
            raise _miscounted("the ledger's attempts are not numbered one after another")
        if terms.keys.get(attempt.keeper) != self.keeper:
            raise _miscounted("the ledger holds another key's attempt")
        if same is None:
            self.endings[terms.plan_digest], self.refunds = None, []
        elif terms != same.terms.model_copy(update={"commitments": terms.commitments}):
            # Otherwise the keeper could name an arbiter of its own, and rule on the case.
            raise _miscounted("the ledger gives one plan two sets of terms")
        self.attempts[terms.plan_digest] = attempt

    def _end(self, ended: Ended) -> None:
        ending: Ending = ended.outcome
        if not ended.loaded:
            ending = Remark.NEVER_LOADED
            self.refunds.append(ended)
            self.unspent += 1
        elif ending is Outcome.INTERRUPTED and not ended.signature:
            ending = Remark.INTERRUPTED_UNSIGNED
        self.endings[ended.plan_digest] = ending


class History:
    """Leaves that match their signed checkpoint, and the entries among them that are disclosed."""

    def __init__(self, checkpoint: Checkpoint, leaves: Iterable[Leaf]) -> None:
        checkpoint.verify()
        self.checkpoint = checkpoint
        self._entries: dict[int, tuple[list[str], bytes]] = {}
        self._topics: dict[str, list[int]] = defaultdict(list)
        self._hashes: list[bytes] = []
        for position, (topics, digest, entry) in enumerate(leaves):
            self._hashes.append(hash_leaf(digest, topics))
            for topic in topics:
                self._topics[topic].append(position)
            if entry is not None:
                self._entries[position] = topics, entry
        self.nodes = tree.nodes_over(self._hashes)
        size, advice = len(self._hashes), "Get a fresh copy from the ledger's keeper."
        if size < checkpoint.size:
            problem = f"the ledger has {size:,} of its {checkpoint.size:,} signed entries"
            raise Refused("ledger_shortened", problem, advice)
        if (size, tree.root(self.nodes, size).hex()) != (checkpoint.size, checkpoint.root):
            problem = "the ledger's entries are not those that its checkpoint signs for"
            raise _OtherEntries("ledger_rewritten", problem, advice)

    def require_extends(self, earlier: Checkpoint, known: tuple[int, bytes] | None = None) -> None:
        """`known` is a position and a leaf that the earlier checkpoint is proved to cover."""
        ours = self.checkpoint
        if earlier.keeper != ours.keeper:
            raise Refused("wrong_ledger", "the two checkpoints are from different keys")
        if earlier.ledger != ours.ledger:
            raise Refused("ledger_forked", "this key has kept more than one ledger", _DISTRUST)
        if tree.starts_with(self.nodes, ours.size, earlier):
            return
        if known and known[1] in self._hashes:
            moved = self._hashes.index(known[1]) != known[0]
            if moved or ours.size >= earlier.size:
                problem = "the ledger has the receipt's attempt, but the history around it differs"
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
        series = Series(self.checkpoint.keeper)
        series.replay(entry for _, entry in self.about(topic))
        return series

    def holds(self, scorer: str) -> list[Hold]:
        filed = ((at, entry) for at, entry in self.about(scorer) if isinstance(entry, Filed))
        return holds_in(filed, self.checkpoint.keeper)

    def disclosed_series(self) -> list[Series]:
        """Checks every topic that is disclosed in full, those of scorers included."""
        found = []
        for topic in filter(self._discloses, self._topics):
            if self._entry(self._topics[topic][0]).topics[0] == topic:
                found.append(self.series(topic))
            else:
                self.holds(topic)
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
            raise _miscounted("an entry is filed under the wrong topic")
        return entry


def _subject(attempt: Attempt) -> tuple[str, str | None]:
    return entries.others_key(attempt), entries.benchmark_of(attempt)


def _miscounted(problem: str) -> Refused:
    return Refused("ledger_miscounted", problem, _DISTRUST)


def history_of(ledger: Ledger) -> History:
    """With nothing withheld."""
    checkpoint = ledger.checkpoint
    rows = ledger.rows(checkpoint.size)
    return History(checkpoint, ((topics, entry_digest(data), data) for topics, data in rows))


def audit(ledger: Ledger) -> History:
    """Also checks the stored tree and index, which are derived from the entries."""
    history = history_of(ledger)
    for position, (_, data) in enumerate(ledger.rows(history.checkpoint.size)):
        leaf = history.nodes(0, position)
        for level, offset, found in tree.new_nodes(history.nodes, position, leaf):
            if ledger.node(level, offset) != found:
                raise ledger.damaged(f"its tree does not match entry {position:,}")
        entry = decode_entry(data)
        if not ledger.is_named(entry, position, case_names(ledger, entry)):
            raise ledger.damaged(f"its index has lost entry {position:,}")
    return history


class _Heading(Document):
    format: Literal["blindeval-ledger-export"]
    version: Annotated[int, Format.LEDGER_EXPORT]
    checkpoint: Checkpoint


def export_bytes(ledger: Ledger, series: Collection[str]) -> bytes:
    """Discloses those series, and the holds on their scorers. The checkpoint is signed now."""
    key = ledger.key
    with ledger.reading():
        checkpoint = ledger.sign_checkpoint(key, ledger.checkpoint.size)
    shown = set(series)
    for each in series:
        shown.update(name.split()[-1] for name in ledger.names(Attempt, f"scored {each} "))
    lines = [_Heading(**Format.LEDGER_EXPORT.heading, checkpoint=checkpoint).encode()]
    for topics, entry in ledger.rows(checkpoint.size):
        listed = ",".join(f'"{topic}"' for topic in topics).encode()
        if shown.isdisjoint(topics):
            digest = entry_digest(entry).hex().encode()
            lines.append(b'{"seal":"%b","topics":[%b]}' % (digest, listed))
        else:
            lines.append(b'{"entry":%b,"topics":[%b]}' % (entry, listed))
    return b"\n".join(lines) + b"\n"


def write_export(out: Path, ledger: Ledger, series: Collection[str]) -> None:
    """A slip in --out must not cost anyone a key, a ledger or a receipt."""
    if out.exists() and not _parse_heading(_first_line(out), out):
        problem = f"{out} exists, and is not an earlier export"
        raise BadInput("file_exists", problem, "Name another file with --out.")
    write_file(out, export_bytes(ledger, series), private=False)


def read_export(path: PathLike) -> History:
    """The file, checked against its own signed checkpoint. The caller judges whose key that is."""
    path = Path(path)
    if _first_line(path).startswith("SQLite format 3\0"):
        raise BadInput("not_an_export", f"{path} is the ledger itself, which is private", _HOW)
    return parse_export(read_text(path, "the ledger's export", limits.LEDGER_EXPORT_BYTES), path)


def parse_export(text: str, name: PathLike) -> History:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not (lines and (heading := _parse_heading(lines[0][1], name))):
        raise BadInput("not_an_export", f"{name} is not a ledger's export", _HOW)
    # Bytes that hash to the signed root are the keeper's own, so they need not be encoded again.
    as_written = [found for _, line in lines[1:] if (found := _LEAF.fullmatch(line))]
    if len(as_written) == len(lines) - 1:
        with contextlib.suppress(_OtherEntries):
            return History(heading.checkpoint, map(_leaf, as_written))
    return History(heading.checkpoint, (_leaf(_canonical(*line, name)) for line in lines[1:]))


def _parse_heading(line: str, name: PathLike) -> _Heading | None:
    try:
        Format.LEDGER_EXPORT.refuse_newer(parse_json(line), name)
        return _Heading.model_validate_json(line)
    except (ValueError, RecursionError):
        return None


def _canonical(number: int, line: str, name: PathLike) -> re.Match[str]:
    """For a file that another tool has saved again."""
    with contextlib.suppress(ValueError, RecursionError):
        if found := _LEAF.fullmatch(canonical_json(parse_json(line)).decode()):
            return found
    problem = f"line {number} of {name} is not a leaf of a ledger"
    raise Refused("malformed", problem, "Get a fresh copy of the export.")


def _leaf(line: re.Match[str]) -> Leaf:
    topics = line["topics"].split('"')[1::2]
    if line["digest"]:
        return topics, bytes.fromhex(line["digest"]), None
    return topics, entry_digest(entry := line["entry"].encode()), entry


def _first_line(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(_HEADING_BYTES)
