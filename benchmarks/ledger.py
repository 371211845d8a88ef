"""A ledger of 100,000 entries against one of 1,000, all about one owner and one benchmark."""

import secrets
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Bench, Row, require, seconds
from benchmarks.stage import Stage
from orchestrator.ledger.attempts import Proposal, count
from orchestrator.ledger.counts import counts_in_ledger
from orchestrator.ledger.entries import Ended, Sent
from orchestrator.ledger.history import export_bytes, read_export
from orchestrator.ledger.store import Ledger
from orchestrator.plan.file import read_plan
from orchestrator.protocol.attempt import Attempt
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.slots import Bundle

_SMALL, _LARGE = 1000, 100_000
_TIMES = 20
_FILES = {Bundle("prompts"): {"prompts.csv": "00" * 32}}


class _Filled:
    def __init__(self, folder: Path, entries: int) -> None:
        self._plan = read_plan(Stage(folder).plan)
        self._key_path = folder / "evaluator.key"
        self._export = folder / "ledger.jsonl"
        self._attempts = 0
        self.approve()
        with Ledger(self._key_path) as ledger, ledger.writing():
            first = ledger.latest(Attempt)
            assert first is not None
            while self._attempts * 3 < entries:
                self._copy(ledger, first)

    def _copy(self, ledger: Ledger, first: Attempt) -> None:
        """The three entries that one more attempt leaves, without its checks."""
        self._attempts += 1
        digest, clock = secrets.token_hex(32), first.clock
        terms = first.terms.model_copy(update={"plan_digest": digest})
        attempt = first.model_copy(update={"number": self._attempts, "terms": terms})
        ledger.append(Sent(clock=clock, plan_digest=digest, benchmark=terms.benchmark, contents={}))
        ledger.append(attempt)
        outcome = Outcome.COMPLETED
        ledger.append(Ended(clock=clock, series=first.series, plan_digest=digest, outcome=outcome))

    def approve(self) -> None:
        plan = self._plan.model_copy(update={"run_id": secrets.token_hex(16)})
        manifest = Manifest(
            version=1,
            plan_digest=plan.digest,
            instance_key=secrets.token_hex(32),
            commitments={slot.asset: secrets.token_hex(32) for slot in plan.slots},
        )
        with Ledger(self._key_path) as ledger:
            counted = count(ledger, Proposal(plan, plan.evaluation.party, manifest, _FILES))
        self._attempts += 1
        require(counted.attempt.number == self._attempts, "the next number")

    def list(self) -> None:
        with Ledger(self._key_path) as ledger:
            require(counts_in_ledger(ledger)[0].last.number == self._attempts, "every attempt")

    def export(self) -> None:
        with Ledger(self._key_path) as ledger:
            series = [each.last.series for each in counts_in_ledger(ledger)]
            self._export.write_bytes(export_bytes(ledger, series))

    def read_export(self) -> None:
        (series,) = read_export(self._export).disclosed_series()
        require(len(series.attempts) == self._attempts, "every attempt")

    def milliseconds(self, work: str, times: int) -> float:
        return 1000 * sum(seconds(getattr(self, work)) for _ in range(times)) / times


def measure(bench: Bench) -> Iterator[Row]:
    with bench.folder() as folder:
        sizes = (bench.scaled(_LARGE), bench.scaled(_SMALL))
        ledgers = {f"{size:,} entries": _Filled(folder / str(size), size) for size in sizes}
        # The last two read every entry, so a ratio of 100 is the same time for each entry.
        for title, work, times, at_most in [
            ("Open a ledger, count an attempt and prove it", "approve", _TIMES, 2),
            ("List a ledger's counts", "list", _TIMES, 2),
            ("Export a ledger", "export", 1, 150),
            ("Verify an export", "read_export", 1, 150),
        ]:
            measured = bench.in_turn(ledgers, partial(_Filled.milliseconds, work=work, times=times))
            yield Row(title, "ms", *measured, at_most=at_most)
