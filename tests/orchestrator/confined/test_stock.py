import subprocess
import sys

import pytest

from orchestrator.confined.stock import StockEvaluation, StockModel, stock_evaluation, stock_model
from orchestrator.protocol.programs import STOCK_EVALUATIONS, STOCK_MODELS
from tests.support import ROOT, refusal

PROGRAMS = [
    *((code, stock_model, StockModel) for code in STOCK_MODELS),
    *((code, stock_evaluation, StockEvaluation) for code in STOCK_EVALUATIONS),
]


@pytest.mark.parametrize(("code", "find", "kind"), PROGRAMS)
def test_each_program_exports_its_kind_and_refuses_a_setting_in_its_own_name(code, find, kind):
    program = find(code)
    assert isinstance(program, kind)
    if program.settings:
        with refusal("bad_setting", f"{code} cannot use the setting"):
            program.settings.of({"misspelt": 1})


def test_a_partys_own_program_or_one_of_the_other_kind_is_not_found():
    assert stock_model("own") is stock_evaluation("own") is None
    assert stock_model("stock:prompts") is stock_evaluation("stock:server") is None


@pytest.mark.parametrize(
    ("client", "table"), [("owner_client", STOCK_MODELS), ("evaluator_client", STOCK_EVALUATIONS)]
)
def test_the_folder_of_programs_holds_the_tables_programs_and_nothing_else(client, table):
    folders = (file.parent for file in (ROOT / client / "programs").glob("*/__init__.py"))
    found = {f"{client}.programs.{folder.name}" for folder in folders}
    assert found == {entry.package for entry in table.values()}


def test_no_program_imports_a_slow_library_before_it_runs():
    packages = [entry.package for entry in (*STOCK_MODELS.values(), *STOCK_EVALUATIONS.values())]
    slow = {"torch", "transformers", "inspect_ai", "lm_eval"}
    code = f"import sys, {', '.join(packages)}; print(sorted({slow} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
