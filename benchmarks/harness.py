"""Takes measurements in turn, and states each result against its baseline."""

import contextlib
import operator
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parent.parent

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Samples:
    name: str
    values: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def describe(self, unit: str) -> str:
        low, middle, high = map(_figure, (min(self.values), self.median, max(self.values)))
        spread = f" ({low} to {high})" if low != high else ""
        return f"{self.name}: {middle} {unit}{spread}"


@dataclass(frozen=True)
class Row:
    """With a baseline, the bounds are on the ratio of the medians. Without, on our median."""

    work: str
    unit: str
    ours: Samples
    baseline: Samples | None = None
    _: KW_ONLY
    at_least: float | None = None
    at_most: float | None = None

    @property
    def figure(self) -> float:
        return self.ours.median / (self.baseline.median if self.baseline else 1)

    @property
    def met(self) -> bool:
        high_enough = self.at_least is None or self.figure >= self.at_least
        return high_enough and (self.at_most is None or self.figure <= self.at_most)

    def cells(self) -> list[str]:
        bounds = [("≥", self.at_least), ("≤", self.at_most)]
        unit = "" if self.baseline else f" {self.unit}"
        goal = ", ".join(f"{sign} {bound:,}{unit}" for sign, bound in bounds if bound is not None)
        return [
            self.work,
            self.ours.describe(self.unit),
            self.baseline.describe(self.unit) if self.baseline else "",
            f"{self.figure:.2f}" if self.baseline and self.baseline.median else "",
            goal and f"{goal}: {'met' if self.met else '**missed**'}",
        ]


@dataclass(frozen=True)
class Bench:
    """What each benchmark's `measure` is given. `scale` below 1 shrinks its work."""

    repeats: int
    scale: float
    storage: Path

    def scaled(self, amount: int) -> int:
        return max(1, round(amount * self.scale))

    def rounds(
        self, contenders: Mapping[str, Any], measure: Callable[[Any], _Result]
    ) -> dict[str, list[_Result]]:
        """Each goes once in every round, so a machine that drifts treats all of them alike."""
        results: dict[str, list[_Result]] = {name: [] for name in contenders}
        for _ in range(self.repeats):
            for name, contender in contenders.items():
                results[name].append(result := measure(contender))
                note(f"{name}: {_figure(result) if isinstance(result, float) else 'measured'}")
        return results

    def in_turn(
        self, contenders: Mapping[str, Any], measure: Callable[[Any], float] = operator.call
    ) -> list[Samples]:
        """One figure of each contender in every round. With no `measure`, each is called."""
        return [Samples(n, tuple(each)) for n, each in self.rounds(contenders, measure).items()]

    @contextlib.contextmanager
    def folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="blindeval-bench-", dir=self.storage) as name:
            yield Path(name)


def timed(work: Callable[[], _Result]) -> tuple[float, _Result]:
    started, result = time.perf_counter(), work()
    return time.perf_counter() - started, result


def seconds(work: Callable[[], object]) -> float:
    return timed(work)[0]


def run_module(name: str, *words: object, **variables: str) -> tuple[float, str]:
    """The seconds and the output of one of these modules, in a process of its own."""
    command = [sys.executable, "-m", f"benchmarks.{name}", *map(str, words)]
    environment = os.environ | variables
    elapsed, done = timed(
        lambda: subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    )
    require(done.returncode == 0, f"{name} to succeed:\n{done.stderr}")
    return elapsed, done.stdout


def peak_megabytes(pid: int) -> float:
    """Of that process alone, or 0 once it is gone. getrusage would count its relatives too."""
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024 / 1e6
    return 0


def wait_for(condition: Callable[[], bool], expectation: str) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        require(time.monotonic() < deadline, expectation)
        time.sleep(0.1)


def require(condition: bool, expectation: str) -> None:
    """A time counts only if the work was really done."""
    if not condition:
        raise SystemExit(f"The benchmark is void: expected {expectation}.")


def note(line: str) -> None:
    print(f"  {line}", file=sys.stderr, flush=True)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
