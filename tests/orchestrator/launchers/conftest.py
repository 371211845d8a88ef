import json
import random
import shlex
import socket
import sys
from pathlib import Path

import pytest
import tomli_w
from click.testing import CliRunner

from orchestrator import generate_keys
from orchestrator.cli.main import main
from orchestrator.launchers import confidential_space, gcloud
from orchestrator.launchers.deployment import PORT
from orchestrator.party import connection, outage
from orchestrator.plan.file import read_plan
from orchestrator.storage.keys import read_public_key
from tests.support import merged, plan_table

IMAGE = "sha256:" + "ab" * 32
USUAL = {
    "platform": "confidential-space",
    "project": "example-evals",
    "zone": "us-central1-a",
    "repository": "registry.invalid/example-evals/images/blindeval",
    "service_account": "enclave@example-evals.iam.gserviceaccount.com",
    "allow_from": "203.0.113.0/24",
}


class Cloud:
    """A host's folder, and the stand-in for its project. The "VM" is a listener on loopback."""

    def __init__(self, folder, keys):
        self.folder, self._keys = folder, keys
        self.tools = folder / "tools"
        self.tools.mkdir()
        script = self.tools / "stand_in.py"
        script.write_text(Path(__file__).with_name("gcloud_stand_in.py").read_text())
        command = shlex.join([sys.executable, "-IS", str(script)])
        (self.tools / "gcloud").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (self.tools / "gcloud").chmod(0o755)
        self.host = "127." + ".".join(str(random.randrange(2, 250)) for _ in range(3))
        self._port = socket.socket()
        self._port.bind((self.host, PORT))
        self._state = self.tools / "cloud.json"
        things = {kind: {} for kind in gcloud.KINDS}
        self._state.write_text(json.dumps({**things, "calls": [], "operations": [], "errors": {}}))
        self.set(address=self.host, status="RUNNING", slow_step="", undeletable=[])
        self.set(disk_outlives_vm=False, acts_despite_error=False, queue=[{"status": "DONE"}])
        self.write_plan()

    def write_plan(self, kind="confidential-space", **changes):
        real = {"host_name": "Example Host", "attestation": {"simulated": False}}
        if kind.startswith("confidential-space"):
            real["attestation"] |= {"image_digest": IMAGE, "projects": [USUAL["project"]]}
        else:
            real["attestation"]["machines"] = ["ab" * 16]
        table = plan_table(*self._keys, kind, **merged(real, changes))
        (self.folder / "plan.toml").write_text(tomli_w.dumps(table))
        self.plan = read_plan(self.folder / "plan.toml")

    def __getitem__(self, name):
        return json.loads(self._state.read_text())[name]

    def set(self, **fields):
        self._state.write_text(json.dumps({**json.loads(self._state.read_text()), **fields}))

    @property
    def things(self):
        return [kind for kind in gcloud.KINDS if self[kind]]

    def enclave_listens(self):
        self._port.listen()

    def enclave_exits(self):
        self._port.close()
        self._port = socket.socket()
        self._port.bind((self.host, PORT))

    def close(self):
        self._port.close()

    def flags(self, **changes):
        given = {name: value for name, value in {**USUAL, **changes}.items() if value is not None}
        return [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]

    def run(self, *words):
        """The verb's JSON, with its exit code as `code` and any error's fields at the top."""
        done = CliRunner().invoke(main, [*words, "--json"])
        printed = json.loads(done.stdout)
        return {**printed, **printed.get("error", {}), "code": done.exit_code}

    def launch(self, *words, **changes):
        return self.run("launch", *self.flags(**changes), *words)


@pytest.fixture(scope="session")
def public_keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    return [generate_keys(folder / role)[1] for role in ("owner", "evaluator")]


@pytest.fixture(autouse=True)
def cloud(tmp_path, monkeypatch, public_keys):
    """The stand-in is all that the PATH holds, so no test here can run a real gcloud."""
    made = Cloud(tmp_path, [read_public_key(path)[0] for path in public_keys])
    monkeypatch.setenv("PATH", str(made.tools))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(confidential_space, "_POLL_SECONDS", 0)
    monkeypatch.setattr(gcloud, "_RETRY_PAUSES", (0,))
    # Its listener never shakes hands, and `stop` would wait for that.
    monkeypatch.setattr(connection, "_CONNECT_SECONDS", 0.2)
    monkeypatch.setenv(outage.VARIABLE, "0")
    yield made
    made.close()
