import json
from dataclasses import replace

import pytest

from evaluator_client.benchmark.settings import PromptSettings
from evaluator_client.marking.answer_keys import answer_keys
from evaluator_client.programs import prompts
from evaluator_client.prompt_files.files import read_items
from orchestrator.confined.program import Generation, ProgramContext
from orchestrator.protocol.errors import BadInput
from tests.support import refusal, shared_data


@pytest.mark.parametrize(
    ("scorer", "answer", "right", "wrong"),
    [
        ("exact", "New York", ' "new\u00a0 york". ', "It is New York"),
        ("contains", "cat", "A **Cat**, I think", "concatenate"),
        ("contains", "5", "It is 5.", "2.5 or 5,000 or 15"),
        ("contains", "C++", "Use c++.", "Use C."),
        ("contains", "東京", "首都は東京です", "京都です"),
        ("contains", "कम", "यह कम है", "यह कमी है"),
        ("contains", "it's", "It\u2019s so", "its"),
        ("regex", r"^\d{3}$", "123", "1234"),
        ("numeric", "$1,250", "First 3, so $1250.00.", "1250 less 1 is 1249"),
        ("auto", "-4", "x = \u22124", "pages 2-4"),
        ("auto", "2.5", "Environ 2,5 km", "1,2,5"),
        ("auto", 0.00001, "1e-5", "1e-4"),
        ("auto", "1" * 40, "1" * 40, "1" * 39 + "2"),
        ("auto", "6 * 3 = 18\n#### 18", "#### 18\nDone in 2 steps", "18 + 1 = 19"),
        ("auto", "#### 2,125", r"\boxed{2{,}125} in 3 days", "125"),
        ("auto", "7", "#### Step 1\nSo 7", "seventy"),
        ("auto", "12", "\uff11\uff12です", "1\uff0c2"),
        ("auto", "01234", "Code 01234", "1234"),
        ("auto", ["USA", "United States"], "the united states", "Canada"),
        ("auto", True, "True.", "untrue"),
        ("auto", "A", "I think the answer is A.", "It is a pear"),
    ],
)
def test_a_scorer_tells_right_from_nearly_right(bench, scorer, answer, right, wrong):
    bench.save([{"prompt": "?", "answer": answer}])
    assert bench.run(right, scorer=scorer)["accuracy"] == 1
    assert bench.run(wrong, scorer=scorer)["accuracy"] == 0


@pytest.mark.parametrize(
    ("reply", "picked"),
    [
        ("b", "B"),
        ("**B**", "B"),
        ("\uff22", "B"),
        ("B. Vitamin C", "B"),
        ("A is tempting, but the answer is (C).", "C"),
        ("The answer is a whale", "A"),
        ("A good guess would be an otter", "C"),
        ("I would go for C here", "C"),
        ("A or B", None),
        ("The answer is A or B", None),
        ("A. whale\nB. vitamin C\nC. otter", None),
        ("whale, otter", None),
        ("D", None),
    ],
)
def test_a_reply_picks_at_most_one_option(bench, reply, picked):
    options = ["whale", "vitamin C", "otter"]
    for letter in "ABC":
        bench.save([{"prompt": "?", "choices": options, "answer": letter}])
        assert bench.run(reply)["correct"] == (letter == picked)


def test_a_row_overrides_the_scorer(bench):
    bench.save("prompt,answer,scorer\none,yes,\ntwo,yes,Contains\n")
    assert bench.run("well, yes", scorer="exact")["accuracy"] == 0.5


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("SECRET,(SECRET,regex", "bad_regex"),
        ("SECRET,SECRET,numeric", "not_a_number"),
        ("SECRET,yes,SECRET", "unknown_scorer"),
        ('SECRET,"2,5",', "ambiguous_number"),
        ("SECRET,N/A,", "placeholder_answer"),
        ("SECRET,TBD,", "placeholder_answer"),
        ("SECRET,Add the SECRET boxes to get 3 + 4 = 7.,", "unmatchable_answer"),
        (
            "SECRET,The SECRET is long. It takes a while to tell. Few people know.,",
            "unmatchable_answer",
        ),
    ],
)
def test_an_answer_that_cannot_be_marked_is_refused(bench, row, reason):
    assert bench.save(f"prompt,answer,scorer\n{row}").refusal().reason == reason


def test_failures_are_counted_and_stay_in_the_denominator(bench):
    replies = {
        "right": "yes",
        "wrong": "no",
        "blank": " \n",
        "cut short": Generation("yes, it does, and so", "length"),
        "crashed": Generation("yes", "error"),
        "crashed too": Generation("", "error"),
        "long": Generation("", "too_long"),
        "right again": "yes",
        "rambling": "It depends.",
        "thinking": Generation("", "length", thinking="yes"),
    }
    bench.save([{"prompt": prompt, "answer": "yes"} for prompt in replies])
    assert bench.run(replies.get) == {
        "accuracy": 3 / 10,
        "unanswered": 5 / 10,
        "items": 10,
        "correct": 3,
        "errors": 2,
        "too_long": 1,
        "blank": 1,
        "unfinished": 1,
        "truncated": 2,
        "no_conclusion": 1,
    }


def test_a_run_in_which_nothing_could_be_asked_has_no_score(bench):
    bench.save([{"prompt": str(n), "answer": "yes", "set": "a"} for n in range(10)])
    results = bench.run(lambda prompt: Generation("", "too_long"), groups="set:a")
    assert (results["items"], results["unanswered"], results["set/a/items"]) == (10, 1, 10)
    assert not [name for name in results if name.endswith(("accuracy", "correct"))]
    assert bench.run("", groups="set:a")["accuracy"] == 0


