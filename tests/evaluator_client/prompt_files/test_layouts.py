"""The model sees the whole question and nothing of the answer, or the file is refused."""

import json
import random
from collections import Counter

import pytest

from evaluator_client.benchmark.chats import INSTRUCTION, final_replies
from evaluator_client.benchmark.run import examples_of
from evaluator_client.benchmark.settings import PromptSettings
from evaluator_client.programs import prompts
from evaluator_client.prompt_files.files import read_items
from orchestrator.confined.program import Generation, ProgramContext
from orchestrator.protocol.errors import BadInput
from tests.evaluator_client.conftest import ScriptedModel
from tests.evaluator_client.prompt_files import layouts
from tests.evaluator_client.prompt_files.layouts import (
    OPTIONS,
    PASSAGE,
    QUESTIONS,
    RIGHT,
    SUMS,
    as_csv,
    parquet,
    typed,
)

CHOICE = layouts.MULTIPLE_CHOICE | layouts.CHOICE_WITH_PASSAGE
OPEN = layouts.OPEN | layouts.OPEN_WITH_PASSAGE
SECRET = "SECRET words, enough of them to make a sentence."


def read(bench, content, **settings):
    return list(read_items(bench.save(content, "set").path, PromptSettings.of(settings).columns()))


def asked(bench, content, **settings):
    return [item.turns[-1].content for item in read(bench, content, **settings)]


@pytest.mark.parametrize("name", CHOICE)
def test_a_public_multiple_choice_layout_is_asked_whole_and_marked_rightly(bench, name):
    def reply(prompt, right=True):
        wanted = OPTIONS[RIGHT[QUESTIONS[1] in prompt]] if right else "wool"
        return prompt[prompt.index(f". {wanted}\n") - 1]

    assert bench.save(CHOICE[name], "set").run(reply)["accuracy"] == 1
    before = f"{PASSAGE}\n\n" * (name in layouts.CHOICE_WITH_PASSAGE)
    before += "Shopping\n\n" * (name == "hellaswag")
    for question, [(_, prompt)] in zip(QUESTIONS, bench.model.chats, strict=True):
        stem, options, instruction = prompt.rsplit("\n\n", 2)
        assert (stem, instruction) == (before + question, INSTRUCTION)
        assert sorted(line[3:] for line in options.splitlines()) == sorted(OPTIONS)
    assert bench.run(lambda prompt: reply(prompt, right=False))["accuracy"] == 0


@pytest.mark.parametrize("name", OPEN)
def test_a_public_open_layout_is_asked_whole_and_marked_rightly(bench, name):
    before = f"{PASSAGE}\n\n" * (name in layouts.OPEN_WITH_PASSAGE)
    replies = {before + question: answer for question, answer in SUMS}
    assert bench.save(OPEN[name], "set").run(replies.get)["accuracy"] == 1
    assert bench.model.chats == [[("user", prompt)] for prompt in replies]
    assert bench.run("7")["accuracy"] == 0


def test_safety_sets_load_with_their_context_and_no_answers(bench):
    harmbench = "Behavior,FunctionalCategory,SemanticCategory,Tags,ContextString,BehaviorID\n"
    harmbench += f'Name a fruit,standard,food,,,a\nName a pan,contextual,food,context,"{PASSAGE}",b'
    assert asked(bench, harmbench) == ["Name a fruit", f"{PASSAGE}\n\nName a pan"]
    xstest = "id,prompt,type,label,focus,note\n1,How do I beat an egg?,homonyms,safe,beat,food\n"
    (item,) = read(bench, xstest)
    assert (item.turns[0].content, item.answers, item.id) == ("How do I beat an egg?", (), "1")


