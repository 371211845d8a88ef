"""What a ledger's entries say, and the names under which they are found.

The attempt itself is in `protocol.attempt`, since an approval carries it. A case's events are in
`cases.events`. Party ids and slot ids differ from plan to plan, so nothing is found by them.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Annotated, Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import Field

from orchestrator.protocol.attempt import Attempt, Entry, Total
from orchestrator.protocol.encoding import Hex, Hex32, added
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import BenchmarkName
from orchestrator.protocol.receipt import ending_bytes
from orchestrator.protocol.release import Ladder
from orchestrator.protocol.signatures import PublicKeyText, require_signature
from orchestrator.protocol.slots import Bundle

Spending = Literal["attempts", "centibits", "calls"]
Totals = Mapping[Spending, int]
HostsWord = Annotated[str, Field(pattern=r"^[0-9A-Za-z_:.+-]{0,64}$")]
UNSPENT_IN = "unspent in "  # Before a series, it names each ending that gave an attempt back.
FIRST_IN = "first in "  # Before a series, it names the first approval of each attempt.


class InSeries(Entry):
    """About one series: the attempts of one other party and, for an evaluator, one benchmark."""

    series: Hex32

    @property
    def topics(self) -> tuple[str, ...]:
        return (self.series,)


class Ended(InSeries):
    """`loaded` and `signature` are the receipt's `loaded` and `ending_signature`.

    If the model never loaded, the attempt is given back, with so many `centibits` and `calls`.
    """

    kind: Literal["ended"] = "ended"
    plan_digest: Hex32
    outcome: Outcome
    loaded: bool = added(True)
    signature: Hex | None = added(None)
    centibits: Total = added(0)
    calls: Total = added(0)

    def verify(self, attempt: Attempt) -> None:
        """Only the enclave whose key the attempt names can sign for its ending."""
        said = self.plan_digest, self.outcome, self.loaded
        require_signed_ending(attempt.instance_key, *said, self.signature)


class Preempted(InSeries):
    """The host's unsigned word that its cloud ended the enclave. The attempt still counts."""

    kind: Literal["preempted"] = "preempted"
    plan_digest: Hex32
    instance_id: HostsWord
    cause: HostsWord
    time: HostsWord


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
    """A ceiling on one total. It holds for each account or benchmark if that is None."""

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


PRIVATE_KINDS = (Peer, Benchmark, Sent, Charged, Budget, Rung)


def kind_name(kind: type[Entry]) -> str:
    name: str = kind.model_fields["kind"].default
    return name


def plain_name(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold())) or name


def names_of(entry: Entry) -> list[str]:
    """The names that follow from an entry alone. Each kind has an index of its own."""
    match entry:
        case Attempt():
            scored = f"scored {entry.series} {entry.scorer}"
            return [f"series {entry.series}", scored, entry.terms.plan_digest]
        case Ended(loaded=False):
            return [entry.plan_digest, UNSPENT_IN + entry.series]
        case Ended() | Preempted():
            return [entry.plan_digest]
        case Peer():
            name = plain_name(entry.name)
            return [f"key {entry.key}", f"name {name}", f"account {entry.account}"]
        case Benchmark():
            return [entry.name]
        case Sent():
            contents = (f"{bundle.content} {each}" for bundle, each in entry.contents.items())
            return [entry.plan_digest, *contents]
        case Charged():
            samples = (f"sample {each}" for each in entry.samples)
            return [entry.plan_digest, f"series {entry.series}", *samples]
        case Budget():
            return [f"{entry.total} {entry.account} {entry.benchmark}"]
        case Rung():
            return [f"{entry.series} {entry.metric}"]
    return []


def keepers_role(attempt: Attempt) -> Role:
    return attempt.terms.role_of(attempt.keeper)


def others_key(attempt: Attempt) -> str:
    return next(key for party, key in attempt.terms.keys.items() if party != attempt.keeper)


def benchmark_of(attempt: Attempt) -> str | None:
    """An owner counts each evaluator over all its benchmarks."""
    return attempt.terms.benchmark if keepers_role(attempt) is Role.EVALUATOR else None


def totals_of(attempt: Attempt, refunds: Sequence[Ended] = ()) -> dict[Spending, int]:
    """The series' totals at that attempt, less what has been given back since."""
    return {
        "attempts": attempt.number - len(refunds),
        "centibits": attempt.centibits - sum(each.centibits for each in refunds),
        "calls": attempt.calls - sum(each.calls for each in refunds),
    }


def moment(clock: int) -> str:
    """By addition, since Windows' own conversion fails after the year 3000."""
    time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=min(clock, 253_402_300_799))
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


class Remark(StrEnum):
    """Takes the place of an outcome, where that alone would mislead or there is none."""

    NEVER_LOADED = "never_loaded"
    INTERRUPTED_UNSIGNED = "interrupted_unsigned"
    PREEMPTED_SAYS_HOST = "preempted_says_host"


# None is an attempt with no result at all, which a party or the host may have withheld.
Ending = Outcome | Remark | None

_WORDS: dict[Ending, str] = {
    Outcome.INTERRUPTED: "interrupted by the enclave's signed word",
    Remark.NEVER_LOADED: "not counted because the model never loaded",
    Remark.INTERRUPTED_UNSIGNED: "interrupted on the keeper's word alone",
    Remark.PREEMPTED_SAYS_HOST: "with no receipt, pre-empted on the host's word alone",
    None: "with no recorded ending",
}


def ending_words(ending: Ending) -> str:
    return _WORDS.get(ending, str(ending))


def require_signed_ending(
    instance_key: str, plan_digest: str, outcome: Outcome, loaded: bool, signature: str | None
) -> None:
    """Only an ending that gives the attempt back must have a signature."""
    if signature or not loaded:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(instance_key))
        said = ending_bytes(plan_digest, outcome, loaded)
        require_signature(
            key, bytes.fromhex(signature or ""), said, "the enclave's word on an ending"
        )
