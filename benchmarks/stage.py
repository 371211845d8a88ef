"""Sets up one evaluation through the commands that users run."""

import contextlib
import json
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT
from orchestrator import launch, stop
from orchestrator.party.processes import python_module
from orchestrator.protocol.parties import Role

TINY = ROOT / "examples" / "tiny"


def command_line(role: Role | None, *words: object) -> list[str]:
    """A party's command, or `blindeval` itself for None."""
    return [*python_module(f"{role}_client" if role else "orchestrator"), *map(str, words)]


def ask(role: Role | None, *words: object) -> dict[str, Any]:
    done = subprocess.run(command_line(role, *words, "--json"), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"`{words[0]}` failed: {done.stderr}")
    fields: dict[str, Any] = json.loads(done.stdout)
    return fields


def descendants(pid: int) -> list[int]:
    """Each parent comes before its children."""
    children: list[int] = []
    with contextlib.suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                children += map(int, listing.read_text().split())
    return [each for child in children for each in (child, *descendants(child))]


def supervised(enclave: int) -> list[int]:
    """Its supervisor, and then every process of both programs."""
    # The supervisor is a fork, and so has the enclave's own command line.
    words = Path(f"/proc/{enclave}/cmdline").read_bytes()
    supervisor = next(
        each for each in descendants(enclave) if Path(f"/proc/{each}/cmdline").read_bytes() == words
    )
    return [supervisor, *descendants(supervisor)]


class Stage:
    """Keys, a plan from `plan init`, and a workspace for each party, all in one folder."""

    def __init__(self, folder: Path, *plan_options: object) -> None:
        self.folder = folder
        self.plan = folder / "plan.toml"
        self.state = folder / "enclave.workspace"
        keys = [f"--{role}={ask(None, 'keygen', folder / role)['public_key']}" for role in Role]
        ask(None, "plan", "init", *keys, "--out", self.plan, *plan_options)

    def write(self, name: str, text: str = "") -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name

    def workspace(self, role: Role) -> Path:
        return self.folder / f"{role}.workspace"

    def command_line(self, role: Role, *words: object) -> list[str]:
        return command_line(role, *words, "--workspace", self.workspace(role))

    def ask(self, role: Role, *words: object) -> dict[str, Any]:
        return ask(role, *words, "--workspace", self.workspace(role))

    def check(self, role: Role, asset: Path, code: Path | None = None) -> list[object]:
        """The words of the party's `check`."""
        inputs = ["--plan", self.plan, "--key", self.folder / f"{role}.key", "--allow-simulated"]
        return ["check", asset, *inputs, *(["--code", code] if code else [])]

    def bring(self, role: Role, asset: Path, code: Path | None = None) -> None:
        self.ask(role, *self.check(role, asset, code))
        self.ask(role, "mock")

    @contextlib.contextmanager
    def enclave(self, without: Sequence[str] = ()) -> Iterator[tuple[str, int]]:
        """Its address and its process id."""
        launched = launch(self.plan, self.state, _without_layers=without)
        try:
            yield launched.address, launched.pid
        finally:
            stop(self.state, force=True)

    def launch_to_verified_receipt(self) -> dict[str, Any]:
        """`launch`, each party's `run` and `verify`. Returns the evaluator's metrics."""
        address = ask(None, "launch", "--plan", self.plan, "--state", self.state)["address"]
        words = ["run", "--enclave", address, "--skip-rehearsal", "--yes"]
        with contextlib.ExitStack() as stack:
            pool = stack.enter_context(ThreadPoolExecutor())
            stack.callback(stop, self.state, force=True)
            list(pool.map(lambda role: self.ask(role, *words), Role))
            home = self.workspace(Role.EVALUATOR)
            verify = ["verify", home / "receipt.json", "--plan", self.plan, "--allow-simulated"]
            verified = ask(None, *verify, "--view", home / "evaluator.json")
        metrics: dict[str, Any] = verified["views"][Role.EVALUATOR]
        return metrics
