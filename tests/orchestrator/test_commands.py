"""What every command has in common, and the places where a new user would get stuck."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from unittest import mock

import click
import pytest
from click.testing import CliRunner

import evaluator_client.cli
import owner_client.cli
from orchestrator.cli.main import main
from orchestrator.cli.verbs import Lazy
from owner_client import Owner
from tests.support import ROOT, cli, refusal

COMMANDS = [main, owner_client.cli.main, evaluator_client.cli.main]


def under(command, *words):
    yield words, command
    for name, each in getattr(command, "commands", {}).items():
        yield from under(each.load() if isinstance(each, Lazy) else each, *words, name)


@pytest.fixture(params=COMMANDS, ids=lambda each: each.name)
def top(request):
    return request.param


def test_help_is_whole_and_explains_every_option(top):
    for words, command in under(top):
        shown = CliRunner().invoke(top, [*words, "-h"])
        assert shown.exit_code == 0, words
        options = [each for each in command.params if isinstance(each, click.Option)]
        assert all(each.help.endswith(".") for each in options), words
        if isinstance(command, click.Group):
            assert "..." not in shown.stdout.partition("Commands:")[2], words
    assert "version" in CliRunner().invoke(top, ["--version"]).stdout


@pytest.mark.parametrize("package", ["orchestrator", "owner_client", "evaluator_client"])
def test_help_imports_no_slow_library(package):
    command = [sys.executable, "-X", "importtime", "-m", package, "--help"]
    timings = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split()[-1] for line in timings.splitlines()}
    assert imported & {"click", "cryptography", "grpc", "pydantic"} == {"click"}


def test_a_slip_in_any_verb_has_a_reason_and_says_where_to_look(top):
    for words, command in under(top):
        done = CliRunner().invoke(top, [*words, "--slip", "--json"])
        error = json.loads(done.stdout)["error"]
        assert (done.exit_code, error["reason"]) == (2, "bad_usage")
        assert error["advice"] == f"See `{' '.join([top.name, *words])} --help`."
        assert "Error [bad_usage]: No such option" in done.stderr
        assert isinstance(command, click.Group) or "as_json" in [p.name for p in command.params]


def test_the_manual_names_every_verb_and_flag(top):
    manual = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    names = {name for _, each in under(top) for param in each.params for name in param.opts}
    names = {name for name in names if name.startswith("--")}
    names |= {words[-1] for words, _ in under(top) if words}
    assert names - set(re.findall(r"[\w-]+", manual)) == set()


def test_ctrl_c_is_not_taken_for_an_abort(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("orchestrator.cli.plan.read_plan", interrupted)
    done = CliRunner().invoke(main, ["plan", "show", "--json"])
    assert (done.exit_code, json.loads(done.stdout)["error"]["reason"]) == (1, "cancelled")
    assert "abort" not in done.stderr.lower()


def test_launch_prints_what_each_party_must_pass(new_world):
    world = new_world(programs={"evaluation": {"code": "stock:prompts", "shown": "open"}})
    world.launched = True  # So that it is stopped.
    said = cli("blindeval", "launch", "--state", world.state, cwd=world.folder).stdout
    owner, evaluator = map(shlex.split, said.splitlines()[-2:])
    assert owner[:4] == ["blindeval-owner", "run", "--plan", "plan.toml"]
    assert owner[-7:] == "--allow-simulated --key KEY --weights PATH --code PATH".split()
    assert evaluator[-5:] == "--allow-simulated --key KEY --prompts PATH".split()


def test_plan_init_names_the_option_that_is_needed_and_the_metrics_that_it_chose(world):
    keys = [f"--{role}={key.with_suffix('.pub')}" for role, key in world.keys.items()]
    words = ["plan", "init", *keys, "--host=evaluator", "--eval-code=own"]
    words += ["--out", str(world.folder / "new.toml")]
    assert "pass --accept-host-channels" in CliRunner().invoke(main, words).stderr
    said = CliRunner().invoke(main, [*words, "--accept-host-channels"]).stdout
    assert "It releases accuracy, unanswered." in said


def test_run_names_all_that_it_lacks_before_it_rehearses(world, monkeypatch):
    def advice(*words):
        words = ["run", "--workspace", str(world.folder / "new"), *words, "--json"]
        return json.loads(CliRunner().invoke(owner_client.cli.main, words).stdout)["error"][
            "advice"
        ]

    assert advice() == "Pass --plan, --key, --weights, --enclave."
    assert advice(f"--plan={world.plan_file}") == "Pass --key, --weights, --code, --enclave."
    rehearse = mock.Mock(side_effect=InterruptedError)
    monkeypatch.setattr("orchestrator.party.client.run_rehearsal", rehearse)
    with refusal("missing_input", "Pass --enclave"):
        world.party("owner").run(bool)
    with refusal("simulated_evidence", "--allow-simulated"):
        world.party("owner", enclave="127.0.0.1:1", allow_simulated=False).run(bool)
    with pytest.raises(InterruptedError):  # With both, it gets that far.
        world.party("owner", enclave="127.0.0.1:1").run(bool)
    assert rehearse.call_count == 1


def test_a_name_that_the_outputs_encoding_lacks_is_spelled_out(tmp_path):
    done = CliRunner(charset="cp1252").invoke(main, ["keygen", str(tmp_path / "\u5b89")])
    assert (done.exit_code, "\\u5b89.pub" in done.stdout) == (0, True)


def test_off_linux_the_demo_says_so_before_it_looks_for_a_model(monkeypatch, tmp_path):
    words = ["demo", "--model", str(tmp_path / "absent"), "--out", str(tmp_path), "--json"]
    monkeypatch.setattr("orchestrator.party.processes.sys", mock.Mock(platform="darwin"))
    assert json.loads(CliRunner().invoke(main, words).stdout)["error"]["reason"] == "needs_linux"


def advice_of(command, *words):
    error = json.loads(CliRunner().invoke(command, [*map(str, words), "--json"]).stdout)["error"]
    return f"[{error['reason']}] {error['message']}. {error['advice']}"


def test_a_verb_of_another_command_is_pointed_to():
    assert "`blindeval-owner`" in advice_of(main, "run")
    assert "`blindeval`" in advice_of(owner_client.cli.main, "keygen")


def test_a_benchmarks_name_is_explained_in_words(world):
    keys = [f"--{role}={key.with_suffix('.pub')}" for role, key in world.keys.items()]
    words = ["plan", "init", *keys, "--out", world.folder / "new.toml", "--benchmark=My Bench"]
    assert "[bad_name]" in (said := advice_of(main, *words)) and "lower-case" in said


def test_a_party_is_never_told_to_find_the_others_private_key(world):
    said = advice_of(
        owner_client.cli.main, "check", *world.flags("owner"), "--key", world.keys["evaluator"]
    )
    assert "[wrong_key]" in said and "swapped" in said and "private half" not in said


def test_run_finds_a_slip_in_its_options_before_it_rehearses(world, monkeypatch):
    monkeypatch.setattr(
        "orchestrator.party.client.run_rehearsal", mock.Mock(side_effect=InterruptedError)
    )
    run = [owner_client.cli.main, "run", *world.flags("owner"), "--enclave=127.0.0.1:1"]
    earlier = world.write("earlier/owner.json", "{}")
    assert "[bad_address]" in advice_of(*run, "--enclave=http://127.0.0.1:1")
    assert "[file_exists]" in advice_of(*run, "--out", earlier.parent)
    assert "[file_exists]" in advice_of(*run, "--out", earlier)
    assert "[bad_usage]" in advice_of(*run, "--mock", earlier, "--skip-rehearsal")
    shared = world.write("shared/evaluator.json", "{}").parent
    assert "InterruptedError" in advice_of(*run, "--out", shared)


def test_a_file_that_was_only_checked_is_not_the_one_that_is_uploaded(new_world):
    world = new_world(programs={"evaluation": {"code": "stock:prompts"}})
    other = world.write("other.jsonl", "".join(world.prompts.read_text().splitlines(True)[:15]))
    check = ["check", f"--workspace={world.folder / 'evaluator.workspace'}"]

    def items(*words):
        done = CliRunner().invoke(evaluator_client.cli.main, [*check, *map(str, words), "--json"])
        return json.loads(done.stdout)["items"]

    world.evaluator.check()
    assert (items(other), items()) == (15, 20)
    assert (items("--prompts", other), items()) == (15, 15)
    assert (items(world.prompts, "--plan", world.plan_file), items()) == (20, 20)
    assert "[bad_usage]" in advice_of(evaluator_client.cli.main, *check, other, "--prompts", other)


def test_allow_simulated_does_not_pass_to_other_files_or_another_plan(new_world):
    world, other = new_world().launch(), new_world()
    real = shutil.copytree(world.weights, world.folder / "real")
    workspace = world.folder / "owner.workspace"
    world.owner.check()
    with refusal("simulated_evidence"):
        Owner(workspace, plan=other.plan_file, key=other.keys["owner"]).run(bool)
    Owner(workspace, plan=world.plan_file).attest()
    with refusal("simulated_evidence"):
        Owner(workspace, weights=real).upload()
    assert Owner(workspace, weights=world.weights).upload()
    assert Owner(workspace, weights=real, allow_simulated=True).upload()


def test_a_simulator_of_other_source_is_explained(world):
    with refusal("measurement_mismatch", "the host's copy of blindeval"):
        world.launch(fault="wrong-image").owner.attest()


def test_old_files_an_old_result_and_an_unchecked_score_are_each_called_that(world):
    def said(command, *words):
        return CliRunner().invoke(command, list(map(str, words))).stdout

    world.use_programs(model=world.model_code.read_text()).through("upload")
    review = [owner_client.cli.main, "review", *world.flags("owner")]
    assert "Warning" not in said(*review)
    world.model_code.write_text(world.model_code.read_text() + "# edited\n")
    assert "you have changed your model program since the upload" in said(*review)
    result = world.evaluate()
    assert "has had its one run" in said(
        evaluator_client.cli.main, "run", *world.flags("evaluator")
    )
    verify = [main, "verify", result.receipt, "--plan", world.plan_file, "--allow-simulated"]
    assert "No score was checked" in said(*verify)
    assert "No score" not in (printed := said(*verify, "--view", result.view)) and "0.75" in printed


def test_ctrl_c_at_the_question_is_told_from_nobody_answering(world, monkeypatch, capsys):
    run = ["run", "--skip-rehearsal", "--json", *world.through("upload").flags("owner")]
    for cause, reason in ((EOFError, "not_confirmed"), (KeyboardInterrupt, "cancelled")):
        monkeypatch.setattr("click.termui.visible_prompt_func", mock.Mock(side_effect=cause))
        with pytest.raises(SystemExit):
            owner_client.cli.main(run)
        assert json.loads(capsys.readouterr().out)["error"]["reason"] == reason
