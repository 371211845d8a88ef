"""How `stock:transformers` keeps a thought apart from the answer."""

import pytest

from orchestrator.confined.program import (
    GenerateRequest,
    Generation,
    Message,
    ToolCall,
)
from tests.owner_client.programs.scripted import ASKED, CALL, CLOCK, WITH_TOOLS
from tests.owner_client.programs.templates import (
    BRACKETS,
    HARMONY,
    HARMONY_TOKENS,
    OFF_BY_DEFAULT,
    OPENS,
    PLAIN,
    SWITCHES,
)
from tests.support import refusal

THOUGHT = "Oslo?\n\nNo. Q: is it Bergen? Yes."
ANALYSIS = f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant"


KINDS = {
    "pair": (SWITCHES, (), "\n<think>\n{}\n</think>\n\n"),
    "opened by the template": (OPENS, (), "{}\n</think>\n\n"),
    "special tokens": (BRACKETS, ("[THINK]", "[/THINK]"), "[THINK]{}[/THINK]"),
    "unforeseen": (PLAIN, (), "<think>{}</think>"),
    "tokens of its own": (PLAIN, ("<|reason|>", "<|/reason|>"), "<|reason|>{}<|/reason|>"),
    "gemma": (PLAIN, ("<|channel>", "<channel|>"), "<|channel>thought\n{}<channel|>"),
    "harmony": (
        HARMONY,
        HARMONY_TOKENS,
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>",
    ),
}
every_kind = pytest.mark.parametrize(("template", "special", "form"), KINDS.values(), ids=KINDS)


@every_kind
def test_the_answer_comes_after_the_thought_with_its_own_limit_and_stops(
    model, template, special, form
):
    thinker, thought = model(template, special), form.format(THOUGHT)
    end = "<|return|>" if template == HARMONY else ""
    stops = ("\n", "Q:")
    assert thinker.says(f"{thought}B, as I said", max_new_tokens=1, stop=stops) == Generation(
        "B", "length", thinking=THOUGHT
    )
    assert thinker.says(f"{thought}Bergen{end}") == Generation("Bergen", thinking=THOUGHT)
    assert thinker.says(f"{thought}Bergen\nOslo", stop=stops) == Generation(
        "Bergen", thinking=THOUGHT
    )
    assert thinker.says(f"{thought}Bergen, of course").text == "Bergen, of"


@every_kind
def test_a_thought_that_never_closes_is_no_answer(model, template, special, form):
    thinker, opening = model(template, special), form.partition("{}")[0]
    at_an_end = thinker.says(f"{opening}Bergen{'<|return|>' if template == HARMONY else ''}")
    at_the_limit = thinker.says(form.format("Bergen " * 20) + "Bergen")
    assert (at_an_end.stop_reason, at_the_limit.stop_reason) == ("stop", "length")
    assert at_an_end.is_unfinished_thought and at_the_limit.is_unfinished_thought
    assert at_an_end.text == at_the_limit.text == ""
    assert thinker.steps == 100


def test_a_thought_has_only_the_room_that_the_context_leaves(model):
    written = "a" * 60 + "</think>Bergen"
    assert model(OPENS).says(written).text == "Bergen"
    assert model(OPENS, context_tokens=90).says(written).is_unfinished_thought


def test_a_thought_with_no_budget_shares_the_answers(model):
    thinker = model(OPENS, thinking_tokens=0)
    assert "should have thinking_tokens" in thinker.facts["notes"][0]
    assert thinker.says("Hm</think>Bergen", max_new_tokens=13).text == "Ber"
    assert thinker.says("Hm, well</think>Bergen", max_new_tokens=5).is_unfinished_thought


@pytest.mark.parametrize("template", [PLAIN, SWITCHES])
def test_a_reply_with_no_thought_gets_no_more_tokens(model, template):
    plain = model(template)
    assert plain.says("Bergen, of course") == Generation("Bergen, of", "length")
    assert plain.steps == 10
    assert plain.says("<thing>", max_new_tokens=2) == Generation("<t", "length")
    assert plain.says("\n\n\n", max_new_tokens=2) == Generation("\n\n", "length")
    assert plain.says("\nBergen", stop=("\n",)) == Generation("")


def test_memory_is_set_aside_for_thoughts_only_once_the_model_has_had_one(model):
    plain = model(PLAIN)
    assert plain.engine._job(ASKED).total == 10
    plain.says("<think>Hm</think>Bergen")
    assert plain.engine._job(ASKED).total == 110


@pytest.mark.parametrize(("text", "opening"), [("Q: Capital?\nA:", " <think>"), ("A:<think>", "")])
def test_a_stop_does_not_end_a_thought_in_a_raw_text(model, text, opening):
    request = GenerateRequest(text=text, max_new_tokens=10, stop=("\n\n", "Q:"))
    reply = model(PLAIN).says(f"{opening}{THOUGHT}</think>\n\nBergen\n\nQ: More", request)
    assert reply == Generation("Bergen", thinking=THOUGHT)


