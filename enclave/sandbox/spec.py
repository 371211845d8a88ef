"""What the enclave tells a new process about the sandbox that it must build.

That process starts without the installed packages, so this module uses the standard library alone.
"""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

SOURCE_ROOT = Path(__file__).parents[2]
_BOOTSTRAP = SOURCE_ROOT / "enclave" / "sandbox" / "bootstrap" / "__main__.py"


class Cell(NamedTuple):
    """One program's private folders."""

    root: Path

    @property
    def asset(self) -> Path:
        return self.root / "asset"

    @property
    def code(self) -> Path:
        return self.root / "code"

    @property
    def scratch(self) -> Path:
        return self.root / "scratch"


# Where bubblewrap shows a cell. Short, so that a Unix socket's path in the scratch folder fits.
CELL_INSIDE = Cell(Path("/cell"))


class Layers(NamedTuple):
    landlock_abi: int
    seccomp: bool
    own_uid: bool
    bubblewrap: bool
    own_procfs: bool
    # The rest keep programs out of the kernel's log and off the disk.
    traced: bool
    memory_scratch: bool
    flushed: bool
    # The most that one process may map for writing. The kernel logs a request above its memory.
    mapping_bytes: int | None

    def view_of(self, cell: Cell) -> Cell:
        """Where the program finds its folders."""
        return CELL_INSIDE if self.bubblewrap else cell


class Job(NamedTuple):
    """A module with `run(channel, **arguments)`, which is imported after confinement."""

    runner: str
    arguments: dict[str, Any]


class Spec(NamedTuple):
    layers: Layers
    job: Job
    cell: Cell
    channel: int
    uid: int | None
    # From the plan's table for the program.
    code: str
    private_network: bool
    gpu: bool
    memory_mib: int
    scratch_mib: int
    threads: int
    # Threads of other processes, which the kernel counts against the same uid.
    other_threads: int
    # The new process has a fixed environment, and could not find these by itself.
    bubblewrap_path: str
    python_prefix: str
    site_folders: Sequence[str]
    also_readable: Sequence[str] = ()
    is_sample: bool = False

    def command(self, stage: str, *python_flags: str) -> list[str]:
        text = json.dumps(self, default=os.fspath)
        return [sys.executable, "-I", "-B", *python_flags, str(_BOOTSTRAP), stage, text]

    @classmethod
    def decode(cls, text: str) -> "Spec":
        layers, job, (root,), *rest = json.loads(text)
        return cls(Layers(*layers), Job(*job), Cell(Path(root)), *rest)


def site_folders() -> list[str]:
    names = ("site-packages", "dist-packages")
    return [path for path in sys.path if os.path.basename(path) in names and os.path.isdir(path)]
