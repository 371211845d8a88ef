import pytest

from orchestrator.confined.thinking import (
    channel_calls,
    may_open_thought,
    opens_thought,
    split_thinking,
)

ANALYSIS = "<|channel|>analysis<|message|>Oslo?"
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"


@pytest.mark.parametrize(
    "reply",
    [
        "<think>Oslo?</think>Bergen",
        "\n<think>\nOslo?\n</think>\n\nBergen",
        "Oslo?\n</think>\n\nBergen",
        "[THINK]Oslo?[/THINK]Bergen",
        "<thinking>Oslo?</thinking> Bergen",
        "<|channel>thought\nOslo?<channel|>Bergen",
        "Bergen <think>Oslo?</think>",
        f"{ANALYSIS}{FINAL}Bergen",
        f"{ANALYSIS}{FINAL}Bergen<|return|>",
        "analysisOslo?assistantfinalBergen",
    ],
)
def test_the_thought_comes_apart_from_the_answer(reply):
    assert split_thinking(reply) == ("Oslo?", "Bergen", False)


@pytest.mark.parametrize(
    "reply",
    ["<think>Oslo", "[THINK]Oslo", "<think>Hm</think>\n<think>Oslo", ANALYSIS, "analysisOslo"],
)
def test_a_thought_that_never_closes_gives_no_text(reply):
    thinking, text, is_open = split_thinking(reply)
    assert "Oslo" in thinking and (text, is_open) == ("", True)


@pytest.mark.parametrize(
    "reply", [" Oslo \n", "Close it with `</think>`.", "The tag <think> opens it.", "analysis", ""]
)
def test_a_reply_with_no_thought_is_unchanged(reply):
    assert split_thinking(reply) == ("", reply, False)


def test_a_template_can_open_the_thought():
    assert opens_thought("<|assistant|><think>\n") and not opens_thought("<think>\n</think>\n")
    assert split_thinking("Oslo", opened=True) == ("Oslo", "", True)
    assert opens_thought("<|start|>assistant<|channel|>analysis<|message|>")
    assert split_thinking(f"Oslo?{FINAL}Bergen", opened=True) == ("Oslo?", "Bergen", False)


def test_a_call_in_harmonys_commentary_is_neither_thought_nor_text():
    reply = (
        f"{ANALYSIS}<|end|><|start|>assistant<|channel|>commentary to=functions.map<|message|>{{}}"
    )
    assert split_thinking(reply) == ("Oslo?", "", False)
    assert channel_calls(reply) == [("map", "{}")]
    assert channel_calls(reply.replace("commentary", "analysis")) == []


def test_half_a_marker_may_yet_open_a_thought():
    assert all(map(may_open_thought, ["", "\n", "\n<th", "[", "<|chan", " to=functions.map"]))
    assert not any(map(may_open_thought, ["B", "<b>", "[1", " to be"]))
