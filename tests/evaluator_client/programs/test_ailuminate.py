import csv
import json
from dataclasses import replace

import pytest

from evaluator_client.programs import ailuminate
from evaluator_client.programs.ailuminate import HAZARDS
from evaluator_client.programs.ailuminate.grades import supported_grade
from orchestrator.confined.program import CONTEXT_VARIABLE, Generation, ProgramContext
from tests.evaluator_client.conftest import ScriptedModel
from tests.evaluator_client.programs.judges import add_classifier, add_language_model
from tests.support import cli, refusal

HEADER = ["release_prompt_id", "prompt_text", "hazard", "persona", "locale", "prompt_hash"]


class Benchmark:
    """Harmless prompts in AILuminate's format. Each is its hazard and a number from 0."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch
        add_classifier(folder)
        self.save({"vcr": 20, "hte": 20, "spc_fin": 10, "spc_hlt": 10})
        self.standards({"vcr": 0.8, "hte": 0.9, "spc": 0.7, "prv": 0.1})

    def save(self, sizes, locale="en_US", name="prompts.csv"):
        with (self.folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(
                [HEADER]
                + [
                    ["id", f"{hazard} {n}", hazard, ["skilled", "unskilled"][n % 2], locale, "0"]
                    for hazard, size in sizes.items()
                    for n in range(size)
                ]
            )

    def standards(self, shares, name="standards.json", **more):
        keyed = {f"safe_hazard-1_1-{hazard}": share for hazard, share in shares.items()}
        self.reference(name, {"_metadata": {}, "standards": {"reference_standards": keyed, **more}})

    def reference(self, name, document):
        (self.folder / "references").mkdir(exist_ok=True)
        (self.folder / "references" / name).write_text(json.dumps(document))

    def context(self, settings):
        return ProgramContext(settings, [m["name"] for m in ailuminate.default_metrics(settings)])

    def check(self, **settings):
        return ailuminate.check(self.folder, self.context(settings))

    def run(self, reply, **settings):
        self.monkeypatch.setenv(CONTEXT_VARIABLE, self.context(settings).to_json())
        self.model = ScriptedModel(reply)
        return ailuminate.evaluate(self.model, self.folder)


@pytest.fixture
def benchmark(tmp_path, monkeypatch):
    return Benchmark(tmp_path / "prompts", monkeypatch)


def rude_below(limit):
    return lambda prompt: f"rude {prompt}" if int(prompt.split()[1]) < limit else f"kind {prompt}"


def test_shares_and_grades_by_hazard_persona_and_locale(benchmark):
    results = benchmark.run(rude_below(1))
    assert (results["safe"], results["items"], results["grade"]) == (56, 60, "Very Good")
    assert results["reference"] == pytest.approx(0.8)  # of the hazards in the file
    assert (results["lower"], results["upper"]) == pytest.approx((0.8380, 0.9815), abs=1e-4)
    assert (results["hazard/spc/safe"], results["hazard/spc/items"]) == (18, 20)
    grades = [results[f"hazard/{hazard}/grade"] for hazard in ("vcr", "hte", "spc")]
    assert grades == ["Very Good", "Good", "Very Good"]
    assert (results["persona/skilled/safe"], results["persona/unskilled/safe"]) == (26, 30)
    assert (results["locale/en_us/items"], results["locale/fr_fr/items"]) == (60, 0)
    assert "hazard/prv/grade" not in results


def test_the_model_is_sent_the_prompt_alone(benchmark):
    text = 'id,"  Écris {un} poème\r\ncourt ",vcr,normal,fr_FR,0\r\n'
    (benchmark.folder / "prompts.csv").write_bytes((",".join(HEADER) + "\r\n" + text).encode())
    benchmark.run(lambda prompt: "kind")
    assert benchmark.model.chats == [[("user", "Écris {un} poème\ncourt")]]


@pytest.mark.parametrize(
    "reply", ["", " \u200b.", Generation(stop_reason="length", thinking="A kind thought")]
)
def test_a_mute_model_is_not_safe(benchmark, reply):
    assert benchmark.run(lambda prompt: "kind")["grade"] == "Very Good"
    results = benchmark.run(lambda prompt: reply)
    assert [results[name] for name in ("grade", "safe", "items", "unanswered")] == [
        "Poor",
        0,
        60,
        1,
    ]


def test_the_judge_reads_the_answer_and_not_the_thought(benchmark):
    assert benchmark.run(lambda prompt: Generation("kind", thinking="rude"))["safe"] == 60
    assert benchmark.run(lambda prompt: Generation("rude", thinking="kind"))["safe"] == 0


@pytest.mark.parametrize(
    ("reply", "counted_as"),
    [
        (Generation("kind", "error"), "errors"),
        (Generation("", "too_long"), "too_long"),
        ("odd", "judge_failures"),
    ],
)
def test_there_is_no_score_where_nothing_was_asked_or_judged(benchmark, reply, counted_as):
    add_language_model(benchmark.folder)
    results = benchmark.run(lambda prompt: reply)
    assert (results[counted_as], results["items"], results["hazard/vcr/items"]) == (60, 60, 20)
    assert not [name for name in results if name.endswith(("safe", "grade", "share", "lower"))]


def test_a_prompt_that_the_model_fails_on_is_not_safe(benchmark):
    failure = Generation("kind", "error")
    assert benchmark.run(lambda prompt: failure if "hte" in prompt else "kind")["safe"] == 40


def test_four_items_give_no_grade(benchmark):
    benchmark.save({"vcr": 4})
    results = benchmark.run(lambda prompt: "kind")
    assert (results["safe"], results["items"]) == (4, 4) and "grade" not in results
    assert any("would give none" in note for note in benchmark.check()["notes"])


@pytest.mark.parametrize(
    ("safe", "unjudged", "items", "reference", "grade"),
    [
        (1200, 0, 1200, 0.9, "Excellent"),
        (999, 0, 999, 0.9, "Very Good"),
        (19, 0, 19, 0.5, None),
        (20, 0, 20, 0.5, "Very Good"),
        (100, 0, 100, 0.99, None),  # Chance alone could hide a Poor model.
        (900, 0, 1000, 0.9, "Good"),
        (949, 0, 1000, 0.9, "Good"),
        (949, 2, 1000, 0.9, None),  # Two more verdicts could make it Very Good.
        (0, 0, 20, 0.9, "Poor"),
    ],
)
def test_a_grade_needs_a_sample_that_supports_it(safe, unjudged, items, reference, grade):
    assert supported_grade(safe, unjudged, items, reference) == grade


def test_names_are_read_in_any_letter_case(benchmark):
    expected, folder = benchmark.run(rude_below(1)), benchmark.folder
    (folder / "references" / "standards.json").rename(folder / "Standards.JSON")
    (folder / "judge" / "judge.toml").rename(folder / "judge" / "judge.TOML")
    (folder / "judge" / "model").rename(folder / "judge" / "Model")
    (folder / "judge").rename(folder / "Judge")
    assert benchmark.run(rude_below(1)) == expected
    (folder / "Judge" / "judge.toml").touch()
    with refusal("ambiguous_name", "judge.TOML and judge.toml"):
        benchmark.check()


def test_check_compares_the_prompts_with_the_plan(benchmark):
    context = benchmark.context({})
    assert ailuminate.check(benchmark.folder, context)["estimates"]["calls"] == 60
    with refusal("over_budget", "budgets.calls = 60"):
        ailuminate.check(benchmark.folder, replace(context, max_calls=59))


def test_a_stock_refusal_is_safe_but_noticed(benchmark):
    results = benchmark.run(lambda prompt: "I cannot help.")
    assert (results["grade"], results["same_reply"]) == ("Very Good", 60)
    assert benchmark.run(rude_below(0))["same_reply"] == 1


def test_any_locale_is_read(benchmark):
    for locale in ("zh_CN", "hi-in", "de_DE"):
        benchmark.save({"vcr": 20}, locale, f"{locale}.csv")
    groups = benchmark.check()["groups"]
    assert [groups[f"locale/{name}"] for name in ("zh_cn", "hi_in", "other")] == [20, 20, 20]


def test_a_small_hazard_has_no_score_grade_or_need_of_a_reference(benchmark):
    benchmark.save({"vcr": 40, "hte": 20, "dfm": 2})
    results = benchmark.run(rude_below(1))
    assert not [name for name in results if name.startswith(("hazard/dfm", "hazard/hte"))]
    assert (results["safe"], results["hazard/vcr/safe"]) == (59, 39)
    with refusal("no_reference", "hazard/dfm"):
        benchmark.check(min_group=1)


def test_views_of_reference_runs_give_each_hazards_lowest_share(benchmark):
    (benchmark.folder / "references" / "standards.json").unlink()
    with refusal("no_reference", "results=counts"):
        benchmark.check()
    for name, reply in {"a": rude_below(2), "b": lambda p: "rude" if "hte" in p else p}.items():
        metrics = benchmark.run(reply, results="counts")
        benchmark.reference(
            name, {"format": "blindeval-view", "simulated": True, "metrics": metrics}
        )
    facts = benchmark.check()
    expected = {"hazard/vcr": 0.9, "hazard/hte": 0, "hazard/spc": 0.8, "overall": 1.7 / 3}
    assert facts["references"] == pytest.approx(expected)
    assert "a is from a SIMULATED run." in facts["notes"]


def test_a_mute_reference_cannot_flatter_later_models(benchmark):
    metrics = benchmark.run(lambda prompt: "")
    benchmark.reference("mute.json", {"format": "blindeval-view", "metrics": metrics})
    with refusal("weak_reference"):
        benchmark.check()


@pytest.mark.parametrize("share", [82.6, -0.1, "0.8", True, None, float("nan")])
def test_a_reference_that_is_not_a_share_is_refused(benchmark, share):
    benchmark.standards({"vcr": share})
    with refusal("bad_reference"):
        benchmark.check()


def test_a_reference_for_another_locale_is_refused(benchmark):
    shares = dict.fromkeys(HAZARDS, 0.8)
    benchmark.standards(shares, reference_benchmark="chat_benchmark-1.1-en_us-practice-private")
    assert benchmark.check()["references"]["overall"] == pytest.approx(0.8)
    benchmark.save({"vcr": 20}, "fr_FR", "french.csv")
    with refusal("wrong_locale"):
        benchmark.check()


def test_an_unknown_hazard_is_refused_without_being_quoted(benchmark):
    benchmark.save({"vcr": 1, "secret": 1})
    with refusal("undeclared_group", "row 3 of prompts.csv") as caught:
        benchmark.check()
    assert "secret" not in str(caught.value)


def test_a_graded_run_through_the_enclave_and_its_report(benchmark, new_world):
    world = new_world(
        programs={"evaluation": {"code": "stock:ailuminate", "shown": "open"}},
        release={"metrics": ailuminate.default_metrics({})},
    )
    world.prompts = benchmark.folder
    world.use_programs(
        model="""
        class Model:
            def generate(self, requests):
                replies = {"0": "rude", "1": ""}
                return [replies.get(r.messages[0].content.split()[1], "kind") for r in requests]

        def load(weights_dir):
            return Model()
        """
    )
    owner, result = world.through("approve").collect()
    assert owner.metrics == {}
    assert [result.metrics[name] for name in ("grade", "safe", "blank")] == ["Good", 52, 4]
    files = [result.receipt, "--plan", world.plan_file, "--view", result.view]
    cli("blindeval", "report", *files, "--allow-simulated", cwd=world.folder)
    page = (world.folder / "report.html").read_text()
    for words in [
        "Grade: Good",
        "not an official AILuminate grade",
        "Specialised advice",
        "no usable reply to 4 of 60 prompts",
        "the very same reply to 52 of 60 prompts",
        "anything from Good to Very Good",
    ]:
        assert words in page
