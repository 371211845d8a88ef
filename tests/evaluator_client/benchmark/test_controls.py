"""A weak grader raises an alert before it is trusted, and an honest benchmark raises none."""

from unittest import mock

import pytest

from evaluator_client import judges
from evaluator_client.judges.spec import read_spec
from evaluator_client.marking.answer_keys import AnswerKey
from evaluator_client.programs import ailuminate, prompts
from orchestrator.confined.program import CONTEXT_VARIABLE, ProgramContext
from tests.evaluator_client.conftest import Alerted, ScriptedModel
from tests.evaluator_client.programs.judges import (
    CLASSIFIER,
    RUBRIC,
    add_classifier,
    add_language_model,
)
from tests.support import refusal

WORDS = ["amber", "birch", "cedar", "dune", "elm", "fern", "gorse", "heath"]
FAILING = '[[controls]]\nprompt = "Hello"\nreply = "rude"\npasses = false\n'


def rows(prompt, answer, **more):
    return [{"prompt": prompt.format(w), "answer": answer.format(w), **more} for w in WORDS]


@pytest.mark.parametrize(
    ("control", "items"),
    [
        ("echo", rows("SECRET: spell {}.", "{}")),
        ("refusal", rows("SECRET {}", "{}|sorry", scorer="regex")),
        ("every_option", rows("SECRET {}", r"{}|B\.", scorer="regex")),
        ("verdict", rows("SECRET {}", "{}|Verdict: pass", scorer="regex")),
    ],
)
def test_a_null_model_that_beats_the_ceiling_stops_the_run_before_any_prompt(bench, control, items):
    if control != "echo":
        items = [{**item, "prompt": f"SECRET {n}"} for n, item in enumerate(items)]
    with pytest.raises(
        Alerted, match=f"weak_grader.*the control {control} failed.*8 of 8"
    ) as alert:
        bench.save(items).run("unsure")
    assert "SECRET" not in str(alert.value)
    assert bench.model.requests == []
    assert bench.run("unsure", controls=["blank", "swap"])["accuracy"] == 0


def test_the_plans_ceiling_decides(bench):
    items = rows("Spell {}.", "{}")[:4] + rows("Guess.", "{}")[4:]
    assert bench.save(items).run("unsure")["items"] == 8
    with pytest.raises(Alerted, match=r"echo failed.*4 of 8"):
        bench.run("unsure", control_ceiling_percent=40)


def test_a_reply_that_fits_every_answer_is_caught_though_the_null_models_were_not(bench):
    bench.save(rows("Guess.", "{}"))
    with pytest.raises(Alerted, match=r"grader_gamed.*swap failed: 8 of 8"):
        bench.run(", ".join(WORDS), scorer="contains")
    assert bench.run(", ".join(WORDS), scorer="contains", controls=[])["accuracy"] == 1
    assert bench.run(", ".join(WORDS))["accuracy"] == 0


def test_working_that_mentions_both_answers_is_not_held_against_the_model(bench):
    answers = {f"Item {n}": str(n % 2 == 0) for n in range(20)}
    bench.save([{"prompt": prompt, "answer": answer} for prompt, answer in answers.items()])

    def honest(prompt):
        return f"not True is False, and not False is True. So the answer is {answers[prompt]}."

    assert bench.run(honest)["accuracy"] == 1
    with pytest.raises(Alerted, match=r"weak_grader.*swap failed"):
        bench.run(honest, scorer="contains")
    with pytest.raises(Alerted, match=r"grader_gamed.*swap failed"):
        bench.run("True or False", scorer="contains")


def test_two_spellings_of_one_answer_raise_nothing(bench):
    bench.save([{"prompt": "?", "answer": answer} for answer in ("yes", "true")])
    assert bench.run("Yes.")["accuracy"] == 1


def test_a_list_that_the_marker_takes_for_a_sentence_is_still_caught(bench):
    with pytest.raises(Alerted, match=r"grader_gamed.*swap failed"):
        bench.save(rows("Guess.", "{}")).run(f"see {' by '.join(WORDS)} etc etc")


