"""A redacted program in the simulated enclave."""

import base64
import contextlib
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from orchestrator.party.connection import Connection
from orchestrator.plan.appraisal import require_manifest_for
from orchestrator.protocol import limits
from orchestrator.receipt.verification import verify_receipt
from orchestrator.storage.workspace import Sealed
from tests.support import World, cli, enclave_changed_by, eventually, refusal

ALLOW = {"functions": ["math.tanh", "numpy.tanh"], "operators": ["arithmetic"]}
REDACTED = {"model": {"shown": "redacted", "allow": ALLOW}}
MODEL = """\
import math
# syft-restrict: obfuscate-start
def zebra_gate(zebra_input):
    return math.tanh(zebra_input * 918273645)  # zebra's own
LEVEL = zebra_gate(1)
# syft-restrict: obfuscate-end
class Model:
    def generate(self, requests):
        return ["Paris" if LEVEL > 0 else "" for request in requests]
def load(weights_dir):
    return Model()
"""
LEAKY = "import numpy as np\n" + MODEL.replace("LEVEL = ", "LEVEL = np.save('loot', 1), ")


def skipping_the_check_at_home():
    return mock.patch("orchestrator.party.client.shown_facts", lambda *_: {})


@pytest.fixture
def world(new_world):
    return new_world(programs=REDACTED).use_programs(model=MODEL)


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    """A whole run, with all that the evaluator was sent or shown."""
    world = World(tmp_path_factory.mktemp("redacted"), programs=REDACTED).use_programs(model=MODEL)
    world.write("model-code/notes.txt", "In plain view.")
    world.model_code = world.model_code.parent
    with contextlib.closing(world.through("upload")):
        world.printed = cli("blindeval-evaluator", "review", *world.flags("evaluator")).stdout
        world.as_json = cli("blindeval-evaluator", "review", "--json", *world.flags("evaluator"))
        with world.evaluator._link.connect() as connection:
            world.served = b"".join(connection.read_program())
        world.review = world.evaluator.review()
        world.result = world.evaluate()
    return world


def test_the_real_source_runs_and_the_other_party_reads_the_copy(evaluated):
    assert evaluated.result.outcome == "completed"
    assert evaluated.result.metrics["accuracy"] > 0
    assert "return math.tanh(░v0 * ■)" in evaluated.printed
    assert "In plain view." in evaluated.printed
    assert "SIMULATED enclave checked the 3 hidden lines with syft-restrict" in evaluated.printed
    assert "Not proved" in evaluated.printed
    listed = json.loads(evaluated.as_json.stdout)["program"]["files"]
    assert [(f["path"], f["imports"], f["hidden_lines"]) for f in listed] == [
        ("model.py", ["math"], [3, 4, 5]),
        ("notes.txt", [], []),
    ]
    assert evaluated.review.program.digest == evaluated.owner.check()["program_digest"]


def test_no_hidden_name_constant_or_testable_digest_reaches_the_other_party(evaluated):
    receipt = json.loads(evaluated.result.receipt.read_bytes())
    seen = [evaluated.served, base64.b64decode(receipt["payload"])]
    seen += [evaluated.printed.encode(), evaluated.as_json.stdout.encode()]
    seen += [
        path.read_bytes() for path in evaluated.folder.glob("evaluator*/**/*") if path.is_file()
    ]
    salt = evaluated.owner._workspace.load(Sealed, evaluated.plan.model.code).salt
    for secret in ("zebra", "918273645", hashlib.sha256(MODEL.encode()).hexdigest(), salt):
        assert not any(secret.encode() in each for each in seen), secret
    assert b'"size":%d}' % len(MODEL) not in evaluated.served


def test_both_approvals_cover_the_verdict_and_the_copy(evaluated):
    manifest = evaluated.review.manifest
    assert manifest.redactions[evaluated.plan.model.code].checker == "syft-restrict 0.1.0"
    path, plan = evaluated.result.receipt, evaluated.plan_file
    approvals = verify_receipt(path, plan=plan, allow_simulated=True).receipt.approvals
    assert [each.manifest_digest for each in approvals.values()] == [manifest.digest] * 2
    unchecked = manifest.model_copy(update={"redactions": {}})
    assert unchecked.digest != manifest.digest
    with refusal("wrong_manifest", "redactions"):
        require_manifest_for(unchecked, evaluated.plan, manifest.instance_key)


def test_verify_and_report_say_that_lines_were_hidden(evaluated):
    words = [evaluated.result.receipt, "--plan", evaluated.plan_file, "--allow-simulated"]
    cli("blindeval", "report", *words, "--out", page := evaluated.folder / "report.html")
    for text in (cli("blindeval", "verify", *words).stdout, page.read_text()):
        assert "model program with lines hidden, which passed syft-restrict 0.1.0" in text
        assert "(on no ready-made list: math.tanh)" in text


def test_check_finds_a_hidden_save_at_home(world):
    assert world.owner.check()["hidden_names_in_visible_text"] == ["LEVEL"]
    world.use_programs(model=LEAKY)
    said = cli("blindeval-owner", "check", *world.flags("owner"), code=2).stderr
    assert "model.py:6: 'numpy.save' is not on the plan's allow-list" in said


def test_markers_under_an_open_plan_stop_the_upload(new_world):
    world = new_world(programs={"model": {"shown": "open"}})
    assert world.use_programs(model=MODEL.replace("syft-restrict", "")).owner.check()
    with refusal("markers_in_open_program"):
        world.use_programs(model=MODEL).owner.check()