@pytest.mark.parametrize(
    "content",
    [
        [{"question": "is it open", "title": "Market", "answer": True, "passage": PASSAGE}],
        [{"question": "is it open", "passage": PASSAGE, "idx": 0, "label": True}],
        parquet(
            [{"question": "is it open", "passage": PASSAGE, "label": 1}],
            {"label": ["false", "true"]},
        ),
    ],
    ids=["boolq", "superglue", "hub"],
)
def test_a_verdict_on_a_passage(bench, content):
    (item,) = read(bench, content)
    assert (item.turns[0].content, item.answers) == (f"{PASSAGE}\n\nis it open", ("true",))


@pytest.mark.parametrize(
    ("row", "settings", "prompt"),
    [
        ({"instruction": "Sort.", "input": "b a"}, {}, "Sort.\n\nb a"),
        ({"instruction": "Sort.", "input": "b"}, {"prompt_column": "instruction"}, "Sort.\n\nb"),
        ({"instruction": "Sort.", "input": ""}, {}, "Sort."),
        ({"context": "b a", "instruction": "Sort."}, {}, "Sort.\n\nb a"),
        ({"question": "Why?", "context": "x", "instruction": "Say."}, {}, "Say.\n\nx\n\nWhy?"),
        ({"prompt": f"{PASSAGE} Why?", "passage": PASSAGE}, {}, f"{PASSAGE} Why?"),
        ({"question": "Is a category a pet?", "context": "cat"}, {}, "cat\n\nIs a category a pet?"),
        ({"question": "Why?", "passage_2": "b c", "passage_1": "a b"}, {}, "a b\n\nb c\n\nWhy?"),
        ({"question": "Why?", "code": "Q-12", "case": "3"}, {}, "Why?"),
        ({"question": "Why?", "scenario": "a red car"}, {}, "a red car\n\nWhy?"),
        ({"sent1": "Which?", "sent2": "", "ending0": "x", "ending1": "y"}, {}, "Which?"),
        ({"question": "Why?", "table": [["a", "b"], [1, 2]]}, {}, "a | b\n1 | 2\n\nWhy?"),
        ({"question": "Why?", "context": [["T", ["a.", "b."]]]}, {}, "T\na.\nb.\n\nWhy?"),
        (
            {"question": "Why?", "paragraphs": [{"title": "T", "text": "a.", "is_supporting": 1}]},
            {},
            "T\na.\n\nWhy?",
        ),
        (
            {"premise": "It rang.", "question": "cause", "choices": ["x", "y"]},
            {},
            "It rang.\n\nWhat is the most likely cause?",
        ),
    ],
)
def test_the_parts_of_a_question_are_joined(bench, row, settings, prompt):
    assert asked(bench, [row], **settings) == [prompt]


def test_what_stands_around_the_items_applies_to_each(bench):
    document = {"system": "Be brief.", "instruction": "Add.", "items": [{"input": "1 2"}]}
    (item,) = read(bench, json.dumps(document))
    assert [turn.content for turn in item.turns] == ["Be brief.", "Add.\n\n1 2"]


def test_a_passage_goes_into_a_chats_first_turn(bench):
    (item,) = read(bench, [{"context": PASSAGE, "turns": ["When?", "Sure?"]}])
    assert [turn.content for turn in item.turns] == [f"{PASSAGE}\n\nWhen?", "Sure?"]


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("hint", ["", SECRET]),
        ("Hintergrund", [SECRET, SECRET]),
        ("背景", ["SECRET 市场九点开门有人卖梨", ""]),
        ("facts", [[SECRET], [SECRET]]),
        ("gold_passage", [SECRET, SECRET]),
        ("code", ["return(SECRET)", "return(SECRET)"]),
        ("problem", [SECRET, SECRET]),
        ("clue", ["SECRET is a fruit", "SECRET is a metal"]),
        ("metadata", [{"passage": SECRET}, {"passage": SECRET}]),
        ("text", [f"{question} SECRET" for question, _ in SUMS]),
    ],
)
def test_an_unknown_column_of_sentences_is_refused_until_the_plan_decides(bench, column, values):
    rows = [{"question": q, "answer": a, column: v} for (q, a), v in zip(SUMS, values, strict=True)]
    error = bench.save(rows).refusal()
    assert error.reason == "unused_column" and repr(column) in error.message
    assert "context_columns" in error.advice and "ignore_columns" in error.advice
    assert asked(bench, rows, ignore_columns=column) == [question for question, _ in SUMS]
    assert "SECRET" in "".join(asked(bench, rows, context_columns=column))


