"""Runs both programs once, and returns only when nothing of either is left running.

The evaluation program starts only after the model has loaded.
"""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import IO

from enclave.run.broker import Broker, ProgramFault, over_budget
from enclave.run.channel import Channel
from enclave.run.gate import Ending
from enclave.sandbox import launcher, watchdog
from enclave.sandbox.process import Cell, Confined
from enclave.sandbox.selftest import Sandbox
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import STOCK, Plan
from orchestrator.protocol.transcript import Recorder

_RUNNERS = {Role.OWNER: "enclave.runner.model", Role.EVALUATOR: "enclave.runner.evaluation"}


def _ending_of(fault: ProgramFault) -> Ending:
    return Ending(fault.outcome, fault.cause, alert=fault.alert, diagnosis=fault.diagnosis)


def _scores_from(broker: Broker, evaluation: Channel) -> Ending:
    scores = broker.serve(evaluation)
    return Ending(Outcome.COMPLETED, "", scores, bytes(broker.response_lines))


class Run:
    def __init__(
        self,
        plan: Plan,
        sandbox: Sandbox,
        on_start: Callable[[Role, Confined], None] = lambda *_: None,
        on_round: Callable[["Run"], None] = lambda _: None,
    ) -> None:
        """`on_round` may end the run. It is called before anything that a program did is judged."""
        self._on_start = on_start
        self._on_round = on_round
        self._plan = plan
        self._sandbox = sandbox
        self._broker: Broker | None = None
        self.recorder = Recorder(plan.alerts.transcript_bytes)
        self._endings: list[Ending] = []
        # Unlike an Event, this is safe to use from a signal handler.
        self._reports: queue.SimpleQueue[Ending | None] = queue.SimpleQueue()
        self._deadline = 0.0
        # Until this is set, the model has had no contact with the benchmark's side.
        self.has_loaded = False

    @property
    def progress(self) -> int:
        return self._broker.progress if self._broker else 0

    @property
    def ending(self) -> Ending:
        return self._endings[0]

    def end(self, ending: Ending) -> None:
        """Any thread may call this. The first ending stands."""
        if not self._endings:
            self._endings.append(ending)
            self._reports.put(ending)

    def execute(
        self, cells: Mapping[Role, Cell], logs: Mapping[Role, IO[bytes]] | None = None
    ) -> None:
        """The output of a program that has none of the `logs` goes nowhere."""
        self._on_round(self)
        if self._endings:
            return
        self._deadline = time.monotonic() + self._plan.budgets.run_seconds
        programs: dict[Role, Confined] = {}
        with contextlib.ExitStack() as sockets, contextlib.ExitStack() as processes:

            def start(role: Role) -> Channel:
                programs[role] = confined = self._start(role, cells[role], (logs or {}).get(role))
                sockets.enter_context(confined.channel)
                processes.callback(confined.kill)
                self._on_start(role, confined)
                return Channel(confined.channel)

            def relay(stage: Callable[[], Ending | None]) -> None:
                thread = threading.Thread(target=self._relay, args=[stage], daemon=True)
                thread.start()
                sockets.callback(thread.join)
                self._watch(programs)

            self._broker = broker = Broker(self._plan, start(Role.OWNER), self.recorder)
            relay(broker.await_model)
            if not self._endings:
                self.has_loaded = True
                relay(partial(_scores_from, broker, start(Role.EVALUATOR)))
            for confined in programs.values():
                confined.signal_kill()
        self._endings[0] = replace(self.ending, contained_at=time.monotonic())

    def _watch(self, programs: Mapping[Role, Confined]) -> None:
        """Until the run ends, or the broker has finished a stage that does not end it."""
        reported = False
        while not (self._endings or reported):
            ending = None
            with contextlib.suppress(queue.Empty):
                ending, reported = self._reports.get(timeout=watchdog.INTERVAL_SECONDS), True
            self._on_round(self)
            # An overrun that broke a program, or came just before its scores, is still named.
            self._supervise(programs)
            if ending:
                self.end(ending)
            if time.monotonic() >= self._deadline:
                self.end(Ending(Outcome.TIMED_OUT, "the run went over the plan's run_seconds"))

    def _start(self, role: Role, cell: Cell, log: IO[bytes] | None) -> Confined:
        program = self._plan.program(role)
        layers = self._sandbox.layers(program.sandbox)
        inside = layers.view_of(cell)
        stock = STOCK[role].get(program.code)
        source = stock.package if stock else inside.code / role.entry_file
        job = launcher.Job(_RUNNERS[role], {"source": str(source), "asset": str(inside.asset)})
        context = self._plan.program_context(role)
        readable, neighbour = self._sandbox.also_readable, self._plan.program(role.other)
        return launcher.start(layers, program, context, cell, job, readable, log, neighbour.threads)

    def _relay(self, stage: Callable[[], Ending | None]) -> None:
        try:
            ending = stage()
        except ProgramFault as fault:
            ending = _ending_of(fault)
        except Exception as error:  # Its text could quote a frame, so it must not be printed.
            ending = Ending(Outcome.INTERRUPTED, f"the broker raised {type(error).__name__}")
        self._reports.put(ending)

    def _supervise(self, programs: Mapping[Role, Confined]) -> None:
        for role, confined in programs.items():
            if budget := watchdog.exceeded_budget(confined, self._plan.program(role)):
                self.end(_ending_of(over_budget(role, budget)))
            if confined.has_exited():
                # A child may still hold the socket open, and the broker would wait for it.
                confined.signal_kill()
