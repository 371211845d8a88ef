"""Collectors and fetchers against local stand-ins, including ones that fail."""

import ctypes
import errno
import ipaddress
import json
import shutil
import socket
import ssl
import struct
import subprocess
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from attestation.certificates import TEST_ROOTS, to_pem
from attestation.confidential_space import simulator
from attestation.confidential_space.collector import (
    JUDGED_CLAIMS,
    TOKEN_AUDIENCE,
    TokenCollector,
    _LauncherHandler,
    token_nonce,
)
from attestation.confidential_space.simulator import Launcher, h100_claim, listening
from attestation.confidential_space.verifier import Claims
from attestation.evidence import LAUNCH_VARIABLE, EvidenceRefused
from attestation.fetch import MAX_RESPONSE, RETRY_DELAYS, Request, Response, send
from attestation.platforms import PLATFORMS, hardware_collector
from attestation.simulator.machine import simulate
from attestation.simulator.pki import certify, ec_key
from attestation.tdx.cache import CACHE_SECONDS, CachedService
from attestation.tdx.collector import Pcs, TdxCollector, ask_kernel
from attestation.tdx.documents import MAX_EVENT_LOG
from attestation.tdx.eventlog import NO_ACTION
from attestation.tdx.gpu.collector import GpuCollector, NvidiaServices
from attestation.tdx.gpu.drivers import Driver
from attestation.tdx.quote import PlatformIds
from attestation.tdx.simulator import intel, wire_guest
from attestation.tdx.simulator.board import Board, gpu_collector
from attestation.tdx.simulator.guest import Guest, boot_log
from attestation.tdx.simulator.nvidia import NvidiaStandIn
from tests.attestation.support import (
    BINDING,
    LAUNCH,
    SOURCE,
    changed,
    judge,
    now,
    policy,
    refused,
    serving,
)

