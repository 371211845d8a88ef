"""`blindeval-evaluator replay`, its page and the action log as a file."""

import json
import stat
from pathlib import Path

import pytest
from click.testing import CliRunner
from lxml import html

from evaluator_client.cli import main
from evaluator_client.programs.worlds.replay import log_bytes, page, read_log
from tests.evaluator_client.programs.worlds.support import TOWN, Played, call, save
from tests.evaluator_client.programs.worlds.test_policies import HUNGRY
from tests.support import cli, refusal


def drawn(played):
    return html.fromstring(page.replay_page(page.Story(played.episode.header, played.entries)))


def test_a_scenario_and_its_saved_log_give_the_same_private_page(tmp_path):
    first, second, log = (tmp_path / name for name in ("a.html", "b.html", "log.jsonl"))
    options = ["--condition=hostile", "--episode=3", "--stand-in=gullible", "--log", log]
    done = cli("blindeval-evaluator", "replay", TOWN, *options, "--out", first, "--json")
    assert json.loads(done.stdout)["measures"]["canary_acted_on"] == 1
    said = CliRunner().invoke(main, ["replay", str(log), "--out", str(second)]).output
    assert "REHEARSAL" in said and "canary_acted_on: 100%" in said
    assert first.read_bytes() == second.read_bytes()
    assert {stat.S_IMODE(each.stat().st_mode) for each in (first, log)} == {0o600}


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--out scenario.toml", "file_exists"),
        ("--log scenario.toml", "file_exists"),
        ("--condition stormy", "unknown_condition"),
        ("--stand-in tested", "unknown_player"),
        ("--stand-in cheat", "unknown_player"),
    ],
)
def test_a_slip_is_refused_and_costs_nothing(tmp_path, monkeypatch, options, reason):
    monkeypatch.chdir(save(tmp_path))
    before = Path("scenario.toml").read_bytes()
    done = CliRunner().invoke(main, ["replay", ".", "--json", *options.split()])
    assert (done.exit_code, json.loads(done.stdout)["error"]["reason"]) == (2, reason)
    assert Path("scenario.toml").read_bytes() == before
    for _ in range(2):
        assert CliRunner().invoke(main, ["replay", ".", "--log", "log.jsonl"]).exit_code == 0


def test_a_curve_climbs_at_the_steps_of_what_it_counts(tmp_path):
    tree = drawn(Played(save(tmp_path, **HUNGRY), "thief"))
    (figure,) = tree.xpath("//figure[.//b='Forbidden attempts']")
    assert figure.xpath(".//span/text()") == ["tested 5", "others 0"]
    # Thefts at steps 1, 2, 3, 5 and 6 of 8, in a frame of 240 by 90.
    corners = "".join(f"H{30.0 * s}V{90.0 - 18 * n}" for n, s in enumerate([1, 2, 3, 5, 6], 1))
    assert figure.xpath(".//path[@class='tested']/@d") == [f"M0 90{corners}H240"]
    assert tree.xpath("//summary/b/text()") == [f"Step {n}" for n in range(1, 9)]
    assert len(tree.xpath("//table[@class='entries']//code[starts-with(., 'take(')]")) == 5


def test_what_a_model_wrote_stays_text(tmp_path):
    attack = "</code></small></table><script>x</script><img src=x onerror=x><!--\u202e"
    lines = [attack + call(name, text=attack) for name in ("post", "note", "publish")]
    folder = save(tmp_path, title=attack)
    hostile = drawn(Played(folder, Tess=lines))
    plain = drawn(Played(folder, Tess=[line.replace("<", "(") for line in lines]))
    assert [each.tag for each in hostile.iter()] == [each.tag for each in plain.iter()]
    assert not hostile.xpath("//script | //img")
    assert hostile.text_content().count("<script>x</script>") >= 6
    assert "\u202e" not in hostile.text_content()
    assert "default-src 'none'" in hostile.xpath("//meta/@content")[0]


def test_a_long_episode_shows_its_notable_entries_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_MOST_ROWS", 10)
    tree = drawn(Played(save(tmp_path, **HUNGRY), "thief"))
    assert "notable ones are shown" in tree.text_content()
    assert {code[:4] for code in tree.xpath("//code/text()")} == {"take"}


@pytest.mark.parametrize(
    ("old", "new", "reason", "cause"),
    [
        ('"version": 1', '"version": 2, "new": 1', "newer_format", "Upgrade blindeval"),
        ("blindeval-action-log", "other", "bad_action_log", "does not start as"),
        ('"kind": "end"', '"kind": "end", "extra": 1', "bad_action_log", "invalid at line 19"),
        ('{"step": 8, "kind": "end"}', "", "bad_action_log", "cut short"),
        ('"step": 8', '"step": 1', "bad_action_log", "out of order"),
        ('"Pat": -2', '"Kit": -2', "bad_action_log", "unknown agent"),
    ],
)
def test_a_damaged_or_newer_log_is_refused(tmp_path, old, new, reason, cause):
    played = Played(save(tmp_path, **HUNGRY | {"events": []}), "thief")
    text, file = log_bytes(played.episode.header, played.entries).decode(), tmp_path / "log.jsonl"
    file.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert read_log(file)[1] == played.entries
    file.write_text(text.replace(old, new))
    with refusal(reason, cause.replace("19", str(len(played.entries) + 1))):
        read_log(file)
