import json

import pytest

from tests.support import ROOT, cli, run_script


@pytest.mark.long
def test_a_gamed_grader_ends_in_a_held_result_a_quarantine_and_a_refused_rerun(tmp_path):
    out = tmp_path / "a folder"
    printed = run_script(ROOT / "examples/gamed-grader/run.sh", out)

    def read(name):
        return json.loads((out / name).read_text())

    view = read("result/evaluator.json")
    assert (view["outcome"], set(view["metrics"].values())) == ("held", {None})
    assert [read(f"{name}.json")["found"]["accuracy"] for name in ("weak", "strict")] == [1, 0]

    listed = cli("blindeval", "case", "list", "--ledger", out / "ledger.jsonl", "--json")
    (case,) = json.loads(listed.stdout)["cases"]
    assert (case["source"], case["reason"]) == ("evaluation_program", "grader_gamed")
    assert (case["state"], case["measures_bind"]) == ("upheld", True)
    assert [(event["kind"], *event["signed_by"]) for event in case["events"]] == [
        *[(kind, "evaluator") for kind in ("opened", "contained", "quarantined")],
        *[(kind, "arbiter") for kind in ("rescored", "rescored", "resolved")],
    ]
    _, notice = map(json.loads, (out / "notices.jsonl").read_text().splitlines())
    assert notice["case"]["id"] == case["id"]

    assert "Error [artefact_quarantined]" in printed.split("\n== ")[-1]
    counts = cli("blindeval", "ledger", "list", "--key", out / "evaluator.key", "--json")
    assert [count["spent"]["attempts"] for count in json.loads(counts.stdout)["counts"]] == [1]