PLATFORM = PlatformIds("", intel.FMSPC, "0000", "platform")


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses before retries and between tokens, which take no time here."""
    taken = []

    def sleep(seconds):
        if seconds:
            taken.append(seconds)

    for module in ("fetch", "confidential_space.collector"):
        monkeypatch.setattr(f"attestation.{module}.sleep", sleep)
    return taken


class Flaky:
    """Gives the `first` answers, then whatever `service` says. Keeps every request."""

    def __init__(self, service, *first):
        self.service, self.first, self.requests = service, list(first), []

    def __call__(self, request):
        self.requests.append(request)
        return self.first.pop(0) if self.first else self.service(request)


def always(status, body=b""):
    return Flaky(lambda request: Response(status, body))


def launcher(by_intel=False):
    digest = policy("confidential-space").image_digest
    return Launcher(by_intel, digest, {LAUNCH_VARIABLE: LAUNCH})


def test_quote_and_gpu_evidence_over_real_http_with_one_outage_each():
    wanted, board = policy("tdx-h100"), Board.of(1)
    pcs = Flaky(intel.PcsStandIn(), Response(503, b""))
    nvidia = Flaky(NvidiaStandIn(), Response(429, b""))
    kernel = Guest(boot_log(SOURCE)).kernel
    with serving(pcs) as intel_url, serving(nvidia) as url:
        gpus = GpuCollector(board, NvidiaServices(f"{url}/v1/rim/", url), TEST_ROOTS)
        source = Pcs(intel_url, f"{intel_url}/IntelSGXRootCA.der")
        collector = TdxCollector(kernel, source, gpus.collect, LAUNCH, TEST_ROOTS)
        for binding in (BINDING, bytes(32)):
            assert judge(collector.collect(wanted, binding), wanted, binding=binding)
    assert (len(pcs.requests), len(nvidia.requests)) == (1 + 4, 1 + 2 + 6)


@pytest.mark.parametrize(("status", "tries"), [(400, 1), (404, 1), (410, 1), (302, 1), (500, 4)])
def test_only_outages_are_retried(status, tries, waits):
    service = always(status, b"why\x1b")
    with serving(service) as url, refused("service_unavailable", f"answered {status} 'why\\x1b'"):
        CachedService().fetch(Request(url))
    assert (len(service.requests), tuple(waits)) == (tries, RETRY_DELAYS[: tries - 1])


def test_an_event_log_too_long_to_carry_is_a_named_refusal():
    def collect(size):
        note = struct.pack("<IIII", 0, NO_ACTION, 0, size) + bytes(size)
        guest = Guest(boot_log(SOURCE) + note)
        return wire_guest(guest, intel.PcsStandIn(), LAUNCH).collect(policy("tdx"), BINDING)

    assert judge(collect(MAX_EVENT_LOG - 1000), policy("tdx"))
    with refused("collection_failed", "event log is longer"):
        collect(MAX_EVENT_LOG)


def test_cache_expires(monkeypatch):
    service, clock = always(200), [0]
    monkeypatch.setattr("attestation.tdx.cache.monotonic", lambda: clock[0])
    fetcher = CachedService(transport=service)
    for clock[0], fetched in ((0, 1), (CACHE_SECONDS - 1, 1), (CACHE_SECONDS, 2)):
        fetcher.fetch(Request("simulated://service"))
        assert len(service.requests) == fetched


def test_silent_server_times_out():
    fetcher = CachedService(transport=partial(send, timeout=0.02))
    with socket.create_server(("127.0.0.1", 0)) as silent, refused("service_unavailable", "timed"):
        fetcher.fetch(Request(f"http://127.0.0.1:{silent.getsockname()[1]}/"))


def test_oversized_answer():
    with serving(always(200, bytes(MAX_RESPONSE))) as url:
        assert len(CachedService().fetch(Request(url)).body) == MAX_RESPONSE
    with (
        serving(always(200, bytes(MAX_RESPONSE + 1))) as url,
        refused("service_unavailable", "more"),
    ):
        CachedService().fetch(Request(url))


def test_address_must_be_http(tmp_path):
    with refused("service_unavailable", "not an http or https address"):
        CachedService().fetch(Request(tmp_path.as_uri()))


def test_tls_is_verified(tmp_path, monkeypatch):
    name = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    server = certify("stand-in", ec_key("tls", 256), intel.ROOT, extensions=[name])
    key = server.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (tmp_path / "server.pem").write_text(key.decode() + to_pem(server.chain))
    (tmp_path / "root.pem").write_text(to_pem(intel.ROOT.chain))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    with serving(always(200, b"hello"), context) as url:
        with refused("service_unavailable", "untrusted certificate"):
            CachedService().fetch(Request(url))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "root.pem"))
        assert CachedService().fetch(Request(url)).body == b"hello"


@pytest.mark.parametrize("body", [b"<html>", b"{}", b"[]", b'{"rim": 1, "tcbInfo": 1}', b"\xff"])
def test_nonsense_from_a_service(body):
    service, url = always(200, body), "simulated://service"
    with refused("service_unavailable", "cannot be read"):
        Pcs(url, url, transport=service).collateral(PLATFORM, 1)
    with refused("service_unavailable", "sent no RIM"):
        NvidiaServices(url, url, transport=service).rim("NV_GPU_DRIVER_GH100_1")


def test_answers_that_failed_to_verify_are_fetched_again():
    board, nvidia, wanted = Board.of(1), NvidiaStandIn(), policy("tdx-h100").gpu
    collector = gpu_collector(board, nvidia)
    nvidia.revoked.append(board.gpus[0].identity.chain[1])
    with refused("certificate_revoked"):
        collector.collect(wanted, bytes(32))
    nvidia.revoked.clear()
    assert collector.collect(wanted, bytes(32)).gpus


@pytest.fixture
def configfs(tmp_path, monkeypatch):
    """Makes `tmp_path` act as configfs-tsm. Yields what an entry's files hold, or fail with."""
    files = {"provider": b"tdx_guest\n", "generation": b"1\n", "outblob": b"q"}

    def read(path):
        assert path.parent.parent == tmp_path
        if path.name == "outblob":
            assert path.with_name("inblob").read_text() == "d" * 64
            path.with_name("inblob").unlink()
        if isinstance(files[path.name], OSError):
            raise files[path.name]
        return files[path.name]

    monkeypatch.setattr("attestation.tdx.collector.CCEL", tmp_path / "no CCEL")
    monkeypatch.setattr(Path, "read_bytes", read)
    return files


