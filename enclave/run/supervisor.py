"""The process that does all the work that a program can cause, apart from the front.

It starts and watches the programs, relays their frames, wipes the vault and works out the views.
It holds no key and no connection. It never wakes the front, which looks at it only at a tick.
"""

import fcntl
import mmap
import os
import pickle
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

from enclave.run.execution import Run
from enclave.run.gate import Ending, alert_of, sealed_transcript, views_of
from enclave.run.load_log import LOG_BYTES, LoadLog, hide_size
from enclave.sandbox.hardening import protect_this_process
from enclave.sandbox.process import Cell, Confined
from enclave.sandbox.selftest import Sandbox
from enclave.sandbox.vault import Vault, wipe_folder
from orchestrator.protocol.alerts import RunAlert
from orchestrator.protocol.outcomes import LOAD_FAILURES, Cause, Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.view import View

# The bytes that both processes share.
_PROGRESS, _ORDER, _LOAD_FAILED = range(3)
_ORDERS = [None, *Outcome]
# The front takes a whole core for itself where that is at most this share of the processors.
_SPARE_SHARE = 1 / 8


@dataclass(frozen=True)
class Orders:
    plan: Plan
    instance_key: str
    sandbox: Sandbox
    approved: bool
    cells: Mapping[Role, Cell]


@dataclass(frozen=True)
class LoadFailure:
    cause: Cause
    padded_log: bytes = field(repr=False)


@dataclass(frozen=True)
class Report:
    outcome: Outcome
    alert: RunAlert | None
    views: dict[Role, View] = field(repr=False)
    sealed_transcript: bytes = field(repr=False)
    load_failure: LoadFailure | None = field(repr=False)


def spare_core(processors: set[int]) -> set[int]:
    """The last core with all its hardware threads, or nothing on a small machine."""
    topology = Path(f"/sys/devices/system/cpu/cpu{max(processors)}/topology/thread_siblings")
    mask = int(topology.read_text().replace(",", ""), 16) if topology.exists() else 0
    core = {each for each in processors if mask >> each & 1} or {max(processors)}
    return core if len(core) <= _SPARE_SHARE * len(processors) else set()


def _kill_when_readable(pipe: int, target: int) -> None:
    """The kernel then kills a process, or a group if negative, and never a later one of its id."""
    fcntl.fcntl(pipe, fcntl.F_SETOWN, target)
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def run_and_wipe(run: Run, orders: Orders, vault: Vault) -> Report:
    """After a failed load, only the model's scratch folder is wiped, and the report has its log."""
    plan, failure, transcript = orders.plan, None, b""
    try:
        if orders.approved and plan.version > 1:
            failure = _run_with_a_log(run, orders.cells, vault)
        else:
            run.execute(orders.cells)
    except Exception:  # Its text could name a secret file, so it must not be printed.
        run.end(Ending(Outcome.INTERRUPTED))
    if failure is None:
        vault.wipe()
    # A model that has met nothing of the other side has done nothing to open a case about.
    ending = replace(run.ending, alert=None) if failure else run.ending
    if orders.approved:
        transcript = sealed_transcript(ending, run.recorder, plan, orders.instance_key)
    views = views_of(ending, plan)
    for role, view in views.items():
        # Padded here, so that the front has the same amount to read whatever the programs did.
        size = plan.release.responses_bytes_for(role)
        views[role] = replace(view, response_lines=view.response_lines.ljust(size, b"\0"))
    return Report(ending.outcome, alert_of(ending), views, transcript, failure)


def _run_with_a_log(run: Run, cells: Mapping[Role, Cell], vault: Vault) -> LoadFailure | None:
    padding, withheld = vault.new_folder(), b""
    try:
        hide_size(cells[Role.EVALUATOR].root, padding)
    except OSError:
        withheld = b"The log is withheld: the disk had no room to hide the benchmark's size.\n"
    log = LoadLog(lambda: run.has_loaded)
    run.execute(cells, {Role.OWNER: log.sink})
    output = log.close()
    if run.has_loaded or run.ending.outcome not in LOAD_FAILURES:
        return None
    wipe_folder(padding)
    wipe_folder(cells[Role.OWNER].scratch)
    cause = run.ending.diagnosis or Cause.WHILE_LOADING
    return LoadFailure(cause, (withheld or output).ljust(LOG_BYTES, b"\0"))