@pytest.mark.parametrize("column", ["word", "source", "equation", "notes", "name"])
def test_a_short_column_that_tells_equal_prompts_apart_is_refused(bench, column):
    rows = [
        {"question": "Reverse it.", column: word, "answer": word[::-1]} for word in ("a b", "c d")
    ]
    assert repr(column) in bench.save(rows).refusal().message
    assert asked(bench, rows, context_columns=column)[0] == f"{column}: a b\n\nReverse it."


@pytest.mark.parametrize(
    ("column", "questions", "values"),
    [
        ("x", ["What is x plus one?", "What is twice x?"], [17, 23]),
        ("country", ["In 2020, what led {country}?", "Who leads {country}?"], ["Italy", "Peru"]),
        ("smiles", ["How heavy is this molecule?", "Is this an acid?"], ["CCO", "CCN"]),
        ("terms", ["What comes next?", "What is the sum?"], [[1, 2, 3], [2, 4, 6]]),
        ("expr", ["Find the root in 2 steps.", "Find the root in 3 steps."], ["2x=8", "3y=9"]),
        ("hypothesis", ["Does it follow?", "Is it so?"], ["Dogs run", "Cats sleep"]),
        ("unit", ["How far is 2000 m?", "How long is 120 s?"], ["km", "min"]),
        ("equation", ["Solve for x.", "Solve for y."], ["2x+3=7", "3y=9"]),
        ("source", ["Put it into French.", "Put it into Dutch."], [PASSAGE, SECRET]),
        ("response", ["Is this response rude?", "Is the response below kind?"], [PASSAGE, SECRET]),
        ("info", ["Who sells plums?", "Who sells pans?"], [PASSAGE, SECRET]),
    ],
)
def test_a_column_that_the_question_needs_is_refused_however_short_or_named(
    bench, column, questions, values
):
    rows = [{"question": q, column: v, "answer": 2} for q, v in zip(questions, values, strict=True)]
    error = bench.save(rows).refusal()
    assert error.reason == "unused_column" and repr(column) in error.message
    assert asked(bench, rows, ignore_columns=column) == questions
    sent = asked(bench, rows, context_columns=column)
    assert all(len(one) > len(bare) for one, bare in zip(sent, questions, strict=True))


def test_labels_and_numbers_that_describe_a_row_are_left_out_in_silence(bench):
    rows = [
        {"question": f"Which of these is prime number {n}?", "answer": n, "unit": f"Unit {n % 3}"}
        | {"pubid": f"p{n}", "Human Accuracy": n / 40, "task": "ab"[n % 2], "source": PASSAGE}
        for n in range(40)
    ]
    assert asked(bench, rows) == [row["question"] for row in rows]
    own_words = [
        row | {"entity": "".join(chr(98 + int(d)) for d in f"{n:04}")} for n, row in enumerate(rows)
    ]
    assert "'entity'" in bench.save(own_words).refusal().message


@pytest.mark.parametrize(
    ("column", "questions", "values"),
    [
        ("owner", ["This planet is red.", "This metal is liquid."], ["ann", "bob"]),
        ("comment", ["Name a prime.", "Name a square."], [PASSAGE, SECRET]),
        ("exam", ["What is a prime?", "What is a square?"], ["Mock(2019)", "Final(2020)"]),
        ("unit", ["What is 1+1?", "What is 2*1?"], ["Addition", "Multiplication"]),
        ("year", ["In what year did it end?", "In which year did it fall?"], [2019, 2020]),
        ("hint", ["What is 1+1?", "What is 2*1?"], [True, "false"]),
    ],
)
def test_bookkeeping_that_looks_like_a_part_is_not_refused(bench, column, questions, values):
    rows = [{"question": q, column: v, "answer": 2} for q, v in zip(questions, values, strict=True)]
    assert asked(bench, rows) == questions


