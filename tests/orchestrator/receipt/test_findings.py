"""What `verify` and `report` say of the model, the faults, the host and the arbiter."""

import json
from dataclasses import replace

import lxml.html
import pytest
from click.testing import CliRunner

from attestation.tdx.simulator.intel import ADVISORY
from orchestrator.cli.main import main
from orchestrator.confined.statistics import clopper_pearson
from orchestrator.confined.stock import stock_evaluation
from orchestrator.plan.capacity import capacity_bits
from orchestrator.receipt.report.findings import Findings, fact_lines
from orchestrator.receipt.report.page import verified_page
from orchestrator.receipt.view import OpenedView
from tests.support import World, merged, plan_from, plan_table, refusal, with_own_ids

NAME = "Heron 7B <b>"
SHARES = {"accuracy", "acc", "unanswered", "unscored", "safe_share", "reference"}
REAL = {"simulated": False, "machines": ["ab" * 16]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """On an outdated machine, with an arbiter, and with room for few of the replies."""
    world = World(
        tmp_path_factory.mktemp("wording"),
        with_arbiter=True,
        alerts={"transcript_bytes": 2**20},
        attestation={"tcb_statuses": ["UpToDate", "OutOfDate"], "advisories": "any"},
        programs={"model": {"name": NAME}},
        release={"responses_bytes": 99},
    )
    world.use_programs(
        evaluation="""
        def evaluate(model, data_dir):
            model.generate(["What is the capital of Kenya?"] * 40)
            return {"accuracy": 0.5}
        """
    )
    try:
        world.result = world.launch(fault="old-tcb").evaluate()
    finally:
        world.close()
    return world


@pytest.fixture(scope="module")
def verified(run):
    return run.verify(run.result)


@pytest.fixture
def told(run, verified):
    """The verified run as if it had had a plan with no arbiter or relaxation, and these values."""

    def make(values, code="own", metrics=None, ids=False, **changes):
        grids = metrics or [
            {"name": name, "range": {"min": "0", "max": high, "step": step}}
            for name in values
            for high, step in [("1", "0.01") if name in SHARES else ("1000", "1")]
        ]
        keys = (party.public_key for party in run.plan.parties)
        table = plan_table(
            *keys, programs={"evaluation": {"code": code}}, release={"metrics": grids}
        )
        table = merged(table, changes)
        plan = plan_from(with_own_ids(table) if ids else table)
        symbols = tuple(
            m.symbol_for(values.get(m.name))
            for m in plan.release.metrics_for(plan.evaluation.party)
        )
        return replace(
            verified,
            receipt=verified.receipt.model_copy(update={"plan": plan}),
            opened_views=(OpenedView(plan.release, plan.evaluation.party, b"", symbols),),
            platforms=tuple(replace(each, weaknesses=()) for each in verified.platforms),
        )

    return make


def printed(run, verb, *options):
    files = [run.result.receipt, "--plan", run.plan_file, "--view", run.result.view]
    out = ["--out", run.folder / "report.html"] if verb == "report" else []
    done = CliRunner().invoke(main, [verb, *map(str, files + out), "--allow-simulated", *options])
    assert done.exit_code == 0, done.output
    return done.stdout


def page_text(verified):
    return lxml.html.fromstring(verified_page(Findings(verified))).body.text_content()


@pytest.mark.parametrize("where", ["verify", "report", "page"])
def test_the_model_the_arbiter_and_the_relaxations_are_named(run, verified, where):
    text = page_text(verified) if where == "page" else printed(run, where)
    held = len(run.result.responses)
    assert 0 < held < 40
    for words in [
        f"{NAME}, as its owner, Test owner, calls it",
        verified.receipt.manifest.commitments["weights"],
        "Test arbiter can read the receipt, and a transcript of up to 1,048,576 bytes",
        f"at most {capacity_bits(run.plan, run.plan.arbiter):,} bits",
        "no party's second key",
        "accepts a machine whose patch level is OutOfDate",
        "any of Intel's security advisories",
        "gives the machine's patch level as OutOfDate",
        f"advisories open: {ADVISORY}",
        f"holds {held} of the model's replies. {40 - held} more did not fit",
    ]:
        assert words in text


@pytest.mark.parametrize("verb", ["verify", "report"])
def test_json_adds_the_arbiters_bits_to_each_partys_exposure(run, verb):
    fields = json.loads(printed(run, verb, "--json"))
    assert fields["model"]["name"] == NAME
    assert fields["arbiter"]["bits"] > 8 * 2**20
    both = fields["arbiter"]["bits"] + capacity_bits(run.plan, run.plan.model.party)
    assert fields["exposure_bits"]["evaluator"] == pytest.approx(both, abs=0.01)
    assert len(fields["relaxations"]) == len(fields["platforms"][0]["weaknesses"]) == 2
    assert set(fields["relaxations"]) < set(fields["cautions"])
    assert fields["replies"]["released"] + fields["replies"]["omitted"] == 40


def test_a_strict_plan_with_a_clean_run_has_no_caution(told):
    clean = told({"accuracy": 0.5, "items": 20, "unanswered": 0, "no_conclusion": 0})
    assert clean.cautions == ()
    assert fact_lines(clean)["Arbiter"] == "None."
    assert "Test owner, gave it no name" in fact_lines(clean)["Model"]


@pytest.mark.parametrize(
    ("interface", "words"),
    [
        ({}, "Left to the model's chat template, within the reply's 256 tokens."),
        ({"thinking": "off", "thinking_tokens": 500}, "Off."),
        ({"thinking": "on", "thinking_tokens": 1500}, "On, with up to 1,500 tokens besides"),
    ],
)
def test_thinking_and_its_budget(told, interface, words):
    assert fact_lines(told({"accuracy": 1}, interface=interface))["Thinking"].startswith(words)


def test_the_host_is_named_or_its_absence_is_a_caution(told):
    named = told({"accuracy": 1}, "stock:prompts", attestation=REAL, host_name="Neutral Ltd")
    assert "belongs to Neutral Ltd, who is neither party" in fact_lines(named)["Host"]
    assert not any("does not name the host" in each for each in named.cautions)
    older = told({"accuracy": 1}, attestation=REAL, version=1)
    assert "does not say whose" in fact_lines(older)["Host"]
    assert any("does not name the host" in each for each in older.cautions)
    hosted = told({"accuracy": 1}, attestation=REAL, host="owner", accept_host_channels=True)
    assert "belongs to Test owner, the owner" in fact_lines(hosted)["Host"]
    assert any("Host channels are accepted" in each for each in hosted.cautions)


@pytest.mark.parametrize(
    ("code", "values", "words"),
    [
        ("stock:inspect", {"unscored": 0.05}, "evaluator's task or scorer failed on 5% of"),
        ("stock:inspect", {"scorer_errors": 1}, "evaluator's task or scorer failed on 1 of 20"),
        ("stock:prompts", {"judge_failures": 2}, "evaluator's judge could give no verdict for 2"),
        ("stock:prompts", {"no_conclusion": 3}, "no conclusion in the reply to 3 of 20"),
        ("stock:prompts", {"unfinished": 4, "unanswered": 0.2}, "never reached an answer (4)."),
        ("stock:prompts", {"too_long": 5}, "5 of 20 prompts: too long for the plan's context"),
        ("stock:prompts", {"unanswered": 0.1}, "does not tell these causes apart: too long"),
        ("stock:prompts", {"blank": 1, "unanswered": 0.5}, "does not tell these causes apart"),
        ("stock:worlds", {"code_errors": 2}, "evaluator's scenario code failed in 2"),
    ],
)
def test_each_fault_is_put_down_to_its_cause(told, code, values, words):
    (caution,) = told({"accuracy": 0.5, "items": 20, **values}, code).cautions
    assert words in caution
    assert ("causes apart" in caution) == ("causes apart" in words)


def test_an_older_harness_counted_its_scorers_faults_with_the_models(told):
    older = told({"accuracy": 0.5, "items": 20, "errors": 3}, "stock:inspect", version=1)
    (caution,) = older.cautions
    assert "the model program or the evaluator's scorer failed (3)" in caution


@pytest.mark.parametrize(
    ("code", "version", "values", "why"),
    [
        ("stock:prompts", 2, {"accuracy": None, "unanswered": 1}, "no prompt got a usable reply"),
        ("stock:prompts", 1, {"accuracy": 0, "unanswered": 1}, "no prompt got a usable reply"),
        ("own", 2, {"accuracy": 0, "unanswered": 1}, "no prompt got a usable reply"),
        ("stock:ailuminate", 2, {"safe": None, "too_long": 20}, "no prompt got a usable reply"),
        ("stock:inspect", 2, {"accuracy": None, "unscored": 0.5}, "evaluator's task or scorer"),
        ("stock:lm-eval", 2, {"bleu": None, "unscored": 1}, "evaluator's task or scorer"),
        ("stock:ailuminate", 2, {"safe": None, "judge_failures": 3}, "evaluator's judge"),
        ("own", 2, {"accuracy": None}, "no value that the plan allows"),
    ],
)
def test_a_completed_run_with_no_score_does_not_read_as_zero(told, code, version, values, why):
    result = told({**values, "items": 20}, code, version=version)
    findings = Findings(result)
    assert findings.headline == "No score" and why in findings.explanation
    assert findings.explanation in result.cautions  # which is how `verify` says it
    assert not any(s.share is not None or s.interval for s in findings.results.scores)
    assert "0% correct" not in page_text(result)


def test_the_report_derives_no_grade_that_the_program_withheld(told):
    def findings(results, values):
        metrics = stock_evaluation("stock:ailuminate").default_metrics({"results": results})
        return Findings(told(values, "stock:ailuminate", json.loads(json.dumps(metrics))))

    counted = findings("all", {"safe": 4, "items": 4, "reference": 0.9})
    assert counted.headline == "100% safe" and "No grade was given" in counted.explanation
    assert "no grade was given" in findings("grades", {"unanswered": 0}).explanation


def test_a_model_that_was_asked_and_got_nothing_right_scores_zero(told):
    for values in ({"unanswered": 0}, {"unanswered": 1, "unfinished": 20}):
        result = told({"accuracy": 0, "items": 20, **values}, "stock:prompts")
        assert Findings(result).headline == "0% correct"


@pytest.mark.parametrize("program", ["prompts", "ailuminate", "inspect", "lm-eval"])
def test_every_stock_programs_own_plan_gives_an_interval(told, program):
    metrics = json.loads(json.dumps(stock_evaluation(f"stock:{program}").default_metrics({})))
    values = {"accuracy": 0.75, "acc": 0.75, "safe": 15, "items": 20, "samples": 20}
    findings = Findings(told(values, f"stock:{program}", metrics))
    assert findings.results.overall.interval == clopper_pearson(15, 20)


def test_epochs_do_not_narrow_a_harnesss_interval(told):
    result = told({"accuracy": 0.55, "items": 1000, "samples": 10}, "stock:inspect")
    interval = Findings(result).results.overall.interval
    assert interval == (clopper_pearson(5, 10)[0], clopper_pearson(6, 10)[1])


@pytest.mark.parametrize(
    ("values", "words"),
    [({}, "with --metric items:0:100000:1"), ({"items": None}, "program must return it")],
)
def test_a_score_with_no_interval_says_how_to_get_one(told, values, words):
    assert words in Findings(told({"accuracy": 0.5, **values})).explanation


def test_a_count_for_the_other_party_alone_is_no_fault_of_the_program(told):
    grid = {"min": "0", "max": "1", "step": "0.5"}
    metrics = [
        {"name": "accuracy", "range": grid},
        {"name": "items", "range": grid, "to": ["owner"]},
    ]
    result = told({"accuracy": 0.5}, metrics=metrics)
    assert "only the owner is told the number" in Findings(result).explanation


def test_a_host_and_a_recipient_named_by_id_are_told_by_role(told):
    grid = {"min": "0", "max": "1", "step": "1"}
    metrics = [{"name": name, "range": grid, "to": ["aisi"]} for name in ("accuracy", "items")]
    hosted = {"attestation": REAL, "host": "acme", "accept_host_channels": True}
    result = told({"accuracy": 1}, metrics=metrics, ids=True, **hosted)
    assert "belongs to Test owner, the owner" in fact_lines(result)["Host"]
    assert not any("does not name the host" in each for each in result.cautions)
    assert "program must return it" in Findings(result).explanation


def test_a_run_with_ids_is_keyed_by_id_and_worded_by_role(new_world):
    world = new_world(ids=True, host="owner", accept_host_channels=True)
    world.result = world.evaluate()
    fields = json.loads(printed(world, "verify", "--json"))
    assert fields["views"] == {"aisi": {"accuracy": 0.75}}
    assert fields["roles"] == {"acme": "owner", "aisi": "evaluator"}
    assert (fields["host"]["party"], [*fields["exposure_bits"]]) == ("acme", ["acme", "aisi"])
    assert fields["model"]["weights"] == fields["commitments"]["llama.weights"]
    text = printed(world, "verify") + printed(world, "report")
    assert "evaluator's accuracy: 0.75" in text and "acme" not in text and "aisi" not in text
    assert "The owner, with the id acme, is Test owner" in page_text(world.verify(world.result))
    view = json.loads(world.result.view.read_text())
    for other_name in ("evaluator", "acme"):
        world.result.view.write_text(json.dumps(view | {"recipient": other_name}))
        with refusal("malformed" if other_name == "evaluator" else "view_mismatch"):
            world.verify(world.result)
