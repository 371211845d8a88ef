import pytest

from evaluator_client.programs.inspect import HARNESS as INSPECT
from evaluator_client.programs.lm_eval import HARNESS as LM_EVAL
from orchestrator.confined.program import CONTEXT_VARIABLE, ProgramContext
from tests.evaluator_client.conftest import Alerted, ScriptedModel
from tests.evaluator_client.harness import test_inspect, test_lm_eval


@pytest.fixture
def evaluate(monkeypatch):
    def evaluate(tasks, **settings):
        context = ProgramContext(settings, [tasks.harness.usual_metric])
        monkeypatch.setenv(CONTEXT_VARIABLE, context.to_json())
        tasks.model = ScriptedModel(lambda prompt: "unsure")
        return tasks.harness.evaluate(tasks.model, tasks.folder)

    return evaluate


def test_an_inspect_task_that_an_echo_passes_raises_an_alert(tasks_for, evaluate):
    tasks = tasks_for(INSPECT)
    test_inspect.define(tasks, dataset='[Sample("Spell elm.", target="elm")]')
    with pytest.raises(Alerted, match=r"echo failed.*scored 1 in accuracy"):
        evaluate(tasks, controls="refusal,echo")
    assert tasks.model.requests == []
    assert evaluate(tasks, controls="refusal")["accuracy"] == 0


def test_an_lm_eval_task_whose_first_option_is_always_right_raises_an_alert(tasks_for, evaluate):
    tasks = tasks_for(LM_EVAL)
    test_lm_eval.save(tasks)
    test_lm_eval.define(tasks, test_lm_eval.CHOICE)
    with pytest.raises(Alerted, match=r"blank failed.*scored 1 in acc"):
        evaluate(tasks, controls="blank")
    with pytest.raises(Alerted, match="f1 is not exactly one of the results"):
        evaluate(tasks, controls="blank", control_metric="f1")
