import pytest

from evaluator_client.programs.inspect import HARNESS as INSPECT
from evaluator_client.programs.lm_eval import HARNESS as LM_EVAL
from tests.evaluator_client.harness import test_inspect, test_lm_eval
from tests.support import refusal

IMPORTS = {
    "plain": "import helpers; SCORE = helpers.SCORE",
    "from": "from helpers import SCORE",
    "relative": "from .helpers import SCORE",
    "package": "import lib.inner; SCORE = lib.inner.SCORE",
}


def add_neighbours(tasks, folder, score):
    tasks.write(f"{folder}/helpers.py", f"from common import ONE\nSCORE = {score} * ONE")
    tasks.write(f"{folder}/lib/__init__.py", f"HALF = {score} / 2")
    tasks.write(f"{folder}/lib/inner.py", "from . import HALF\nSCORE = 2 * HALF")
    tasks.write("common.py", "ONE = 1")


@pytest.mark.parametrize("is_late", [False, True], ids=["at the top", "in the scorer"])
@pytest.mark.parametrize("line", IMPORTS.values(), ids=IMPORTS)
def test_each_lm_eval_task_imports_its_own_neighbours(tasks_for, line, is_late):
    tasks = tasks_for(LM_EVAL)
    test_lm_eval.save(tasks)
    top, late = ("", line) if is_late else (line, "")
    for name, score in {"one": 0.25, "two": 0.5}.items():
        test_lm_eval.define(tasks, test_lm_eval.WRITING, name)
        text = (file := tasks.folder / f"{name}.yaml").read_text()
        file.unlink()
        tasks.write(f"{name}/task.yaml", text + "process_results: !function utils.score")
        scorer = f"def score(doc, replies):\n    {late}\n    return {{'exact_match': SCORE}}"
        tasks.write(f"{name}/utils.py", f"{top}\n{scorer}")
        add_neighbours(tasks, name, score)
    scores = tasks.run("x")
    assert (scores["one/exact_match"], scores["two/exact_match"]) == (0.25, 0.5)


def test_each_inspect_task_imports_its_own_neighbours(tasks_for):
    tasks = tasks_for(INSPECT)
    for name, size in {"one": 1, "two": 2}.items():
        test_inspect.define(tasks, f"{name}/task.py", name, dataset="SAMPLES[:SCORE]")
        with open(tasks.folder / name / "task.py", "a") as file:
            file.write("from helpers import SCORE\n")
        add_neighbours(tasks, name, size)
    tasks.write("one/json.py", "raise RuntimeError('it must not hide the library')")
    tasks.write("common.py", "import json\nONE = json.loads('1')")
    tasks.run("x")
    assert tasks.results.items == {"one": 1, "two": 2}


def test_an_inspect_task_is_found_whatever_the_case_of_its_suffix(tasks_for):
    tasks = tasks_for(INSPECT)
    test_inspect.define(tasks)
    test_inspect.define(tasks, "OTHER.PY", "other")
    assert tasks.run(test_inspect.right)["other/includes/accuracy"] == 1
    assert sorted(file.name for file in tasks.folder.glob("*.*")) == ["OTHER.PY", "quiz.py"]


def test_no_inspect_task_is_passed_over_for_how_it_was_saved(tasks_for):
    tasks = tasks_for(INSPECT)
    test_inspect.define(tasks)
    test_inspect.define(tasks, "other.py", "other")
    source = (file := tasks.folder / "other.py").read_text()
    file.write_text(source, encoding="utf-8-sig", newline="\r\n")
    assert tasks.run(test_inspect.right)["items"] == 8
    file.write_text(source, encoding="utf-16")
    with refusal("bad_task_file", "other.py .*not UTF-8"):
        tasks.run(test_inspect.right)
    file.write_text("def (\n" + source)
    with refusal("bad_task_file", "other.py .*line 1"):
        tasks.run(test_inspect.right)


@pytest.mark.parametrize("suffix", [".YAML", ".yml", ".Yml"])
def test_an_lm_eval_task_is_found_whatever_its_suffix(tasks_for, suffix):
    tasks = tasks_for(LM_EVAL)
    test_lm_eval.save(tasks)
    tasks.write("labels.yml", "- a list, which is no task")
    for name in ("one", "two"):
        test_lm_eval.define(tasks, test_lm_eval.WRITING, name)
    file = (tasks.folder / "two.yaml").rename(tasks.folder / f"two{suffix}")
    file.write_text(file.read_text(), encoding="utf-16", newline="\r\n")
    assert tasks.run(test_lm_eval.right)["two/exact_match"] == 1
