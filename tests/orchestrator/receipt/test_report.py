import json
from dataclasses import replace

import lxml.html
import pytest
from click.testing import CliRunner

from orchestrator.cli.main import main
from orchestrator.confined.statistics import clopper_pearson
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Party, Role
from orchestrator.protocol.release import Release
from orchestrator.receipt.report.findings import Findings, how_the_model_ran, percent
from orchestrator.receipt.report.page import verified_page
from orchestrator.receipt.scores import read_results
from orchestrator.receipt.verification import verify_receipt
from orchestrator.receipt.view import OpenedView
from tests.support import World

MARKUP = "</style><script>alert(1)</script><img src=x>\u202e"


def grid(name, high="1", step="0.01"):
    return {"name": name, "range": {"min": "0", "max": high, "step": step}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    metrics = [grid("accuracy"), grid("items", "100", "1"), grid("loss", "10"), grid("absent")]
    world = World(
        tmp_path_factory.mktemp("report"),
        release={
            "metrics": [*metrics, {"name": "tone", "labels": [MARKUP]}],
            "responses_bytes": 99,
        },
        programs={"evaluation": {"settings": {"note": MARKUP}}},
    )
    scores = {"accuracy": 0.75, "items": 20, "loss": 2.5, "tone": MARKUP}
    world.use_programs(
        evaluation=f"""
        def evaluate(model, data_dir):
            model.generate(["What is the capital of Kenya?"])
            return {scores!r}
        """
    )
    try:
        world.owners, world.result = world.through("approve").collect()
    finally:
        world.close()
    return world


@pytest.fixture
def report(run, tmp_path):
    def write(code=0, flags=("--allow-simulated",), receipt=run.result.receipt, **changes):
        given = {"plan": run.plan_file, "view": run.result.view, "out": tmp_path / "r.html"}
        options = [f"--{name}={value}" for name, value in (given | changes).items() if value]
        done = CliRunner().invoke(main, ["report", str(receipt), *options, *flags, "--json"])
        assert done.exit_code == code, done.output
        return json.loads(done.stdout)

    return write


@pytest.fixture
def verified(run):
    files = {"plan": run.plan_file, "views": [run.result.view]}
    return verify_receipt(run.result.receipt, **files, allow_simulated=True)


def body_of(printed):
    return lxml.html.parse(printed["report"]).getroot().body


def results_of(metrics, **values):
    release = Release.model_validate_json(json.dumps({"metrics": metrics}))
    symbols = tuple(metric.symbol_for(values.get(metric.name)) for metric in release.metrics)
    return read_results(
        OpenedView(release, Party.model_construct(role=Role.EVALUATOR), b"", symbols)
    )


def test_the_page_has_the_verdict_the_chart_the_bits_and_every_check(report, tmp_path):
    printed = report()
    body = body_of(printed)
    assert body.findtext(".//h1") == "75% correct"
    (bar,) = body.find_class("interval")
    assert (bar.get("x1"), bar.get("x2")) == ("50.90%", "91.34%")
    assert len(body.find_class("passed")) == len(printed["checks"]) > 9
    assert len(body.find_class("bits")) == 2
    rows = [row.text_content() for row in body.find_class("metrics")[0].iter("tr")]
    assert rows[0].endswith("2.5") and rows[1].endswith("no value")
    assert (tmp_path / "r.html").stat().st_mode & 0o077 == 0


def test_a_simulated_run_says_so_and_a_real_one_does_not(report, verified):
    body = body_of(report())
    assert body[0].text.startswith("SIMULATED") and "Verified" not in body.text_content()
    assert body.getparent().findtext(".//title").startswith("SIMULATED")
    real = replace(verified, receipt=verified.receipt.model_copy(update={"simulated": False}))
    body = lxml.html.fromstring(verified_page(Findings(real))).body
    assert not body.find_class("banner") and "Verified" in body.text_content()


def test_users_text_stays_text_and_the_page_loads_nothing(report):
    body = body_of(report())
    assert body.text_content().count(MARKUP.replace("\u202e", "\\u202e")) == 4
    page = body.getparent()
    assert not page.xpath("//script | //img | //link | //*[@src or @href or @style]")
    assert "url(" not in page.findtext(".//style")
    assert page.xpath("//meta[@http-equiv]/@content")[0].startswith("default-src 'none'")


def test_the_models_replies_stay_out_of_the_page(run, report):
    assert run.result.responses == ["nairobi"]
    assert "nairobi" not in body_of(report()).text_content()


@pytest.mark.parametrize("reason", ["view_mismatch", "wrong_plan", "bad_signature", "simulated"])
def test_a_failed_receipt_replaces_the_good_page_and_shows_no_score(run, report, tmp_path, reason):
    def edited(file, old, new):
        (tmp_path / file.name).write_text(file.read_text().replace(old, new, 1))
        return tmp_path / file.name

    signature = json.loads(run.result.receipt.read_text())["signatures"][0]["sig"]
    changes = {
        "view_mismatch": {"view": edited(run.result.view, "0.75", "0.99")},
        "wrong_plan": {"plan": edited(run.plan_file, run.plan.run_id, "0" * 32)},
        "bad_signature": {"receipt": edited(run.result.receipt, signature[:20], "A" * 20)},
        "simulated": {"flags": ()},
    }
    assert "75%" in body_of(report()).text_content()
    printed = report(code=1, **changes[reason])
    assert reason in printed["error"]["reason"] and printed["verified"] is False
    body = body_of(printed)
    assert body.findtext(".//h1") == "NOT VERIFIED"
    assert "%" not in body.text_content() and not body.xpath("//svg")


def test_it_needs_an_anchor_and_replaces_nothing_but_a_report(run, report, tmp_path):
    assert report(code=2, plan=None)["error"]["reason"] == "no_anchor"
    assert not (tmp_path / "r.html").exists()
    key = f"--evaluator-key={run.keys['evaluator'].with_suffix('.pub')}"
    flags = [key, f"--measurement={run.plan.attestation.measurement}", "--allow-simulated"]
    assert report(plan=None, flags=flags)["verified"]
    assert report(code=2, out=run.result.receipt)["error"]["reason"] == "file_exists"
    assert report()["verified"]


def test_the_owners_report_has_no_scores(run, report):
    for view in (run.owners.view, None):
        printed = report(view=view)
        assert (printed["headline"], printed["scores"]) == ("The evaluation finished", [])
        assert "75%" not in body_of(printed).text_content()


def test_a_failed_run_and_a_weak_sandbox_are_in_the_verdict(verified):
    weak = verified.receipt.confinement[0].model_copy(update={"escapes": ("network",)})
    changes = {"outcome": Outcome.MODEL_FAILED, "confinement": (weak,)}
    failed = replace(verified, receipt=verified.receipt.model_copy(update=changes))
    (verdict,) = lxml.html.fromstring(verified_page(Findings(failed))).find_class("verdict")
    assert verdict.findtext("h1") == "No result: the model program failed"
    assert "failed its self-test" in verdict.text_content()
    assert Findings(verified).cautions == ()


def test_the_page_says_how_the_model_ran_even_on_defaults(report, verified):
    printed = report()
    assert "does not record" in printed["how_the_model_ran"][-1]
    assert all(line in body_of(printed).text_content() for line in printed["how_the_model_ran"])
    plan = verified.receipt.plan
    model = {"code": "stock:transformers", "settings": {"batch_size": 4}}
    stock = {
        "model": plan.model.program.model_copy(update=model),
        "evaluation": plan.evaluation.program.model_copy(update={"code": "stock:prompts"}),
    }
    plan = plan.model_copy(update={"programs": stock})
    dtype, batch_size, _, decoding = how_the_model_ran(plan)
    assert dtype.startswith("dtype = float32, the default")
    assert batch_size == "batch_size = 4, set in the plan."
    assert "temperature 0" in decoding


def test_a_coarse_grid_widens_the_interval():
    metrics = [grid("accuracy", step="0.1"), grid("items", "1000", "1")]
    score = results_of(metrics, accuracy=0.83, items=1000).overall
    assert score.interval == (clopper_pearson(750, 1000)[0], clopper_pearson(850, 1000)[1])


@pytest.mark.parametrize(
    ("metrics", "values"),
    [
        ([grid("accuracy")], {"accuracy": 0.5}),
        ([grid("accuracy"), grid("items", "9", "1")], {"accuracy": 0.4, "items": 2}),
        ([grid("accuracy"), grid("items", "900", "100")], {"accuracy": 0.5, "items": 200}),
        ([grid("correct", "9", "1"), grid("items", "9", "1")], {"correct": 5, "items": 2}),
    ],
)
def test_no_interval_is_invented(metrics, values):
    assert not any(score.interval for score in results_of(metrics, **values).scores)


def test_rounding_never_claims_all_or_none():
    assert list(map(percent, [0, 0.0001, 0.9999, 1])) == ["0%", "<0.1%", ">99.9%", "100%"]
