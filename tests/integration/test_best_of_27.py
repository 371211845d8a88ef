"""Runs the example, and then reads its best result in every way that a reader can."""

import json

import lxml.html
import pytest

from orchestrator.confined.statistics import clopper_pearson
from tests.support import ROOT, cli, run_script

pytestmark = pytest.mark.long

BEST = ["best/receipt.json", "--plan=best/plan.toml", "--view=best/evaluator.json"]
BEST.append("--allow-simulated")
LEDGER = "--ledger=ledger.jsonl"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("best of 27")
    run_script(ROOT / "examples" / "best-of-27" / "run.sh", folder)
    return folder


def ask(out, *words):
    return json.loads(cli("blindeval", *words, "--json", cwd=out).stdout)


def test_the_best_beats_guessing_only_until_the_reader_has_the_ledger(out):
    alone, counted = ask(out, "verify", *BEST), ask(out, "verify", *BEST, LEDGER)
    assert alone["views"] == counted["views"] == {"evaluator": {"correct": 63, "items": 100}}
    assert (alone["attempt"]["label"], counted["attempt"]["label"]) == (
        "attempt 8",
        "attempt 8 of 27",
    )
    assert counted["attempt"]["outcomes"] == {"completed": 25, "aborted": 1, "model_failed": 1}
    plain, corrected = (each["intervals"]["evaluator"]["overall"] for each in (alone, counted))
    assert corrected[0] < 0.5 < plain[0]
    assert tuple(corrected) == clopper_pearson(63, 100, attempts=27)


def test_no_output_shows_the_score_without_of_27(out):
    text = cli("blindeval", "verify", *BEST, LEDGER, cwd=out).stdout.splitlines()
    scores = [line for line in text if line.startswith("     evaluator's")]
    assert len(scores) == 3
    assert all(line.endswith("(attempt 8 of 27)") for line in scores)
    assert "(attempt 8 of 27)" in text[-1]
    headline = "63% correct (attempt 8 of 27)"
    assert headline in cli("blindeval", "report", *BEST, LEDGER, cwd=out).stdout
    fields = ask(out, "report", *BEST, LEDGER)
    assert (fields["headline"], fields["attempt"]["of"]) == (headline, 27)
    assert tuple(fields["scores"][0]["interval"]) == clopper_pearson(63, 100, attempts=27)
    page = lxml.html.parse(out / "report.html")
    showing = [e.text_content() for e in page.xpath("//title | //section[contains(., '63%')]")]
    assert len(showing) == 3
    assert all("attempt 8 of 27" in each for each in showing)
    assert "99.81% interval" in showing[-1]


def test_the_ledger_agrees_with_all_27_receipts_and_allows_no_more(out):
    receipts = [f"--receipt={path}" for path in out.glob("attempts/*/receipt.json")]
    assert len(receipts) == 27
    for source in ("ledger.jsonl", "--key=evaluator.key"):
        assert ask(out, "ledger", "verify", source, *receipts)["attempts"] == 27
    assert "[ledger_shortened]" in (out / "shortened.log").read_text()
    assert "correct" not in (out / "shortened.log").read_text()
    assert "[budget_spent]" in (out / "refusal.log").read_text()
