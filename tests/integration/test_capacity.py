"""The bit count against everything that a party can observe."""

import asyncio
import base64
import contextlib
import hashlib
import itertools
import json
import math
import os
import random
import selectors
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from enclave.run import supervisor as supervisor_module
from enclave.run.broker import Broker, ProgramFault, over_budget
from enclave.run.gate import Ending
from enclave.run.supervisor import run_and_wipe
from enclave.sandbox.spec import Cell
from enclave.server.instance import STOP_MOMENTS, Instance
from enclave.server.sessions import Identity
from enclave.server.state import State
from orchestrator import generate_keys
from orchestrator.plan import capacity
from orchestrator.plan.capacity import symbols_for
from orchestrator.protocol import limits
from orchestrator.protocol.alerts import SignedAlert
from orchestrator.protocol.generated import broker_pb2 as pb
from orchestrator.protocol.generated import enclave_pb2
from orchestrator.protocol.lifecycle import Phase, Step
from orchestrator.protocol.outcomes import (
    CHOSEN_REASONS,
    FAILED,
    LOAD_FAILURES,
    Cause,
    Outcome,
    Reason,
)
from orchestrator.protocol.parties import Role
from orchestrator.protocol.release import SALT_BYTES
from orchestrator.protocol.sealing import RecipientKey, view_context
from orchestrator.protocol.slots import Kind
from tests.enclave.run.test_broker import Scripted
from tests.support import World, cli

METRICS = [
    {"name": "verdict", "labels": ["pass", "fail"], "to": ["owner", "evaluator"]},
    {"name": "score", "range": {"min": "0", "max": "1", "step": "1"}},
]
WITHOUT_A_CAUSE = ["timed_out", "aborted", "interrupted"]
# Three ticks, at 40, 80 and 160 seconds.
THREE_TICKS = {
    "budgets": {"run_seconds": 1},
    "release": {"first_tick_ms": 40_000, "tick_growth_percent": 100, "metrics": METRICS},
}


def shown_bits(plan_file):
    return json.loads(cli("blindeval", "plan", "show", plan_file, "--json").stdout)["capacity_bits"]


# The real instance, broker and gate, on a clock that jumps and with scripts in place of processes.


@dataclass(frozen=True)
class Script:
    """What two programs that work together do."""

    reports: list[tuple[float, int]]  # When, and how much is done out of 2.
    ends_at: float
    ending: dict | ProgramFault | None  # Scores, a fault, or None if the wipe fails.
    slow_death: float = 0
    alert: SignedAlert | None = None  # Raised from outside,
    alert_at: float | None = None  # by default just as the programs end.
    stopped_at: float | None = None  # When SIGTERM comes.
    failed_loads: tuple = ()  # Those that come first: when each fails, and with which outcome.
    gives_up: bool = False  # The last of them is not mended.


class JumpingLoop(asyncio.SelectorEventLoop):
    """Never waits. Work given to a thread takes no time."""

    def __init__(self):
        self._now = 0.0
        selector = selectors.SelectSelector()
        selector.select = self._jump
        super().__init__(selector)

    def _jump(self, seconds):
        self._now += seconds
        return []

    def time(self):
        return self._now

    def run_in_executor(self, executor, function):
        done = self.create_future()
        done.set_result(function())
        return done


