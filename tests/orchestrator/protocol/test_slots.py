"""Parties, slots and recipients have ids of their own, and a short plan leaves them out."""

import pytest
from pydantic import TypeAdapter, ValidationError

from orchestrator.plan.capacity import capacity_bits, exposure_bits
from orchestrator.plan.file import read_plan
from orchestrator.protocol.index import Index, IndexedFile
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.slots import Bundle, Kind
from tests.formats.kept import RELEASES, read_json
from tests.support import merged, plan_from, refusal

OWN = {"code": "own", "shown": "sealed"}
GRADE = {"name": "grade", "labels": ["poor", "good"]}


@pytest.fixture
def named(table):
    def make(owner="acme", evaluator="aisi", **changes):
        ids = zip(table["parties"], (owner, evaluator), strict=True)
        programs = {"quiz": OWN | {"kind": "evaluation"}, "zebra": OWN | {"kind": "model"}}
        parties = [party | {"id": party_id} for party, party_id in ids]
        return plan_from(merged(table | {"parties": parties, "programs": programs}, changes))

    return make


def shape(plan):
    return [(slot.id, slot.kind, slot.party.id, slot.bundles) for slot in plan.slots]


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_a_version_1_plan_is_two_parties_and_two_slots_and_keeps_its_digest(release):
    plan = read_plan(release / "completed/plan.toml")
    assert [(slot.id, slot.kind, slot.party.id, slot.asset) for slot in plan.slots] == [
        ("model", Kind.MODEL, "owner", "weights"),
        ("evaluation", Kind.EVALUATION, "evaluator", "prompts"),
    ]
    assert plan.version == 1
    assert plan.digest == read_json(release / "completed/plan-facts.json")["digest"]


def test_ids_name_the_slots_and_their_bundles(named):
    plan = named()
    assert shape(plan) == [
        ("zebra", Kind.MODEL, "acme", ["zebra.weights", "zebra.model_program"]),
        ("quiz", Kind.EVALUATION, "aisi", ["quiz.prompts", "quiz.evaluation_program"]),
    ]
    assert Plan.decode(plan.encode()) == plan
    assert shape(named(programs={"quiz": {"party": "aisi"}})) == shape(plan)
    for slot in plan.slots:
        assert [(b.kind, b.is_program) for b in slot.bundles] == [(slot.kind, x) for x in (0, 1)]
    with refusal("unknown_role"):
        plan.party("owner")


@pytest.mark.parametrize("word", ["acme", "owner"])
def test_a_party_is_counted_alike_by_its_id_and_by_its_role(named, plan_with, word):
    def bits(plan):
        return [(capacity_bits(plan, each), exposure_bits(plan, each)) for each in plan.parties]

    def changes(name):
        release = {"metrics": [GRADE | {"to": [name]}], "progress_steps": 4, "progress_to": [name]}
        return {"release": release, "host": name, "accept_host_channels": True}

    plan = named(**changes(word))
    assert bits(plan) == bits(plan_with(**changes("owner"))) != bits(named())
    assert [party.id for party in plan.collection_order] == ["aisi", "acme"]
    with refusal("bad_plan", "accept_host_channels"):
        named(host=word)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"owner": "evaluator"}, "already has another meaning"),
        ({"owner": "aisi"}, "already has another meaning"),
        ({"evaluator": "arbiter"}, "already has another meaning"),
        ({"evaluator": "neither"}, "already has another meaning"),
        ({"evaluator": "tripwire"}, "already has another meaning"),
        ({"owner": "../acme"}, "parties.0.id"),
        ({"host": "rival"}, "host must be"),
        ({"release": {"metrics": [GRADE | {"to": ["arbiter"]}]}}, "`to` of grade"),
        ({"release": {"progress_to": ["rival"]}}, "progress_to must list"),
        ({"programs": {"quiz": {"party": "acme"}}}, "programs.quiz.party must be"),
        ({"programs": {"quiz": {"kind": "model"}}}, "one model and one evaluation"),
        ({"programs": {"third": OWN}}, "programs.third.kind must be model or evaluation"),
        (
            {"programs": {"model": OWN | {"kind": "evaluation"}}},
            "model.kind must be model",
        ),
        ({"version": 1}, "need version = 2"),
    ],
)
def test_an_id_that_could_be_misread_is_refused(named, changes, cause):
    with refusal("bad_plan", cause):
        named(**changes)


@pytest.mark.parametrize("name", ["", "a.b.weights", "../weights", ".weights", "xweights"])
def test_a_document_holds_only_a_bundles_name(name):
    assert TypeAdapter(Bundle).validate_python("zebra.weights").words == "weights"
    with pytest.raises(ValidationError):
        TypeAdapter(Bundle).validate_python(name)


def test_a_slots_id_changes_no_commitment():
    index = Index(salt="00" * 32, files=(IndexedFile(path="a", size=0, sha256="00" * 32),))
    usual, named, other = map(Bundle, ("weights", "zebra.weights", "zebra.prompts"))
    assert index.commitment(usual) == index.commitment(named) != index.commitment(other)
