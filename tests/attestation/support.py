"""What the attestation tests share: recorded evidence, simulated evidence and local servers."""

import json
import os
import socketserver
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import pytest

from attestation.certificates import TEST_ROOTS
from attestation.checks import Checklist
from attestation.confidential_space.simulator import handler_for, running
from attestation.describe import all_advice
from attestation.evidence import EvidenceRefused
from attestation.simulator.machine import policy_for, simulate
from attestation.verify import verify

SOURCE = b"s" * 32
BINDING = b"b" * 32
LAUNCH = "1a" * 32

VECTORS = Path(os.environ.get("BLINDEVAL_VECTORS") or "no recorded evidence")
needs_vectors = pytest.mark.skipif(
    not os.environ.get("BLINDEVAL_VECTORS"),
    reason="recorded vendor evidence is not in the repository; set BLINDEVAL_VECTORS to its folder",
)


def recorded(folder: str, section: str, id_key: str = "file") -> list:
    """One section of a manifest, as test parameters."""
    if not os.environ.get("BLINDEVAL_VECTORS"):
        return [pytest.param({}, marks=needs_vectors)]
    manifest = json.loads(vector(folder, "manifest.json"))
    return [pytest.param(entry, id=entry[id_key]) for entry in manifest[section]]


def recorded_case(folder: str, section: str, name: str) -> dict:
    entries = json.loads(vector(folder, "manifest.json"))[section]
    return next(entry for entry in entries if name in (entry.get("name"), entry.get("file")))


def vector(folder: str, name: str) -> bytes:
    return (VECTORS / folder / name).read_bytes()


def now() -> datetime:
    return datetime.now(UTC)


def checklist(roots=TEST_ROOTS) -> Checklist:
    return Checklist(now(), roots)


def policy(kind: str, **changes):
    """The simulator's policy for `kind`, changed and validated as a plan's would be."""
    base = policy_for(kind, SOURCE)
    return type(base).model_validate_json(json.dumps(base.model_dump(mode="json") | changes))


@cache
def simulated(kind: str, fault: str | None = None):
    options = {"source_digest": SOURCE, "launch": LAUNCH, "fault": fault}
    with (
        tempfile.TemporaryDirectory() as folder,
        simulate(policy(kind), state_dir=Path(folder), **options) as collector,
    ):
        return collector.collect(policy(kind), BINDING)


def judge(evidence, wanted, **changes):
    arguments = {"binding": BINDING, "launch": LAUNCH, "at": now(), "allow_simulated": True}
    return verify(evidence, wanted, **arguments | changes)


def changed(model, **changes):
    return model.model_copy(update=changes)


@contextmanager
def refused(reason: str, saying: str = "") -> Iterator[pytest.ExceptionInfo]:
    with pytest.raises(EvidenceRefused) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value.message
    assert saying in caught.value.message
    assert reason in all_advice()


@contextmanager
def serving(service, tls=None) -> Iterator[str]:
    """Put a stand-in on a loopback port and yield its address."""
    server = socketserver.TCPServer(("127.0.0.1", 0), handler_for(service))
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    with running(server):
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_address[1]}"