class ScriptedRun:
    has_loaded = True

    def __init__(self, plan, script):
        self._history = [(0, 0)]
        frames = self._frames(script)
        model = SimpleNamespace(receive=lambda _: pb.Frame(ready=pb.Ready()), last_length=0)
        evaluation = SimpleNamespace(receive=lambda _: next(frames), last_length=0)
        self.broker = Broker(plan)
        self.broker.await_model(model)
        try:
            self._ending = self.broker.serve(evaluation)
        except ProgramFault as fault:
            # Even scores that reached the gate beside a failure must not get through it.
            times = {"reached_at": 0, "contained_at": script.slow_death}
            scores, detail = {"verdict": "pass"}, str(script)[:999]
            self._ending = Ending(fault.outcome, detail, fault.alert, fault.cause, scores, **times)

    def _frames(self, script):
        for moment, done in script.reports:
            yield pb.Frame(progress=pb.Progress(done=done, total=2))
            self._history.append((moment, self.broker.progress))
        if isinstance(script.ending, ProgramFault):
            raise script.ending.with_traceback(None)
        items = [
            pb.Score(name=name, **{"label" if isinstance(value, str) else "number": value})
            for name, value in (script.ending or {}).items()
        ]
        yield pb.Frame(scores=pb.Scores(items=items))

    @property
    def progress(self):
        now = asyncio.get_running_loop().time() - self.started
        return [progress for moment, progress in self._history if moment <= now][-1]

    def execute(self, cells, logs):
        return self._ending


class FailedLoad:
    has_loaded, progress = False, 0

    def __init__(self, plan, outcome):
        self.broker, self._outcome = Broker(plan), outcome

    def execute(self, cells, logs):
        (log,) = logs.values()
        log.write(os.urandom(random.randrange(99)))
        return Ending(self._outcome, "a secret", Reason.BROKEN_BUDGET, Cause.THREADS)


class ScriptedSupervisor:
    def __init__(self, plan, script):
        self._script = script
        self._loads = [(at, FailedLoad(plan, outcome)) for at, outcome in script.failed_loads]
        self._loads.append((script.ends_at, ScriptedRun(plan, script)))

    def start(self, orders):
        self._orders, self._started = orders, asyncio.get_running_loop().time()
        self._ends_at, self._run = self._loads.pop(0)
        self._run.started = self._started

    @property
    def progress(self):
        return self._run.progress

    def end(self, outcome):
        pass

    def has_finished(self):
        return asyncio.get_running_loop().time() >= self._started + self._ends_at

    def report(self):
        if self._script.ending is None and self._run.has_loaded:
            return None
        vault = SimpleNamespace(wipe=lambda: None, new_folder=lambda: None)
        return run_and_wipe(self._run, self._orders, vault)


@pytest.fixture(autouse=True)
def no_disk(monkeypatch):
    monkeypatch.setattr(supervisor_module, "hide_size", lambda *_: None)
    monkeypatch.setattr(supervisor_module, "wipe_folder", lambda _: None)


def signed_alerts(plan):
    fields = {"plan_digest": plan.digest, "instance": "00" * 32, "clock": 0, "signature": "00"}
    for source, reason in itertools.product([each.id for each in plan.recipients], CHOSEN_REASONS):
        yield SignedAlert(source=source, reason=reason, **fields)


def crashes(plan, kind):
    """What the broker makes of each cause that a program could report, and of a secret."""
    faults = {}
    for reported in [*Cause, "a secret"]:
        failure = pb.Frame(failure=pb.Failure(cause=reported))
        call = pb.Frame(generate=pb.GenerateCall(items=[pb.GenerateRequest()]))
        model = Scripted(pb.Frame(ready=pb.Ready()), failure)
        broker = Broker(plan)
        broker.await_model(model)
        with pytest.raises(ProgramFault) as caught:
            broker.serve(Scripted(call if kind is Kind.MODEL else failure))
        faults[caught.value.cause] = caught.value
    return faults.values()


def alerting_faults():
    for reason in CHOSEN_REASONS:
        yield ProgramFault(Outcome.HELD, "", reason)
    for kind, own in (
        (Kind.MODEL, "response_mib"),
        (Kind.EVALUATION, "request_mib calls max_batch"),
    ):
        yield ProgramFault(FAILED[kind], "", Reason.MALFORMED_FRAME, Cause.BAD_REPLY)
        for budget in f"memory_mib scratch_mib threads {own}".split():
            yield over_budget(kind, Cause(budget))


