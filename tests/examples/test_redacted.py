"""The example with a redacted torch model and a PySyft dataset: its script and its notebooks."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest
from nbclient import NotebookClient

from orchestrator import stop
from tests.support import ROOT, TINY, run_script, verify_demo

EXAMPLE = ROOT / "examples" / "redacted"
HIDDEN = ["gated_evidence", "word_table", "squelch_level", "0.0625731", "1.41873", "damps"]


def assert_nothing_hidden_in(text):
    source = (EXAMPLE / "model.py").read_text()
    assert [word for word in HIDDEN if word in source and word not in text] == HIDDEN
    assert "F.log_softmax(░v" in text


@pytest.mark.long
def test_the_script_runs_all_seven_steps_and_leaves_what_demo_does(tmp_path):
    printed = run_script(EXAMPLE / "run.sh", "out", cwd=tmp_path)
    steps = ["1 mock", "2 attest", "3 weights", "4 prompts", "5 approve", "6 release", "7 teardown"]
    assert all(step in printed for step in steps)
    assert "the very version that you approved" in printed
    assert_nothing_hidden_in(printed)
    metrics = verify_demo(tmp_path / "out").opened_views[0].metrics
    assert metrics["items"] == len((TINY / "prompts.jsonl").read_text().splitlines())
    assert metrics["accuracy"] > 0.5


@pytest.mark.long
def test_the_two_notebooks_complete_an_evaluation(tmp_path):
    shutil.copytree(TINY, tmp_path / "tiny")
    folder = shutil.copytree(
        EXAMPLE, tmp_path / "redacted", ignore=shutil.ignore_patterns("*.workspace")
    )

    def printed_by(party):
        notebook = nbformat.read(folder / f"{party}.ipynb", as_version=4)
        assert not any(cell.get("outputs") for cell in notebook.cells)
        NotebookClient(notebook, timeout=180, resources={"metadata": {"path": folder}}).execute()
        outputs = [each for cell in notebook.cells for each in cell.get("outputs", ())]
        return "".join(each.get("text", "") for each in outputs)

    state = folder / "notebooks.workspace" / "owner" / "enclave"
    try:
        with ThreadPoolExecutor() as pool:
            owner, evaluator = pool.map(printed_by, ["owner", "evaluator"])
    finally:
        if (state / "enclave.json").exists():
            stop(state, force=True)
    assert "'numpy.save' is not on the plan's allow-list" in owner
    assert owner.endswith("Approved before: True\nSIMULATED: completed {}\n")
    assert "Items in the rehearsal: 3\n" in evaluator
    assert "SIMULATED: completed {'accuracy': 0." in evaluator
    assert "'items': 20" in evaluator
    assert_nothing_hidden_in(evaluator)