def test_a_model_that_never_writes_the_opening_tag_may_think_in_a_raw_text(model):
    request = GenerateRequest(text="Q: Capital?\nA:", max_new_tokens=10, stop=("\n\n",))
    thinker = model(OPENS)
    assert thinker.says(f"{THOUGHT}</think>Bergen", request) == Generation(
        "Bergen", thinking=THOUGHT
    )
    assert thinker.says(" Oslo\n\nQ: And of Peru?", request) == Generation(" Oslo")
    assert thinker.says(" Oslo, of course", request) == Generation(" Oslo, of ", "length")


def test_a_call_inside_a_thought_is_no_call(model):
    thinker = model(OPENS, context_tokens=512)
    assert thinker.says(f"{CALL}?</think>Noon.", WITH_TOOLS) == Generation(
        "Noon.", thinking=f"{CALL}?"
    )
    assert thinker.says(CALL, WITH_TOOLS).is_unfinished_thought
    called = thinker.says(f"Hm</think>{CALL}", WITH_TOOLS)
    assert (called.thinking, [call.name for call in called.tool_calls]) == ("Hm", ["clock"])


@pytest.mark.parametrize(
    "header",
    [
        "<|channel|>commentary to=functions.clock <|constrain|>json",
        " to=functions.clock<|channel|>commentary json",
    ],
)
def test_harmony_calls_tools_in_its_commentary(model, header):
    thinker, call = model(HARMONY, HARMONY_TOKENS), f'{header}<|message|>{{"zone": "Lima"}}<|call|>'
    assert thinker.facts["end_tokens"] == ["<|return|>", "<|call|>"]
    calls = (ToolCall("c00001000", "clock", '{"zone": "Lima"}'),)
    assert thinker.says(ANALYSIS + call, WITH_TOOLS) == Generation("", "tool_calls", calls, THOUGHT)
    assert thinker.says(call, WITH_TOOLS, stop=("f",)) == Generation("", "tool_calls", calls)
    assert not thinker.says(ANALYSIS + call, WITH_TOOLS, max_new_tokens=3).tool_calls
    assert thinker.says(call.replace("commentary", "analysis"), WITH_TOOLS).is_unfinished_thought
    earlier = Message("assistant", "Wait.", calls, thinking="Hm.")
    assert "analysis<|message|>Hm.\nWait." in thinker.sees(*ASKED.messages, earlier, tools=(CLOCK,))


def test_a_response_template_names_the_thoughts_markers_and_reads_the_calls_after_them(model):
    call = {"open": "[use]", "close": "[/use]", "repeats": True, "content": "json"}
    call["transform"] = {"type": "function", "function": "{content}"}
    fields = {"thinking": {"open": "((", "close": "))"}, "tool_calls": call, "content": {}}
    template = "{{ tools | tojson }}" + OPENS.replace("<think>", "((")
    thinker = model(template, (), {"start_anchor": "assistant\n", "fields": fields})
    use = '[use]{"name": "clock", "arguments": {}}[/use]'
    reply = thinker.says(f"{use}?))Wait.{use}", WITH_TOOLS)
    assert thinker.facts["thinks"]
    assert (reply.thinking, reply.text, len(reply.tool_calls)) == (f"{use}?", "Wait.", 1)


@pytest.mark.parametrize(
    ("template", "thinking", "thinks", "ending"),
    [
        (SWITCHES, "auto", True, "assistant\n"),
        (SWITCHES, "on", True, "assistant\n"),
        (SWITCHES, "off", False, "<think></think>"),
        (OFF_BY_DEFAULT, "auto", False, "\n</think>"),
        (OFF_BY_DEFAULT, "on", True, "\n<think>"),
        (OPENS, "on", True, "<think>\n"),
        (PLAIN, "off", False, "assistant\n"),
    ],
)
def test_the_plans_switch_reaches_the_template(model, template, thinking, thinks, ending):
    switched = model(template, thinking=thinking)
    assert switched.facts["thinks"] is thinks
    assert switched.sees(*ASKED.messages).endswith(ending)


@pytest.mark.parametrize(
    ("template", "thinking"), [(OPENS, "off"), (BRACKETS, "off"), (HARMONY, "off"), (PLAIN, "on")]
)
def test_a_switch_that_the_template_cannot_obey_is_refused(model, template, thinking):
    with refusal("no_thinking_switch"):
        model(template, thinking=thinking)
    assert model(template).facts["thinks"] is (thinking == "off")


@pytest.mark.parametrize(
    ("template", "shown"),
    [
        (SWITCHES, "\n<think>Hm.</think>Oslo"),
        (BRACKETS, "\n[THINK]Hm.[/THINK]Oslo"),
        (PLAIN, "\nOslo"),
    ],
)
def test_an_earlier_thought_goes_to_a_template_that_wants_it(model, template, shown):
    earlier = Message("assistant", "Oslo", thinking="Hm.")
    assert shown in model(template).sees(*ASKED.messages, earlier, *ASKED.messages)
