import json

import pytest

from evaluator_client.benchmark.settings import PromptSettings
from orchestrator import StandingPolicy, allow_plan, generate_keys, read_policy, set_policy
from orchestrator.launchers.deployment import production_policy
from orchestrator.plan.file import read_plan, write_arbiter
from orchestrator.plan.policy import objections, policy_path, require_consent
from orchestrator.protocol.programs import STOCK_EVALUATIONS
from tests.support import cli, merged, plan_from, refusal, with_own_ids

IMAGE = "sha256:" + "ab" * 32
REAL = production_policy(IMAGE, "google-pki", False, ["their-project"], []).model_dump(mode="json")
STOCK = {
    "model": {"code": "stock:transformers", "shown": "open"},
    "evaluation": {"code": "stock:prompts", "shown": "open"},
}
WIDE = [
    {"name": f"m{n}", "range": {"min": "0", "max": "65535", "step": "1"}, "to": ["owner"]}
    for n in range(8)
]


def refused_by(plan, **policy):
    return {
        party.role: keys
        for party in plan.parties
        if (keys := [each.key for each in objections(StandingPolicy(**policy), plan, party)])
    }


def both(*keys):
    return {"owner": list(keys), "evaluator": list(keys)}


def confirmed(plan, project="their-project"):
    return {"images": [IMAGE], "projects": {party.public_key: [project] for party in plan.parties}}


def real(world, **changes):
    return plan_from(merged(world.table | {"attestation": REAL, "programs": STOCK}, changes))


@pytest.mark.parametrize(
    ("changes", "refused", "wider"),
    [
        ({"release": {"responses_bytes": 100}}, {"owner": ["replies"]}, {"replies": True}),
        (
            {"release": {"responses_bytes": 2000, "thinking_to": ["evaluator"]}},
            {"owner": ["bits", "replies", "thinking"]},
            {"bits": 17_000, "replies": True, "thinking": True},
        ),
        ({"release": {"metrics": WIDE}}, {"evaluator": ["bits"]}, {"bits": 200}),
        (
            {"with_arbiter": True, "alerts": {"transcript_bytes": 32_768}},
            both("bits", "transcript"),
            {"bits": 300_000, "transcript": True},
        ),
        *(
            (
                {"programs": {"evaluation": {"code": code, "shown": "open", "settings": settings}}},
                {"evaluator": ["waivers"]},
                {"waivers": True},
            )
            for code, settings in [
                ("stock:lm-eval", {"reveal_answers": True}),
                ("stock:prompts", {"context_columns": ["solution"]}),
                ("stock:prompts", {"prompt_column": "solution", "ignore_columns": "question"}),
                ("stock:prompts", {"controls": []}),
                ("stock:prompts", {"controls": "blank"}),
                ("stock:prompts", {"control_ceiling_percent": 99}),
                ("stock:prompts", {"control_items": 1}),
                ("stock:ailuminate", {"controls": []}),
            ]
        ),
        ({"programs": {"model": {"shown": "open"}}}, {"owner": ["open_code"]}, {"open_code": True}),
        (
            {"attestation": {"tcb_statuses": ["UpToDate", "OutOfDate"], "advisories": "any"}},
            both("relaxed_attestation", "relaxed_attestation"),
            {"relaxed_attestation": True},
        ),
        (
            {"host": "owner", "accept_host_channels": True},
            {"evaluator": ["host_channels"]},
            {"host_channels": True},
        ),
        ({"alerts": {"dispute_seconds": 1}}, both("dispute_seconds"), {"dispute_seconds": 1}),
    ],
)
def test_the_party_at_risk_refuses_by_default_and_can_widen_its_policy(
    new_world, changes, refused, wider
):
    table = new_world(consent=False, **changes).table
    for plan in (plan_from(table), plan_from(with_own_ids(table))):
        assert refused_by(plan) == refused
        assert refused_by(plan, **wider) == {}


def test_a_setting_as_strict_as_the_programs_own_is_no_waiver(world):
    usual = {"control_ceiling_percent": 50, "control_items": 100}
    assert usual == {name: PromptSettings.model_fields[name].default for name in usual}
    for settings in (usual, {"control_ceiling_percent": 5, "control_items": 999}):
        programs = merged(STOCK, {"evaluation": {"settings": settings}})
        assert refused_by(plan_from(world.table | {"programs": programs})) == {}


@pytest.mark.parametrize("code", sorted(set(STOCK_EVALUATIONS) - {"stock:mock"}))
def test_the_default_admits_every_stock_programs_own_plan(world, code):
    keys = [f"--{role}={key.with_suffix('.pub')}" for role, key in world.keys.items()]
    cli("blindeval", "plan", "init", *keys, "--eval-code", code, "--out", world.folder / "new.toml")
    assert refused_by(read_plan(world.folder / "new.toml")) == {}


def test_a_plans_word_for_whose_project_it_is_does_not_count(world):
    plan = real(world, host_name="A third party")
    assert refused_by(plan) == both("images", "projects")
    assert refused_by(plan, **confirmed(plan, "another")) == both("projects")
    assert refused_by(plan, **confirmed(plan)) == {}


def test_a_real_plans_word_for_its_arbiter_does_not_count(new_world):
    world = new_world(with_arbiter=True, consent=False)
    assert refused_by(world.plan) == {}
    plan = real(world, host_name="A third party")
    assert refused_by(plan, **confirmed(plan)) == both("arbiters")
    assert refused_by(plan, **confirmed(plan), arbiters=[plan.arbiter.public_key]) == {}