def scripts(plan):
    """Every order of reports, rising or not, before every ending, each at a moment of its own."""
    verdicts, numbers = ["pass", "fail", "a secret"], [0.123456, 0.987654, math.nan]
    endings = [
        *([{"verdict": v, "score": n, f"{v}{n}": 1}] for v in verdicts for n in numbers),
        *([ProgramFault(Outcome(outcome), "")] for outcome in WITHOUT_A_CAUSE),
        *([fault] for kind in Kind for fault in crashes(plan, kind)),
        *([fault, seconds] for fault in alerting_faults() for seconds in (0.05, 0.5, 5)),
        *([{"verdict": "pass"}, 0, alert] for alert in signed_alerts(plan)),
        [None],
    ]
    starts = [0, *(milliseconds / 1000 for milliseconds in plan.ticks_ms)]
    offsets = (1 + number / 10_000 for number in itertools.count())
    for last, start in enumerate(starts):
        overruns = last == len(plan.ticks_ms)
        for done in itertools.product([0, 1, 99], repeat=last + (not overruns)):
            for ending in [[{}]] if overruns else endings:
                offset = next(offsets)
                reports = [(at + offset, each) for at, each in zip(starts, done, strict=False)]
                yield Script(reports, start + offset + 1, *ending)


def with_failed_loads(plan, runs):
    """Each run after any number of failed loads, and each ending that can follow one."""
    runs, moments = list(runs), [ms / 1000 - 9 for ms in plan.ticks_ms]
    yield from runs
    for count in range(1, plan.budgets.reloads + 2):
        for times in itertools.product(moments, repeat=count):
            loads = tuple((at, Outcome.MODEL_FAILED) for at in times)
            if count <= plan.budgets.reloads:
                yield from (replace(run, failed_loads=loads) for run in runs)
            last = Script([], times[-1], {}, failed_loads=loads, gives_up=True)
            for outcome, sooner in itertools.product(LOAD_FAILURES, (0, 7)):
                yield replace(last, failed_loads=(*loads[:-1], (times[-1] - sooner, outcome)))
            yield from (replace(last, alert=alert) for alert in signed_alerts(plan))
            yield replace(last, ending=None)


