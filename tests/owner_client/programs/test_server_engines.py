"""`stock:server` against a stand-in that treats limits, stops and thoughts as real servers do."""

import json
import re

import pytest

from orchestrator.confined.program import GenerateRequest, Generation, Message
from owner_client.programs.server.process import RequestFailed
from owner_client.programs.server.relay import first_tokens
from tests.support import refusal

THOUGHT = "Oslo?\n\nQ: No."
every_engine = pytest.mark.parametrize("engine", ["vllm", "llama.cpp", "sglang"])


@pytest.fixture
def model(serve, tmp_path):
    class Model:
        def __init__(self, *quirks, **plan):
            self.relay = serve(
                *quirks,
                calls=["generate"],
                plan={"thinking_tokens": 40} | plan,
                environment=[f"REPLIES={tmp_path / 'replies.json'}"],
            )

        def says(self, written, prompt="{it}", copies=1, is_raw=False, **options):
            """What comes of a model that writes this, if nothing stops it."""
            (tmp_path / "replies.json").write_text(json.dumps({"it": written}))
            asked = {"text": prompt} if is_raw else {"messages": (Message("user", prompt),)}
            request = GenerateRequest(**asked, **{"max_new_tokens": 10} | options)
            (reply,) = set(self.relay.generate([request] * copies))
            return reply

        def failure_without_help(self, **fields):
            with pytest.raises(RequestFailed) as caught:
                self.relay.server.post("/v1/completions", {"prompt": "a", "max_tokens": 1} | fields)
            return caught.value.status

    return Model


def test_more_stops_than_vllm_takes_all_apply(model):
    served, stops = model("vllm"), tuple("123456")
    assert served.failure_without_help(stop=stops) == 400
    assert served.says("abc6de1", stop=stops) == Generation("abc")


@every_engine
def test_a_prompt_that_fits_gets_the_room_that_is_left(model, engine):
    served = model(engine)
    squeezed = served.says("abcdefghij", "{it}".ljust(95))
    assert squeezed == Generation("abcd" if engine == "sglang" else "abcde", "length")
    assert served.says("abc", "{it}".ljust(100)) == Generation(stop_reason="too_long")
    if engine == "sglang":
        assert served.failure_without_help(prompt="a" * 95, max_tokens=10) == 400


def test_a_server_with_more_context_keeps_to_the_plans(model):
    assert model("vllm", context_tokens=50).says("abcdefghij", "{it}".ljust(47)).text == "abc"


def test_requests_that_together_fill_the_cache_are_asked_again(model):
    served = model("llama.cpp")
    assert served.says("abc", "{it}".ljust(60), copies=6) == Generation("abc")
    assert served.relay.server._throttle._limit == 1


@every_engine
def test_a_server_with_less_context_than_the_plan_is_refused(model, engine):
    with refusal("context_too_short", "has 60"):
        model(engine, "short")
    assert model(engine, "short", context_tokens=60).says("abc") == Generation("abc")


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_one_that_does_not_say_so_ends_the_run_before_it_spoils_a_reply(model, engine):
    with refusal("context_too_short"):
        model(engine, "short", "unlisted").says("a" * 90, max_new_tokens=90)
    assert model(engine, "unlisted").says("a" * 90, max_new_tokens=90) == Generation("a" * 90)


KINDS = {
    "reasoning": ("vllm thinks parser", "<think>{}</think>\n\n"),
    "reasoning_content": ("llama.cpp thinks opens parser", "{}</think>\n\n"),
    "no parser": ("sglang thinks", "<think>{}</think>\n\n"),
    "opened, no parser": ("vllm thinks opens", "{}</think>\n\n"),
    "parser that gives up": ("vllm thinks opens parser gives-up", "{}</think>\n\n"),
    "special tokens": ("vllm thinks special", "[THINK]{}[/THINK]"),
    "unforeseen": ("vllm", "\n<think>{}</think>\n\n"),
    "unforeseen, with a parser": ("vllm parser", "<think>{}</think>\n\n"),
}


@pytest.mark.parametrize(("quirks", "form"), KINDS.values(), ids=KINDS)
def test_the_thought_and_the_answer_have_their_own_limits_and_only_the_answer_stops(
    model, quirks, form
):
    served, thought, stops = model(*quirks.split()), form.format(THOUGHT), ("\n", "Q:")
    whole = Generation("Bergen", thinking=THOUGHT)
    assert served.says(f"{thought}Bergen") == whole
    assert served.says(f"{thought}Bergen\nOslo", stop=stops) == whole
    assert served.says(f"{thought}B, as I said", max_new_tokens=1, stop=stops) == Generation(
        "B", "length", thinking=THOUGHT
    )
    at_an_end = served.says(form.partition("{}")[0] + "Oslo")
    at_the_limit = served.says(form.format("Oslo " * 12) + "Oslo")
    past_its_budget = served.says(form.format("O" * 41) + "Oslo", max_new_tokens=40)
    assert at_an_end.stop_reason == "stop"
    assert at_the_limit.stop_reason == past_its_budget.stop_reason == "length"
    assert all(each.is_unfinished_thought for each in (at_an_end, at_the_limit, past_its_budget))


@pytest.mark.parametrize("quirks", [(), ("thinks",)])
def test_a_reply_with_no_thought_gets_no_more_tokens(model, quirks):
    served = model("vllm", *quirks)
    assert served.says("Bergen, of course") == Generation("Bergen, of", "length")
    assert served.says("<thing>", max_new_tokens=2) == Generation("<t", "length")
    assert served.says("\nBergen", stop=("\n",)) == Generation("")


@pytest.mark.parametrize(("prompt", "opening"), [("{it}", " <think>"), ("{it}<think>\n", "")])
def test_a_stop_does_not_end_a_thought_in_a_raw_text(model, prompt, opening):
    written = f"{opening}{THOUGHT}</think>Bergen\n\nQ:\n<think>More"
    reply = model("vllm").says(written, prompt, is_raw=True, stop=("\n\n", "Q:"), max_new_tokens=30)
    assert reply == Generation("Bergen", thinking=THOUGHT)


def test_an_answer_is_cut_where_a_token_ends():
    def length(text):
        return len(re.findall(r"Bergen| is|.", text))

    cuts = [first_tokens("Bergen is wet.", limit, length) for limit in (1, 2, 4, 7)]
    assert cuts == ["Bergen", "Bergen is", "Bergen is w", "Bergen is wet."]


def test_a_reply_ends_with_its_turn_though_the_server_writes_on(model):
    assert model("vllm").says("Oslo<|im_end|>\nOr Bergen?", max_new_tokens=20) == Generation("Oslo")


def test_a_server_that_hides_where_a_thought_ends_is_refused(model):
    with refusal("hidden_thinking"):
        model("llama.cpp", "thinks", "special")
    parsed = model("llama.cpp", "thinks", "special", "parser").says("[THINK]Hm[/THINK]Oslo")
    assert parsed == Generation("Oslo", thinking="Hm")
    assert model("llama.cpp", "special").says("Oslo") == Generation("Oslo")


def test_a_switch_that_the_server_does_not_obey_is_refused(model):
    for quirks, thinking in ((("thinks",), "off"), ((), "on")):
        with refusal("no_thinking_switch"):
            model("vllm", *quirks, thinking=thinking)
    for thinking, thought in (("on", "Easy enough."), ("off", "")):
        served = model("vllm", "thinks", "switch", thinking=thinking)
        assert served.says("", "1 + 1?") == Generation("Two.", thinking=thought)
