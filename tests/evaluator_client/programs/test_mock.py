import pytest

from evaluator_client.programs import mock, prompts
from orchestrator.confined.program import CONTEXT_VARIABLE, ProgramContext
from orchestrator.protocol.errors import BadInput
from tests.evaluator_client.conftest import ScriptedModel

SINGLE = {"prompt": "SECRET", "answer": "7"}
MULTI = {"prompt": ["SECRET", "SECRET"], "answer": "7"}
CHOICE = {"prompt": "SECRET", "choices": ["1", "SECRET"], "answer": "1"}


def mock_of(bench, rows, **settings):
    out = bench.folder.parent / "mock.jsonl"
    count = prompts.write_mock(bench.save(rows).path, out, ProgramContext(settings))
    assert prompts.check(out, ProgramContext(settings))["items"] == count
    return out


@pytest.mark.parametrize("rows", [[SINGLE], [MULTI], [CHOICE], [SINGLE, MULTI, CHOICE]])
def test_the_mock_has_the_same_kinds(bench, rows):
    facts = prompts.check(mock_of(bench, rows), ProgramContext())
    assert facts["kinds"].keys() == bench.check()["kinds"].keys()


def test_the_mock_depends_on_nothing_else_in_the_file(bench):
    first = mock_of(bench, [SINGLE, CHOICE]).read_text()
    other = {"question": "Other?", "target": "x+", "scorer": "regex", "topic": "SECRET"}
    assert mock_of(bench, [CHOICE] * 9 + [other]).read_text() == first
    assert "SECRET" not in first


@pytest.mark.parametrize("choice_answers", ["text", "from_0", "from_1"])
def test_the_mock_works_under_the_plans_settings(bench, choice_answers):
    rows = [{"q": "SECRET", "gold": "7"}, {"q": "SECRET", "picks": ["1", "2"], "gold": "1"}]
    settings = {"prompt_column": "q", "answer_column": "gold", "choices_column": "picks"}
    settings |= {"scorer": "numeric", "choice_answers": choice_answers}
    facts = prompts.check(mock_of(bench, rows, **settings), ProgramContext(settings))
    assert facts["kinds"] == {"single_turn": 3, "choice": 2}


@pytest.mark.parametrize("has_a_mock", [True, False])
@pytest.mark.parametrize("settings", [{"prompt_column": "q"}, {"answer_column": "input"}])
def test_an_owner_can_rehearse_under_the_plans_column_names(
    bench, monkeypatch, settings, has_a_mock
):
    monkeypatch.chdir(bench.folder.parent)
    (folder := bench.folder.parent / "received").mkdir()
    if has_a_mock:
        row = {settings.get("prompt_column", "prompt"): "SECRET"}
        row[settings.get("answer_column", "answer")] = "7"
        mock_of(bench, [row], **settings).rename(folder / "mock.jsonl")
    monkeypatch.setenv(CONTEXT_VARIABLE, ProgramContext(settings, calls=["generate"]).to_json())
    assert mock.evaluate(ScriptedModel(str), folder) == {"requests": 3, "answered": 3}


def test_the_mock_never_replaces_the_private_file(bench):
    path = bench.save([SINGLE]).path
    with pytest.raises(BadInput) as caught:
        prompts.write_mock(path, path, ProgramContext())
    assert caught.value.reason == "mock_over_prompts"
    assert "SECRET" in path.read_text()
