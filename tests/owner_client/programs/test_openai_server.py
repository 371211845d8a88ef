import json
import shutil
import sys

import pytest

from orchestrator.confined.program import (
    GenerateRequest,
    Generation,
    Likelihood,
    LikelihoodRequest,
    Message,
    ProgramContext,
    Tool,
    ToolCall,
)
from owner_client.programs import server as openai_server
from tests.owner_client.programs.conftest import STAND_IN
from tests.support import refusal

TOOL = Tool("add", "Adds.", '{"type": "object"}')

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is missing")


def chat(text, **options):
    return GenerateRequest((Message("user", text),), max_new_tokens=5, **options)


def test_a_request_that_fails_does_so_alone_and_in_its_place(serve):
    texts = ["hello", "crash", "long", "x" * 100, "garbled", "busy", "and so..."]
    assert serve().generate([chat(text) for text in texts]) == [
        Generation("hello"),
        Generation(stop_reason="error"),
        Generation(stop_reason="too_long"),
        Generation(stop_reason="too_long"),
        Generation(stop_reason="error"),
        Generation("busy"),
        Generation("and so...", "length"),
    ]


def test_requests_are_in_flight_together(serve):
    assert serve(concurrency=4).generate([chat("meet")] * 4) == [Generation("meet")] * 4


def test_decoding_options_reach_the_server_and_extra_ones_cannot_replace_them(serve):
    relay = serve(extra_body='{"top_k": 0, "temperature": 2}')
    shown, stopped, raw = relay.generate(
        [
            chat("show", temperature=0.5, seed=7),
            chat("one. two...", stop=(".",)),
            GenerateRequest(text="raw", max_new_tokens=5),
        ]
    )
    sent = json.loads(shown.text)
    wanted = {"model": "stand-in", "max_tokens": 5, "temperature": 0.5, "seed": 7, "top_k": 0}
    assert sent.items() >= wanted.items()
    assert (stopped, raw) == (Generation("one"), Generation("RAW"))


def test_tools_and_their_results_go_in_the_servers_own_form(serve):
    relay = serve()
    (reply,) = relay.generate([chat("call", tools=(TOOL,))])
    (call,) = reply.tool_calls
    assert (reply.stop_reason, call.name, call.arguments) == ("tool_calls", "add", '{"a": 1}')
    turns = (Message("assistant", "", (call,)), Message("tool", "show", tool_call_id=call.id))
    (shown,) = relay.generate([GenerateRequest(turns, tools=(TOOL,), max_new_tokens=5)])
    asked, answered = json.loads(shown.text)["messages"]
    assert asked["tool_calls"][0]["id"] == answered["tool_call_id"] == call.id


@pytest.mark.parametrize("quirk", ["drops-tools", "refuses-tools"])
def test_a_server_without_tools_is_told_of_them_in_words(serve, quirk):
    tagged = '<tool_call>{"name": "add", "arguments": {}}</tool_call>'
    relay = serve(quirk, plan={"context_tokens": 1000})
    shown, called = relay.generate([chat(text, tools=(TOOL,)) for text in ("show", tagged)])
    sent = json.loads(shown.text)
    assert "tools" not in sent and "Adds." in sent["messages"][0]["content"]
    assert called.tool_calls == (ToolCall("c00001000", "add", "{}"),)


@pytest.mark.parametrize("quirk", ["", "drops-system", "refuses-system"])
def test_a_system_message_reaches_the_model_whatever_its_template_takes(serve, quirk):
    request = GenerateRequest((Message("system", "Be brief."), Message("user", "show")))
    (shown,) = serve(quirk).generate([request])
    turns = [(turn["role"], turn["content"]) for turn in json.loads(shown.text)["messages"]]
    apart = [("system", "Be brief."), ("user", "show")]
    assert turns == ([("user", "Be brief.\n\nshow")] if quirk else apart)


def test_a_field_that_the_server_refuses_is_not_sent(serve):
    lenient, strict = (
        json.loads(serve(q).generate([chat("show")])[0].text) for q in ("", "strict")
    )
    assert lenient["skip_special_tokens"] is False and "skip_special_tokens" not in strict
    assert lenient["top_k"] == strict["top_k"] == -1


def test_the_plans_switch_and_earlier_thoughts_reach_the_server(serve):
    relay = serve(plan={"thinking": "off"}, extra_body='{"chat_template_kwargs": {"own": 1}}')
    turns = (Message("assistant", "Oslo", thinking="Hm."), Message("user", "show"))
    sent = json.loads(relay.generate([GenerateRequest(turns)])[0].text)
    assert sent["chat_template_kwargs"].items() >= {"own": 1, "enable_thinking": False}.items()
    assert sent["messages"][0]["reasoning"] == sent["messages"][0]["reasoning_content"] == "Hm."


def test_only_the_continuation_is_scored(serve):
    pairs = [("xy", "aa"), ("xy", "ab"), ("xy ", "a"), ("", "ba"), ("x" * 100, "a")]
    assert serve().loglikelihood([LikelihoodRequest(*pair) for pair in pairs]) == [
        Likelihood(-2, greedy=True),
        Likelihood(-4),
        Likelihood(-4),
        Likelihood(-4),
        Likelihood(failed=True),
    ]


