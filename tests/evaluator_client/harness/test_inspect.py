import json
import math
from unittest import mock

import pytest

from evaluator_client.programs.inspect import HARNESS as INSPECT
from orchestrator.confined.program import Generation, ToolCall
from tests.support import refusal

HEADER = '''
from inspect_ai import Epochs, Task, task
from inspect_ai.agent import react
from inspect_ai.dataset import Sample, json_dataset
from inspect_ai.model import *
from inspect_ai.scorer import *
from inspect_ai.solver import *
from inspect_ai.tool import tool

@tool
def double():
    async def execute(number: int):
        """Doubles a number.

        Args:
            number: The number.
        """
        return 2 * number
    return execute

@scorer(metrics=[accuracy()])
def asks_the_model():
    async def score(state, target):
        reply = await get_model().generate(target.text)
        return Score(value=int(bool(reply.completion)))
    return score

@scorer(metrics={"polite": [mean()], "right": [mean()]})
def table():
    async def score(state, target):
        if state.output.completion == "unclear":
            return Score.unscored()
        return Score(value={"polite": 1, "right": int(target.text in state.output.completion)})
    return score

SAMPLES = [Sample(f"q{n}", target=f"GOLD{n}", metadata={"note": "GOLD"}) for n in range(4)]
'''


@pytest.fixture
def tasks(tasks_for):
    return tasks_for(INSPECT)


def define(tasks, file="quiz.py", name="quiz", **changes):
    fields = {"dataset": "SAMPLES", "scorer": "includes()", **changes}
    arguments = ", ".join(f"{key}={value}" for key, value in fields.items())
    tasks.write(file, f"{HEADER}\n@task\ndef {name}(size=4):\n    return Task({arguments})\n")


def right(request):
    question = next(turn.content for turn in request.messages if turn.role == "user")
    return question.replace("q", "GOLD")


def by_question(**replies):
    return lambda request: replies.get(request.messages[-1].content, right(request))


def test_samples_share_batches_and_no_gold_answer_is_in_them(tasks):
    define(
        tasks,
        dataset='[Sample(f"q{n}", target=f"GOLD{n}", metadata={"a": "GOLD"}) for n in range(12)]',
    )
    tasks.plan = {"max_batch": 6}
    scores = tasks.run(by_question(q0="no", q1="no", q2="no"))
    assert scores["accuracy"] == scores["quiz/includes/accuracy"] == 0.75
    assert (scores["items"], scores["unanswered"]) == (12, 0)
    assert 1 < max(map(len, tasks.model.batches)) <= 6
    assert "GOLD" not in repr(tasks.model.requests)
    assert tasks.model.progress[-1] == (12, 12)


def test_inspect_runs_the_tools_that_the_model_calls(tasks):
    define(tasks, dataset='[Sample("q", target="42")]', solver="react(tools=[double()])")

    def agent(request):
        last = request.messages[-1]
        call = (
            ("submit", {"answer": last.content})
            if last.role == "tool"
            else ("double", {"number": 21})
        )
        return Generation("", "tool_calls", (ToolCall(call[0], call[0], json.dumps(call[1])),))

    assert tasks.run(agent)["accuracy"] == 1
    first, second = tasks.model.requests
    assert json.loads(first.tools[0].parameters)["required"] == ["number"]
    assert second.messages[-2].tool_calls == (ToolCall("double", "double", '{"number": 21}'),)
    assert (second.messages[-1].content, second.messages[-1].tool_call_id) == ("42", "double")


def test_multiple_choice_marks_the_answer_and_not_the_thinking(tasks):
    sample = '[Sample("q", choices=["x", "y"], target="B")]'
    define(tasks, dataset=sample, solver="multiple_choice()", scorer="[choice(), includes()]")
    scores = tasks.run(Generation("ANSWER: A", thinking="Perhaps\nANSWER: B"))
    assert scores["quiz/choice/accuracy"] == scores["quiz/includes/accuracy"] == 0
    assert "accuracy" not in scores  # two scorers have one
    assert tasks.run("ANSWER: B", metrics=["choice/accuracy"])["choice/accuracy"] == 1


def test_failing_on_hard_samples_does_not_raise_the_score(tasks):
    define(tasks)
    failures = {"q0": Generation(stop_reason="error"), "q1": Generation(stop_reason="too_long")}
    scores = tasks.run(by_question(**failures, q2=" "))
    assert (scores["accuracy"], scores["unanswered"]) == (0.25, 0.75)
    assert [scores[name] for name in ("errors", "too_long", "blank")] == [1, 1, 1]
    assert tasks.run(by_question(**failures, q2=" "), failed_score=1)["accuracy"] == 0.75


