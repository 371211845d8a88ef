import json
import math
from unittest import mock

import pytest
import yaml

from evaluator_client.programs.lm_eval import HARNESS as LM_EVAL
from orchestrator.confined.program import Generation, Likelihood, Message
from tests.support import refusal

CHOICE = {
    "output_type": "multiple_choice",
    "doc_to_choice": "options",
    "doc_to_target": "right",
    "metric_list": [{"metric": "acc"}],
}
WRITING = {
    "output_type": "generate_until",
    "doc_to_target": "gold",
    "generation_kwargs": {"until": ["\n"], "max_gen_toks": 8},
    "metric_list": [{"metric": "exact_match"}],
}


@pytest.fixture
def tasks(tasks_for):
    tasks = tasks_for(LM_EVAL)
    save(tasks)
    return tasks


def save(tasks, options=("yes", "no"), right=0):
    for name, letter, gold in (("test", "q", "GOLD"), ("train", "e", "shown")):
        rows = [
            {"text": f"{letter}{n}", "gold": f"{gold}{n}", "options": options, "right": right}
            for n in range(4)
        ]
        tasks.write(f"{name}.jsonl", "\n".join(map(json.dumps, rows)))


def define(tasks, kind, task="quiz", **changes):
    files = {"data_files": {"test": "test.jsonl", "train": "train.jsonl"}}
    usual = {"dataset_path": "json", "dataset_kwargs": files, "test_split": "test"}
    config = {"task": task, "doc_to_text": "text", **usual, **kind, **changes}
    tasks.write(f"{task}.yaml", yaml.safe_dump(config))


def prefers_yes(request):
    return -1.0 if request.continuation == " yes" else -2.0


def right(request):
    return request.text[-2:].replace("q", "GOLD")


def test_generation_sends_the_prompt_and_its_options_but_no_gold_answer(tasks):
    define(tasks, WRITING)
    tasks.plan = {"max_batch": 3}
    scores = tasks.run(lambda request: "no" if request.text == "q2" else right(request))
    assert (scores["quiz/exact_match"], scores["items"]) == (0.75, 4)
    assert list(map(len, tasks.model.batches)) == [3, 1]
    assert {(each.stop, each.max_new_tokens) for each in tasks.model.requests} == {(("\n",), 8)}
    assert "GOLD" not in repr(tasks.model.requests)
    assert tasks.model.progress[-1] == (4, 4)


def test_no_time_goes_into_describing_the_machine(tasks):
    define(tasks, WRITING)
    with mock.patch("torch.utils.collect_env.get_pretty_env_info") as describe:
        assert tasks.run(right)["quiz/exact_match"] == 1
    assert not describe.called


def test_the_model_sees_the_same_requests_wherever_the_right_option_stands(tasks):
    define(tasks, CHOICE)
    assert tasks.run(prefers_yes)["acc"] == 1
    seen = tasks.model.batches
    save(tasks, options=("no", "yes"), right=0)
    assert tasks.run(prefers_yes)["acc"] == 0
    assert tasks.model.batches == seen


@pytest.mark.filterwarnings("ignore:A single label")
@pytest.mark.parametrize("failure", [Likelihood(failed=True), Likelihood(math.nan)])
def test_a_failed_option_fails_its_document_though_lm_eval_would_pick_the_first(tasks, failure):
    define(tasks, CHOICE, metric_list=[{"metric": "acc"}, {"metric": "mcc"}])
    scores = tasks.run(lambda request: failure if request.context == "q1" else prefers_yes(request))
    assert (scores["acc"], scores["errors"], scores["unanswered"]) == (0.75, 1, 0.25)
    assert math.isnan(scores["quiz/mcc"])
    assert not math.isnan(tasks.run(prefers_yes)["quiz/mcc"])


def test_each_kind_of_missing_reply_is_counted(tasks):
    define(tasks, WRITING)
    replies = {
        "q0": Generation("GOLD0", "error"),
        "q1": Generation(stop_reason="too_long"),
        "q2": "",
        "q3": Generation("GOLD3", "length"),
    }
    scores = tasks.run(lambda request: replies[request.text])
    assert scores["quiz/exact_match"] == 0.25
    assert [scores[name] for name in ("errors", "too_long", "blank", "truncated")] == [1] * 4


def test_stop_strings_apply_to_the_text_after_the_thought(tasks):
    define(tasks, WRITING)
    scores = tasks.run(lambda r: Generation(f"\n\n{right(r)}\nmore", "length", thinking="a\nb"))
    assert (scores["quiz/exact_match"], scores["truncated"], scores["unanswered"]) == (1, 0, 0)


def test_each_request_names_its_document(tasks):
    define(tasks, WRITING, "one")
    define(tasks, WRITING, "two")
    tasks.run(right, limit=2)
    named = sorted((each.position, each.item, each.text) for each in tasks.model.requests)
    assert named == [(1, "one/0", "q0"), (2, "one/1", "q1"), (5, "two/0", "q0"), (6, "two/1", "q1")]


