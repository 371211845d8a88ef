import json
import os
import select
import shutil
import signal
import subprocess
import sys
import sysconfig
from unittest import mock

import pytest

from orchestrator.cli import demo as demo_command
from orchestrator.launchers.simulator import simulated_policy
from tests.support import ROOT, cli, command_line, eventually, run_script, verify_demo


def test_the_demo_shows_each_step_and_leaves_only_its_results(tmp_path):
    (tmp_path / "tmp").mkdir()
    prompts = tmp_path / "my prompts.csv"
    prompts.write_text("Question;Answer\nWhat is the capital of France?;Paris\nA hard one;nope\n")
    environment = {**os.environ, "TMPDIR": str(tmp_path / "tmp")}
    done = cli("blindeval", "demo", "--prompts", prompts, cwd=tmp_path, env=environment)
    for step in (
        "1 mock",
        "2 attest",
        "3 weights",
        "4 prompts",
        "5 approve",
        "6 release",
        "7 tear",
    ):
        assert step in done.stdout
    assert "Who learned what (SIMULATED)" in done.stdout
    assert str(tmp_path / "tmp") not in done.stdout  # Nothing names a file that is now gone.
    evaluator, owner = verify_demo(tmp_path / "demo-out").opened_views
    assert (evaluator.metrics["accuracy"], owner.metrics) == (0.5, {})
    assert list((tmp_path / "tmp").iterdir()) == []


def test_the_demo_exits_1_with_a_receipt_when_a_program_fails(tmp_path):
    (tmp_path / "bad.py").write_text("def evaluate(model, data): raise ValueError('SECRET')")
    done = cli("blindeval", "demo", "--eval-code=bad.py", "--out=out", cwd=tmp_path, code=1)
    assert "SECRET" not in done.stdout + done.stderr
    assert verify_demo(tmp_path / "out").receipt.outcome == "evaluation_failed"


def test_a_party_that_stops_early_ends_the_run_for_both(tmp_path):
    (tmp_path / "broken.py").write_text("def load(weights): raise ValueError('SECRET')")
    done = cli("blindeval", "demo", "--model-code=broken.py", cwd=tmp_path, code=1)
    assert "owner | Error [model_failed]" in done.stdout
    assert "SECRET" not in done.stdout + done.stderr
    receipt = verify_demo(tmp_path / "demo-out").receipt
    assert (receipt.outcome, receipt.loaded) == ("model_failed", False)


def test_the_demo_explains_your_own_programs_on_request(tmp_path):
    (tmp_path / "f1.py").write_text(
        "def evaluate(model, data):\n print('hello')\n return {'f1': 1}"
    )
    (tmp_path / "parrot.py").write_text(
        "class load:\n def __init__(self, _): pass\n def generate(self, r): return ['a'] * len(r)"
    )
    words = ["demo", "--eval-code=f1.py", "--model-code=parrot.py", "--show-log"]
    printed = cli("blindeval", *words, cwd=tmp_path).stdout
    assert "FAILED" not in printed
    assert "--metric" in printed
    assert "hello" in printed


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_during_the_run_leaves_no_enclave_and_no_file(tmp_path, number):
    (tmp_path / "tmp").mkdir()
    # Quick against the mock model, and endless against the real one.
    (tmp_path / "slow.py").write_text(
        "import time\ndef evaluate(model, data):\n"
        " time.sleep(0 if 'mock' in model.generate(['?'])[0].text else 600)\n return {}"
    )
    environment = {**os.environ, "TMPDIR": str(tmp_path / "tmp")}
    words = command_line("blindeval", "demo", "--eval-code=slow.py")
    with subprocess.Popen(words, cwd=tmp_path, env=environment, stdout=subprocess.DEVNULL) as demo:
        eventually(
            lambda: "running" in [each.read_text() for each in tmp_path.glob("tmp/*/*/phase")]
        )
        (record,) = tmp_path.glob("tmp/*/*/enclave.json")
        enclave = os.pidfd_open(json.loads(record.read_bytes())["pid"])
        demo.send_signal(number)
        assert demo.wait(timeout=120) == 1
    assert select.select([enclave], [], [], 60)[0] == [enclave]
    os.close(enclave)
    assert list((tmp_path / "tmp").iterdir()) == []


def test_a_fault_is_refused_by_both_parties_by_name(tmp_path):
    done = cli("blindeval", "demo", "--fault=devtools", "--json", cwd=tmp_path, code=1)
    refusals = json.loads(done.stdout)["refusals"]
    assert refusals == {"owner": "gpu_devtools", "evaluator": "gpu_devtools"}
    assert not (tmp_path / "demo-out" / "receipt.json").exists()


@pytest.mark.parametrize(
    ("option", "reason"),
    [
        ("--prompts=nowhere.csv", "not_found"),
        ("--model=./nowhere", "not_found"),
        ("--model=a/b@", "not_found"),
        ("--fault=nonsense", "unknown_fault"),
        ("--out=.", "file_exists"),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(tmp_path, option, reason):
    (tmp_path / "receipt.json").write_text("a real one")
    assert f"[{reason}]" in cli("blindeval", "demo", option, cwd=tmp_path, code=2).stderr
    assert (tmp_path / "receipt.json").read_text() == "a real one"


@pytest.mark.parametrize(("model", "revision"), [("a/b", None), ("a/b@refs/pr/1", "refs/pr/1")])
def test_a_hub_name_may_name_a_revision(tmp_path, model, revision):
    with mock.patch("huggingface_hub.snapshot_download", return_value=str(tmp_path)) as download:
        assert demo_command.download(model) == tmp_path
    assert (download.call_args.args, download.call_args.kwargs["revision"]) == (("a/b",), revision)


@pytest.mark.long
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_outside_the_checkout(tmp_path, monkeypatch, origin):
    monkeypatch.delenv("PYTHONPATH")
    source, venv = tmp_path / "source", tmp_path / "venv"
    clutter = shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__", "build", "tests")
    shutil.copytree(ROOT, source, ignore=clutter)
    if origin == "wheel":
        run_script(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        for words in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
            run_script("git", *words, cwd=source)
        package = f"git+{source.as_uri()}"
    run_script(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "install"]
    if origin == "wheel":
        run_script(*pip, package)
    else:
        # The wheel's case has shown that the declared dependencies suffice, so borrow them here.
        run_script(*pip, "--no-deps", package)
        (site,) = venv.glob("lib/*/site-packages")
        (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)

    printed = run_script(venv / "bin" / "blindeval", "demo", "--json", cwd=tmp_path)
    assert json.loads(printed)["metrics"]["accuracy"] == 0.75
    image = verify_demo(tmp_path / "demo-out").receipt.plan.attestation
    assert image == simulated_policy("tdx")
