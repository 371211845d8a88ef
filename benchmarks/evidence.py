"""The CPU time of verifying each kind of simulated evidence, after imports."""

import statistics
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from attestation.certificates import verify_link
from attestation.evidence import Evidence
from attestation.policy import Policy
from attestation.simulator.machine import policy_for, simulate
from attestation.verify import verify
from benchmarks.harness import Bench, Row

_KINDS = ("tdx", "tdx-h100", "tdx-8xh100", "confidential-space", "confidential-space-intel")
_SOURCE, _BINDING, _LAUNCH = b"s" * 32, b"b" * 32, "1a" * 32
_CALLS = 50


def _milliseconds(evidence: Evidence, policy: Policy, calls: int) -> float:
    taken = []
    for _ in range(calls):
        verify_link.cache_clear()  # So that no call profits from the one before.
        at, started = datetime.now(UTC), time.process_time()
        verify(evidence, policy, binding=_BINDING, launch=_LAUNCH, at=at, allow_simulated=True)
        taken.append(1000 * (time.process_time() - started))
    return statistics.median(taken)


def measure(bench: Bench) -> Iterator[Row]:
    for kind in _KINDS:
        policy = policy_for(kind, _SOURCE)
        with (
            bench.folder() as folder,
            simulate(
                policy, source_digest=_SOURCE, launch=_LAUNCH, state_dir=folder, fault=None
            ) as collector,
        ):
            evidence = collector.collect(policy, _BINDING)
        calls = partial(_milliseconds, evidence, policy, bench.scaled(_CALLS))
        (ours,) = bench.in_turn({f"`{kind}`": calls})
        size = len(evidence.model_dump_json()) / 1000
        yield Row(f"Verify {size:.0f} kB of evidence", "ms", ours, at_most=50)