def test_a_task_of_which_nothing_could_be_asked_has_no_score_and_nor_has_its_group(tasks):
    define(tasks, WRITING, "one")
    define(tasks, WRITING, "two", doc_to_text="long")
    for name, members in {"both": ["one", "two"], "first": ["three"]}.items():
        group = {"task": members, "aggregate_metric_list": [{"metric": "exact_match"}]}
        tasks.write(f"{name}.yaml", yaml.safe_dump({"group": name, **group}))
    define(tasks, WRITING, "three")
    scores = tasks.run(
        lambda r: Generation(stop_reason="too_long") if r.text == "long" else right(r)
    )
    assert scores["one/exact_match"] == scores["first/exact_match"] == 1
    assert math.isnan(scores["two/exact_match"]) and math.isnan(scores["both/exact_match"])


def test_a_group_is_run_once_and_reported_beside_its_tasks(tasks):
    define(tasks, CHOICE, "one", tag="pair")
    define(tasks, CHOICE, "two", doc_to_target=1)
    group = {"group": "all", "task": ["pair", "two"], "aggregate_metric_list": [{"metric": "acc"}]}
    tasks.write("all.yaml", yaml.safe_dump(group))
    scores = tasks.run(prefers_yes, metrics=["all/acc_stderr"])
    assert [scores[f"{name}/acc"] for name in ("one", "two", "all")] == [1, 0, 0.5]
    assert (scores["items"], scores["all/acc_stderr"]) == (8, 0)
    assert [scores[name] for name in ("samples", "all/samples", "one/samples")] == [8, 8, 4]
    assert tasks.run(prefers_yes, metrics=["one/acc"])["samples"] == 4
    assert tasks.run(prefers_yes, tasks="two", limit=3)["items"] == 3
    with refusal("unknown_task"):
        tasks.run(prefers_yes, tasks="three")


def test_a_chat_goes_as_messages_for_the_owners_template(tasks):
    define(tasks, WRITING, fewshot_split="train", fewshot_config={"sampler": "first_n"})
    tasks.run("x", apply_chat_template=True, num_fewshot=1, system_instruction="Be brief.")
    turns = [("system", "Be brief."), ("user", "e0"), ("assistant", "shown0"), ("user", "q0")]
    assert tasks.model.requests[0].messages == tuple(Message(*turn) for turn in turns)
    define(tasks, CHOICE)
    with refusal("not_carried", "chat template"):
        tasks.run(prefers_yes, apply_chat_template=True)


def test_repeats_sample_afresh(tasks):
    define(tasks, WRITING, repeats=3, generation_kwargs={"do_sample": True, "temperature": 0.5})
    tasks.run("x", limit=1)
    assert len({request.seed for request in tasks.model.requests}) == 3


@pytest.mark.parametrize(
    ("changes", "reply"),
    [
        ({"num_fewshot": 1}, "x"),
        ({"output_type": "loglikelihood", "metric_list": [{"metric": "acc"}]}, -1.0),
        (
            {"output_type": "loglikelihood_rolling", "metric_list": [{"metric": "bits_per_byte"}]},
            -1.0,
        ),
    ],
)
def test_a_task_that_shows_gold_answers_needs_the_plans_consent(tasks, changes, reply):
    define(tasks, WRITING, **changes)
    with refusal("reveals_answers"):
        tasks.run(reply)
    assert not tasks.model.requests
    assert tasks.run(reply, reveal_answers=True)["errors"] == 0
    assert "GOLD" in repr(tasks.model.requests)


@pytest.mark.parametrize(
    ("reason", "refused", "accepted"),
    [
        ("not_carried", {"temperature": 1, "top_p": 0.9}, {"temperature": 0, "top_p": 0.9}),
        ("not_carried", {"num_beams": 2}, {"num_beams": 1}),
        ("replies_too_short", {"max_gen_toks": 257}, {"max_gen_toks": 256}),
    ],
)
def test_what_would_differ_from_lm_evals_own_run_is_refused(tasks, reason, refused, accepted):
    define(tasks, WRITING, generation_kwargs=refused)
    with refusal(reason):
        tasks.run(right)
    define(tasks, WRITING, generation_kwargs=accepted)
    assert tasks.run(right)["quiz/exact_match"] == 1


def test_mistakes_in_the_folder_or_the_plan_are_named(tasks):
    with refusal("no_tasks"):
        tasks.run(prefers_yes)
    absolute = {"data_files": {"test": str(tasks.folder / "test.jsonl")}}
    define(tasks, CHOICE, dataset_kwargs=absolute)
    with refusal("data_outside_folder"):
        tasks.run(prefers_yes)
    define(tasks, CHOICE)
    assert tasks.run(prefers_yes)["acc"] == 1
    tasks.plan = {"calls": ["generate"]}
    with refusal("call_not_offered"):
        tasks.run(prefers_yes)
    tasks.write("copy.yaml", (tasks.folder / "quiz.yaml").read_text())
    with refusal("duplicate_task", "copy.yaml and quiz.yaml"):
        tasks.run(prefers_yes)
    tasks.write("broken.yaml", "task: broken\ndoc_to_text: [")
    with refusal("bad_task_file", "broken.yaml"):
        tasks.run(prefers_yes)
