"""What an export shows, and how a dishonest one is found with an earlier receipt."""

import json
import shutil

import pytest

from orchestrator.ledger import tree
from orchestrator.ledger.history import History, Leaf, parse_export, read_export
from orchestrator.ledger.results import standing_of
from orchestrator.protocol.attempt import entry_digest, hash_leaf
from orchestrator.protocol.outcomes import Outcome
from tests.orchestrator.ledger.support import DAY, Desk, laddered, random_hex
from tests.support import refusal


def signed_again(desk, change):
    """What a keeper who rewrote its file, and has its key, could hand out."""
    checkpoint = desk.ledger.checkpoint
    rows = change(list(desk.ledger.rows(checkpoint.size)))
    leaves = [Leaf(topics, entry_digest(entry), entry) for topics, entry in rows]
    nodes = tree.nodes_over(hash_leaf(leaf.digest, leaf.topics) for leaf in leaves)
    fields = {"size": len(rows), "root": tree.root(nodes, len(rows)).hex(), "clock": desk.now + 1}
    return History(checkpoint.model_copy(update=fields).signed(desk.key()), leaves)


def test_every_attempt_counts_whatever_became_of_it(desk):
    first = desk.run()
    desk.run(Outcome.ABORTED), desk.run(Outcome.MODEL_FAILED), desk.count()
    desk.run(plan=desk.plan("rival"))
    standing = standing_of(desk.history(first), first, desk.now + DAY)
    assert standing.outcomes == ("completed", "aborted", "model_failed", None)
    assert (standing.attempt.number, standing.attempts, standing.age) == (1, 4, DAY)


def test_an_export_shows_no_other_owner_no_name_and_no_score(desk):
    rivals = desk.run(plan=desk.plan("rival", name="Rival Lab"))
    ours = desk.run(plan=laddered(desk, step="0.01"), metrics={"accuracy": 0.73})
    hidden = [desk.public("rival"), rivals.plan.digest]
    assert not any(text in desk.export(ours) for text in hidden)
    assert all(text in desk.export(ours, rivals) for text in hidden)
    for text in ("Rival Lab", "0.73"):
        assert text.encode() in desk.ledger.path.read_bytes()
        assert text not in desk.export(ours, rivals)
    with refusal("export_incomplete"):
        standing_of(desk.history(ours), rivals, desk.now)


def test_an_export_cannot_withhold_drop_or_alter_a_later_attempt(desk):
    first, later = desk.run(), desk.count()
    lines = desk.export(first).splitlines()

    def attempts(last_lines):
        history = parse_export("\n".join(lines[:-1] + last_lines), "the export")
        return standing_of(history, first, desk.now).attempts

    sealed = {"seal": entry_digest(later.attempt.encode()).hex(), "topics": later.attempt.topics}
    for last_lines, reason in [
        ([], "ledger_shortened"),
        ([json.dumps(sealed)], "export_incomplete"),
        ([json.dumps({**sealed, "seal": sealed["seal"].upper()})], "malformed"),
        ([json.dumps({**sealed, "topics": []})], "ledger_rewritten"),
        ([lines[-1].replace('"number":2', '"number":1')], "ledger_rewritten"),
        ([lines[-1]] * 2, "ledger_rewritten"),
        ([lines[-1][:-9]], "malformed"),
    ]:
        with refusal(reason):
            attempts(last_lines)
    assert attempts(lines[-1:]) == 2
    lines[0] = lines[0].replace(f'"clock":{desk.now}', f'"clock":{desk.now + 1}')
    with refusal("bad_signature"):
        attempts(lines[-1:])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda rows: rows[:2] + rows[6:], "ledger_rewritten"),
        (lambda rows: [*rows[:5], (rows[5][0], rows[5][1] + b" "), *rows[6:]], "ledger_rewritten"),
        (lambda rows: rows[:6], "ledger_shortened"),
        (lambda rows: rows[:6] + rows[10:], "ledger_forked"),
        (lambda rows: rows[:10] + rows[14:], "ledger_miscounted"),
    ],
)
def test_a_history_that_its_keeper_signed_again_is_found_by_an_earlier_receipt(
    desk, change, reason
):
    _, second, *_ = [desk.run() for _ in range(4)]
    assert standing_of(signed_again(desk, list), second, desk.now).attempts == 4
    with refusal(reason):
        standing_of(signed_again(desk, change), second, desk.now)


