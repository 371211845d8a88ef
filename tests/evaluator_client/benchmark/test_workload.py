import json
import re
from dataclasses import replace

import pytest

from evaluator_client.benchmark.settings import PromptSettings
from evaluator_client.benchmark.workload import Workload, fewest_tokens, most_tokens
from evaluator_client.prompt_files.files import read_items
from orchestrator.confined.program import (
    GenerateRequest,
    LikelihoodRequest,
    Message,
    ProgramContext,
)
from orchestrator.protocol.errors import BadInput

PLAN = ProgramContext(metrics=["accuracy"], context_tokens=2048, max_new_tokens=256)

# Each with its length by XLM-RoBERTa's multilingual tokenizer, and by SmolLM2's English one.
COUNTED = [
    (
        "今天上午，研究人员在图书馆里讨论了这个问题，他们认为经济发展和环境保护可以同时实现。",  # noqa: RUF001
        20,
        72,
    ),
    ("昨日は雨が降っていたので、私たちは図書館で新しい計画について話し合いました。", 18, 66),
    ("어제는 비가 와서 우리는 도서관에서 새로운 계획에 대해 이야기했습니다.", 16, 88),
    ("เมื่อวานฝนตกเราจึงคุยกันเรื่องแผนการใหม่ที่ห้องสมุดของมหาวิทยาลัย", 18, 122),
    ("कल बारिश हो रही थी, इसलिए हमने पुस्तकालय में नई योजना के बारे में बात की।", 19, 80),
    ("Вчера шёл дождь, поэтому мы обсуждали новый план в университетской библиотеке.", 17, 59),
    (
        "The committee considered whether the international agreement should be renewed, "
        "and after a long discussion it decided to wait until the spring.",
        25,
        24,
    ),
]


def compared(context, text="What is 2 + 2?", times=1):
    work = Workload(context)
    work.add(GenerateRequest((Message("user", text),)), "line 7 of a.jsonl", times=times)
    return work.compared({"notes": []})


def advised(message, key):
    return int(re.search(rf"{key} = (\d+)", message)[1])


@pytest.mark.parametrize(("text", "one", "other"), COUNTED)
def test_real_tokenizers_lie_between_the_estimates(text, one, other):
    assert fewest_tokens(text) <= min(one, other) <= 2 * fewest_tokens(text)
    assert max(one, other) <= most_tokens(text) <= 3 * max(one, other)


def test_a_job_that_fits_gets_no_note():
    facts = compared(PLAN, times=100)
    assert facts["notes"] == [] and facts["estimates"]["calls"] == 100


@pytest.mark.parametrize("text", [text * 200 for text, _, _ in COUNTED], ids=range(len(COUNTED)))
def test_a_prompt_beyond_the_context_is_refused_with_a_context_that_would_do(text):
    with pytest.raises(BadInput, match=r"line 7 of a\.jsonl") as refusal:
        compared(PLAN, text)
    assert refusal.value.reason == "prompt_too_long"
    assert text[:10] not in str(refusal.value)
    wider = advised(refusal.value.advice, "interface.context_tokens")
    assert compared(replace(PLAN, context_tokens=wider), text)["notes"] == []


def test_a_prompt_that_only_some_tokenizers_fit_gets_a_note():
    (note,) = compared(PLAN, COUNTED[0][0] * 40)["notes"]
    assert "May not fit" in note and "line 7 of a.jsonl" in note


def test_without_a_plan_nothing_is_refused():
    (note,) = compared(ProgramContext(), "word " * 100_000)["notes"][:1]
    assert advised(note, "interface.context_tokens") > 100_000


@pytest.mark.parametrize(
    ("field", "key", "value"),
    [
        ("max_calls", "budgets.calls", 199_999),
        ("request_mib", "budgets.request_mib", 1),
        ("response_mib", "budgets.response_mib", 1),
        ("responses_bytes", "release.responses_bytes", 4096),
        ("run_seconds", "budgets.run_seconds", 1),
    ],
)
def test_a_budget_that_cannot_hold_the_job_is_refused_with_a_value_that_would(field, key, value):
    with pytest.raises(BadInput) as refusal:
        compared(replace(PLAN, **{field: value}), times=200_000)
    assert refusal.value.reason == "over_budget"
    enough = advised(refusal.value.advice, key)
    assert compared(replace(PLAN, **{field: enough}), times=200_000)["estimates"]


def test_released_replies_that_may_not_fit_get_a_note():
    (note,) = compared(replace(PLAN, responses_bytes=8192), times=100)["notes"]
    enough = advised(note, "release.responses_bytes")
    assert compared(replace(PLAN, responses_bytes=enough), times=100)["notes"] == []


def test_a_thought_counts_towards_the_time_unless_thinking_is_off():
    thinker = replace(PLAN, context_tokens=32_768, thinking_tokens=16_384)
    (note,) = compared(thinker, times=100)["notes"]
    assert "budgets.run_seconds" in note
    assert compared(replace(thinker, thinking="off"), times=100)["notes"] == []


def test_only_a_rolling_likelihood_may_be_longer_than_the_context():
    work, text = Workload(PLAN), "word " * 5000
    work.add(LikelihoodRequest("", text, rolling=True), "document 1")
    assert work.compared({})["notes"] == []
    work.add(LikelihoodRequest(text, " yes"), "document 2")
    with pytest.raises(BadInput, match="document 2"):
        work.compared({})


def test_each_turn_of_a_chat_is_a_call_and_carries_the_earlier_replies(tmp_path):
    turns = [{"role": "user", "content": f"Question {n}?"} for n in range(10)]
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": turns}) + "\n")
    facts = Workload.of_items(
        read_items(tmp_path, PromptSettings(scorer="none").columns()), PLAN
    ).compared({})
    assert facts["estimates"]["calls"] == 10
    assert "May not fit" in facts["notes"][0]