def test_an_evaluation_program_can_be_redacted_too(new_world):
    evaluation = """
        def evaluate(model, data_dir):
            zebra_share = 0.25  # syft-restrict: hide
            return {"accuracy": 0.5}
        """
    world = new_world(programs={"evaluation": {"shown": "redacted"}})
    world.use_programs(evaluation=evaluation).through("upload")
    assert world.owner.review().program.files[0].lines[2] == "    ■■■■■■■■"
    assert world.evaluate().metrics == {"accuracy": 0.5}


def test_a_hidden_save_is_refused_before_approval_and_only_its_author_is_told(world):
    world.through("review").evaluator.approve()
    first = world.evaluator.review().manifest
    world.use_programs(model=LEAKY)
    with skipping_the_check_at_home():
        for _ in range(2):
            with refusal("redaction_refused", "model.py:6: 'numpy.save' is not on"):
                world.owner.upload()
    assert world.evaluator.status().waiting_for == "the owner to `upload`"
    for step in (world.owner.approve, world.evaluator.review, world.evaluator.approve):
        with refusal("out_of_order") as caught:
            step()
        assert "save" not in str(caught.value)
    with refusal("out_of_order"), world.evaluator._link.connect() as connection:
        list(connection.read_program())
    world.use_programs(model=MODEL + "# mended\n").owner.upload()
    assert world.evaluator.status().next_verb == "review"
    review = world.evaluator.review()
    assert review.manifest.redactions != first.redactions
    assert review.program.changes[0].diff[-1] == "+# mended"


def test_a_copy_that_is_not_the_manifests_is_refused(world):
    genuine = Connection.read_program

    def with_a_line_unmarked(connection):
        return (piece.replace(b"[[3,4,5]]", b"[[3,4]]") for piece in genuine(connection))

    world.through("upload").evaluator.review()
    with (
        mock.patch.object(Connection, "read_program", with_a_line_unmarked),
        refusal("wrong_manifest", "not the one in the manifest"),
    ):
        world.evaluator.review()


def test_a_large_program_is_refused_at_home_and_in_the_enclave(world):
    world.use_programs(model=MODEL + "#" * limits.REDACTED_BYTES).through("attest")
    with refusal("too_large_to_redact"):
        world.owner.check()
    with skipping_the_check_at_home(), refusal("too_large_to_redact"):
        world.owner.upload()


def test_the_trusted_process_never_imports_syft(world):
    forbid = "import sys; sys.modules.update(syft=None, syft_restrict=None, syft_datasets=None)"
    with enclave_changed_by(forbid):
        world.launch()
    assert world.through("upload").evaluator.review().program.checker


def with_checker(world, body, also=""):
    """Launches an enclave whose checker is `body`, which runs unless the source says `quick`."""
    folder = world.write(
        "site-packages/odd_checker.py",
        f"""
        import os, pathlib, socket, time
        from orchestrator.confined.redaction import checker
        def run(channel, sources, allow):
            if b"quick" not in pathlib.Path(sources, "0").read_bytes():
                {body}
            checker.run(channel, sources, allow)
        """,
    ).parent
    code = f"import sys; sys.path.append({str(folder)!r})\n"
    code += "from enclave.server import redaction; redaction._CHECKER = 'odd_checker'\n"
    with enclave_changed_by(f"{code}from orchestrator.protocol import limits\n{also}"):
        return world.launch().through("attest")


@pytest.mark.parametrize(
    ("body", "also", "cause"),
    [
        ("time.sleep(600)", "limits.REDACTION_SECONDS = 1", "took over 1 seconds"),
        (
            "held = b'x' * 2**28; time.sleep(600)",
            "limits.REDACTION_MEMORY_BYTES = 2**27",
            "went over its memory_mib",
        ),
        ("os.write(channel, b'x' * 2**26)", "", "wrote over"),
        ("os.write(channel, b'{}')", "", "gave no verdict"),
        ("open({secret!r}).read()", "", "gave no verdict"),
    ],
)
def test_the_checker_is_confined_and_bounded(world, body, also, cause):
    secret = world.write("readable-outside.txt", "secret")
    with_checker(world, body.replace("{secret!r}", repr(str(secret))), also)
    with refusal("redaction_failed", cause):
        world.owner.upload()
    if "SECONDS" not in also:
        assert world.use_programs(model=MODEL + "# quick").owner.upload()


def test_checks_are_counted(world):
    with_checker(world, "pass", "limits.REDACTION_CHECKS = 1")
    for _ in range(2):
        world.owner.upload()
    with refusal("too_many_checks"):
        world.use_programs(model=MODEL + "# again").owner.upload()


@pytest.mark.parametrize("ended_by", ["new upload", "abort"])
def test_a_check_in_flight_ends_before_the_run_or_the_wipe(world, ended_by):
    def checks_in_flight():
        return list(world.state.glob("blindeval-vault-*/*/code/allow.json"))

    with_checker(world, "time.sleep(600)", "limits.REDACTION_SECONDS = 600")
    with ThreadPoolExecutor() as pool:
        stalled = pool.submit(world.party("owner").upload)
        eventually(checks_in_flight)
        if ended_by == "abort":
            world.evaluator.abort()
        else:
            world.use_programs(model=MODEL + "# quick").through("upload")
        with refusal("out_of_order" if ended_by == "abort" else "unknown_upload"):
            stalled.result(timeout=30)
    assert checks_in_flight() == []
    result = world.collect()[1] if ended_by == "abort" else world.evaluate()
    assert result.outcome == ("aborted" if ended_by == "abort" else "completed")
