"""`stock:transformers` with templates that have their own ways with turns, messages and calls."""

import pytest

from orchestrator.confined.program import Generation, Message, ToolCall
from tests.owner_client.programs.scripted import ASKED, CALL, CLOCK, WITH_TOOLS
from tests.owner_client.programs.templates import PLAIN


@pytest.mark.parametrize(
    ("end", "special"), [("<|done|>", ["<|done|>"]), ("<|done|>", []), ("\n### Human:", [])]
)
def test_a_turn_ends_as_the_template_ends_it_though_no_file_lists_that(model, end, special):
    template = "{% for m in messages %}{{ m.content }}" + end + "{% endfor %}"
    chatty = model(template, special)
    assert chatty.says(f"Oslo{end}Or Bergen?", max_new_tokens=50) == Generation("Oslo")
    assert chatty.facts["end_tokens"] == ["<|end|>", *special]


def unless(condition, action):
    inner = "{{ m.role }}\n{{ m.content }}"
    return PLAIN.replace(inner, f"{{% if {condition} %}}{action}{{% else %}}{inner}{{% endif %}}")


REFUSES = "{{ raise_exception('no') }}"
REPEATS = "not loop.first and m.role == messages[loop.index0 - 1].role"


@pytest.mark.parametrize(
    ("template", "turns"),
    [
        (PLAIN, ["system A", "system B", "user C", "assistant D", "system E", "user F", "user G"]),
        (unless("m.role == 'system'", ""), ["user A B C", "assistant D", "user E F", "user G"]),
        (
            unless(f"m.role == 'system' or ({REPEATS})", REFUSES),
            ["user A B C", "assistant D", "user E F G"],
        ),
        (
            unless("m.role == 'system' and not loop.first", ""),
            ["system A B", "user C", "assistant D", "user E F", "user G"],
        ),
    ],
)
def test_every_message_reaches_the_model_whatever_its_template_takes(model, template, turns):
    roles = ["system", "system", "user", "assistant", "system", "user", "user"]
    picky = model(template)
    shown = picky.sees(*map(Message, roles, "ABCDEFG")).replace("<|start|>", "")
    assert [" ".join(turn.split()) for turn in shown.split("<|end|>")] == [*turns, "assistant"]
    assert (picky.facts["system_messages"] == "chat template") == turns[0].startswith("system")


def calling(form):
    calls = "{% for c in m.tool_calls or [] %}" + form + "{% endfor %}"
    turns = PLAIN.replace("{{ m.content }}", "{{ m.content }}" + calls)
    return "{% for t in tools or [] %}{{ t.function.name }}{% endfor %}" + turns


NAME, ARGUMENTS = "{{ c.function.name }}", "{{ c.function.arguments | tojson }}"
JSON_CALL = f'{{"name": "{NAME}", "arguments": {ARGUMENTS}}}'
ELEMENTS = (
    f"<tool_call>\n<function={NAME}>\n{{% for k, v in c.function.arguments.items() %}}"
    "<parameter={{ k }}>\n{{ v }}\n</parameter>\n{% endfor %}</function>\n</tool_call>"
)


@pytest.mark.parametrize(
    "form",
    [
        f"[TOOL_CALLS]{NAME}[ARGS]{ARGUMENTS}",
        f"[TOOL_CALLS][{JSON_CALL}]",
        f"<|python_tag|>{JSON_CALL}",
        f"<|python_tag|>[{JSON_CALL}]",
        ELEMENTS,
    ],
)
def test_a_call_is_read_in_the_form_that_the_template_writes(model, form):
    caller = model(calling(form), ["[TOOL_CALLS]", "[ARGS]", "<|python_tag|>"])
    call = ToolCall("c00001000", "clock", '{"zone": "7", "n": 7}')
    written = caller.sees(*ASKED.messages, Message("assistant", "", (call,)), tools=(CLOCK,))
    assert caller.facts["tools"] == "chat template"
    assert caller.says(written.split("assistant\n")[1], WITH_TOOLS).tool_calls == (call,)


def test_a_model_whose_calls_could_not_be_read_is_told_another_form(model):
    caller = model(calling(f"call {NAME} with {ARGUMENTS}"))
    assert caller.facts["tools"] == "system message"
    assert "<tool_call>" in caller.sees(*ASKED.messages, tools=(CLOCK,))


def test_earlier_calls_reach_a_model_whose_template_offers_tools_and_drops_calls(model):
    called = Message("assistant", "", (ToolCall("1", "clock", "{}"),))
    shown = model(calling("")).sees(*ASKED.messages, called, tools=(CLOCK,))
    assert shown.startswith("clock") and CALL in shown
