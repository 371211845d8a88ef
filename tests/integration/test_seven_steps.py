"""Both parties, from separate workspaces, over real processes and sockets."""

import json
import subprocess

import pytest

from examples.tiny import evaluate
from orchestrator import stop
from orchestrator.receipt.verification import verify_receipt
from tests.peers import SLEEPING_MODEL
from tests.support import TINY, cli, command_line, refusal
from tests.tiny import Direct

DIRECT_ACCURACY = round(evaluate.evaluate(Direct(TINY / "weights"), TINY)["accuracy"], 2)


@pytest.mark.parametrize("order", [("owner", "evaluator"), ("evaluator", "owner")])
def test_verb_by_verb_in_either_order(world, order):
    def verb(role, *words, **options):
        workspace = f"--workspace={world.folder}/{role}.workspace"
        return cli(f"blindeval-{role}", *words, workspace, "--json", **options)

    mocks = {role: json.loads(verb(role, "mock", *world.flags(role)).stdout) for role in order}
    for role, other in (order, order[::-1]):
        rehearsal = json.loads(verb(role, "rehearse", "--mock", mocks[other]["mock"]).stdout)
        assert rehearsal["outcome"] == "completed"
    address = world.launch().launched.address
    for role in order:
        verb(role, "attest", "--enclave", address)
        verb(role, "upload")
    digests = set()
    for role in order:
        digests.add(json.loads(verb(role, "review").stdout)["manifest_digest"])
        verb(role, "approve")
    assert len(digests) == 1

    early = json.loads(verb("owner", "collect", code=1).stdout)
    assert early["error"]["reason"] == "not_your_turn"
    results = {role: json.loads(verb(role, "collect").stdout) for role in ("evaluator", "owner")}
    assert 0.5 < results["evaluator"]["metrics"]["accuracy"] == DIRECT_ACCURACY
    assert results["owner"]["metrics"] == {}
    assert all(result["simulated"] for result in results.values())
    assert world.exit_code() == 0
    views = [result["view"] for result in results.values()]
    verified = verify_receipt(
        results["owner"]["receipt"], plan=world.plan_file, views=views, allow_simulated=True
    )
    assert verified.receipt.manifest.digest in digests


def test_run_asks_before_approving_and_resumes_after_a_no(world):
    world.launch()
    evaluator = subprocess.Popen(
        command_line("blindeval-evaluator", "run", "--yes", "--json", *world.flags("evaluator")),
        stdout=subprocess.PIPE,
    )
    with evaluator:
        declined = cli("blindeval-owner", "run", *world.flags("owner"), input="n\n", code=1)
        assert "[declined]" in declined.stderr
        assert world.owner.status().phase == "approving"
        unanswered = cli("blindeval-owner", "run", *world.flags("owner"), code=2)
        assert "[not_confirmed]" in unanswered.stderr
        accepted = cli("blindeval-owner", "run", *world.flags("owner"), input="y\n")
        assert "Outcome: completed" in accepted.stdout
        assert json.load(evaluator.stdout)["metrics"] == {"accuracy": DIRECT_ACCURACY}
    assert evaluator.returncode == 0


def test_each_step_out_of_order_names_the_missing_one(world):
    world.launch()
    owner, evaluator = world.owner, world.evaluator
    for step in (owner.upload, owner.review, owner.approve, owner.collect, owner.abort):
        with refusal("out_of_order", "`attest`"):
            step()
    owner.attest()
    for step in (owner.review, owner.approve, owner.collect):
        with refusal("out_of_order", "Your turn: run `upload`"):
            step()
    owner.upload()
    with refusal("out_of_order", "the evaluator to `upload`"):
        owner.review()
    evaluator.attest()
    evaluator.upload()
    for step in (owner.approve, owner.collect):
        with refusal("out_of_order", "`review`"):
            step()
    owner.review()
    owner.approve()
    with refusal("out_of_order", "the evaluator to `approve`"):
        owner.collect()
    evaluator.review()
    evaluator.approve()
    assert evaluator.collect().outcome == "completed"


def test_an_open_program_is_shown_in_full_and_a_sealed_one_is_not(new_world):
    world = new_world(programs={"evaluation": {"shown": "open"}})
    world.write("code/evaluate.py", "from helpers.scoring import evaluate")
    world.write("code/helpers/scoring.py", (TINY / "evaluate.py").read_text())
    world.write("code/helpers/__init__.py", "")
    world.write("code/.env", "TOKEN=stays-home")
    world.eval_code = world.folder / "code"
    world.through("upload")

    shown = world.owner.review()
    names = [file.name for file in shown.program.files]
    assert names == ["evaluate.py", "helpers/__init__.py", "helpers/scoring.py"]
    for name in names:
        assert (shown.program.folder / name).read_bytes() == (world.eval_code / name).read_bytes()
    assert world.evaluator.review().program is None
    with refusal("not_shown"), world.evaluator._link.connect() as connection:
        list(connection.read_program())
    assert world.evaluate().metrics == {"accuracy": DIRECT_ACCURACY}


def test_a_salt_file_gives_an_asset_one_identity(new_world, tmp_path):
    def commitments(**changes):
        party = new_world().launch().party("owner", **changes)
        party.attest()
        return party.upload()

    first, second = (commitments(salt=tmp_path / "model.salt") for _ in range(2))
    assert first["weights"] == second["weights"] != commitments()["weights"]
    assert first["model_program"] != second["model_program"]


@pytest.mark.parametrize("step", ["attest", "upload", "review"])
def test_an_abort_before_the_run_wipes_and_leaves_a_receipt(world, step):
    world.through(step).owner.abort()
    for result in world.collect():
        receipt = world.verify(result).receipt
        assert (receipt.outcome, receipt.tick) == ("aborted", None)
    assert world.vault_files() == []
    assert world.exit_code() == 0


def test_a_host_collects_last(new_world):
    world = new_world(host="evaluator", accept_host_channels=True).through("approve")
    with refusal("not_your_turn"):
        world.evaluator.collect()
    world.owner.collect()
    assert world.evaluator.collect().metrics == {"accuracy": DIRECT_ACCURACY}


def test_the_second_view_unlocks_after_the_plans_wait(new_world):
    world = new_world(budgets={"collect_seconds": 3}).through("approve")
    assert world.owner.collect(wait=True).outcome == "completed"
    assert world.exit_code() == 0


def test_run_never_passes_off_an_old_result_as_that_of_new_files(world):
    other = world.write("new.jsonl", '{"prompt": "Hello?", "answer": "Hello"}')
    world.through("approve")
    for _ in ("before collecting", "after collecting"):
        with refusal("already_evaluated"):
            world.party("evaluator", prompts=other).run(lambda review: True)
        assert world.party("evaluator").run(lambda review: True).outcome == "completed"
    world.evaluator.collect().view.write_text("{")
    with refusal("bad_workspace"):
        world.evaluator.status()


def test_stop_keeps_a_run_unless_forced(world):
    world.use_programs(model=SLEEPING_MODEL).through("approve")
    with refusal("uncollected"):
        stop(world.state)
    assert world.owner.status().phase == "running"
    assert stop(world.state, force=True)


def test_stop_can_be_repeated(world, monkeypatch):
    monkeypatch.setenv("BLINDEVAL_OUTAGE_SECONDS", "0")
    world.through("approve").evaluator.collect()
    stopping = ["blindeval", "stop", "--state", world.state]
    assert "has stopped" in cli(*stopping).stdout
    assert "had already exited" in cli(*stopping).stdout
    with refusal("enclave_unreachable", "collect --from"):
        world.owner.collect()
