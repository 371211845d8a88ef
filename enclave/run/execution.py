"""Runs the programs once, and returns only when nothing of them is left running.

The evaluation program starts only after the model has loaded.
"""

import contextlib
import mmap
import os
import time
from collections.abc import Mapping
from concurrent import futures
from typing import IO

from enclave.run.broker import Broker
from enclave.run.channel import Channel
from enclave.run.gate import Ending, ProgramFault, over_budget
from enclave.sandbox import libc
from enclave.sandbox.launcher import Sandbox
from enclave.sandbox.process import WATCH_SECONDS, Confined
from enclave.sandbox.spec import Cell, Job
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.slots import Kind, Slot, SlotId

_RUNNERS = {Kind.MODEL: "enclave.runner.model", Kind.EVALUATION: "enclave.runner.evaluation"}
_PROGRESS, _STOP = range(2)
_STOPS = [None, *Outcome]


class Control:
    """Follows and stops a run from outside it: from a signal handler, or from across a fork."""

    def __init__(self) -> None:
        self._shared = mmap.mmap(-1, 2)
        self._killer, self._trigger = os.pipe()

    @property
    def progress(self) -> int:
        return self._shared[_PROGRESS]

    @progress.setter
    def progress(self, steps: int) -> None:
        self._shared[_PROGRESS] = steps

    def end(self, outcome: Outcome) -> None:
        """Kill the programs now, since they can slow their watchdog. The first ending stands."""
        if not self._shared[_STOP]:
            self._shared[_STOP] = _STOPS.index(outcome)
            os.write(self._trigger, b"!")

    def ending(self) -> Ending | None:
        outcome = _STOPS[self._shared[_STOP]]
        detail = "a party or the arbiter raised an alert" if outcome is Outcome.HELD else ""
        return Ending(outcome, detail) if outcome else None

    def arm(self, program: Confined) -> int:
        """Returns a handle. While it is open, `end` has the kernel kill this program."""
        # Opened anew, because each open file can name only one process group.
        handle = os.open(f"/proc/self/fd/{self._killer}", os.O_RDONLY)
        libc.kill_when_ready(handle, -program.leader.pid)
        return handle


class Run:
    def __init__(self, plan: Plan, sandbox: Sandbox, control: Control) -> None:
        self._plan = plan
        self._sandbox = sandbox
        self.control = control
        self._programs: dict[Slot, Confined] = {}
        self.broker = Broker(plan)
        # Until this is set, the model has had no contact with the benchmark's side.
        self.has_loaded = False

    def execute(self, cells: Mapping[SlotId, Cell], logs: Mapping[SlotId, IO[bytes]]) -> Ending:
        """The output of a program that has none of the `logs` goes nowhere."""
        if ending := self.control.ending():
            return ending
        deadline = time.monotonic() + self._plan.budgets.run_seconds
        stages = {Kind.MODEL: self.broker.await_model, Kind.EVALUATION: self.broker.serve}
        with contextlib.ExitStack() as stack, futures.ThreadPoolExecutor(1) as relay:
            try:
                for slot in self._plan.slots:
                    self.has_loaded = slot.kind is Kind.EVALUATION
                    program = self._start(slot, cells[slot.id], logs.get(slot.id))
                    self._programs[slot] = stack.enter_context(program)
                    stack.callback(os.close, self.control.arm(program))
                    stage = relay.submit(stages[slot.kind], Channel(program.channel))
                    if ending := self._watch(stage, deadline):
                        break
            finally:
                for program in self._programs.values():
                    program.kill()
        assert ending, "the last stage always ends the run"
        ending.contained_at = time.monotonic()
        return ending

    def _start(self, slot: Slot, cell: Cell, log: IO[bytes] | None) -> Confined:
        program, plan = slot.program, self._plan
        inside = self._sandbox.layers(program.sandbox).view_of(cell)
        stock = slot.kind.stock.get(program.code)
        source = stock.package if stock else inside.code / slot.kind.entry_file
        job = Job(_RUNNERS[slot.kind], {"source": str(source), "asset": str(inside.asset)})
        neighbour_threads = sum(other.program.threads for other in plan.slots if other != slot)
        context = plan.context_of(slot)
        return self._sandbox.start(program, cell, job, context, log, neighbour_threads)

    def _watch(self, stage: futures.Future[Ending | None], deadline: float) -> Ending | None:
        """Until the run ends, or the broker has finished a stage that does not end it."""
        while True:
            finished = futures.wait([stage], WATCH_SECONDS).done
            self.control.progress = self.broker.progress
            # A stop or an overrun that broke a program, or came just before its scores, is named.
            ending = self.control.ending() or self._overrun()
            if finished:
                ending = ending or _result_of(stage)
            if not ending and time.monotonic() >= deadline:
                ending = Ending(Outcome.TIMED_OUT, "the run went over the plan's run_seconds")
            if ending or finished:
                return ending

    def _overrun(self) -> Ending | None:
        for slot, program in self._programs.items():
            if budget := program.exceeded_budget():
                return over_budget(slot.kind, budget)
            if program.has_exited():
                # A child may still hold the socket open, and the broker would wait for it.
                program.kill()
        return None


def _result_of(stage: futures.Future[Ending | None]) -> Ending | None:
    try:
        return stage.result()
    except ProgramFault as fault:
        return fault
    except Exception as error:  # Its text could quote a frame, so it must not be printed.
        return Ending(Outcome.INTERRUPTED, f"the broker raised {type(error).__name__}")