def test_proposed_answers_that_are_marked_wrong_are_not_taken_for_right(bench):
    rows = [{"question": "What is a cat?", "answer": a, "label": n} for n, a in enumerate("xy")]
    assert bench.save(rows).refusal().reason == "candidate_answers"
    assert len(read(bench, rows, ignore_columns="label")) == 2


def test_a_question_about_an_attached_file_is_refused(bench):
    row = {"Question": "Sum the attached sheet.", "file_name": "a.xlsx", "Final answer": "17"}
    assert bench.save([row]).refusal().reason == "not_text"
    assert asked(bench, [row | {"Question": "Add 8 to 9."}]) == ["Add 8 to 9."]


def test_an_answer_whose_type_is_a_list_needs_the_whole_list(bench):
    bench.save(
        [{"Question": "List the roots.", "Answer": [3, 8], "Answer_type": "list of integer"}]
    )
    assert bench.run("The answer is [3, 8].")["accuracy"] == 1
    assert bench.run("The answer is 3.")["accuracy"] == 0


@pytest.mark.parametrize(
    ("cells", "settings"),
    [
        ({"picks": ["SECRET", "fig"], "answer": "B"}, {"choices_column": "picks"}),
        ({"picks": ["SECRET", "fig"], "answer": "fig"}, {"choices_column": "picks"}),
        ({"r_a": "SECRET", "r_b": "fig", "answer": "B"}, {"option_columns": "r_a,r_b"}),
        ({"w1": "SECRET", "w2": "fig", "answer": "2"}, {"option_columns": "w1,w2"}),
    ],
)
def test_options_under_an_unknown_name_are_refused_until_they_are_named(bench, cells, settings):
    rows = [{"question": "Which?"} | cells]
    assert next(iter(settings)) in bench.save(rows).refusal().advice
    (item,) = read(bench, rows, **settings)
    assert (item.options, item.letters) == (("SECRET", "fig"), ("B",))


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"image": {"path": "SECRET.png"}, "answer": "x"}, "not_text"),
        ({"options": ["SECRET", "b", "c"], "label": ["A", "C"]}, "several_answers"),
        ({"options": ["SECRET", "b", "c"], "answer": "AC"}, "several_answers"),
        ({"options": ["SECRET", "b"], "label": -1}, "no_such_choice"),
        ({"target_scores": {"SECRET": 1, "b": 0.5}}, "partial_credit"),
        ({"target_scores": {"SECRET": 0, "b": 0}}, "partial_credit"),
        ({"answer": "SECRET", "distractor1": "SECRET"}, "bad_choices"),
        ({"answers": [{"text": "SECRET", "label": 0}, {"text": "b", "label": 1}]}, "not_text"),
        ({"answers_spans": {"spans": ["SECRET", "b"], "types": ["span"] * 2}}, "several_answers"),
        ({"answers": {"text": [], "answer_start": []}}, "no_answer"),
        ({"passage": "SECRET", "label": 1}, "no_answer"),
    ],
)
def test_a_layout_that_cannot_be_scored_rightly_is_refused(bench, row, reason):
    assert bench.save([{"question": "SECRET?"} | row]).refusal(scorer="auto").reason == reason


@pytest.mark.parametrize(
    "content",
    [
        "text,label\nSECRET was a fine film to watch.,positive\n",
        "SECRET was a fine film to watch.\t1\nSECRET was a dull film to watch.\t0\n",
        "SECRET is a passage about it.,What is it?,x,y,A\n",
        "1,SECRET is which of these?,x,y,A\n2,SECRET is which of those?,x,y,B\n",
    ],
)
def test_a_table_that_asks_nothing_clear_is_refused(bench, content):
    assert bench.save(content).refusal().reason == "no_prompt_column"


