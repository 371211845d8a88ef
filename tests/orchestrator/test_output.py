import json

import click
import pytest
from click.testing import CliRunner

from orchestrator.cli.verbs import Lazy, Main, Verb
from tests.support import cli


@pytest.mark.parametrize(
    "words",
    [("blindeval", "plan", "init"), ("blindeval", "verify"), ("blindeval-owner", "run", "-x")],
)
def test_a_usage_error_honours_json(words):
    assert "Usage:" in cli(*words, code=2).stderr
    assert json.loads(cli(*words, "--json", code=2).stdout)["error"]["reason"] == "bad_usage"


def test_a_bug_prints_its_place_and_never_its_text():
    @click.command(cls=Verb)
    def buggy(output):
        raise KeyError("a secret prompt")

    done = CliRunner().invoke(Main("top", [buggy], "", ""), ["buggy", "--json"])
    assert done.exit_code == 1
    assert "KeyError in test_output.py" in json.loads(done.stdout)["error"]["message"]
    assert "secret" not in done.output


def test_a_verb_is_imported_only_when_it_runs_and_fails_cleanly_even_then():
    top = Main("top", [Lazy("lost", "orchestrator.cli.absent:lost", "Go missing.")], "", "")
    assert "lost  Go missing." in CliRunner().invoke(top, ["--help"]).stdout
    done = CliRunner().invoke(top, ["lost", "--json"])
    assert (done.exit_code, json.loads(done.stdout)["error"]["reason"]) == (1, "internal_error")