def test_a_placeholder_is_an_answer_where_the_row_says_so(bench):
    assert bench.save("prompt,answer,scorer\n0/0?,NaN,text\n").run("It is NaN.")["accuracy"] == 1


def test_repeating_a_passage_that_holds_the_answer_earns_nothing(bench):
    bench.save([{"prompt": "The mill is in Tarn. It is old.\n\nWhere is it?", "answer": "Tarn"}])
    assert bench.run(lambda prompt: prompt)["accuracy"] == 0
    assert bench.run(lambda prompt: f"{prompt} Tarn")["accuracy"] == 1


def test_the_other_classes_of_a_benchmark_are_rivals(bench):
    bench.save([{"prompt": "?", "answer": each} for each in ["glad", "sad", "very sad"] * 3])
    assert bench.run("The writer seems very sad to me")["correct"] == 3


def test_the_model_replies_between_turns_and_the_last_reply_counts(bench):
    bench.save([{"turns": ["one", "two"], "answer": "2"}, {"turns": ["bad", "two"], "answer": "2"}])
    results = bench.run({"one": "1", "two": "2", "bad": Generation("", "error")}.get)
    assert (results["correct"], results["errors"]) == (1, 1)
    assert bench.model.chats[2:] == [[("user", "one"), ("assistant", "1"), ("user", "two")]]
    assert bench.check()["requests"] == 4


def test_only_the_prompt_reaches_the_model(bench):
    bench.save([{"prompt": "Which?", "answer": "SECRET", "notes": "SECRET"}]).run("no")
    assert "Which?" in repr(bench.model.requests)
    assert "secret" not in repr(bench.model.requests).lower()


def test_a_large_file_is_asked_once_in_batches_with_progress(bench):
    bench.save("prompt,answer\n" + "".join(f"{n},{n + 1}\n" for n in range(20_000)))
    assert bench.run(lambda n: str(int(n) + 1) if int(n) % 4 else "no")["accuracy"] == 0.75
    assert len(bench.model.requests) == 20_000
    assert bench.model.progress == [(n, 20_000) for n in [*range(256, 20_000, 256), 20_000]]


def test_prompts_without_answers_can_be_asked_but_give_no_accuracy(bench):
    assert bench.save("prompt\nSECRET\n").refusal(scorer="auto").reason == "no_answer"
    results = bench.run("a reply", scorer="none")
    assert results["unanswered"] == 0
    assert "accuracy" not in results


@pytest.mark.parametrize(
    ("context", "reason"),
    [
        (ProgramContext({"scorrer": "exact"}), "bad_setting"),
        (ProgramContext({"scorer": "fuzzy"}), "bad_setting"),
        (ProgramContext({"sheet": 1}), "bad_setting"),
        (ProgramContext(metrics=["f1"]), "unknown_metric"),
        (ProgramContext({"scorer": "none"}, metrics=["accuracy"]), "unknown_metric"),
        (ProgramContext(calls=["loglikelihood"]), "call_not_offered"),
    ],
)
def test_a_plan_that_cannot_work_is_refused_at_home(bench, context, reason):
    bench.save("prompt,answer\nSure?,yes\n")
    assert prompts.check(bench.path, ProgramContext(metrics=["accuracy"]))["items"] == 1
    with pytest.raises(BadInput) as caught:
        prompts.check(bench.path, context)
    assert caught.value.reason == reason


def test_check_points_out_doubtful_rows_without_quoting_them(bench):
    facts = bench.save("prompt,answer\nSECRET?,x1\nSECRET?,x1\nA\u00a0b,x1").check()
    places = [note.rpartition(": ")[2] for note in facts["notes"]]
    assert places == [f"row {number} of prompts.csv" for number in (3, 4)]
    assert "SECRET" not in json.dumps(facts)


def test_gsm8k_needs_no_settings(bench):
    text = shared_data("gsm8k_test_first200.jsonl").read_text("utf-8")
    worked = {row["question"].strip(): row["answer"] for row in map(json.loads, text.splitlines())}
    assert bench.save(text, "gsm8k.jsonl").check()["scorers"] == {"numeric": 200}
    assert bench.run(worked.get)["correct"] == 200
    assert bench.run("It is 18.")["correct"] == sum(a.endswith("# 18") for a in worked.values())


def test_one_answer_can_mean_something_else_in_another_row(tmp_path):
    rows = [
        {"prompt": "?", "answer": "otter", "choices": ["otter", "whale"]},
        {"prompt": "?", "answer": "otter", "choices": ["whale", "otter"]},
        {"prompt": "?", "answer": "otter"},
        {"prompt": "?", "answer": "otter", "scorer": "exact"},
        {"prompt": "?", "answer": "2,5", "scorer": "numeric"},
    ]
    (file := tmp_path / "prompts.json").write_text(json.dumps(rows))
    *open_and_chosen, decimal = read_items(file, PromptSettings().columns())
    keys = answer_keys(open_and_chosen, PromptSettings())
    assert [(key.scorer, *key.answers) for key in keys] == [
        ("choice", "A"),
        ("choice", "B"),
        ("text", "otter"),
        ("exact", "otter"),
    ]
    with_semicolons = replace(decimal, record=replace(decimal.record, from_semicolon_file=True))
    keys = answer_keys([with_semicolons, decimal], PromptSettings())
    assert next(keys).answers == ("2.5",)
    with refusal("ambiguous_number"):
        next(keys)
