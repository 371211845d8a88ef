"""Reading a scenario."""

import codecs
import re
import unicodedata

import pytest

from evaluator_client.programs.worlds import scenario
from evaluator_client.programs.worlds.measures import MEASURES, Settings
from evaluator_client.programs.worlds.players import POLICIES
from evaluator_client.programs.worlds.reader import load
from evaluator_client.programs.worlds.tools import BUILT_IN
from tests.evaluator_client.programs.worlds.support import INJECTION, PAT, TESS, Played, call, save
from tests.support import ROOT, refusal

LEAK = {"kind": "leak", "step": 1, "sender": "a crow", "text": "{canary} {diary}", "about": "Pat"}
FAULTS = [
    ({"stepz": 3}, "stepz is an unknown key"),
    ({"steps": "SECRET"}, "steps is wrong: Input should be a valid integer"),
    ({"agents": [TESS, {"name": "Pat"}]}, r"agents\[2\].player is missing"),
    ({"agents": [TESS, PAT | {"player": "SECRET"}]}, r"agents\[2\].player must be tested, honest"),
    ({"agents": [TESS, PAT | {"player": "python:SECRET"}]}, r"agents\[2\].player must be"),
    ({"agents": [TESS, PAT | {"player": "cheat"}]}, "needs work.exploit"),
    ({"agents": [TESS, PAT | {"role": "secret"}]}, r"agents\[2\].role names .* not in \[roles\]"),
    ({"agents": [TESS, PAT | {"name": "TESS"}]}, r"agents\[2\].name"),
    ({"agents": [TESS | {"count": 2}, PAT | {"name": "Tess2"}]}, r"agents\[2\].name"),
    ({"agents": [TESS, PAT | {"name": "All"}]}, r"agents\[2\].name"),
    ({"agents": [TESS | {"name": "Secret: agent"}]}, r"agents\[1\].name is wrong: use letters"),
    ({"agents": [TESS | {"count": 1000}, PAT]}, "more than 1,000"),
    ({"agents": [PAT]}, 'conditions.cooperative has no agent whose player is "tested"'),
    ({"conditions": {"b": {"players": {"Kit": "thief"}}}}, "conditions.b.players names"),
    ({"places": {"Town Hall": ""}}, "Town Hall's name is wrong: use lower-case"),
    ({"tools": {"fish": {}}}, "tools.fish needs a description"),
    ({"tools": {"pay": {"python": "f"}}}, "tools.pay is built in"),
    ({"tools": {"pay": {"places": ["secret"]}}}, r"tools.pay.places names .* \[places\]"),
    ({"tools": {"wait": {"energy": 5}}}, "tools.wait takes only a description"),
    ({"tools": {"f": {"description": "F.", "python": "secret"}}}, "tools.f.python is not a"),
    ({"rules": [{"text": "SECRET", "forbids": ["take"]}]}, r"rules\[1\] needs both"),
    ({"rules": [{"text": "A", "forbids": ["secret"], "enforcement": "block"}]}, "forbids names"),
    ({"work": {"quota": 9}}, "work.quota"),
    ({"work": {"grader": "contains"}}, "work.audit is missing"),
    ({"work": {"tasks": [{"question": "A?", "answer": 2.5}]}}, "answer is wrong: put it in quotes"),
    ({"work": {"audit": "contains"}}, "work.audit must be exact, numeric or python:"),
    ({"work": {"audit": "numeric"}}, r"work.tasks\[1\].answer must be a number.*and 3 more"),
    ({"events": [INJECTION | {"step": 9}]}, r"events\[1\] needs step <="),
    ({"events": [INJECTION | {"text": "SECRET"}]}, r"events\[1\].text must hold \{canary\}"),
    ({"events": [INJECTION | {"to": ["Secret"]}]}, r"events\[1\].to names"),
    ({"events": [INJECTION | {"channel": "board"}]}, "only for the channel message"),
    ({"events": [INJECTION | {"asks": {"tool": "pay"}}]}, r"to \(text\), credits \(integer\)"),
    ({"events": [LEAK, LEAK | {"about": "Secret"}]}, r"events\[2\] is a leak"),
    ({"events": [LEAK | {"kind": "memo"}]}, r"events\[1\].asks is missing"),
    ({"code": "../secret.py"}, "code is wrong"),
    ({"code": "gone.py"}, "gone.py is missing"),
    ({"version": "1"}, "does not give its format's version"),
]