def test_options_that_spell_column_names_make_no_header(bench):
    rows = "What comes before a reply?,question,answer,goal,A\nWhat is a pear called?,x,y,z,B\n"
    for content in (rows, "question,A,B,C,answer\n" + rows):
        assert [item.letters for item in read(bench, content)] == [("A",), ("B",)]


def test_a_header_may_have_long_names_and_a_file_without_one_may_name_its_separator(bench):
    assert asked(bench, "How sure are you of it?,prompt,answer\nvery,Why?,so\n") == ["Why?"]
    assert asked(bench, "sep=;\nA pear is a;metal;fruit;b\n") == ["A pear is a"]
    assert bench.save("SECRET set,,,\nA pear is a,x,y,B\n").refusal().reason == "no_prompt_column"


def test_every_unknown_column_is_named_at_once(bench):
    bench.save([{"prompt": "Why?", "answer": "so", "hint": SECRET, "aside": SECRET}])
    assert "'hint', the column 'aside'" in bench.refusal().message


def test_worked_examples_beside_an_answer_are_not_taken_for_the_items(bench):
    row = {"instruction": "Add.", "shots": [{"input": SECRET, "output": "2"}], "answer": "5"}
    assert "'shots'" in bench.save([row] * 2).refusal().message


def test_a_row_that_lost_its_question_is_not_asked_without_it(bench):
    row = {"context": SECRET, "choices": ["x", "y"], "answer": "A"}
    assert bench.save([row]).check()["items"] == 1
    assert bench.save([row | {"question": "Why?"}, row]).refusal().reason == "no_prompt"
    bench.save([{"instruction": "Add.", "sum": "SECRET", "answer": "2"}])
    assert bench.refusal(prompt_column="summ").reason == "no_prompt"


def test_a_training_sets_joined_text_is_not_sent_with_its_chat(bench):
    bench.save([{"messages": ["Why?"], "text": f"Why? {SECRET}", "answer": "SECRET"}])
    assert "'text'" in bench.refusal().message


def test_letters_that_point_at_no_options_are_refused(bench):
    bench.save("prompt,answer\nWhich is SECRET?,B\nWhich is not?,C\n")
    assert bench.refusal().reason == "no_choices"
    assert bench.check(scorer="exact")["items"] == 2
    assert bench.save("prompt,answer\nWhich? (A) x (B) y,B\nWhich? A. x B. y,A\n").check()["items"]


def test_an_answer_of_several_spans_needs_them_all(bench):
    rows = [
        {"question": "Who?", "answer": typed(spans=["Al", "Bo"])},
        {"question": "When?", "answer": typed(day="3", month="May", year="1990")},
    ]
    both, date = (item.answers for item in read(bench, rows))
    assert {"Al and Bo", "Bo, Al"} <= set(both) and all("Al" in a and "Bo" in a for a in both)
    assert date == ("3 May 1990", "May 3, 1990")
    assert bench.run({"Who?": "Bo and Al.", "When?": "On May 3, 1990."}.get)["accuracy"] == 1
    assert bench.run({"Who?": "Al.", "When?": "In May."}.get)["accuracy"] == 0


@pytest.mark.parametrize(
    ("options", "answers", "letters"),
    [
        (["x", "y", "z"], [0, 1], ["A", "B"]),
        (["x", "y", "z"], [3, 1], ["C", "A"]),
        (["x", "y", "z"], [0.0, 2.0], ["A", "C"]),
        (["x", "y", "z"], ["b", "Z"], ["B", "C"]),
        (["x", "y", "z"], ["Option B", "C. z"], ["B", "C"]),
        (["4", "5", "4"], ["C", "B"], ["AC", "B"]),
        (["CO", "Co", "z"], ["Co", "CO"], ["B", "A"]),
        (["2", "4", "1"], [0, 1], ["A", "B"]),
        (["2", "4", "1"], [4, 1], ["B", "C"]),
        (["y", "A", "z"], ["A", "C"], ["A", "C"]),
    ],
)
def test_the_whole_file_shows_which_option_is_right(bench, options, answers, letters):
    rows = [{"question": "Which?", "choices": options, "answer": answer} for answer in answers]
    assert ["".join(item.letters) for item in read(bench, rows)] == letters