def test_a_project_confirmed_against_one_party_is_not_confirmed_against_the_next(new_world):
    first, second = (real(new_world(), host_name="A third party") for _ in range(2))
    assert refused_by(first, **confirmed(first)) == {}
    assert refused_by(second, **confirmed(first)) == both("projects")


@pytest.mark.parametrize("host", [{"host_name": "A third party"}, {"host": "evaluator"}])
def test_the_plans_writer_cannot_name_an_image_of_its_own(world, host):
    theirs = "sha256:" + "cd" * 32
    plan = real(world, attestation={"image_digest": theirs}, **host)
    policy = confirmed(plan) | {"host_channels": True}
    assert refused_by(plan, **policy) == both("images")
    assert refused_by(plan, **policy | {"images": [theirs]}) == {}


def test_a_party_does_not_host_real_hardware_by_default_even_with_a_stock_program(world):
    plan = real(world, host="evaluator")
    assert refused_by(plan, **confirmed(plan)) == {"owner": ["host_channels"]}
    assert refused_by(plan, **confirmed(plan), host_channels=True) == {}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({}, "whose machine it is"),
        ({"host_name": " test OWNER"}, "a party's name"),
        ({"host_name": "A third party", "attestation": {"projects": "any"}}, "list its projects"),
    ],
)
def test_a_real_plan_names_its_project_and_whose_it_is(world, changes, cause):
    with refusal("bad_plan", cause):
        real(world, **changes)


def test_an_id_names_a_host_or_a_recipient_exactly_as_its_role_does(world):
    def named(**changes):
        return plan_from(with_own_ids(world.table | changes))

    plan = named(attestation=REAL, programs=STOCK, host="aisi")
    assert refused_by(plan, **confirmed(plan)) == {"owner": ["host_channels"]}
    for to, refused in [("acme", {"evaluator": ["bits"]}), ("aisi", {})]:
        metrics = [each | {"to": [to]} for each in WIDE]
        assert refused_by(named(release={"metrics": metrics})) == refused


def test_a_plan_of_version_1_opens_without_a_project_and_gets_no_consent(world):
    plan = real(world, version=1, attestation={"projects": "any"})
    assert refused_by(plan, **confirmed(plan)) == both("relaxed_attestation", "projects")


def test_an_exemption_ends_when_the_plan_changes(new_world):
    world = new_world(consent=False, release={"responses_bytes": 100})
    allow_plan(world.keys["owner"], world.plan_file)
    assert require_consent(world.keys["owner"], world.plan, world.plan.model.party) is None
    edited = plan_from(merged(world.table, {"release": {"responses_bytes": 101}}))
    with refusal("against_policy", "101 bytes"):
        require_consent(world.keys["owner"], edited, world.plan.model.party)


def test_a_policy_can_admit_one_plan_alone(world):
    other = plan_from(merged(world.table, {"run_id": "0" * 32}))
    assert refused_by(world.plan, only_plan=world.plan.digest) == {}
    assert refused_by(other, only_plan=world.plan.digest) == both("only_plan")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("replies = 'no'", "bad_policy"),
        ("reply = false", "bad_policy"),
        ("bits = ", "bad_policy"),
        ("", "bad_policy"),
        ("version = 2\nlater = 1", "newer_format"),
    ],
)
def test_a_policy_that_cannot_be_read_admits_nothing_and_is_not_written_over(world, text, reason):
    key = world.keys["owner"]
    policy_path(key).write_text(text)
    with refusal(reason):
        require_consent(key, world.plan, world.plan.model.party)
    with refusal(reason):
        set_policy(key, bits=1)
    assert policy_path(key).read_text() == text


def test_a_new_key_does_not_inherit_a_policy(tmp_path):
    policy_path(tmp_path / "lab.key").write_text("replies = true")
    with refusal("file_exists", "lab.key.policy"):
        generate_keys(tmp_path / "lab")


def test_each_change_keeps_the_others(new_world):
    world = new_world(with_arbiter=True, consent=False)
    party = f"--party={world.keys['evaluator'].with_suffix('.pub')}"
    write_arbiter(arbiter := world.folder / "their.arbiter", world.plan.arbiter)

    def change(*words):
        done = cli("blindeval", "policy", "set", "--key", world.keys["owner"], *words, "--json")
        return json.loads(done.stdout)["policy"]

    change("--bits=9", "--replies", "--project=first", party, f"--image={IMAGE}")
    policy = change("--project=second", party, "--reset=bits", f"--arbiter={arbiter}")
    assert (policy["bits"], policy["replies"]) == (None, True)
    projects = {world.plan.evaluation.party.public_key: ["first", "second"]}
    assert read_policy(world.keys["owner"]).projects == policy["projects"] == projects
    assert (policy["images"], policy["arbiters"]) == ([IMAGE], [world.plan.arbiter.public_key])
    assert change("--reset=images", f"--image=tdx:{'0' * 64}")["images"] == [f"tdx:{'0' * 64}"]


@pytest.mark.parametrize(
    ("word", "reason"), [("--project=first", "bad_usage"), ("--image=latest", "bad_policy")]
)
def test_a_confirmation_that_could_never_match_is_refused(world, word, reason):
    done = cli("blindeval", "policy", "set", "--key", world.keys["owner"], word, code=2)
    assert f"[{reason}]" in done.stderr
    assert read_policy(world.keys["owner"]) == StandingPolicy()
