"""Every connection goes through the proxy that the environment names. Here that is tinyproxy."""

import contextlib
import os
import shutil
import socket
import subprocess
from urllib.parse import quote

import pytest

from attestation.fetch import Request, send
from orchestrator import stop
from orchestrator.party import outage, proxy
from orchestrator.party.connection import split_address
from tests.integration.test_faults import pad_weights
from tests.peers import Wire
from tests.support import eventually, refusal

PASSWORD = "not-a-real_one.42"
# The proxy's outgoing connections come from here, which tells them from direct ones.
SOURCE = "127.0.0.9"


@pytest.fixture(autouse=True)
def no_other_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv(outage.VARIABLE, "0")


@pytest.fixture
def tinyproxy(tmp_path, monkeypatch):
    """Its address. The enclave's loopback address counts as a remote one meanwhile."""
    if not shutil.which("tinyproxy") and not os.environ.get("CI"):
        pytest.skip("install tinyproxy")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    lines = [f"Port {port}", "Listen 127.0.0.1", f"Bind {SOURCE}", f"BasicAuth lab {PASSWORD}"]
    (settings := tmp_path / "tinyproxy.conf").write_text("\n".join([*lines, "Timeout 600", ""]))

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    monkeypatch.setattr(proxy, "_is_local", lambda host: False)
    with subprocess.Popen(["tinyproxy", "-d", "-c", settings], stdout=subprocess.DEVNULL) as server:
        try:
            eventually(listens)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


class Doorway(Wire):
    def __init__(self, target):
        self.callers = set()
        super().__init__(target)

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            if source.getsockname() == split_address(self.address):
                self.callers.add(source.getpeername()[0])
        super()._pump(source, sink)


def test_a_whole_evaluation_goes_through_the_proxy(world, tinyproxy, monkeypatch):
    escaped = "".join(f"%{byte:02x}" for byte in PASSWORD.encode())
    monkeypatch.setenv("HTTPS_PROXY", f"http://lab:{escaped}@{tinyproxy}/")
    pad_weights(world, 17)  # For a second stream.
    with Doorway(world.launch().launched.address) as door:
        world.owner = world.party("owner", enclave=door.address)
        world.evaluator = world.party("evaluator", enclave=door.address)
        assert world.through("approve").evaluator.collect().metrics == {"accuracy": 0.75}
        assert door.callers == {SOURCE}
        monkeypatch.setenv("NO_PROXY", "example.invalid, 127.0.0.0/8")
        assert world.owner.status().next_verb == "collect"
        assert door.callers == {SOURCE, "127.0.0.1"}
    monkeypatch.delenv("NO_PROXY")
    assert stop(world.state) and len(list(world.state.rglob("result-for-*"))) == 2


def test_a_proxys_refusal_is_named_and_its_password_is_not(world, tinyproxy, monkeypatch, capfd):
    world.launch()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        dead = f"127.0.0.1:{unused.getsockname()[1]}"
        for url, reason, words in [
            (f"http://{tinyproxy}", "proxy_refused", "status 407"),
            (f"http://lab:wrong{PASSWORD}@{tinyproxy}", "proxy_refused", "status 40"),
            (f"socks5://lab:{PASSWORD}@{tinyproxy}", "proxy_refused", "not of the form"),
            (f"http://lab:1/{PASSWORD}@{tinyproxy}", "proxy_refused", "not of the form"),
            (f"http://lab:{PASSWORD}@{dead}", "enclave_unreachable", "the proxy .* not answer"),
        ]:
            monkeypatch.setenv("HTTPS_PROXY", url)
            with refusal(reason, words) as caught:
                world.owner.attest()
            assert PASSWORD not in str(caught.value)
    monkeypatch.setenv("HTTPS_PROXY", f"lab:{quote(PASSWORD)}@{tinyproxy}")
    assert world.owner.attest()
    assert PASSWORD not in "".join(capfd.readouterr())


def test_a_request_to_a_vendor_goes_through_the_proxy(tinyproxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://lab:{PASSWORD}@{tinyproxy}")
    with socket.create_server(("127.0.0.1", 0)) as vendor:
        with pytest.raises(OSError, match="timed out"):
            send(Request(f"https://127.0.0.1:{vendor.getsockname()[1]}/keys"), timeout=1)
        line, (caller, _) = vendor.accept()
        line.close()
    assert caller == SOURCE


@pytest.mark.parametrize(
    ("host", "exempt", "is_proxied"),
    [
        ("203.0.113.7", "", True),
        ("203.0.113.7", "*", False),
        ("203.0.113.7", "a.invalid, 203.0.113.0/24", False),
        ("203.0.113.7", "203.0.113.7:8443", False),
        ("203.0.113.7", "203.0.113.7:443,3.0.113.7,203.0.114.0/24", True),
        ("2001:db8::7", "[2001:db8::7]", False),
        ("enclave.lab.invalid", ".LAB.invalid", False),
        ("enclave.otherlab.invalid", "lab.invalid", True),
        *((host, "", False) for host in ("127.0.0.1", "127.8.8.8", "::1", "localhost", "0.0.0.0")),
    ],
)
def test_which_addresses_go_to_the_proxy(monkeypatch, host, exempt, is_proxied):
    """Nothing connects."""
    monkeypatch.setenv("https_proxy", "http://proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert (proxy.proxy_for(host, 8443) is not None) is is_proxied