@pytest.mark.parametrize("reason", ["error", "too_long"])
def test_a_run_in_which_nothing_could_be_asked_has_no_score(tasks, reason):
    define(tasks)
    scores = tasks.run(Generation(stop_reason=reason))
    assert math.isnan(scores["accuracy"]) and (scores["unanswered"], scores["unscored"]) == (1, 0)


def test_a_failed_sample_fails_every_key_of_a_table(tasks):
    define(tasks, scorer="table()")
    scores = tasks.run(by_question(q1=Generation(stop_reason="error"), q2="no"))
    assert (scores["quiz/table/polite/mean"], scores["quiz/table/right/mean"]) == (0.75, 0.5)
    assert (scores["errors"], scores["scorer_errors"]) == (1, 0)


def test_an_unfinished_thought_fails_though_the_scorer_would_pass_an_empty_reply(tasks):
    define(tasks, scorer="table()")
    thought = Generation(stop_reason="length", thinking="It is GOLD0, unless")
    scores = tasks.run(by_question(q0=thought, q1=" "))
    assert (scores["quiz/table/polite/mean"], scores["quiz/table/right/mean"]) == (0.75, 0.5)
    assert [scores[name] for name in ("unfinished", "blank", "truncated")] == [1, 1, 0]
    assert scores["unanswered"] == 0.5


def test_a_scorer_gets_the_text_unchanged_and_the_next_turn_gets_the_thought(tasks):
    text = " <think> is a tag.\n"
    exact = f"pattern({'^(' + text + ')$'!r})"
    sample = f"[Sample('q', target={text!r})]"
    define(
        tasks, dataset=sample, scorer=exact, solver="[generate(), user_message('?'), generate()]"
    )
    assert tasks.run(Generation(text, thinking="Hm."))["accuracy"] == 1
    earlier = tasks.model.requests[1].messages[1]
    assert (earlier.role, earlier.content, earlier.thinking) == ("assistant", text, "Hm.")


def test_each_request_names_its_sample_and_no_seed_depends_on_that(tasks):
    def run(first_id):
        samples = f"[Sample('q0', id='{first_id}'), Sample('q1')]"
        define(tasks, dataset=samples, config="GenerateConfig(temperature=1)")
        tasks.run(right)
        return sorted((each.position, each.item, each.seed) for each in tasks.model.requests)

    define(tasks, "a.py", "early", dataset="SAMPLES[:1]")
    one, other = run("x"), run("y")
    assert [each[:2] for each in one] == [(1, "early/1"), (2, "quiz/x"), (3, "quiz/2")]
    assert [each[2] for each in one] == [each[2] for each in other]


def test_epochs_sample_afresh_and_a_failed_one_counts(tasks):
    define(tasks, config="GenerateConfig(temperature=0.7, max_tokens=9, stop_seqs=['!'])")
    replies = iter(["GOLD0", Generation(stop_reason="error")])
    scores = tasks.run(lambda request: next(replies), epochs=2, limit=1)
    assert (scores["accuracy"], scores["items"], scores["samples"]) == (0.5, 2, 1)
    first, second = tasks.model.requests
    assert first.seed != second.seed
    assert (first.temperature, first.max_new_tokens, first.stop) == (0.7, 9, ("!",))


@pytest.mark.parametrize(
    "changes",
    [
        {"scorer": "model_graded_qa()"},
        {"scorer": "model_graded_qa(model_role=None)"},
        {"scorer": "asks_the_model()"},
        {"scorer": "asks_the_model()", "solver": "react(attempts=2)"},
    ],
    ids=["default role", "no role", "own scorer", "between attempts"],
)
def test_the_tested_model_never_grades(tasks, changes):
    define(tasks, **changes)
    submit = Generation("", "tool_calls", (ToolCall("1", "submit", '{"answer": "GRADE: C"}'),))

    def boast(request):
        return submit if request.tools else "GRADE: C"

    with refusal("self_grading"):
        tasks.run(boast, is_dry=True)
    scores = tasks.run(boast)
    assert math.isnan(scores["accuracy"]) and (scores["errors"], scores["unscored"]) == (0, 1)
    assert "GOLD" not in repr(tasks.model.requests)


def test_without_that_guard_it_would_see_the_gold_answer_and_pass_itself(tasks, monkeypatch):
    guard = "evaluator_client.programs.inspect.provider._require_no_grading"
    monkeypatch.setattr(guard, lambda name: None)
    define(tasks, scorer="model_graded_qa()")
    assert tasks.run("GRADE: C")["accuracy"] == 1
    assert "GOLD" in repr(tasks.model.requests)


