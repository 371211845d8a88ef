"""`blindeval ledger`, called in this process."""

import json

import pytest
from click.testing import CliRunner

from orchestrator.cli.main import main
from orchestrator.plan.file import read_plan
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.release import Ladder
from tests.orchestrator.ledger.support import Keeper, files, laddered
from tests.support import cli, refusal

KEY = ("--key", "evaluator.key")


@pytest.fixture(autouse=True)
def in_the_keepers_folder(keeper, monkeypatch):
    monkeypatch.chdir(keeper.folder)


def ask(*words):
    done = CliRunner().invoke(main, ["ledger", *words, "--json"])
    fields = json.loads(done.stdout)
    assert (done.exit_code == 0) == ("error" not in fields)
    return fields["error"]["reason"] if done.exit_code else fields


def test_list_shows_each_count_with_its_budget_and_ladder(keeper):
    assert ask("list", *KEY) == {"counts": []}
    keeper.run(plan=laddered(keeper, step="0.1"), metrics={"accuracy": 0.5})
    keeper.run(Outcome.ABORTED, keeper.plan(name="Lab \x1b[2J"))
    ask("budget", *KEY, "--party", "owner.pub", "--attempts", "3", "--bits", "99.5")
    (count,) = ask("list", *KEY, "--attempts")["counts"]
    assert (count["spent"]["attempts"], count["budget"]) == (2, {"attempts": 3, "bits": 99.5})
    assert [each["outcome"] for each in count["attempts"]] == ["completed", "aborted"]
    text = CliRunner().invoke(main, ["ledger", "list", *KEY, "--attempts"], color=True).stdout
    for words in ("Lab \\x1b[2J", "2 attempts of the 3", 'best = "0.5"', "aborted  SIMULATED"):
        assert words in text
    ask("export", *KEY)
    (public,) = ask("list", "ledger.jsonl", "--attempts")["counts"]
    assert public == count | {"name": None, "budget": {}, "ladders": {}}


def test_an_export_about_several_parties_must_be_asked_for(keeper):
    keeper.run(), keeper.run(plan=keeper.plan("rival"))
    assert ask("export", *KEY) == "whose_export"
    for choice, owners in [(["--party", "rival.pub"], ["rival"]), (["--all"], ["owner", "rival"])]:
        ask("export", *KEY, *choice)
        counts = ask("list", "ledger.jsonl")["counts"]
        assert [count["key"] for count in counts] == [*map(keeper.public, owners)]


def test_an_export_replaces_only_an_export(keeper):
    for name in ("evaluator.key", "evaluator.key.ledger", "."):
        assert ask("export", *KEY, "--out", name) == "file_exists"
    assert keeper.number() == 1


def test_verify_needs_something_that_the_reader_trusts(keeper):
    keeper.run()
    ask("export", *KEY, "--out", "old.jsonl")
    keeper.run()
    ask("export", *KEY)
    assert ask("verify", "ledger.jsonl") == "no_anchor"
    assert ask("verify", "ledger.jsonl", "--keeper", "owner.pub") == "wrong_ledger"
    assert ask("verify", "old.jsonl", "--earlier", "ledger.jsonl") == "export_too_old"
    for words in (KEY, ["ledger.jsonl", "--keeper=evaluator.pub", "--earlier=old.jsonl"]):
        assert ask("verify", *words)["attempts"] == 2


def test_the_keeper_adds_benchmarks_and_keys(keeper):
    keeper.run()
    plan = keeper.plan("new", name="owner", benchmark="other")
    ask("add-party", "new.pub", *KEY, "--same-as", "owner.pub")
    assert keeper.number(keeper.plan("new", name="owner")) == 2
    ask("add-benchmark", "other", *KEY)
    assert keeper.number(plan, sent=files(prompts="other")) == 1


def test_init_gives_a_key_from_elsewhere_a_ledger_once(keeper, tmp_path_factory):
    key = tmp_path_factory.mktemp("elsewhere") / "evaluator.key"
    key.touch(0o600)
    key.write_bytes(keeper.key_path("evaluator").read_bytes())
    with refusal("ledger_missing"):
        Keeper(key.parent)
    assert ask("init", "--key", str(key)) == {"ledger": f"{key}.ledger"}
    assert ask("init", "--key", str(key)) == "file_exists"
    assert ask("verify", "--key", str(key))["verified"]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["list"], "bad_usage"),
        (["list", "--key", "evaluator.pub"], "bad_private_key"),
        (["list", "nowhere.jsonl"], "unreadable_file"),
        (["list", "."], "unreadable_file"),
        (["budget", *KEY], "bad_usage"),
        *((["budget", *KEY, f"--attempts={n}"], "bad_usage") for n in ("-1", "1.5", "", "9" * 20)),
        (["budget", *KEY, "--bits", "nan"], "bad_usage"),
        (["budget", *KEY, "--bits", "1", "--benchmark", "No Such"], "unknown_benchmark"),
        (["add-benchmark", "Maths\n", *KEY], "bad_name"),
        (["add-party", "evaluator.pub", *KEY], "bad_usage"),
        (["export", *KEY, "--party", "evaluator.pub"], "unknown_party"),
    ],
)
def test_bad_input_is_named(words, reason):
    assert ask(*words) == reason


def test_plan_init_names_the_benchmark_and_writes_a_ladder(keeper):
    keeper.plan()
    words = ["plan", "init", "--owner=owner.pub", "--evaluator=evaluator.pub", "--benchmark=maths"]
    assert "[bad_metric]" in cli("blindeval", *words, "--ladder=other:0.02", code=2).stderr
    cli("blindeval", *words, "--ladder=accuracy:0.02:0.64")
    plan = read_plan("plan.toml")
    (metric,) = plan.release.metrics_for(plan.model.party)
    assert (plan.benchmark, metric.name) == ("maths", "accuracy")
    assert metric.ladder == Ladder(step="0.02", best="0.64")
