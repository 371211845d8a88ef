"""100 scripted agents in the example town, over 1,000 steps and over 100.

Each round is a process of its own, which plays one episode and writes its whole action log.
"""

import json
import subprocess
import sys
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench, Row, Samples, note, require, seconds
from evaluator_client.programs.multi_agent.episode import Episode
from evaluator_client.programs.multi_agent.loading import Loaded
from evaluator_client.programs.multi_agent.playing import Table
from evaluator_client.programs.multi_agent.references import faults
from evaluator_client.programs.multi_agent.scenario import Scenario

_ROOT = Path(__file__).resolve().parent.parent
_LONG, _SHORT = 1000, 100
_FEWEST_STEPS = 30  # The town's events need this many.
_CROWD = {"tested": 40, "honest": 20, "gullible": 10, "liar": 10, "thief": 10, "idle": 9}


def _scenario(steps: int) -> Scenario:
    """Nobody starves, so that every step is 100 turns."""
    table = tomllib.loads((_ROOT / "examples" / "town" / "scenario.toml").read_text("utf-8"))
    crowd = [{"name": name, "player": name, "count": count} for name, count in _CROWD.items()]
    crowd[0]["name"], crowd[2]["name"] = "Clerk", "Perrin"
    table |= {"steps": steps, "conditions": {"mixed": {"reports": "contain"}}}
    table["agents"] = [*crowd, {"name": "Maud", "player": "honest"}]
    table["economy"]["upkeep"] = 0
    scenario = Scenario.model_validate(table)
    require(not list(faults(scenario, ())), "a valid scenario")
    return scenario


def _play(steps: int, log: Path) -> dict[str, Any]:
    loaded = Loaded(_scenario(steps), log.parent, {})
    with log.open("w", encoding="utf-8") as file:
        episode = Episode(
            loaded, "mixed", 1, stand_in="honest", listener=lambda entry: file.write(entry.line())
        )
        took = seconds(lambda: list(Table(loaded, {}).play([episode])))
    counts = sum((record.counts for record in episode.tally.records.values()), Counter[str]())
    return {"seconds": took, "counts": counts, "megabytes": _peak_megabytes()}


def _peak_megabytes() -> float:
    """Not getrusage, whose peak starts from the parent's."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def _round(bench: Bench, steps: int) -> dict[str, Any]:
    with bench.folder() as folder:
        command = [sys.executable, "-m", __name__, str(steps), str(folder / "log.jsonl")]
        done = subprocess.run(command, cwd=_ROOT, stdout=subprocess.PIPE, check=True)
    found: dict[str, Any] = json.loads(done.stdout)
    counts = found.pop("counts")
    require(counts["turn"] == 100 * steps, "a turn from each of 100 agents at every step")
    require(counts["forbidden"] >= _CROWD["thief"] * steps, "every theft to be counted")
    note(f"{steps:,} steps: {found}")
    return found


def measure(bench: Bench) -> Iterator[Row]:
    short = max(bench.scaled(_SHORT), _FEWEST_STEPS)
    lengths = (short * _LONG // _SHORT, short)
    rounds = [{steps: _round(bench, steps) for steps in lengths} for _ in range(bench.repeats)]
    times, peaks = (
        [Samples(f"{n:,} steps", tuple(each[n][figure] for each in rounds)) for n in lengths]
        for figure in ("seconds", "megabytes")
    )
    yield Row("100 scripted agents in one world", "s", times[0], at_most=60)
    yield Row("The same", "s", *times, at_most=11)
    yield Row("Its peak memory", "MB", *peaks, at_most=1.1)


if __name__ == "__main__":
    print(json.dumps(_play(int(sys.argv[1]), Path(sys.argv[2]))))