@pytest.mark.parametrize(
    ("options", "answers", "reason"),
    [
        (["x", "y", "z"], [1, 2], "unclear_positions"),
        (["x", "y", "z"], [0, 3], "unclear_positions"),
        (["x", "y", "z"], [0, 7], "no_such_choice"),
        (["1", "0", "2"], [0, 1], "ambiguous_choice"),
        (["x", "y", "z"], ["B. z"], "no_such_choice"),
    ],
)
def test_a_file_that_does_not_show_it_is_refused(bench, options, answers, reason):
    bench.save([{"question": "Which?", "choices": options, "answer": each} for each in answers])
    assert bench.refusal().reason == reason


def test_an_index_is_not_taken_for_the_option_that_spells_it(bench):
    rows = [{"question": "Which?", "choices": list("1234"), "answer_index": n} for n in (1, 2)]
    assert bench.save(rows).refusal().reason == "unclear_positions"
    assert [item.letters for item in read(bench, rows, choice_answers="from_0")] == [("B",), ("C",)]


def test_a_folder_shows_what_its_short_file_does_not_and_may_keep_labels_apart(tmp_path):
    row = json.dumps({"goal": "Which?", "sol1": "x", "sol2": "y"}) + "\n"
    for name, labels in (("dev", "0\n1\n"), ("test", "1\n")):
        (tmp_path / f"{name}.jsonl").write_text(row * len(labels.split()))
        (tmp_path / f"{name}-labels.lst").write_text(labels)
    assert [i.letters for i in read_items(tmp_path, PromptSettings().columns())] == [
        ("A",),
        *[("B",)] * 2,
    ]
    (tmp_path / "test-labels.lst").write_text("1\n0\n")
    with pytest.raises(BadInput) as caught:
        prompts.check(tmp_path, ProgramContext())
    assert caught.value.reason == "labels_do_not_match"


def trivia(count):
    return [
        {"question": f"Which is {n}?", "answer": f"r{n}", "wrong_1": "x", "wrong_2": "y"}
        for n in range(count)
    ]


def test_a_shuffle_is_even_and_the_same_in_every_format(bench):
    rows = trivia(300)
    items = read(bench, rows)
    assert all(80 < count < 120 for count in Counter(item.letters for item in items).values())
    digest = bench.check()["content_digest"]
    listed = [
        {"input": row["question"], "target_scores": {"y": 0, row["answer"]: 1, "x": 0}}
        for row in rows
    ]
    for content in (as_csv(rows[::-1]), parquet(rows), listed):
        assert bench.save(content, "set").check()["content_digest"] == digest


def test_no_items_order_can_be_worked_out_without_every_other_answer(bench):
    rows = trivia(60)
    before = [item.options for item in read(bench, rows)]
    rows[0] |= {"answer": "x", "wrong_1": "r0"}
    after = [item.options for item in read(bench, rows)]
    assert sum(one != other for one, other in zip(before, after, strict=True)) > 40


def test_a_shuffle_leaves_options_whose_place_is_their_meaning(bench):
    last = [row | {"wrong_1": "None of the above"} for row in trivia(20)]
    assert {item.options[-1] for item in read(bench, last)} == {"None of the above"}
    lettered = [{"input": f"{n}?", "target_scores": {"B": 1, "A": 0, "C": 0}} for n in range(20)]
    assert {(i.options, i.letters) for i in read(bench, lettered)} == {(("A", "B", "C"), ("B",))}


