"""A plan that gives its parties and slots ids of their own works at every step."""

import json

import pytest
import tomli_w

import orchestrator
from tests.support import cli, refusal

SCORES = {"accuracy": 0.75}
BUNDLES = {"llama.weights", "llama.model_program", "quiz.prompts", "quiz.evaluation_program"}
GRID = {"min": "0", "max": "1", "step": "0.01"}
OPEN = {"evaluation": {"shown": "open"}}


@pytest.fixture
def world(new_world):
    """The evaluator, `aisi`, hosts. So the owner, `acme`, collects first."""
    metric = {"name": "accuracy", "range": GRID, "to": ["aisi"]}
    return new_world(
        ids=True,
        with_arbiter=True,
        host="aisi",
        accept_host_channels=True,
        programs=OPEN,
        release={"metrics": [metric], "progress_steps": 2, "progress_to": ["aisi"]},
        alerts={"transcript_bytes": 65_536},
    )


def replan(world, **changes):
    world.plan_file.write_text(tomli_w.dumps(world.table | changes))


def test_from_the_command_line(world):
    def step(role, *words):
        return json.loads(cli(f"blindeval-{role}", *words, *world.flags(role), "--json").stdout)

    def blindeval(*words, code=0):
        return json.loads(cli("blindeval", *words, "--json", code=code, cwd=world.folder).stdout)

    def case(who, *words):
        return blindeval("case", *words, "--key", world.keys[who])

    roles = ("owner", "evaluator")
    sealed = step("owner", "seal")["commitments"] | step("evaluator", "seal")["commitments"]
    assert sealed.keys() == BUNDLES
    for role, other in zip(roles, reversed(roles), strict=True):
        mock = step(other, "mock")["mock"]
        assert step(role, "rehearse", "--mock", mock)["outcome"] == "completed"

    world.launch()
    for verb in ("attest", "upload"):
        said = [step(role, verb) for role in roles]
    assert said[-1]["next_verb"] == "review"
    review = step("owner", "review")
    assert review["manifest"]["commitments"] == sealed
    assert review["capacity_bits"].keys() >= {"acme", "aisi"}
    assert review["program"]["source"][0]["lines"] == world.eval_code.read_text().splitlines()
    assert step("evaluator", "review")["program"] is None
    assert step("owner", "approve")["waiting_for"] == "the evaluator to `approve`"
    assert step("evaluator", "approve")["attempt"] == 1

    first = step("owner", "collect", "--out", world.folder / "out")
    assert (first["outcome"], first["metrics"]) == ("completed", {})
    kept = blindeval("stop", "--state", world.state)["kept"]
    assert kept.keys() == {"acme", "aisi"}
    second = step("evaluator", "collect", "--from", kept["aisi"], "--out", world.folder / "out")
    assert second["metrics"] == SCORES
    names = {path.name for path in (world.folder / "out").iterdir()}
    assert names == {"receipt.json", "view-acme.json", "view-aisi.json", "transcript.sealed"}

    export = ["ledger", "export", "--key", world.keys["evaluator"], "--out", "ledger.jsonl"]
    anchors = [second["receipt"], "--plan", world.plan_file, "--allow-simulated"]
    anchors += ["--ledger", "ledger.jsonl", "--view", second["view"]]
    blindeval(*export)
    assert blindeval("verify", *anchors, "--view", first["view"])["verified"]
    blindeval("report", *anchors, "--out", "report.html")
    assert "accuracy" in (world.folder / "report.html").read_text()

    alert = ["--plan", world.plan_file, "--reason", "contamination", "--allow-simulated"]
    raised = case("owner", "raise", *alert, "--receipt", first["receipt"])
    filed = case("evaluator", "file", raised["events"])["case"]
    assert (filed["source"], filed["state"]) == ("acme", "disputed")
    blindeval(*export)
    ruling = case("arbiter", "resolve", raised["id"], "--ledger", "ledger.jsonl", "--uphold")
    case("evaluator", "file", ruling["events"])
    blindeval(*export)
    assert blindeval("verify", *anchors, code=1)["error"]["reason"] == "result_struck"


def test_from_python(world):
    owner, evaluator = world.launch().owner, world.evaluator
    assert (owner.party.id, evaluator.slot.id) == ("acme", "quiz")
    sealed = owner.seal() | evaluator.seal()
    assert owner.rehearse().succeeded and evaluator.rehearse().succeeded
    review = world.through("upload").owner.review()
    assert review.commitments == sealed and sealed.keys() == BUNDLES
    assert review.capacity_bits["acme"] < review.capacity_bits["aisi"]
    owner.approve()
    evaluator.review(), evaluator.approve()
    assert not list(world.folder.glob("*.workspace/datakey-*"))

    first = owner.collect()
    assert first.others_result.name == "result-for-aisi.json"
    with refusal("wrong_recipient", "sealed to the evaluator, and you are the owner"):
        owner.collect(file=first.others_result)
    second = world.party("evaluator", workspace=world.folder / "new").collect(
        file=first.others_result
    )
    views = [first.view, second.view]
    verified = orchestrator.verify_receipt(
        second.receipt, plan=world.plan_file, views=views, allow_simulated=True
    )
    assert verified.views == {"acme": {}, "aisi": SCORES}
    assert verified.commitments == sealed


@pytest.mark.parametrize("ids", [("setup", "receipt"), ("datakey-a", "sealed-weights")])
def test_an_id_cannot_name_another_file_of_the_workspace(new_world, ids):
    world = new_world()
    owner, evaluator = world.table["parties"]
    replan(world, parties=[owner | {"id": ids[0]}, evaluator | {"id": ids[1]}])
    world.through("approve")
    results = [world.evaluator.collect(), world.owner.collect()]
    assert world.verify(*results) and results[0].metrics == SCORES
    assert world.party("owner").status().phase == "collected"


def test_what_was_done_under_other_ids_is_not_forgotten(new_world):
    world = new_world(ids=True, programs=OPEN)
    world.owner.review_ahead(world.eval_code)
    world.owner.approve_ahead()
    world.owner.seal()
    assert list(world.folder.glob("owner.workspace/llama.weights-*.segments"))

    programs = world.table["programs"]
    replan(world, programs={"model": programs["llama"], "exam": programs["quiz"]})
    owner = world.launch().party("owner")
    assert owner.review_ahead(world.eval_code).approved_before
    owner.attest(), owner.abort()
    left = [path.name for path in (world.folder / "owner.workspace").iterdir()]
    assert not [name for name in left if "datakey" in name or "segments" in name]


def test_a_result_opened_from_a_file_is_never_given_for_another_plan(world):
    owner, evaluator = world.launch().owner, world.evaluator
    world.through("upload")
    for party in (owner, evaluator):
        party.review(), party.approve()
    sealed, folder = owner.collect().others_result, world.folder / "new"
    assert world.party("evaluator", workspace=folder).collect(file=sealed).metrics == SCORES
    assert world.party("evaluator", workspace=folder).collect().metrics == SCORES
    replan(world, run_id="0" * 32)
    with refusal("wrong_workspace", "has been used with another plan"):
        world.party("evaluator", workspace=folder).collect()