class Supervisor:
    """The front's handle on that process. Make it before any key, and before gRPC starts."""

    def __init__(self, vault: Vault) -> None:
        self._board = mmap.mmap(-1, 3)
        self._report = os.memfd_create("report")
        self._triggers = {role: os.pipe() for role in Role}
        self._lifeline = os.pipe()
        self.front_core = self._front_core(os.sched_getaffinity(0))
        orders, self._orders = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            self._supervise(orders, vault)
        os.close(orders)

    def start(self, orders: Orders) -> None:
        """After a failed load, it waits for further orders: to load again, or to wipe."""
        self._board[_LOAD_FAILED] = False
        with open(self._orders, "wb", closefd=False) as pipe:
            pickle.dump(orders, pipe)

    def end(self, outcome: Outcome) -> None:
        """Kill both programs now, since they can slow the supervisor. The first ending stands."""
        if not self._board[_ORDER]:
            self._board[_ORDER] = _ORDERS.index(outcome)
            for _, trigger in self._triggers.values():
                os.write(trigger, b"!")

    @property
    def progress(self) -> int:
        return self._board[_PROGRESS]

    def has_finished(self) -> bool:
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return bool(self._board[_LOAD_FAILED] or os.waitid(os.P_PID, self._pid, flags))

    def report(self) -> Report | None:
        """Unless a load has failed, waits for the exit. None if it did not wipe the vault."""
        if not self._board[_LOAD_FAILED]:
            ended = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)
            if not ended or ended.si_status:
                return None
        with open(self._report, "rb", closefd=False) as file:
            file.seek(0)
            report: Report = pickle.load(file)
        return report

    def close(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)

    def _front_core(self, processors: set[int]) -> set[int]:
        """Rank is not enough: a crowd of the lowest threads can keep the front waiting seconds."""
        return spare_core(processors) or set(sorted(processors)[1:][-1:])

    def _rank_below_the_front(self) -> None:
        """Programs inherit all this. Giving up rank, unlike gaining it, needs no privilege."""
        os.setsid()  # Where Linux schedules by session, all their threads then count as one.
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        os.sched_setaffinity(0, os.sched_getaffinity(0) - self.front_core)

    def _supervise(self, orders_pipe: int, vault: Vault) -> NoReturn:
        try:
            # Dies with the front. PR_SET_PDEATHSIG would be lost when the watchdog changes uid.
            _kill_when_readable(self._lifeline[0], os.getpid())
            os.close(self._lifeline[1])
            os.close(self._orders)
            self._rank_below_the_front()
            protect_this_process()
            for number in (signal.SIGINT, signal.SIGTERM):  # The front says what these mean.
                signal.signal(number, lambda *_: None)
            with open(orders_pipe, "rb") as pipe:
                while self._carry_out(pickle.load(pipe), vault).load_failure:
                    self._board[_LOAD_FAILED] = True
            os._exit(0)
        finally:  # In silence, because an error's text could name a secret file.
            os._exit(1)

    def _carry_out(self, orders: Orders, vault: Vault) -> Report:
        run = Run(orders.plan, orders.sandbox, self._arm, self._keep_in_step)
        report = run_and_wipe(run, orders, vault)
        with open(self._report, "wb", closefd=False) as file:
            file.seek(0)
            pickle.dump(report, file)
        return report

    def _arm(self, role: Role, confined: Confined) -> None:
        _kill_when_readable(self._triggers[role][0], -confined.leader.pid)

    def _keep_in_step(self, run: Run) -> None:
        self._board[_PROGRESS] = run.progress
        if outcome := _ORDERS[self._board[_ORDER]]:
            alerted = "a party or the arbiter raised an alert" if outcome is Outcome.HELD else ""
            run.end(Ending(outcome, alerted))