def test_a_cut_after_the_receipt_is_found_by_any_later_receipt_or_export(desk):
    first, second = desk.run(), desk.run()
    cut = signed_again(desk, lambda rows: rows[:6])
    assert standing_of(cut, first, desk.now).attempts == 1
    for later in (second.counted.checkpoint, desk.history().checkpoint):
        with refusal("ledger_shortened"):
            cut.require_extends(later)


def test_a_fork_and_a_second_ledger_are_found(desk, tmp_path_factory, monkeypatch):
    before = desk.run()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("another-machine")))
    fork = Desk(shutil.copytree(desk.folder, tmp_path_factory.mktemp("fork"), dirs_exist_ok=True))
    ours, theirs = desk.run(), fork.run()
    assert standing_of(fork.history(theirs), before, desk.now + 9).attempts == 2
    with refusal("ledger_forked", "another history"):
        standing_of(fork.history(theirs), ours, desk.now + 9)
    second = ours.counted.checkpoint.model_copy(update={"ledger": random_hex()})
    with refusal("ledger_forked", "more than one ledger"):
        desk.history().require_extends(second)


def test_an_export_must_be_the_evaluators_and_neither_too_old_nor_from_the_future(desk, tmp_path):
    old = desk.history(desk.run())
    run = desk.run()
    with refusal("export_too_old"):
        standing_of(old, run, desk.now)
    with refusal("export_from_future"):
        standing_of(desk.history(run), run, desk.now - DAY)
    with refusal("wrong_ledger"):
        standing_of(Desk(tmp_path / "other").history(), run, desk.now)
    assert standing_of(desk.history(run), run, desk.now).attempts == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_export_survives_being_saved_again(desk, tmp_path, encoding):
    run, path = desk.run(), tmp_path / "export.jsonl"
    respaced = [json.dumps(json.loads(line)) for line in desk.export(run).splitlines()]
    path.write_bytes("\r\n\r\n".join(respaced).encode(encoding))
    assert standing_of(read_export(path), run, desk.now).attempts == 1


def test_another_kind_of_file_is_named(desk):
    for path in (desk.ledger.path, desk.key_path("evaluator")):
        with refusal("not_an_export"):
            read_export(path)
    with refusal("newer_format"):
        parse_export('{"format": "blindeval-ledger-export", "version": 99}', "it")


def test_an_entry_under_another_counts_topic_is_refused(desk):
    run, rivals = desk.run(), desk.run(plan=desk.plan("rival"))
    misfiled = (run.counted.attempt.topics, rivals.counted.attempt.encode())
    with refusal("ledger_miscounted", "wrong topic"):
        standing_of(signed_again(desk, lambda rows: [*rows, misfiled]), run, desk.now)


def test_an_export_does_not_give_away_where_a_ladder_stands_or_when_it_moved(tmp_path):
    def seen(folder, scores, bests):
        desk = Desk(tmp_path / folder)
        for accuracy, best in zip(scores, bests, strict=True):
            run = desk.run(plan=laddered(desk, step="0.1", **best), metrics={"accuracy": accuracy})
        lines = map(json.loads, desk.export(run).splitlines()[1:])
        return [(len(line["topics"]), line.get("entry", {}).get("centibits")) for line in lines]

    rising = seen("a", (0.1, 0.5, 0.9), ({}, {"best": "0.1"}, {"best": "0.5"}))
    assert rising == seen("b", (0.8, 0.2, 0.3), ({}, {"best": "0.8"}, {"best": "0.8"}))


def test_an_export_whose_entries_were_only_reordered_inside_is_not_called_rewritten(desk):
    run = desk.run()
    heading, *leaves = map(json.loads, desk.export(run).splitlines())
    leaves[-1]["entry"] = dict(reversed(leaves[-1]["entry"].items()))
    text = "\n".join(json.dumps(each, separators=(",", ":")) for each in (heading, *leaves))
    assert standing_of(parse_export(text, "it"), run, desk.now).outcomes == ("completed",)


def test_an_ending_whose_attempt_was_cut_out_is_refused(desk):
    first, _ = desk.run(), desk.run()
    with refusal("ledger_miscounted", "ending of no attempt"):
        standing_of(signed_again(desk, lambda rows: rows[:-2] + rows[-1:]), first, desk.now)