@pytest.mark.parametrize(
    ("attribute", "value", "words"),
    [
        ("provider", b"sev_guest\n", "not TDX"),
        ("generation", b"2\n", "another process"),
        ("outblob", b"", "quote generation service"),
        ("outblob", OSError(errno.ETIMEDOUT, "Connection timed out"), "timed out"),
    ],
)
def test_kernel_that_gives_no_usable_quote(configfs, tmp_path, attribute, value, words):
    assert ask_kernel(tmp_path, b"d" * 64) == (b"q", b"")
    configfs[attribute] = value
    with refused("collection_failed", words):
        ask_kernel(tmp_path, b"d" * 64)
    assert not list(tmp_path.iterdir())


def test_the_firmwares_log_comes_with_the_quote(configfs, tmp_path, monkeypatch):
    log, configfs["CCEL"] = tmp_path / "tables" / "CCEL", b"events"
    log.parent.mkdir()
    log.touch()
    monkeypatch.setattr("attestation.tdx.collector.CCEL", log)
    assert ask_kernel(tmp_path, b"d" * 64) == (b"q", b"events")


@pytest.fixture
def on_machine(monkeypatch, tmp_path):
    """The hardware collector of a machine that has only the given interfaces."""

    def collector(environment=(), **interfaces):
        for kind, folder in PLATFORMS.items():
            path = interfaces.get(folder.package, tmp_path / "absent")
            monkeypatch.setitem(PLATFORMS, kind, folder._replace(interface=str(path)))
        return hardware_collector(dict(environment))

    return collector


def test_hardware_collector_needs_hardware_and_a_plan_digest(on_machine, tmp_path):
    with refused("no_hardware", "or use the simulator"):
        on_machine()
    with refused("launch_mismatch", LAUNCH_VARIABLE):
        on_machine(tdx=tmp_path)
    with refused("wrong_evidence_kind", "runs on hardware"):
        on_machine({LAUNCH_VARIABLE: LAUNCH}, tdx=tmp_path).collect(policy("tdx"), BINDING)


@pytest.mark.parametrize("folder", PLATFORMS.values())
def test_each_platform_has_what_is_loaded_from_it(folder):
    for module, names in {
        "collector": {"on_hardware"},
        "verifier": {"verify", "confirm_issuer"},
        "description": {"describe", "relaxations", "ADVICE"},
        "catalog": {"KINDS", "FAULTS", "entry_for"},
        "simulator": {"policy_for", "simulate"},
    }.items():
        assert names <= set(vars(folder.load(module)))