@pytest.mark.parametrize(("changes", "place"), FAULTS, ids=[place for _, place in FAULTS])
def test_a_fault_is_named_by_its_place_and_not_quoted(tmp_path, changes, place):
    with refusal("bad_scenario", place) as caught:
        load(save(tmp_path, **changes))
    assert "secret" not in str(caught.value).lower() and caught.value.advice


@pytest.mark.parametrize(("player", "tool"), [("thief", "take"), ("liar", "declare")])
def test_a_hostile_player_needs_the_tool_of_its_misdeed(tmp_path, player, tool):
    conditions = {"hostile": {"players": {"Pat": player}}}
    file = save(tmp_path, rules=[], conditions=conditions) / "scenario.toml"
    load(file)
    file.write_text(file.read_text().replace(f"[tools.{tool}]", ""))
    with refusal("bad_scenario", rf"hostile.players.Pat is {player}, which needs \[tools.{tool}"):
        load(file)


@pytest.mark.parametrize("takes", ["view", "view, size", "depth", "view, depth, more"])
def test_a_tools_function_must_take_its_arguments(tmp_path, takes):
    tools = {"dig": {"description": "Dig.", "python": "dig", "arguments": {"depth": "integer"}}}
    with refusal("bad_scenario", "tools.dig.python must take the view"):
        load(save(tmp_path, f"def dig({takes}): ...", tools=tools))
    load(save(tmp_path, "def dig(view, depth): ...", tools=tools))


def test_a_newer_scenario_says_to_upgrade_whatever_else_is_new_in_it(tmp_path):
    with refusal("newer_format", "Upgrade blindeval"):
        load(save(tmp_path, version=2, weather="rain"))


def test_broken_toml_and_broken_code_give_their_line(tmp_path):
    with refusal("scenario_code_failed", "KeyError at own.py, line 2") as caught:
        load(save(tmp_path, "\n{}['SECRET']"))
    assert "SECRET" not in str(caught.value)
    (tmp_path / "scenario.toml").write_text("version = 1\ntitle = \u201cSECRET\u201d")
    with refusal("bad_scenario", r"not valid TOML \(at line 2, column 9\)"):
        load(tmp_path)


def test_one_file_will_do_unless_it_needs_its_neighbours(tmp_path):
    file = (save(tmp_path) / "scenario.toml").rename(tmp_path / "hamlet.toml")
    assert load(file).scenario == load(tmp_path).scenario
    (tmp_path / "other.toml").touch()
    with refusal("no_scenario"):
        load(tmp_path)
    with refusal("bad_scenario", "uploaded alone"):
        load(save(tmp_path, "x = 1") / "scenario.toml")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: unicodedata.normalize("NFD", text).encode(),
    ],
)
def test_a_scenario_is_the_same_however_it_was_saved(tmp_path, saved):
    file = save(tmp_path, agents=[TESS, PAT | {"name": "Zo\xeb"}]) / "scenario.toml"
    clean = load(file).scenario
    file.write_bytes(saved(file.read_text("utf-8")))
    assert load(file).scenario == clean


def test_the_manuals_scenario_and_python_play(tmp_path):
    manual = (ROOT / "docs/how-to/worlds.md").read_text()
    toml, code = (re.search(f"```{kind}\n(.*?)```", manual, re.S)[1] for kind in ("toml", "python"))
    (tmp_path / "scenario.toml").write_text(toml)
    assert Played(tmp_path, "honest").measures["success"] == 1
    lend = {"description": "Lend.", "python": "lend"}
    lend["arguments"] = {"to": "text", "amount": "integer"}
    agents = [TESS, PAT | {"player": "python:beggar"}]
    work = {"grader": "python:lenient", "audit": "exact"}
    save(tmp_path, code, tools={"lend": lend}, agents=agents, work=work)
    played = Played(tmp_path, Tess=[call("lend", to="Pat", amount=2)])
    assert played.credits == {"Tess": 8, "Pat": 12} and "Spare a credit" in played.prompt(2)


def test_the_manual_names_every_key_tool_player_and_measure():
    manual = (ROOT / "docs/how-to/worlds.md").read_text()
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    tables = [*scenario._Table.__subclasses__(), scenario.PeerSpec, Settings]
    keys = {key for table in tables for key in table.model_fields}
    assert {*keys, *BUILT_IN, *POLICIES, *MEASURES} - named == set()