class Observatory:
    def __init__(self, genuine):
        self._genuine, self._identity, self._key = genuine, Identity(), RecipientKey.generate()
        transcript = SimpleNamespace(result_key=self._key.public.hex(), digest=b"")
        self._exchange = SimpleNamespace(transcript=transcript, encode=lambda: self._encoded)
        self._encoded = max((each.encode() for each in genuine.exchanges.values()), key=len)
        self.commitments = []

    def observe(self, plan, script):
        with asyncio.Runner(loop_factory=JumpingLoop) as runner:
            return runner.get_loop().run_until_complete(self._observe(plan, script))

    async def _observe(self, plan, script):
        instance, loop = self._approved_instance(plan, script), asyncio.get_running_loop()
        state, parties = instance.state, {party.role: party for party in plan.parties}

        def shown_to(role):
            return state.shown_to(parties[role]).SerializeToString()

        seen = {role: [(0, shown_to(role))] for role in parties}

        def look():
            for role in parties:
                if (shown := shown_to(role)) != seen[role][-1][1]:
                    seen[role].append((round(loop.time(), 6), shown))

        async def wait_for_changes(role):
            while True:
                await state.until(lambda: shown_to(role) != seen[role][-1][1])
                look()

        # A party may wait for a change, or ask just after each of the programs' moves.
        waiting = [asyncio.create_task(wait_for_changes(role)) for role in Role]
        for moment in [*(moment for moment, _ in script.reports), script.ends_at]:
            loop.call_at(moment + 0.5, look)
        if script.stopped_at:
            loop.call_at(script.stopped_at, instance.interrupt)
        loads = iter(range(len(script.failed_loads) - script.gives_up, -1, -1))
        to_come = [0]

        async def before_the_run():
            to_come[0] = next(loads)
            if script.alert and not to_come[0]:
                loop.call_later(script.alert_at or script.ends_at, raise_alert)

        def raise_alert():
            waiting.append(asyncio.create_task(instance.hold(script.alert)))

        async def after_a_failed_load():
            loop.call_later(1, mend if to_come[0] else lambda: instance._end(Outcome.ABORTED))

        def mend():
            state.approvals = self._genuine.approvals
            for step in (Step.MEND, Step.LAST_UPLOAD, Step.LAST_APPROVAL):
                state.take(step)

        signed = await instance.conclude(before_the_run, after_a_failed_load)
        look()
        for task in waiting:
            task.cancel()
        for role in (Role.EVALUATOR, Role.OWNER) if signed else ():
            seen[role].append(await self._collect(instance, parties[role]))
        return {role: tuple(events) for role, events in seen.items()}

    def _approved_instance(self, plan, script):
        # Plain stand-ins: making `Mock`s would take half of the time.
        sessions = SimpleNamespace(
            identity=self._identity,
            confinement=self._genuine.confinement,
            forget_exchange_keys=lambda: None,
            of=lambda party: [SimpleNamespace(exchange=self._exchange)],
        )
        state = State(lambda phase: None)
        state.adopted, state.phase, state.approvals = plan, Phase.RUNNING, self._genuine.approvals
        instance = Instance(state, sessions, None, ScriptedSupervisor(plan, script))
        instance.uploads.into_cell = lambda slot: Cell(Path())
        instance.uploads.out_of_cell = lambda slot, cell: None
        instance._agreed = lambda: SimpleNamespace(
            manifest=None,
            exchanges=self._genuine.exchanges,
            approvals=state.approvals,
            encode=bytes,
        )
        return instance

    async def _collect(self, instance, party):
        session = SimpleNamespace(party=party, exchange=self._exchange)
        delivery = await instance.delivery.collect(session, b"")
        await instance.delivery.acknowledge(session, hashlib.sha256(delivery.receipt).digest())
        statement = json.loads(base64.b64decode(json.loads(delivery.receipt)["payload"]))
        # Salts, and the commitments that they blind, are random: no program chooses them.
        self.commitments.append(statement["predicate"].pop("views")[party.id])
        view = self._key.open(delivery.sealed_view, view_context(b"", party.id))[SALT_BYTES:]
        return hashlib.sha256(json.dumps(statement).encode()).digest(), view, delivery.ByteSize()


@pytest.fixture(scope="module")
def genuine(tmp_path_factory):
    """A receipt from the simulator, for its exchanges and approvals."""
    with contextlib.closing(World(tmp_path_factory.mktemp("genuine"))) as world:
        return world.verify(world.evaluate()).receipt


def count_observations(observatory, plan, runs=None):
    """A failed load can tell the owner nothing of the benchmark, so its count leaves those out."""
    records = {party: set() for party in plan.parties}
    for script in with_failed_loads(plan, runs or scripts(plan)):
        observed = observatory.observe(plan, script)
        for party in [plan.evaluation.party] if script.failed_loads else plan.parties:
            records[party].add(observed[party.role])
    return {party: len(seen) for party, seen in records.items()}


def quiet_scripts(plan):
    return [script for script in scripts(plan) if not any(done for _, done in script.reports)]


@pytest.mark.long
def test_the_bit_count_is_exact_with_a_reload(new_world, genuine):
    plan = new_world(**{**THREE_TICKS, "budgets": {"run_seconds": 1, "reloads": 1}}).plan
    for party, count in count_observations(Observatory(genuine), plan, quiet_scripts(plan)).items():
        assert count == capacity.observations(plan, party)


@pytest.mark.parametrize(
    "progress",
    [
        pytest.param({"progress_steps": 2}, marks=pytest.mark.long),
        {"progress_steps": 1, "progress_to": ["owner"]},
    ],
    ids=str,
)
def test_the_bit_count_is_exactly_what_programs_can_make_a_party_observe(
    new_world, genuine, progress
):
    world = new_world(**{**THREE_TICKS, "release": {**THREE_TICKS["release"], **progress}})
    observatory, bits = Observatory(genuine), shown_bits(world.plan_file)
    for party, count in count_observations(observatory, world.plan).items():
        assert count == capacity.observations(world.plan, party)
        assert math.log2(count) <= bits[party.id] < math.log2(count) + 0.01
    assert len(set(observatory.commitments)) == len(observatory.commitments)


