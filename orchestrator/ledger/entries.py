"""Every kind of entry but the attempt itself, and the names under which entries are found."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from orchestrator.ledger.cases.events import Opened, SignedEvent
from orchestrator.protocol.attempt import Attempt, Entry, Total
from orchestrator.protocol.encoding import Clock, Document, Hex, Hex32, added
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.plan import BenchmarkName
from orchestrator.protocol.receipt import require_signed_ending
from orchestrator.protocol.release import Ladder
from orchestrator.protocol.signing import PublicKeyText
from orchestrator.protocol.slots import Bundle

Spending = Literal["attempts", "centibits", "calls"]
HostsWord = Annotated[str, Field(pattern=r"^[0-9A-Za-z_:.+-]{0,64}$")]
UNSPENT_IN = "unspent in "  # Before a series, it names each ending that gave an attempt back.
FIRST_IN = "first in "  # Before a series, it names the first approval of each attempt.


class Ended(Entry):
    """`loaded` and `signature` are the receipt's `loaded` and `ending_signature`.

    If the model never loaded, the attempt is given back, with so many `centibits` and `calls`.
    """

    kind: Literal["ended"] = "ended"
    series: Hex32
    plan_digest: Hex32
    outcome: Outcome
    loaded: bool = added(True)
    signature: Hex | None = added(None)
    centibits: Total = added(0)
    calls: Total = added(0)

    @property
    def topics(self) -> tuple[str, ...]:
        return (self.series,)

    def verify(self, attempt: Attempt) -> None:
        """An enclave runs only if the attempt has its key, so no other key can speak for it."""
        said = self.plan_digest, self.outcome, self.loaded
        require_signed_ending(attempt.instance_key, *said, self.signature)


class Preempted(Entry):
    """The host's unsigned word that its cloud ended the enclave. The attempt still counts."""

    kind: Literal["preempted"] = "preempted"
    series: Hex32
    plan_digest: Hex32
    instance_id: HostsWord
    cause: HostsWord
    time: HostsWord

    @property
    def topics(self) -> tuple[str, ...]:
        return (self.series,)


class Reach(Document):
    """All that another owner's export needs of a case that holds a scorer, as it stood before."""

    scorer: Hex32
    arbiter: PublicKeyText | None
    lapses_at: Clock | None
    ruling: SignedEvent | None


class Filed(Entry):
    """A case's event. A hold on a scorer has `reach`, and so has each later ruling on it."""

    kind: Literal["filed"] = "filed"
    series: Hex32
    signed: SignedEvent
    reach: Reach | None = None

    @property
    def topics(self) -> tuple[str, ...]:
        return (self.series, self.reach.scorer) if self.reach else (self.series,)


# The rest have no topic, so they never leave the ledger.


class Peer(Entry):
    """Another party. `account` is the first key that it used."""

    kind: Literal["peer"] = "peer"
    key: PublicKeyText
    name: str
    account: PublicKeyText


class Benchmark(Entry):
    kind: Literal["benchmark"] = "benchmark"
    name: BenchmarkName


class Sent(Entry):
    """The content of the keeper's own uploads, which is the same under any salt."""

    kind: Literal["sent"] = "sent"
    plan_digest: Hex32
    benchmark: BenchmarkName
    contents: Mapping[Bundle, Hex32]


class Charged(Entry):
    """The bits that one attempt could let out to all recipients, and its series' total with them.

    `samples` are pseudonyms for parts of an owner's weights, by which they are known again.
    """

    kind: Literal["charged"] = "charged"
    plan_digest: Hex32
    series: Hex32
    centibits: Total
    series_centibits: Total
    series_estimated: Total
    samples: tuple[Hex32, ...]


class Budget(Entry):
    """A ceiling on one total. No `account` or `benchmark` means each; no `most` means none."""

    kind: Literal["budget"] = "budget"
    account: PublicKeyText | None
    benchmark: BenchmarkName | None
    total: Spending
    most: Total | None


class Rung(Entry):
    """Where a metric's Ladder stands in one series."""

    kind: Literal["rung"] = "rung"
    series: Hex32
    metric: str
    ladder: Ladder


def kind_name(kind: type[Entry]) -> str:
    name: str = kind.model_fields["kind"].default
    return name


_KINDS: dict[bytes, type[Entry]] = {
    kind_name(kind).encode(): kind
    for kind in (Attempt, Ended, Preempted, Filed, Peer, Benchmark, Sent, Charged, Budget, Rung)
}
# In canonical form, an entry's own kind comes before any other. Its class then checks it.
_KIND = re.compile(rb'"kind":"([a-z]+)"')


def decode_entry(data: bytes) -> Entry:
    found = _KIND.search(data)
    if not (kind := found and _KINDS.get(found[1])):
        raise Refused("malformed", "a ledger entry is of no known kind")
    return kind.decode(data)


def plain_name(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name


def names_of(entry: Entry) -> list[str]:
    """What the store indexes an entry under, within its kind."""
    match entry:
        case Attempt():
            scored = f"scored {entry.series} {entry.scorer}"
            return [f"series {entry.series}", scored, entry.terms.plan_digest]
        case Ended(loaded=False):
            return [entry.plan_digest, UNSPENT_IN + entry.series]
        case Ended() | Preempted():
            return [entry.plan_digest]
        case Filed(signed=SignedEvent(event=event)):
            opened = ["opened", f"opened {entry.series}"] if isinstance(event, Opened) else []
            return [event.case, *opened]
        case Peer():
            name = plain_name(entry.name)
            return [f"key {entry.key}", f"name {name}", f"account {entry.account}"]
        case Benchmark():
            return [entry.name]
        case Sent():
            return [entry.plan_digest, *(f"{b} {each}" for b, each in entry.contents.items())]
        case Charged():
            samples = (f"sample {each}" for each in entry.samples)
            return [entry.plan_digest, f"series {entry.series}", *samples]
        case Budget():
            return [f"{entry.total} {entry.account} {entry.benchmark}"]
        case Rung():
            return [f"{entry.series} {entry.metric}"]
    raise TypeError(type(entry))
