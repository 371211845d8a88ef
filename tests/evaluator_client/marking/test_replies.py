"""Replies beside the marks of a careful reader. All are model-written and model-labelled.

The files named blind were written without sight of the marker, and the others beside its rules.
`is_missed` flags each reply that the marker is known to get wrong.
"""

import json
from pathlib import Path

import pytest

from orchestrator.confined.program import Generation
from orchestrator.confined.thinking import split_thinking

CASES = [
    json.loads(line)
    for file in sorted(Path(__file__).parent.glob("*.jsonl"))
    for line in file.read_text("utf-8").splitlines()
]


def marked(bench, case):
    row = {name: case[name] for name in ("prompt", "answer", "choices", "scorer") if name in case}
    split = split_thinking(case["reply"])
    reply = Generation(split.text, "length" if case.get("cut") else "stop", thinking=split.thinking)
    results = bench.save([{"prompt": "Well?"} | row]).run(lambda prompt: reply, controls=[])
    if case.get("concludes") is False and not results["no_conclusion"]:
        return None
    return results["correct"] == 1


@pytest.mark.parametrize("kind", sorted({case["kind"] for case in CASES}))
def test_a_reply_gets_the_mark_of_a_careful_reader(bench, kind):
    cases = [case for case in CASES if case["kind"] == kind]
    missed = [case for case in cases if marked(bench, case) != case["right"]]
    assert missed == [case for case in cases if case.get("is_missed")]