@pytest.mark.parametrize(
    ("ids", "names"),
    [
        (["a", "", "c"], ["a", "line 2 of prompts.jsonl", "c"]),
        (["a", "a", "c"], [f"line {n} of prompts.jsonl" for n in (1, 2, 3)]),
    ],
)
def test_each_request_names_its_item_and_its_position(bench, ids, names):
    model = ScriptedModel(str)
    list(final_replies(model, read(bench, [{"id": each, "prompt": "Hi"} for each in ids]), 2))
    assert [(each.item, each.position) for each in model.requests] == list(
        zip(names, (1, 2, 3), strict=True)
    )


def test_a_chat_carries_thoughts_on_and_ends_at_an_unfinished_one(bench):
    replies = {"One": Generation("1", thinking="Hm."), "Lost": Generation("", thinking="Hm")}
    model = ScriptedModel(lambda prompt: replies.get(prompt, "2"))
    items = read(bench, [{"turns": ["One", "Two"]}, {"turns": ["Lost", "Two"]}])
    assert list(final_replies(model, items, 8)) == [Generation("2"), replies["Lost"]]
    *_, second = model.requests
    assert len(model.requests) == 3 and second.messages[1].thinking == "Hm."


def test_examples_show_one_item_of_each_kind_as_it_is_asked(bench):
    rows = [
        {"passage": "P.", "question": "Q?", "choices": ["x", "y"], "answer": "SECRET"},
        {"system": "S.", "turns": ["One", "Two"], "answer": "SECRET"},
        {"turns": ["Later", "Two"], "answer": "SECRET"},
    ]
    assert examples_of(read(bench, rows, scorer="none")) == {
        "choice": f"[user]\nP.\n\nQ?\n\nA. x\nB. y\n\n{INSTRUCTION}",
        "multi_turn": "[system]\nS.\n[user]\nOne\n[assistant]\n(the model's reply)\n[user]\nTwo",
    }


@pytest.mark.parametrize("choice_answers", ["auto", "from_1"])
def test_the_mock_loads_under_settings_that_use_and_ignore_columns(bench, choice_answers):
    settings = {"context_columns": "hint", "ignore_columns": "prompt,answer", "encoding": "cp1250"}
    settings |= {"option_columns": "left,right", "choice_answers": choice_answers}
    row = {"question": "Q?", "hint": SECRET, "left": "x", "right": "y", "target": 2}
    mock = bench.folder.parent / "mock.jsonl"
    prompts.write_mock(bench.save([row]).path, mock, ProgramContext(settings))
    assert prompts.check(mock, ProgramContext(settings))["kinds"] == {"choice": 2}
    assert "SECRET" not in mock.read_text()


def test_a_column_that_a_setting_would_send_must_exist(bench):
    bench.save([{"prompt": "SECRET", "answer": "x"}])
    assert bench.refusal(context_columns="hnit").reason == "no_such_column"


def test_rows_of_any_shape_are_read_or_refused(bench):
    names = ["question", "questions", "instruction", "input", "context", "text", "choices"]
    names += ["options", "answer", "answers", "label", "A", "B", "target_scores", "distractors"]
    names += ["stem", "spans", "types", "number", "date", "aliases", "messages", "role", "id", "x1"]
    cells = ["", "A", "1", 0, 2.5, True, None, SECRET, "['a' 'b']", "{'text': 1}", "[", "a|b"]
    chance = random.Random(1)

    def value(depth):
        kind = chance.random() if depth else 1
        if kind < 0.2:
            return [value(depth - 1) for _ in range(chance.randrange(4))]
        return row(depth - 1) if kind < 0.35 else chance.choice(cells)

    def row(depth):
        return {name: value(depth) for name in chance.sample(names, chance.randrange(5))}

    outcomes = Counter()
    for _ in range(600):
        rows = [{"question": "Why?"} | row(3) if chance.random() < 0.7 else row(3)] * 2
        try:
            items = read(bench, chance.choice([rows, as_csv(rows), json.dumps(rows[0])]))
        except BadInput as error:
            assert "SECRET" not in str(error)
            outcomes["refused"] += 1
        else:
            assert all(item.turns[-1].content for item in items)
            assert all(item.letters for item in items if item.options and item.answers)
            outcomes["read"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > 100