def reason_of(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except EvidenceRefused as refusal:
        return refusal.reason
    return None


@pytest.mark.parametrize(
    "kind",
    ["tdx-h100", "confidential-space", "confidential-space-oidc", "confidential-space-intel"],
)
def test_the_enclave_and_a_reader_agree_on_when_evidence_is_valid(kind, tmp_path):
    wanted, reasons = policy(kind), set()
    options = {"source_digest": SOURCE, "launch": LAUNCH, "state_dir": tmp_path, "fault": None}
    with simulate(wanted, **options) as collector:
        evidence, start = collector.collect(wanted, BINDING), now().replace(microsecond=0)
    edges = [edge + step for edge in (-300, 300, 3600) for step in (-2, -1, 0, 1)]
    for seconds in (0, *edges, 2 * 86_400, 40 * 86_400, -(10**9), 10**9):
        at = start + timedelta(seconds=seconds)
        reason = reason_of(collector.require_valid, evidence, wanted, BINDING, at)
        assert reason == reason_of(judge, evidence, wanted, at=at), seconds
        reasons.add(reason)
    assert None in reasons and len(reasons) > 1


def test_a_host_cannot_spoil_the_quote_of_one_exchange():
    collector, wanted = (
        wire_guest(Guest(boot_log(SOURCE)), intel.PcsStandIn(), LAUNCH),
        policy("tdx"),
    )
    good = collector.collect(wanted, BINDING)
    collector.require_valid(good, wanted, BINDING, now())
    spoiled = changed(good, quote=good.quote[:700] + b"spoiled!" + good.quote[708:])
    with refused("bad_signature"):
        collector.require_valid(spoiled, wanted, BINDING, now())


@pytest.mark.parametrize(
    "change",
    [
        {"tcb_status": "OutOfDate"},
        {"os_name": "GCE"},
        {"debug": True},
        {"nvidia_gpu": h100_claim("DEVTOOLS")},
    ],
)
def test_no_party_gets_a_failing_token_beside_anothers_passing_one(tmp_path, change):
    path, wanted, vm = tmp_path / "launcher.sock", policy("confidential-space-h100"), launcher()
    vm.nvidia_gpu = h100_claim()
    first, fresh = (TokenCollector(path, always(404)) for _ in range(2))
    with listening(path, vm):
        assert judge(first.collect(wanted, BINDING), wanted)
        vars(vm).update(change)
        with refused("collection_failed", "something else of this VM"):
            first.collect(wanted, BINDING)
        assert reason_of(judge, fresh.collect(wanted, BINDING), wanted)


def test_a_newer_os_image_does_not_stop_an_enclave_but_the_end_of_support_does(tmp_path):
    path, wanted, vm = tmp_path / "launcher.sock", policy("confidential-space"), launcher()
    submodules = vm._submodules()
    vm._submodules, support = lambda: submodules, submodules["confidential_space"]
    collector = TokenCollector(path, always(404))
    with listening(path, vm):
        collector.collect(wanted, BINDING)
        support["support_attributes"].remove("LATEST")
        assert judge(collector.collect(wanted, BINDING), wanted)
        support["support_attributes"].remove("STABLE")
        with refused("collection_failed"):
            collector.collect(wanted, BINDING)


def test_the_enclave_watches_every_claim_that_the_verifier_reads():
    schema = Claims.model_json_schema()
    read = {name for model in (schema, *schema["$defs"].values()) for name in model["properties"]}
    assert read - JUDGED_CLAIMS == {"iat", "nbf", "exp", "eat_nonce"}


def test_hardware_collector_finds_the_launcher_and_asks_it_only_for_what_it_can_prove(
    on_machine, tmp_path
):
    path, service = tmp_path / "launcher.sock", Flaky(launcher())
    with listening(path, service):
        collector = on_machine(confidential_space=path, tdx=tmp_path)
        simulated = (policy("confidential-space-oidc"), policy("tdx"))
        for wrong in (*simulated, policy("tdx", simulated=False)):
            with refused("wrong_evidence_kind"):
                collector.collect(wrong, BINDING)
        evidence = collector.collect(policy("confidential-space", simulated=False), BINDING)
    assert judge(evidence, policy("confidential-space"))
    (request,) = service.requests
    asked = {"audience": TOKEN_AUDIENCE, "token_type": "PKI", "nonces": [token_nonce(BINDING)]}
    assert json.loads(request.body) == asked


def test_launcher_outage_is_retried_requests_are_spaced_and_keys_are_never_stale(
    tmp_path, monkeypatch, waits
):
    monkeypatch.setattr("attestation.confidential_space.collector.monotonic", lambda: 0)
    path, wanted = tmp_path / "launcher.sock", policy("confidential-space-oidc")
    keys = Flaky(simulator.key_set_service)
    collector = TokenCollector(path, keys)
    with listening(path, Flaky(launcher(), Response(500, b"quota"))):
        for binding in (BINDING, bytes(32)):
            assert judge(collector.collect(wanted, binding), wanted, binding=binding)
    assert (waits, len(keys.requests)) == ([RETRY_DELAYS[0], 0.25], 2)


@pytest.mark.parametrize(
    ("service", "words"),
    [
        (launcher(by_intel=True), "answered 500 'this VM was launched for the other issuer'"),
        (always(400, b"INVALID_NONCE_LENGTH"), "answered 400 'INVALID_NONCE_LENGTH'"),
        (always(200), "sent no token"),
    ],
)
def test_launcher_that_gives_no_token(tmp_path, service, words):
    path = tmp_path / "launcher.sock"
    collector = TokenCollector(path, always(404))
    with listening(path, service), refused("service_unavailable", words):
        collector.collect(policy("confidential-space"), BINDING)


@pytest.mark.parametrize(
    ("changes", "status"),
    [({}, 200), ({"nonces": ["short"]}, 400), ({"nonces": ["n" * 10] * 7}, 400), ({"x": 1}, 400)],
)
def test_simulated_launcher_enforces_the_real_ones_limits(tmp_path, changes, status):
    path, body = tmp_path / "launcher.sock", {"audience": "a", "token_type": "OIDC"} | changes
    with listening(path, launcher()):
        request = Request("http://launcher/v1/token", json.dumps(body).encode())
        assert send(request, plain=_LauncherHandler(path)).status == status


def test_nvml_calls_fit_the_real_bindings(monkeypatch):
    """Runs `pynvml` itself, with a simulated board in place of the C library beneath it."""
    pynvml, board = pytest.importorskip("pynvml", reason="needs the gpu extra"), Board.of(1)

    def fill(reference, field, data):
        ctypes.memmove(getattr(reference._obj, field), data, len(data))
        setattr(reference._obj, f"{field}Size", len(data))

    def report_settings(pointer):
        for name, value in settings.items():
            setattr(pointer.contents, name, value)

    settings = {"environment": 2, "ccFeature": 1, "devToolsMode": 0, "multiGpuMode": 0}
    chain = to_pem(board.gpus[0].identity.chain).encode()
    functions = {
        "nvmlDeviceGetCount_v2": lambda count: setattr(count._obj, "value", 1),
        "nvmlDeviceGetHandleByIndex_v2": lambda index, handle: None,
        "nvmlSystemGetConfComputeSettings": report_settings,
        "nvmlDeviceGetConfComputeGpuAttestationReport": lambda handle, answer: fill(
            answer, "attestationReport", board.gpus[0].evidence(bytes(answer._obj.nonce)).report
        ),
        "nvmlDeviceGetConfComputeGpuCertificate": lambda handle, answer: fill(
            answer, "attestationCertChain", chain
        ),
        "nvmlSystemGetConfComputeGpusReadyState": lambda state: None,
        "nvmlSystemSetConfComputeGpusReadyState": lambda on: setattr(board, "ready", on.value),
    }
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(
        pynvml, "_nvmlGetFunctionPointer", lambda name: lambda *args: functions[name](*args) or 0
    )
    gpu_collector(Driver(), NvidiaStandIn()).collect(policy("tdx-h100").gpu, bytes(range(32)))
    assert board.ready == 1
    for change, mode in [
        ({"devToolsMode": 1}, ("single-gpu", True, True)),
        ({"multiGpuMode": 2}, ("off", True, True)),
        ({"ccFeature": 0, "multiGpuMode": 1}, ("protected-pcie", True, True)),
        ({"multiGpuMode": 0, "environment": 1}, ("off", True, False)),
    ]:
        settings.update(change)
        assert tuple(Driver().mode().model_dump().values()) == mode
    functions["nvmlDeviceGetCount_v2"] = lambda count: pynvml.NVML_ERROR_GPU_IS_LOST
    with refused("collection_failed", "GPU is lost"):
        Driver().count()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_nscq_calls_fit_a_library_with_the_same_c_interface(tmp_path, monkeypatch):
    library = str(tmp_path / "nscq.so")
    monkeypatch.setattr("attestation.tdx.gpu.drivers.LIBRARY", library)
    with refused("collection_failed", "lacks"):
        Driver().switch_reports(bytes(32))
    source = Path(__file__).with_name("nscq_stand_in.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    found = Driver().switch_reports(b"n" * 32)
    assert [(each.report, each.chain) for each in found] == [
        (b"n" * 32 + letter.encode(), letter) for letter in "abcd"
    ]
    ctypes.c_int8.in_dll(ctypes.CDLL(library), "mode").value = 1
    with refused("gpu_not_confidential", "not locked"):
        Driver().switch_reports(bytes(32))
    ctypes.c_int8.in_dll(ctypes.CDLL(library), "code").value = -8
    with refused("collection_failed", "code -8"):
        Driver().switch_reports(bytes(32))
