"""How much of a secret a party reads by timing the enclave, with the defence and without it."""

import contextlib
import os
import random
import shutil
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from benchmarks.harness import Bench, Row, Samples, note, require, wait_for
from benchmarks.stage import Stage, descendants
from benchmarks.timing import sender
from benchmarks.timing.decoder import Score, score, summarise
from benchmarks.timing.probes import Prober, Readings
from evaluator_client import Evaluator
from orchestrator.plan.file import read_plan
from orchestrator.protocol.lifecycle import Phase
from orchestrator.protocol.parties import Role
from orchestrator.protocol.slots import Kind
from owner_client import Owner

_DEFENDED_SECONDS, _UNDEFENDED_SECONDS = 75, 22
_UNDEFENDED = ["pacing", "rank"]
_FRONT = {
    "status": "status calls",
    "ping": "pings",
    "handshake": "TLS handshakes",
    "flood": "floods with deadlines",
}
# The enclave's kernel answers a connect by itself. The control never reaches the enclave.
_KERNEL = {"connect": "TCP connects", "control": "connects to itself (control)"}


@dataclass(frozen=True)
class Recording:
    secret: bytes
    seconds: float
    samples: dict[int, list[tuple[str, Readings]]]

    def score(self, probes: Collection[str], loads: Collection[str] = ()) -> Score:
        """Each kind of load has a decoder of its own."""
        sent = defaultdict(list)
        for place, samples in self.samples.items():
            _, load = sender.sender_at(place)
            if load in loads or not loads:
                features = summarise([each for each in samples if each[0] in probes])
                sent[load].append((features, sender.bit_at(self.secret, place)))
        scores = [score(each) for each in sent.values()]
        return Score(sum(each.right for each in scores), sum(each.guesses for each in scores))


@contextlib.contextmanager
def _on(processors: set[int]) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, processors)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _listen(prober: Prober, seconds: float) -> dict[int, list[tuple[str, Readings]]]:
    samples, end = defaultdict(list), time.monotonic() + seconds
    while time.monotonic() < end:
        # A ping follows a call, because grpcio hangs up on one who only pings.
        for slow in _FRONT:
            for probe in (*random.sample(list(_KERNEL), 2), slow):
                # Sweeps the moment of sending across any schedule that the enclave keeps.
                time.sleep(random.uniform(0, 0.002))
                started = time.monotonic()
                readings = getattr(prober, probe)()
                samples[sender.place_at((started + time.monotonic()) / 2)].append((probe, readings))
    return samples


def _record(bench: Bench, without: list[str], enclaves: set[int], receivers: set[int]) -> Recording:
    secret = os.urandom(2**16)
    seconds = bench.scale * (_UNDEFENDED_SECONDS if without == _UNDEFENDED else _DEFENDED_SECONDS)
    with bench.folder() as folder, contextlib.ExitStack() as stack:
        (folder / "secret").write_bytes(secret)
        stage = Stage(folder, "--model-code=own", "--eval-code=own", "--metric=score:0:1:1")
        with _on(enclaves):
            address, pid = stack.enter_context(stage.enclave(without))
        options: dict[Role, dict[str, Any]] = {
            kind.role: {
                "workspace": stage.workspace(kind.role),
                "plan": stage.plan,
                "key": folder / f"{kind.role}.key",
                "code": shutil.copy(sender.__file__, folder / kind.entry_file),
                "enclave": address,
                "allow_simulated": True,
            }
            for kind in Kind
        }
        owner = Owner(weights=folder / "secret", **options[Role.OWNER])
        evaluator = Evaluator(prompts=folder / "secret", **options[Role.EVALUATOR])
        for step in ("attest", "upload", "review", "approve"):
            for party in (owner, evaluator):
                getattr(party, step)()
        processes = len(Kind) * (sum(sender.WORKERS.values()) + 1)
        wait_for(lambda: len(descendants(pid)) >= processes, "both programs to start")
        connection = stack.enter_context(owner._link.connect())
        with _on(receivers), Prober(connection, read_plan(stage.plan).digest) as prober:
            samples = _listen(prober, seconds)
        require(owner.status().phase == Phase.RUNNING, "both programs to be sending still")
    return Recording(secret, seconds, samples)


def _percent(name: str, result: Score) -> Samples:
    low, high = result.interval
    share = result.right / result.guesses if result.guesses else 0.5
    return Samples(f"{name}, {result.guesses:,} bits", (100 * low, 100 * share, 100 * high))


def _rows(where: str, defended: Recording, undefended: Recording) -> Iterator[Row]:
    def compare(what: str, probes: Collection[str], loads: Collection[str] = ()) -> Row:
        ours = _percent("Defended", defended.score(probes, loads))
        baseline = _percent("Undefended", undefended.score(probes, loads))
        return Row(f"{where}: bits read {what}", "%", ours, baseline)

    for probe, words in (_FRONT | _KERNEL).items():
        yield compare(f"from {words}", [probe])
    for load in dict.fromkeys(load for _, load in sender.SENDERS):
        yield compare(f"from the front, sent by {load}", _FRONT, [load])
    yield compare("from the front, in all", _FRONT)
    for what, probes in (("the front", _FRONT), ("TCP connects", ["connect"])):
        _, at_most = defended.score(probes).bits_per_second(defended.seconds)
        at_least, _ = undefended.score(probes).bits_per_second(undefended.seconds)
        # Two rows, because the ratio of an upper bound to a lower one would mean nothing.
        yield Row(f"{where}: rate through {what}", "bits/s", Samples("At most", (at_most,)))
        yield Row("The same, undefended", "bits/s", Samples("At least", (at_least,)))


def measure(bench: Bench) -> Iterator[Row]:
    """One round, whatever `repeats` says. Each range is an exact 95% interval."""
    every = os.sched_getaffinity(0)
    *rest, last = sorted(every)
    note("Shared cores")
    undefended = _record(bench, _UNDEFENDED, every, every)
    yield from _rows("Shared cores", _record(bench, [], every, every), undefended)
    if rest:
        # The receiver has no other machine, so it keeps to the processor that programs cannot use.
        note("As in production")
        defended = _record(bench, ["sharing"], every, {last})
        yield from _rows("As in production", defended, undefended)
        note("One core")
        both = (_record(bench, each, {last}, set(rest)) for each in ([], _UNDEFENDED))
        yield from _rows("One core", *both)