def test_a_text_with_no_context_needs_a_start_token(serve):
    whole = [LikelihoodRequest("", "ba", rolling=True)]
    assert serve("no-start-token").loglikelihood(whole) == [Likelihood(failed=True)]
    assert serve("no-start-token", start_text="^").loglikelihood(whole) == [Likelihood(-4)]


@pytest.mark.parametrize("quirk", ["ignores-echo", "one-token-out", "hides-start-token"])
def test_a_server_whose_echo_is_wrong_cannot_offer_loglikelihood(serve, quirk):
    with refusal("no_loglikelihood"):
        serve(quirk)
    assert serve(quirk, calls=["generate"]).generate([chat("hi")]) == [Generation("hi")]


def test_a_server_that_is_gone_ends_the_run(serve):
    with refusal("server_exited", "code 7"):
        serve("exits")
    with refusal("server_not_ready"):
        serve("never-ready", start_seconds=1)
    relay = serve()
    with refusal("server_exited", "code 3"):
        relay.generate([chat("die")])


@pytest.mark.parametrize(
    ("reason", "settings"),
    [
        ("bad_setting", {}),
        ("bad_setting", {"command": "sh 'open {port}"}),
        ("bad_setting", {"command": "sh {port}", "extra_body": "[]"}),
        ("bad_command", {"command": "sh"}),
        ("bad_command", {"command": "sh {port} {model}"}),
        ("server_not_found", {"command": "no-such-server {port}"}),
        ("server_not_found", {"command": f"{STAND_IN} {{port}}"}),
        ("not_found", {"command": "sh {port} --model={weights}/other.gguf"}),
    ],
)
def test_check_refuses_a_command_that_could_not_start(tmp_path, reason, settings):
    (tmp_path / "model.gguf").touch()
    with refusal(reason):
        openai_server.check(tmp_path, ProgramContext(settings))
    good = ProgramContext({"command": "sh {port} --model={weights}/model.gguf"})
    for path in (tmp_path, tmp_path / "model.gguf"):
        assert openai_server.check(path, good)["server"].endswith("/sh")


def test_check_refuses_an_incomplete_copy_of_the_weights(tmp_path):
    context = ProgramContext({"command": "sh {port} {weights}"})
    index = '{"weight_map": {"tensor": "one.safetensors"}}'
    (tmp_path / "model.safetensors.index.json").write_text(index)
    with refusal("missing_shard"):
        openai_server.check(tmp_path, context)
    (tmp_path / "one.safetensors").symlink_to(tmp_path / "blob")
    with refusal("dangling_link"):
        openai_server.check(tmp_path, context)
    (tmp_path / "blob").touch()
    assert openai_server.check(tmp_path, context)["server"].endswith("/sh")


ASKS_AND_COMPARES = """
    import json

    from orchestrator.confined.program import GenerateRequest, Message

    def evaluate(model, data_dir):
        rows = json.loads((data_dir / "expected.json").read_text())
        replies = model.generate([
            GenerateRequest((Message("user", text),)) if is_chat else GenerateRequest(text=text)
            for is_chat, text, _ in rows
        ])
        same = [[reply.text, reply.stop_reason] == row[2] for reply, row in zip(replies, rows)]
        return {"accuracy": sum(same) / len(rows)}
"""


@needs_bubblewrap
def test_a_server_starts_and_replies_in_the_enclave(new_world):
    command = [sys.executable, f"{{weights}}/{STAND_IN.name}", "{port}"]
    program = {"code": "stock:server", "sandbox": "namespaced", "settings": {"command": command}}
    world = new_world(programs={"model": program | {"shown": "open"}})
    world.use_programs(evaluation=ASKS_AND_COMPARES)
    rows = [[True, "Hello", ["Hello", "stop"]], [False, "Once upon", ["ONCE UPON", "stop"]]]
    world.weights, world.prompts = STAND_IN, world.write("expected.json", json.dumps(rows))
    assert world.evaluate().metrics == {"accuracy": 1}


@pytest.mark.long
@needs_bubblewrap
def test_transformers_serve_in_the_enclave_replies_as_the_stock_engine_does(new_world, llama, load):
    texts = [(True, "Hello"), (True, "Name a colour."), (False, "Once upon"), (True, "x" * 600)]
    requests = [
        chat(text) if is_chat else GenerateRequest(text=text, max_new_tokens=5)
        for is_chat, text in texts
    ]
    replies = load(llama[0]).generate(requests)
    assert len({reply.text for reply in replies}) == 4 and replies[-1].stop_reason == "too_long"
    command = "transformers serve {weights} --host {host} --port {port} --dtype float32"
    program = {"code": "stock:server", "sandbox": "namespaced", "settings": {"command": command}}
    world = new_world(
        programs={"model": program | {"shown": "open"}},
        interface={"context_tokens": 512, "max_new_tokens": 5},
        budgets={"run_seconds": 600},
    )
    world.use_programs(evaluation=ASKS_AND_COMPARES)
    rows = [[*row, [each.text, each.stop_reason]] for row, each in zip(texts, replies, strict=True)]
    world.weights, world.prompts = llama[0], world.write("expected.json", json.dumps(rows))
    assert world.evaluate().metrics == {"accuracy": 1}
