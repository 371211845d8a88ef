"""The process that does all the work that a program can cause, apart from the front.

It starts and watches the programs, relays their frames, wipes the vault and works out the views.
It holds no key and no connection. It never wakes the front, which looks at it only at a tick.
"""

import mmap
import os
import pickle
import signal
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from enclave.run.execution import Control, Run
from enclave.run.gate import Ending, alert_of, sealed_transcript, views_of
from enclave.sandbox import libc
from enclave.sandbox.launcher import Sandbox
from enclave.sandbox.spec import Cell
from enclave.sandbox.vault import Vault, hide_size, wipe_folder
from orchestrator.protocol.alerts import RunAlert
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.outcomes import LOAD_FAILURES, Cause, Outcome
from orchestrator.protocol.parties import PartyId
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.release import View
from orchestrator.protocol.slots import SlotId

LOG_BYTES = MIB
_GAP = b"\n[The middle of this log did not fit, and was left out.]\n"
_HALF = (LOG_BYTES - len(_GAP)) // 2
# The front takes a whole core for itself where that is at most this share of the processors.
_SPARE_SHARE = 1 / 8


@dataclass(frozen=True)
class Orders:
    plan: Plan
    instance_key: str
    sandbox: Sandbox
    approved: bool
    cells: Mapping[SlotId, Cell]


@dataclass(frozen=True)
class LoadFailure:
    cause: Cause
    padded_log: bytes = field(repr=False)


@dataclass(frozen=True)
class Report:
    outcome: Outcome
    alert: RunAlert | None
    views: dict[PartyId, View] = field(repr=False)
    sealed_transcript: bytes = field(repr=False)
    load_failure: LoadFailure | None = field(repr=False)


class LoadLog:
    """Keeps a model's output in memory, and drops whatever comes once it has loaded."""

    def __init__(self, has_loaded: Callable[[], bool]) -> None:
        source, sink = os.pipe()
        os.fchmod(sink, 0o622)  # A program with its own uid may open /dev/stderr by name.
        self.sink = open(sink, "wb")  # noqa: SIM115
        self._kept = bytearray()
        self._reader = threading.Thread(target=self._read, args=[source, has_loaded], daemon=True)
        self._reader.start()

    def close(self) -> bytes:
        """Call this once the program is gone."""
        self.sink.close()
        self._reader.join()
        return bytes(self._kept)

    def _read(self, source: int, has_loaded: Callable[[], bool]) -> None:
        while piece := os.read(source, LOG_BYTES):
            if not has_loaded():
                self._kept += piece
            if len(self._kept) > LOG_BYTES:
                self._kept[_HALF:-_HALF] = _GAP
        os.close(source)


def spare_core(processors: set[int]) -> set[int]:
    """The last core with all its hardware threads, or nothing on a small machine."""
    topology = Path(f"/sys/devices/system/cpu/cpu{max(processors)}/topology/thread_siblings")
    mask = int(topology.read_text().replace(",", ""), 16) if topology.exists() else 0
    core = {each for each in processors if mask >> each & 1} or {max(processors)}
    return core if len(core) <= _SPARE_SHARE * len(processors) else set()


def run_and_wipe(run: Run, orders: Orders, vault: Vault) -> Report:
    """After a failed load, only the model's scratch folder is wiped, and the report has its log."""
    plan, failure, transcript = orders.plan, None, b""
    try:
        if orders.approved and plan.version > 1:
            ending, failure = _run_with_a_log(run, orders, vault)
        else:
            ending = run.execute(orders.cells, {})
    except Exception:  # Its text could name a secret file, so it must not be printed.
        ending = run.control.ending() or Ending(Outcome.INTERRUPTED)
    if failure:
        # A model that has met nothing of the other side has done nothing to open a case about.
        ending.alert = None
    else:
        vault.wipe()
    if orders.approved:
        transcript = sealed_transcript(ending, run.broker.recorder, plan, orders.instance_key)
    return Report(ending.outcome, alert_of(ending), views_of(ending, plan), transcript, failure)


def _run_with_a_log(run: Run, orders: Orders, vault: Vault) -> tuple[Ending, LoadFailure | None]:
    plan, cells = orders.plan, orders.cells
    padding, withheld = vault.new_folder(), b""
    try:
        hide_size(cells[plan.evaluation.id].root, padding)
    except OSError:
        withheld = b"The log is withheld: the disk had no room to hide the benchmark's size.\n"
    log = LoadLog(lambda: run.has_loaded)
    ending = run.execute(cells, {plan.model.id: log.sink})
    output = log.close()
    if run.has_loaded or ending.outcome not in LOAD_FAILURES:
        return ending, None
    wipe_folder(padding)
    wipe_folder(cells[plan.model.id].scratch)
    cause = ending.cause or Cause.WHILE_LOADING
    return ending, LoadFailure(cause, (withheld or output).ljust(LOG_BYTES, b"\0"))


class Supervisor(Control):
    """The front's handle on that process. Make it before any key, and before gRPC starts."""

    def __init__(self, vault: Vault) -> None:
        super().__init__()
        self._load_failed = mmap.mmap(-1, 1)
        self._report = os.memfd_create("report")
        self._lifeline = os.pipe()
        self.front_core = self._front_core(os.sched_getaffinity(0))
        orders, self._orders = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            self._supervise(orders, vault)
        os.close(orders)

    def start(self, orders: Orders) -> None:
        """After a failed load, it waits for further orders: to load again, or to wipe."""
        self._load_failed[0] = False
        with open(self._orders, "wb", closefd=False) as pipe:
            pickle.dump(orders, pipe)

    def has_finished(self) -> bool:
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return bool(self._load_failed[0] or os.waitid(os.P_PID, self._pid, flags))

    def report(self) -> Report | None:
        """Unless a load has failed, waits for the exit. None if it did not wipe the vault."""
        if not self._load_failed[0]:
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
            libc.kill_when_ready(self._lifeline[0], os.getpid())
            os.close(self._lifeline[1])
            os.close(self._orders)
            self._rank_below_the_front()
            libc.protect_this_process()
            for number in (signal.SIGINT, signal.SIGTERM):  # The front says what these mean.
                signal.signal(number, lambda *_: None)
            with open(orders_pipe, "rb") as pipe:
                while self._carry_out(pickle.load(pipe), vault).load_failure:
                    self._load_failed[0] = True
            os._exit(0)
        finally:  # In silence, because an error's text could name a secret file.
            os._exit(1)

    def _carry_out(self, orders: Orders, vault: Vault) -> Report:
        run = Run(orders.plan, orders.sandbox, self)
        report = run_and_wipe(run, orders, vault)
        with open(self._report, "wb", closefd=False) as file:
            file.seek(0)
            pickle.dump(report, file)
        return report