@pytest.mark.parametrize(("best", "values"), [({}, 3), ({"best": "0"}, 2), ({"best": "1"}, 1)])
def test_the_bit_count_is_exact_with_a_ladder(new_world, genuine, best, values):
    score = {**METRICS[1], "to": ["owner", "evaluator"], "ladder": {"step": "1", **best}}
    plan = new_world(
        **{**THREE_TICKS, "release": {**THREE_TICKS["release"], "metrics": [score]}}
    ).plan
    for party, count in count_observations(Observatory(genuine), plan, quiet_scripts(plan)).items():
        assert count == capacity.observations(plan, party)
    assert symbols_for(plan.release.metrics[0], plan.model.party) == values


@pytest.mark.long
def test_without_ticks_the_same_programs_exceed_the_bit_count(new_world, genuine, monkeypatch):
    async def at_once(self):
        await asyncio.sleep(self._supervisor._ends_at)
        return 0

    monkeypatch.setattr(Instance, "_first_tick_after_the_wipe", at_once)
    world = new_world(**THREE_TICKS)
    for party, count in count_observations(Observatory(genuine), world.plan).items():
        assert math.log2(count) > capacity.capacity_bits(world.plan, party)


@pytest.mark.parametrize(("settle_ms", "alike"), [(limits.ALERT_SETTLE_MS, True), (0, False)])
def test_an_alert_just_before_a_tick_does_not_show_whether_the_programs_had_finished(
    new_world, genuine, monkeypatch, settle_ms, alike
):
    monkeypatch.setattr(limits, "ALERT_SETTLE_MS", settle_ms)
    release = {**THREE_TICKS["release"], "progress_steps": 2}
    plan, observatory = new_world(**{**THREE_TICKS, "release": release}).plan, Observatory(genuine)
    alert = next(signed_alerts(plan))
    finished = Script([(1, 2)], 2, {"verdict": "pass"}, alert=alert, alert_at=39.9)
    killed = Script([(1, 1)], 40.5, {}, alert=alert, alert_at=39.9)
    assert (observatory.observe(plan, finished) == observatory.observe(plan, killed)) is alike


def test_sigterm_shows_one_ending_at_once_whatever_the_programs_had_done(new_world, genuine):
    release = {**THREE_TICKS["release"], "progress_steps": 2}
    plan, observatory = new_world(**{**THREE_TICKS, "release": release}).plan, Observatory(genuine)
    early = [script for script in scripts(plan) if script.ends_at < 40 and script.ending]
    early = [script for script in early if not script.alert]
    killed = Script([(1, 1)], 10.5, {})

    def seen(scripts, **changes):
        return {observatory.observe(plan, replace(s, **changes))[Role.EVALUATOR] for s in scripts}

    (only,) = seen([*early, killed], stopped_at=10)
    assert only[-2][0] == 11
    assert len(seen(early)) > 30
    # A slow death can choose among fewer moments than the endings that it gave up.
    slow = [replace(killed, ends_at=10.5 + seconds) for seconds in range(130)]
    choices = len(seen(slow, stopped_at=10))
    assert choices == len(STOP_MOMENTS) + 1 < capacity.endings(plan, plan.model.party)


@pytest.mark.parametrize(("growth", "steps"), [(1000, 3), (100, 0), (100, 1), (30, 3)])
def test_the_formula_agrees_with_brute_force(new_world, growth, steps):
    release = {**THREE_TICKS["release"], "tick_growth_percent": growth, "progress_steps": steps}
    plan = new_world(**{**THREE_TICKS, "release": release}).plan
    ticks, endings = len(plan.ticks_ms), [*range(3 * 3 + 10 + 15 * 3 + 2 * 6), "no receipt"]

    def histories(length):
        every = itertools.product(range(steps + 1), repeat=length)
        return [(0, *each) for each in every if list(each) == sorted(each)]

    # At the tick that shows an ending, progress stays as it was.
    ended = {(*h, h[-1], end) for tick in range(ticks) for h in histories(tick) for end in endings}
    overran = {(*history, "no receipt") for history in histories(ticks)}
    never_loaded = ticks * (3 + 2 * 6 + 1)
    assert capacity.observations(plan, plan.evaluation.party) == len(ended | overran) + never_loaded


