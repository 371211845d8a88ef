"""A party waits out a lost network and says so, but not a mistyped address or a dead enclave."""

import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.party import connection, link, outage
from orchestrator.party.client import Observer
from orchestrator.protocol.limits import MIB
from tests.integration.test_faults import pad_weights
from tests.peers import Wire
from tests.support import cli, refusal


class Listener(Observer):
    def __init__(self, on_loss=lambda: None):
        self.heard, self._on_loss = [], on_loss

    def lost(self, problem, seconds):
        self.heard.append(seconds)
        self._on_loss()

    def regained(self):
        self.heard.append("back")


@pytest.fixture(autouse=True)
def as_for_a_user(monkeypatch):
    monkeypatch.delenv(outage.VARIABLE, raising=False)


@pytest.fixture
def clock(monkeypatch):
    """Only pauses move it."""

    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(outage, "time", clock := Clock())
    return clock


def test_run_outlasts_an_outage_and_says_for_how_long_it_will_try(world):
    world.through("review").owner.approve()
    with Wire(world.launched.address) as wire:
        listener = Listener(lambda: setattr(wire, "allowance", float("inf")))

        def approve_and_lose_the_network(review):
            wire.allowance = 0
            return True

        evaluator = world.party("evaluator", enclave=wire.address, observer=listener)
        assert evaluator.run(approve_and_lose_the_network).metrics == {"accuracy": 0.75}
    seconds, back = listener.heard
    assert back == "back" and 700 < seconds < 300 + world.plan.ticks_ms[-1] / 1000 + 2 * 120


def test_how_long_each_kind_of_silence_is_borne(world, clock, monkeypatch):
    def waited(action):
        before = clock.now
        with refusal("enclave_unreachable"):
            action()
        return clock.now - before

    with Wire(world.launch().launched.address) as wire, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        mistyped = world.party("owner", enclave=f"127.0.0.1:{unused.getsockname()[1]}")
        assert waited(mistyped.attest) == pytest.approx(link._LEAST_SECONDS)
        owner = world.party("owner", enclave=wire.address)
        owner.attest()
        assert waited(mistyped.upload) == pytest.approx(link._LEAST_SECONDS)
        wire.allowance = 0
        assert 700 < waited(owner.upload) < 800
        assert waited(owner.status) == pytest.approx(outage.BRIEF_SECONDS)
        monkeypatch.setenv(outage.VARIABLE, "7")
        assert waited(owner.upload) == pytest.approx(7)
        monkeypatch.delenv(outage.VARIABLE)
    assert 60 <= waited(owner.upload) < 65  # Nothing listens there now.


def test_the_command_says_on_stderr_that_it_is_waiting(world, monkeypatch):
    world.through("attest").signal(signal.SIGKILL)
    world.exit_code()
    monkeypatch.setenv(outage.VARIABLE, "3")
    said = cli("blindeval-owner", "upload", "--json", *world.flags("owner"), code=1).stderr
    assert "Trying again for up to" in said and "nothing listens there" in said
    monkeypatch.setenv(outage.VARIABLE, "soon")
    assert outage.VARIABLE in cli("blindeval-owner", "upload", *world.flags("owner"), code=2).stderr


class StallingWire(Wire):
    """One connection goes silent after a few mebibytes, and stays open."""

    def __init__(self, target):
        self.stalled, self.released = threading.Event(), threading.Event()
        super().__init__(target)

    @property
    def allowance(self):
        if len(self.recording) > 3 * MIB and not self.stalled.is_set():
            self.stalled.set()
            self.released.wait()
        return float("inf")

    @allowance.setter
    def allowance(self, _):
        pass


@pytest.mark.parametrize("milliseconds", [500, pytest.param(None, marks=pytest.mark.long)])
def test_a_stalled_upload_goes_on_over_a_new_connection(world, monkeypatch, milliseconds):
    for name in ("_SILENCE_MS", "_FIRST_PING_MS") if milliseconds else ():
        monkeypatch.setattr(connection, name, milliseconds)
    pad_weights(world, 12)
    with StallingWire(world.launch().launched.address) as wire, ThreadPoolExecutor() as threads:
        owner = world.party("owner", enclave=wire.address)
        owner.attest()
        try:
            assert threads.submit(owner.upload).result(90) and wire.stalled.is_set()
        finally:
            wire.released.set()
    assert world.evaluate().metrics == {"accuracy": 0.75}


@pytest.mark.long
def test_the_enclave_bears_the_pings_of_a_party_that_waits(world, monkeypatch):
    monkeypatch.setenv(outage.VARIABLE, "0")
    world.through("attest").owner.upload()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(world.owner.review, wait=True)
        time.sleep(65)
        world.evaluator.upload()
        assert waiting.result()