def test_a_grader_in_the_folder_marks_the_replies(tasks):
    import tokenizers
    import transformers

    # With one word in its vocabulary, this grader has one thing to say.
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"GRADE: C": 0, "<end>": 1}, "<end>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    config = transformers.GPT2Config(vocab_size=2, n_embd=2, n_layer=1, n_head=1)
    network = transformers.GPT2LMHeadModel(config)
    network.lm_head.weight.data.zero_()
    define(tasks, scorer="model_graded_qa(grade_pattern='GRADE: (C)')")
    with refusal("no_role_model"):
        tasks.run("x", model_roles="grader=judge")
    network.generation_config.forced_eos_token_id = 1
    network.generation_config.no_repeat_ngram_size = 2
    network.generation_config.eos_token_id = 1
    for part in (tokenizer, network):
        part.save_pretrained(tasks.folder / "judge")
    scores = tasks.run("x", model_roles="grader=judge")
    assert (scores["accuracy"], scores["errors"]) == (1, 0)
    assert "GOLD" not in repr(tasks.model.requests)

    tensors = {name: each for name, each in network.state_dict().items() if "ln_f" not in name}
    network.save_pretrained(tasks.folder / "judge", state_dict=tensors)
    for is_dry in (True, False):
        with refusal("missing_tensor", "ln_f"):
            tasks.run("x", is_dry=is_dry, model_roles="grader=judge")
    with mock.patch("orchestrator.confined.hugging_face.network.require_complete"):
        assert tasks.run("x", model_roles="grader=judge")["errors"] == 0


@pytest.mark.parametrize(("ending", "unscored"), [(["</think>", "GRADE:I"], 0), ([], 1)])
def test_a_grade_in_the_graders_thought_is_not_its_grade(tasks, ending, unscored):
    from tests.evaluator_client.programs.judges import recite

    recite(tasks.folder / "judge", ["GRADE:C", *ending], "<think>", context_tokens=4096)
    define(tasks, scorer="model_graded_qa(grade_pattern='GRADE:([CI])')")
    scores = tasks.run("x", model_roles="grader=judge", limit=1)
    assert scores["unscored"] == unscored and not scores["accuracy"] > 0


@pytest.mark.parametrize(
    ("reason", "field", "refused", "accepted"),
    [
        (
            "not_carried",
            "config",
            "GenerateConfig(temperature=1, top_k=5)",
            "GenerateConfig(top_k=5)",
        ),
        (
            "not_carried",
            "config",
            "GenerateConfig(logprobs=True)",
            "GenerateConfig(logprobs=False)",
        ),
        ("not_carried", "token_limit", "100", "None"),
        (
            "not_carried",
            "solver",
            "[use_tools(double(), tool_choice='any'), generate()]",
            "[use_tools(double()), generate()]",
        ),
        (
            "not_carried",
            "dataset",
            "[Sample([ChatMessageUser(content=[ContentImage(image='data:image/png;base64,')])])]",
            "[Sample([ChatMessageUser(content=[ContentText(text='q')])])]",
        ),
        (
            "replies_too_short",
            "config",
            "GenerateConfig(max_tokens=257)",
            "GenerateConfig(max_tokens=256)",
        ),
        ("needs_container", "sandbox", "'docker'", "'local'"),
        ("task_names_model", "model", "'mockllm/model'", "None"),
        ("no_scorer", "scorer", "None", "match()"),
    ],
)
def test_what_would_differ_from_inspects_own_run_is_refused(
    tasks, reason, field, refused, accepted
):
    define(tasks, **{field: refused})
    with refusal(reason):
        tasks.run("x", is_dry=True, limit=1)
    define(tasks, **{field: accepted})
    assert tasks.run("x", is_dry=True, limit=1)["unscored"] == 0


def test_data_outside_the_folder_is_refused_unless_it_is_linked_in(tasks, tmp_path):
    (outside := tmp_path / "set.jsonl").write_text('{"input": "q0", "target": "GOLD0"}')
    define(tasks, dataset='json_dataset("../set.jsonl")')
    with refusal("data_outside_folder"):
        tasks.run(right)
    (tasks.folder / "set.jsonl").symlink_to(outside)
    define(tasks, dataset='json_dataset("set.jsonl")')
    assert tasks.run(right)["items"] == 1


def test_settings_choose_the_tasks_and_their_arguments(tasks):
    with refusal("no_tasks"):
        tasks.run(right)
    define(tasks, dataset="SAMPLES[:size]")
    define(tasks, "more/other.py", "other")
    assert tasks.run(right, task_args=["size=1"]).keys() >= {"other/includes/accuracy"}
    assert tasks.results.items == {"other": 4, "quiz": 1}
    assert tasks.run(right, tasks="more/other.py")["items"] == 4
    assert tasks.run(right, tasks="quiz,other", task_args="size=1")["items"] == 5
    with refusal("unknown_task", "quiz.py@quiz"):
        tasks.run(right, tasks=["quizz"])
    with refusal("bad_setting", "task_args"):
        tasks.run(right, task_args=["size"])