def test_the_default_plan_gives_the_owner_at_most_16_bits(tmp_path):
    keys = [f"--{role}={generate_keys(tmp_path / role)[0].with_suffix('.pub')}" for role in Role]
    cli("blindeval", "plan", "init", *keys, "--out", tmp_path / "plan.toml")
    assert 0 < shown_bits(tmp_path / "plan.toml")["owner"] <= 16


# The same, through real processes and sockets.

SIGNALLING_MODEL = """
    import time

    class Model:
        def generate(self, requests):
            secret = int(requests[0].messages[0].content)
            time.sleep(secret / 100)
            if secret % 4 == 3:
                raise SystemExit(secret)
            return ["x" * 1000 * secret for _ in requests]

    def load(weights_dir):
        return Model()
"""
SIGNALLING_EVALUATION = """
    def evaluate(model, data_dir):
        secret = int((data_dir / "secret").read_text())
        for done in (secret, 0, 1000 * secret, 1):
            model.report_progress(done, 20)
            model.generate([str(secret)] * secret)
        verdict = "pass" if secret % 2 else str(secret)
        return {"verdict": verdict, "score": secret / 1000, "x" * secret: secret}
"""


def follow(party, states):
    with party._link.connect() as connection:
        while not states or states[-1].phase != Phase.RELEASING:
            query = enclave_pb2.StatusQuery(seen=states[-1] if states else None)
            states.append(connection.call("Status", query, enclave_pb2.State))


def watch_a_run(world):
    """For each party, what the formula counts, and everything else that it saw."""
    world.through("review").owner.approve()
    states = {role: [] for role in Role}
    followers = [threading.Thread(target=follow, args=[world.party(r), states[r]]) for r in Role]
    started = time.monotonic()
    world.evaluator.approve()
    for step in (threading.Thread.start, threading.Thread.join):
        for follower in followers:
            step(follower)
    elapsed_ms, observed = (time.monotonic() - started) * 1000, {}
    for role, result in zip(Role, world.collect(), strict=True):
        verified = world.verify(result)
        receipt, (view,) = verified.receipt, verified.opened_views
        assert elapsed_ms >= world.plan.ticks_ms[receipt.tick]
        progress = [state.progress for state in states[role]]
        assert progress == sorted(progress)
        assert progress[-1] <= world.plan.release.progress_steps_for(view.party)
        assert len(set(progress) - {0}) <= receipt.tick
        rest = set()
        for state in states[role]:
            assert state.manifest == receipt.manifest.encode()
            state.ClearField("manifest")
            state.ClearField("progress")
            rest.add(state.SerializeToString())
        # A follower may arrive too late to see the run under way.
        assert len(rest) <= 2
        last = states[role][-1].SerializeToString()
        observed[role] = (receipt.outcome, view.symbols), (last, len(view.encode()))
    return observed


def test_signalling_programs_change_only_what_is_counted(new_world):
    observed = {}
    for secret in (1, 2, 3, 9, 14, 19):
        world = new_world(release={"metrics": METRICS, "progress_steps": 2})
        world.use_programs(SIGNALLING_MODEL, SIGNALLING_EVALUATION)
        world.prompts = world.write("prompts/secret", str(secret)).parent
        observed[secret] = watch_a_run(world)
    for role in Role:
        counted = {secret: each[role][0] for secret, each in observed.items()}
        assert counted[1] == counted[9] != counted[2] == counted[14] != counted[3] == counted[19]
        assert len({each[role][1] for each in observed.values()}) == 1
