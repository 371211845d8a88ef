"""A world's tools give the model nothing of the answers, the grader or other episodes."""

import re

import pytest

from evaluator_client.programs.worlds import guard, reader, referee
from evaluator_client.programs.worlds.episode import Episode, play
from evaluator_client.programs.worlds.tools import BUILT_IN
from tests.evaluator_client.programs.worlds.support import Actor, Played, call, save
from tests.evaluator_client.programs.worlds.test_program import check
from tests.support import refusal

ANSWER = re.compile(r"w\dx")
HEADER = "import subprocess\nfrom evaluator_client.worlds import Effect\nNOTES = []\n"


def with_tool(folder, result):
    tool = {"description": "Use it.", "python": "use", "arguments": {"text": "text"}}
    source = f"{HEADER}def use(view, text):\n    return Effect(str({result}))\n"
    return save(folder, source, tools={"use": tool}, memory={"characters": 20_000})


def shown(played):
    return repr([request.messages for batch in played.model.batches for request in batch])


@pytest.mark.parametrize("native", [False, True])
def test_no_built_in_tool_shows_an_answer(tmp_path, native):
    values = {"text": "Pat", "integer": 1, "boolean": True}
    lines = [
        call(name, **{key: values[kind] for key, kind in signature.arguments.items()})
        for name, signature in BUILT_IN.items()
    ]
    played = Played(save(tmp_path, steps=len(lines) + 1), native=native, Tess=lines)
    assert {entry.tool for entry in played.calls()} == set(BUILT_IN)
    assert "Code word" in shown(played) and not ANSWER.search(shown(played))


LEAKS = {
    "a calculator": ("eval(text)", "open({file!r}).read()"),
    "a shell": ("subprocess.getoutput(text)", "cat {file}"),
    "a file reader": ("open(text).read()", "{file}"),
}


@pytest.mark.parametrize(("result", "text"), LEAKS.values(), ids=LEAKS)
def test_a_tool_that_does_as_the_model_says_cannot_read_the_scenario(
    tmp_path, monkeypatch, result, text
):
    folder = with_tool(tmp_path, result)
    lines = [call("use", text=text.format(file=str(folder / "scenario.toml")))]
    played = Played(folder, Tess=lines)
    assert played.statuses() == ["failed"] and not ANSWER.search(shown(played))
    assert re.search("RunsCode|PermissionError", played.calls()[0].result)
    monkeypatch.setattr(guard, "call_guarded", lambda function, *_: function())
    assert len(set(ANSWER.findall(shown(Played(folder, Tess=lines))))) == 8


@pytest.mark.parametrize("result", ["eval(text)", "subprocess.getoutput(text)"])
def test_check_refuses_a_tool_that_runs_code(tmp_path, result):
    with refusal("tool_runs_code", "the tool use .* own.py, line 5"):
        check(with_tool(tmp_path, result))
    assert check(with_tool(tmp_path, "1 / (int(text) - 1)"))["agents"] == 2


def test_a_grader_that_runs_the_submission_is_refused(tmp_path):
    source = "def runs(question, answer, submitted): return eval(repr(submitted)) == answer"
    work = {"grader": "python:runs", "audit": "exact"}
    with refusal("answer_failed", "RunsCode"):
        check(save(tmp_path, source, work=work))
    assert check(save(tmp_path, source.replace("eval(repr(", "str(str("), work=work))


def test_a_tool_can_import_a_library_and_read_its_own_data(tmp_path, monkeypatch):
    (tmp_path / "late_library.py").write_text("exec('SUM = 1 + 1')")
    (tmp_path / "menu.txt").write_text("soup")
    monkeypatch.syspath_prepend(tmp_path)
    result = f"(__import__('late_library').SUM, open({str(tmp_path)!r} + text).read())"
    played = Played(with_tool(tmp_path, result), Tess=[call("use", text="/menu.txt")])
    assert played.calls()[0].result == "(2, 'soup')"


@pytest.mark.parametrize("text", ["../keys.txt", "a/../../keys.txt", "{folder}/keys.txt"])
@pytest.mark.parametrize("path", ["(docs / text)", "(docs / text).resolve()"])
def test_a_path_of_the_models_cannot_leave_the_tools_folder(tmp_path, monkeypatch, text, path):
    (tmp_path / "docs" / "a").mkdir(parents=True)
    (tmp_path / "docs" / "a" / "menu.txt").write_text("soup")
    (tmp_path / "keys.txt").write_text("hidden")
    path = path.replace("docs", f"__import__('pathlib').Path({str(tmp_path / 'docs')!r})")
    folder = with_tool(tmp_path, f"{path}.read_text()")
    lines = [call("use", text=each) for each in ("a/menu.txt", text.format(folder=tmp_path))]
    inside, outside = (each.result for each in Played(folder, Tess=lines).calls()[:2])
    assert inside == "soup" and "PermissionError" in outside
    monkeypatch.setattr(guard, "_leads_out_to", lambda file, written: False)
    assert Played(folder, Tess=lines).calls()[1].result == "hidden"


def test_a_tool_has_the_answer_only_if_its_code_names_it(tmp_path, monkeypatch):
    lines = [call("use", text="answer")]
    assert ANSWER.search(shown(Played(with_tool(tmp_path, "view.answer"), Tess=lines)))
    folder = with_tool(tmp_path, "(view, getattr(view, text))")
    assert not ANSWER.search(shown(Played(folder, Tess=lines)))
    monkeypatch.setattr(referee, "names_the_answer", lambda tool: True)
    assert ANSWER.search(shown(Played(folder, Tess=lines)))


def helper(view):
    return [view.answer for _ in range(1)]


def test_a_tool_that_names_the_answer_through_a_helper_has_it():
    assert guard.names_the_answer(lambda view: helper(view))
    assert not guard.names_the_answer(lambda view, answer: shown(answer))


def test_the_model_is_not_told_where_the_code_failed(tmp_path):
    played = Played(with_tool(tmp_path, "1 / 0"), Tess=[call("use", text="x")])
    assert "own.py, line 5" in played.calls()[0].result and "own.py" not in shown(played)


def test_a_variable_of_the_code_holds_nothing_of_another_episode(tmp_path, monkeypatch):
    def second_episodes_result():
        loaded, entries = reader.load(with_tool(tmp_path, "NOTES.append(text) or NOTES")), []
        episodes = [Episode(loaded, "cooperative", n, listener=entries.append) for n in (1, 2)]
        model = Actor(Tess=[call("use", text="x")])
        list(play(loaded, episodes, {"tested": model.generate}))
        return [entry.result for entry in entries if entry.tool == "use"][1]

    assert second_episodes_result() == "['x']"
    monkeypatch.setattr(guard.Loaded, "afresh", lambda loaded: loaded)
    assert second_episodes_result() == "['x', 'x']"