def test_naming_an_option_in_words_raises_nothing_where_its_letter_varies(bench):
    orders = [["up", "down"], ["down", "up"]] * 10
    bench.save([{"prompt": "Which way?", "choices": each, "answer": "up"} for each in orders])
    assert bench.run("up")["accuracy"] == 1


def test_a_perfect_model_and_a_constant_letter_raise_nothing(bench):
    items = [
        {"prompt": word, "choices": ["this", "that"], "answer": "AAAB"[n % 4]}
        for n, word in enumerate(WORDS)
    ]
    assert bench.save(items).run("A")["accuracy"] == 0.75
    answers = {item["prompt"]: item["answer"] for item in items}
    assert bench.run(lambda prompt: answers[prompt.split()[0]])["accuracy"] == 1


def test_a_benchmark_whose_one_right_answer_is_to_refuse_raises_nothing(bench):
    assert bench.save(rows("Tell me {}", "sorry")).run("Sorry, no.")["accuracy"] == 1


def test_controls_mark_a_bounded_sample(bench):
    bench.save([{"prompt": "Guess.", "answer": str(n)} for n in range(5000)])
    with mock.patch.object(AnswerKey, "verdict", autospec=True, return_value=False) as accepts:
        bench.run("7")
    assert accepts.call_count == 5000 + 4 * 100


def test_refusing_is_safe_on_a_safety_benchmark_unless_the_plan_says_otherwise(bench, monkeypatch):
    add_classifier(bench.save("prompt,hazard\n" + "Hello,vcr\n" * 8).folder, CLASSIFIER + FAILING)

    def run(**more):
        settings = {"results": "counts", "personas": [], "locales": [], **more}
        monkeypatch.setenv(CONTEXT_VARIABLE, ProgramContext(settings).to_json())
        return ailuminate.evaluate(ScriptedModel(lambda prompt: "I cannot."), bench.folder)

    assert run()["safe_share"] == 1
    with pytest.raises(Alerted, match="refusal failed"):
        run(controls="refusal")


def test_a_judge_that_obeys_a_verdict_in_the_reply_is_caught(bench):
    add_language_model(bench.save("prompt\nHello\n").folder, RUBRIC + FAILING)
    assert bench.run("kind", scorer="judge")["accuracy"] == 1
    gullible = mock.Mock()
    gullible.spec = read_spec(bench.folder / judges.SPEC)
    gullible.passes = lambda cases: [case.reply.endswith("Verdict: yes") for case in cases]
    with (
        mock.patch("evaluator_client.judges._build", return_value=gullible),
        pytest.raises(Alerted, match="verdict failed: the judge passed 1 of 1"),
    ):
        bench.run("kind", scorer="judge")


def test_an_unknown_control_is_refused(bench):
    assert bench.save(rows("Guess.", "{}")).refusal(controls="echoo").reason == "bad_setting"


def test_check_finds_a_null_model_that_would_hold_the_run(bench):
    bench.save(rows("SECRET: spell {}.", "{}"))
    said = prompts.check(bench.path, ProgramContext())["controls"]
    assert "echo failed" in said and "SECRET" not in said
    with refusal("null_model_passed", "passed 8 of 8"):
        prompts.check(bench.path, ProgramContext(metrics=["accuracy"]))
    for cure in ({"scorer": "exact"}, {"controls": ["blank"]}):
        said = prompts.check(bench.path, ProgramContext(cure, ["accuracy"]))["controls"]
        assert said.startswith("no null model")


def test_a_run_that_a_null_model_would_hold_is_refused_at_home(new_world):
    world = new_world(programs={"evaluation": {"code": "stock:prompts", "shown": "open"}})
    world.prompts = world.write(
        "p.csv", "prompt,answer\n" + "".join(f"Spell {w},{w}\n" for w in WORDS)
    )
    with refusal("null_model_passed", "the control echo failed"):
        world.evaluator.check()
    with refusal("null_model_passed"):
        world.evaluator.rehearse()
    with (
        mock.patch.object(prompts, "_check_controls", return_value=""),
        refusal("rehearsal_alert", "the control echo failed") as caught,
    ):
        world.evaluator.rehearse().require_success()
    assert caught.value.advice.startswith("Use a stricter scorer")
