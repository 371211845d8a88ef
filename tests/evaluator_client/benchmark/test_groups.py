import itertools
import json
import random

import numpy
import pytest

from evaluator_client.benchmark import groups
from evaluator_client.benchmark.groups import releasable
from evaluator_client.programs import prompts
from orchestrator.confined.program import Generation, ProgramContext
from tests.support import cli, refusal

SUBJECTS = ["subject:art", "subject:law", "subject:music"]


def memberships(**sizes):
    """Each keyword's letters are the groups that its items are in."""
    return [set(letters) for letters, size in sizes.items() for _ in range(size)]


def singled_out(groups, items, minimum):
    """By brute force: some scores rest on a few items alone if removing those lowers the rank."""
    matrix = numpy.array([[1, *(group in item for group in groups)] for item in items])
    rank = numpy.linalg.matrix_rank(matrix)
    return any(
        numpy.linalg.matrix_rank(numpy.delete(matrix, few, axis=0)) < rank
        for few in itertools.combinations(range(len(items)), minimum - 1)
    )


def table(**sizes):
    rows = (f"{name} {n},yes,{name}\n" for name, size in sizes.items() for n in range(size))
    return "prompt,answer,Subject\n" + "".join(rows)


@pytest.mark.parametrize(
    ("sizes", "released"),
    [
        ({"a": 10, "b": 10, "c": 10}, "abc"),
        ({"a": 50, "b": 30, "c": 9}, "a"),  # or the total would give c away
        ({"a": 50, "b": 5, "c": 5}, "a"),
        ({"a": 50, "b": 5, "c": 4}, ""),
        ({"a": 9}, ""),
        ({"ax": 20, "bx": 1, "by": 20}, "ab"),  # x less a is one item
        ({"ax": 5, "ay": 5, "bx": 5, "by": 5}, "abxy"),  # small cells, but none can be isolated
    ],
)
def test_no_released_scores_combine_into_a_small_group(sizes, released):
    groups = sorted(set("".join(sizes)))
    assert releasable(groups, memberships(**sizes), 10) == set(released)
    assert releasable(groups, memberships(**sizes), 1) == set(groups)


def test_the_choice_agrees_with_brute_force_over_three_columns():
    chance = random.Random(1)
    withheld = []
    for _ in range(60):
        items = [set(map(chance.choice, ["abc", "pq", "xy"])) for _ in range(chance.randint(8, 15))]
        released = releasable("abcpqxy", items, 3)
        assert not singled_out(released, items, 3)
        for group in set("abcpqxy") - released:
            assert singled_out([*released, group], items, 3)
        withheld.append(7 - len(released))
    assert min(withheld) == 0 and max(withheld) >= 4


def test_a_search_that_runs_too_long_withholds(monkeypatch):
    items = memberships(ax=5, ay=5, bx=5, by=5)
    monkeypatch.setattr(groups, "SEARCH_STEPS", 1)
    assert releasable("abxy", items, 10) == set()


def test_a_withheld_groups_results_leave_no_trace(bench):
    bench.save(table(art=12, law=10, music=1))

    def results(right, **settings):
        return bench.run(lambda prompt: "yes" * (prompt == right) or "no", **settings)

    assert results("music 0", groups=SUBJECTS) == results("law 3", groups=SUBJECTS)
    unguarded = {"groups": SUBJECTS, "min_group": 1}
    assert results("music 0", **unguarded) != results("law 3", **unguarded)
    assert bench.check(groups=SUBJECTS)["withheld"] == {
        "subject/law": "could expose fewer than 10 items",
        "subject/music": "fewer than 10 items",
    }


def test_failures_stay_in_their_groups_denominator(bench):
    replies = {"art 0": Generation("", "error"), "art 1": "", "law 0": "no"}
    bench.save(table(art=10, law=20))
    results = bench.run(lambda prompt: replies.get(prompt, "yes"), groups=SUBJECTS)
    assert (results["subject/art/accuracy"], results["subject/art/items"]) == (0.8, 10)
    assert (results["subject/law/correct"], results["subject/music/items"]) == (19, 0)
    assert "subject/music/accuracy" not in results


def test_any_words_can_name_a_group(bench):
    values = ["Géographie", "数学", "C++", "C#", "high-school  ART", "unlisted", ""]
    bench.save([{"prompt": "?", "answer": "yes", "Sub ject": value} for value in values])
    listed = ["géographie", "数学", "C++", "C#", "High School art", "*"]
    settings = {"groups": [f"subject:{value}" for value in listed], "min_group": 1}
    titles = prompts.titles(settings)
    sizes = {titles[name]: size for name, size in bench.check(**settings)["groups"].items()}
    assert sizes == {**dict.fromkeys(listed[:-1], 1), "other": 2}
    assert all(name.isascii() for name in titles)


def test_a_whole_number_is_one_group_however_it_is_written(bench):
    bench.save("prompt,answer,level\na,x,2\nb,x,2.0\nc,x,2e0\nd,x,-2\ne,x,2.5\n")
    assert bench.check(groups="level:2,level:*")["groups"] == {"level/2": 3, "level/other": 2}


@pytest.mark.parametrize(
    ("content", "groups", "reason"),
    [
        ("prompt,answer,subject\n?,yes,SECRET", SUBJECTS, "undeclared_group"),
        ("prompt,answer,subject\nSECRET,yes,", SUBJECTS, "no_group"),
        ("prompt,answer\nSECRET,yes", SUBJECTS, "no_group_column"),
        ("prompt,answer,subject,Subject\n?,yes,art,SECRET", SUBJECTS, "ambiguous_column"),
        (table(art=1), ["art"], "bad_setting"),
        (table(art=1), ["subject:art", "Subject:ART"], "bad_setting"),
    ],
)
def test_a_row_is_never_left_out_of_the_groups(bench, content, groups, reason):
    assert bench.save(content).refusal(groups=groups).reason == reason


def test_more_items_than_the_plan_can_count_are_refused_at_home(bench):
    bench.save(table(art=11))
    assert prompts.check(bench.path, ProgramContext({"max_items": 11}, ["items"]))["items"] == 11
    with refusal("too_many_items"):
        prompts.check(bench.path, ProgramContext({"max_items": 10}, ["items"]))


def test_groups_are_scored_and_withheld_through_the_enclave(new_world):
    settings = {"groups": SUBJECTS}
    world = new_world(
        programs={"evaluation": {"code": "stock:prompts", "shown": "open", "settings": settings}},
        release={"metrics": prompts.default_metrics(settings)},
    )
    rows = [("art", "Paris")] * 9 + [("art", "Rome")] * 3 + [("law", "Paris")] * 10
    lines = (f"What is the capital of France?,{a},{s}\n" for s, a in [*rows, ("music", "Oslo")])
    world.prompts = world.write("prompts.csv", "prompt,answer,subject\n" + "".join(lines))
    result = world.evaluate()
    assert {name: value for name, value in result.metrics.items() if value is not None} == {
        "accuracy": 0.826,
        "unanswered": 0,
        "items": 23,
        "no_conclusion": 0,
        "unfinished": 0,
        "subject/art/correct": 9,
        "subject/art/items": 12,
    }
    files = [result.receipt, "--plan", world.plan_file, "--view", result.view]
    done = cli("blindeval", "report", *files, "--allow-simulated", "--json", cwd=world.folder)
    shares = {score["group"]: score["share"] for score in json.loads(done.stdout)["scores"]}
    assert shares == {"": 0.826, "subject/art": 0.75, "subject/law": None, "subject/music": None}
