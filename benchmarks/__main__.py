"""`python -m benchmarks [NAME...]`. Each is a module whose `measure(bench)` yields rows."""

import compileall
import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.harness import ROOT, Bench
from orchestrator.protocol.programs import PACKAGES

BENCHMARKS = [
    "startup",
    "demo",
    "upload",
    "memory",
    "prompts",
    "model",
    "containment",
    "timing",
    "ledger",
    "worlds",
    "evidence",
]


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(BENCHMARKS))
@click.option("--repeats", type=click.IntRange(1), default=3, help="Rounds of each comparison.")
@click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="Multiplies the amount of work. The goals are set for 1.",
)
@click.option(
    "--storage",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default=tempfile.gettempdir(),
    help="Where files and vaults go.",
)
def main(names: tuple[str, ...], repeats: int, scale: float, storage: Path) -> None:
    """Measure blindeval and each baseline in turn. Prints medians and ratios as Markdown."""
    for package in PACKAGES:  # As an installation does, and as the baselines' have.
        compileall.compile_dir(ROOT / package, quiet=1)
    bench = Bench(repeats, scale, storage)
    print(
        f"SIMULATED enclave on {os.cpu_count()} cores ({platform.machine()}), Python "
        f"{platform.python_version()}. Medians of {repeats}, with their ranges, at scale {scale:g}."
    )
    print("\n| Work | blindeval | Baseline | Ratio | Goal |\n|---|---|---|---|---|", flush=True)
    for name in names or BENCHMARKS:
        print(name, file=sys.stderr)
        for row in importlib.import_module(f"benchmarks.{name}").measure(bench):
            print(f"| {' | '.join(row.cells())} |", flush=True)


if __name__ == "__main__":
    main()
