import json
import shlex

import pytest
from click.testing import CliRunner

import evaluator_client.cli
import owner_client.cli
from orchestrator.cli.main import main
from tests.formats.kept import DECADES_LATER, RELEASES, unpack

_COMMANDS = {
    "blindeval": main,
    "blindeval-owner": owner_client.cli.main,
    "blindeval-evaluator": evaluator_client.cli.main,
}


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def kept(request, tmp_path, monkeypatch):
    """A copy of one release's files, as the current folder."""
    monkeypatch.setattr("time.time", lambda: DECADES_LATER)
    (folder := tmp_path / "kept").mkdir()
    monkeypatch.chdir(unpack(request.param, folder))
    return folder


@pytest.fixture
def run():
    """Runs a command in this process, and returns its JSON."""

    def invoke(line, code=0):
        command, *words = shlex.split(line)
        done = CliRunner().invoke(_COMMANDS[command], [*words, "--json"])
        assert done.exit_code == code, done.output
        return json.loads(done.stdout)

    return invoke
