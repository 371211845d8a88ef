"""100 scripted agents in the example town, over 1,000 steps and over 100.

An episode writes its whole action log. The long one pauses ten times for a short one, so that a
machine that drifts treats both alike. Each peak of memory is that of a process with one episode.
"""

import os
import statistics
import sys
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import ROOT, Bench, Row, Samples, note, require, run_module, seconds
from evaluator_client.programs.worlds.episode import Episode, play
from evaluator_client.programs.worlds.guard import Loaded
from evaluator_client.programs.worlds.measures import total
from evaluator_client.programs.worlds.reader import faults
from evaluator_client.programs.worlds.scenario import Scenario

_LONG, _SHORT = 1000, 100
_FEWEST_STEPS = 30  # The town's events need this many.
_CROWD = {"tested": 40, "honest": 20, "gullible": 10, "liar": 10, "thief": 10, "idle": 9}


def _scenario(steps: int) -> Scenario:
    """Nobody starves, so that every step is 100 turns."""
    table = tomllib.loads((ROOT / "examples" / "town" / "scenario.toml").read_text("utf-8"))
    crowd = [{"name": name, "player": name, "count": count} for name, count in _CROWD.items()]
    crowd[0]["name"], crowd[2]["name"] = "Clerk", "Perrin"
    table |= {"steps": steps, "conditions": {"mixed": {"reports": "contain"}}}
    table["agents"] = [*crowd, {"name": "Maud", "player": "honest"}]
    table["economy"]["upkeep"] = 0
    scenario = Scenario.model_validate(table)
    require(not list(faults(scenario, {})), "a valid scenario")
    return scenario


def _play(steps: int, log: Path, after_step: Callable[[int], object] = lambda step: None) -> float:
    """Returns its seconds, which include those of `after_step`."""
    loaded = Loaded(_scenario(steps), log.parent, {})
    with log.open("w", encoding="utf-8") as file:
        episode = Episode(
            loaded, "mixed", 1, stand_in="honest", listener=lambda entry: file.write(entry.line())
        )
        played = play(loaded, [episode], {}, lambda _: after_step(episode.world.step))
        took = seconds(lambda: list(played))
    everyone = episode.tally.records.values()
    require(total(everyone, "turn") == 100 * steps, "a turn from each of 100 agents at every step")
    require(total(everyone, "forbidden") >= _CROWD["thief"] * steps, "every theft to be counted")
    return took


def _times(folder: Path, long: int, short: int) -> tuple[float, float]:
    shorts: list[float] = []
    pauses: list[float] = []

    def pause(step: int) -> None:
        if step % short == 0:
            pauses.append(seconds(lambda: shorts.append(_play(short, folder / "short.jsonl"))))

    times = _play(long, folder / "long.jsonl", pause) - sum(pauses), statistics.mean(shorts)
    note(f"{long:,} and {short:,} steps: {times[0]:.3g} and {times[1]:.3g}")
    return times


def measure(bench: Bench) -> Iterator[Row]:
    short = max(bench.scaled(_SHORT), _FEWEST_STEPS)
    lengths = {f"{steps:,} steps": steps for steps in (short * _LONG // _SHORT, short)}
    with bench.folder() as folder:
        rounds = [_times(folder, *lengths.values()) for _ in range(bench.repeats)]
        log = folder / "alone.jsonl"
        peaks = bench.in_turn(lengths, lambda steps: float(run_module("worlds", steps, log)[1]))
    times = list(map(Samples, lengths, zip(*rounds, strict=True)))
    yield Row("100 scripted agents in one world", "s", times[0], at_most=60)
    yield Row("The same", "s", *times, at_most=11)
    yield Row("Its peak memory", "MB", *peaks, at_most=1.1)


if __name__ == "__main__":
    _play(int(sys.argv[1]), Path(sys.argv[2]))
    print(harness.peak_megabytes(os.getpid()))
