"""What an export shows, and how a dishonest one is found with an earlier receipt."""

import json
import shutil

import pytest

from orchestrator.ledger import tree
from orchestrator.ledger.cases.events import Resolved
from orchestrator.ledger.history import History, parse_export, read_export
from orchestrator.ledger.results import standing_of
from orchestrator.protocol.attempt import entry_digest, hash_leaf
from orchestrator.protocol.outcomes import Outcome
from tests.orchestrator.ledger.support import DAY, Keeper, laddered, random_hex
from tests.support import refusal


def signed_again(keeper, change):
    """What a keeper who rewrote its file, and has its key, could hand out."""
    checkpoint = keeper.ledger.checkpoint
    rows = change(list(keeper.ledger.rows(checkpoint.size)))
    leaves = [(topics, entry_digest(entry), entry) for topics, entry in rows]
    nodes = tree.nodes_over(hash_leaf(digest, topics) for topics, digest, _ in leaves)
    fields = {"size": len(rows), "root": tree.root(nodes, len(rows)).hex(), "clock": keeper.now + 1}
    return History(checkpoint.model_copy(update=fields).signed(keeper.key()), leaves)


def test_every_attempt_counts_whatever_became_of_it(keeper):
    first = keeper.run()
    keeper.run(Outcome.ABORTED), keeper.run(Outcome.MODEL_FAILED), keeper.count()
    keeper.run(plan=keeper.plan("rival"))
    standing = standing_of(keeper.history(first), first, keeper.now + DAY)
    assert standing.outcomes == ("completed", "aborted", "model_failed", None)
    assert (standing.attempt.number, standing.attempts, standing.age) == (1, 4, DAY)


def test_an_export_shows_no_other_owner_no_name_and_no_score(keeper):
    rivals = keeper.run(plan=keeper.plan("rival", name="Rival Lab"))
    ours = keeper.run(plan=laddered(keeper, step="0.01"), metrics={"accuracy": 0.73})
    hidden = [keeper.public("rival"), rivals.plan.digest]
    assert not any(text in keeper.export(ours) for text in hidden)
    assert all(text in keeper.export(ours, rivals) for text in hidden)
    for text in ("Rival Lab", "0.73"):
        assert text.encode() in keeper.ledger.path.read_bytes()
        assert text not in keeper.export(ours, rivals)
    with refusal("export_incomplete"):
        standing_of(keeper.history(ours), rivals, keeper.now)


def test_an_export_cannot_withhold_drop_or_alter_a_later_attempt(keeper):
    first, later = keeper.run(), keeper.count()
    lines = keeper.export(first).splitlines()

    def attempts(last_lines):
        history = parse_export("\n".join(lines[:-1] + last_lines), "the export")
        return standing_of(history, first, keeper.now).attempts

    sealed = {"seal": entry_digest(later.attempt.encode()).hex(), "topics": later.attempt.topics}
    for last_lines, reason in [
        ([], "ledger_shortened"),
        ([json.dumps(sealed)], "export_incomplete"),
        ([json.dumps({**sealed, "seal": sealed["seal"].upper()})], "malformed"),
        ([json.dumps({**sealed, "topics": []})], "ledger_rewritten"),
        ([lines[-1].replace('"number":2', '"number":1')], "ledger_rewritten"),
        ([lines[-1]] * 2, "ledger_rewritten"),
        ([lines[-1][:-9]], "malformed"),
        ([lines[-1], "a line that is no leaf"], "malformed"),
        ([lines[-1].replace('"]}', '",]}')], "malformed"),
        ([lines[-1].replace('"number":2', '"number":1,"number":2')], "malformed"),
    ]:
        with refusal(reason):
            attempts(last_lines)
    assert attempts(lines[-1:]) == 2
    lines[0] = lines[0].replace(f'"clock":{keeper.now}', f'"clock":{keeper.now + 1}')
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
    keeper, change, reason
):
    _, second, *_ = [keeper.run() for _ in range(4)]
    assert standing_of(signed_again(keeper, list), second, keeper.now).attempts == 4
    with refusal(reason):
        standing_of(signed_again(keeper, change), second, keeper.now)


def test_a_cut_after_the_receipt_is_found_by_any_later_receipt_or_export(keeper):
    first, second = keeper.run(), keeper.run()
    cut = signed_again(keeper, lambda rows: rows[:6])
    assert standing_of(cut, first, keeper.now).attempts == 1
    for later in (second.counted.checkpoint, keeper.history().checkpoint):
        with refusal("ledger_shortened"):
            cut.require_extends(later)


def test_a_fork_and_a_second_ledger_are_found(keeper, tmp_path_factory, monkeypatch):
    before = keeper.run()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("another-machine")))
    fork = Keeper(
        shutil.copytree(keeper.folder, tmp_path_factory.mktemp("fork"), dirs_exist_ok=True)
    )
    ours, theirs = keeper.run(), fork.run()
    assert standing_of(fork.history(theirs), before, keeper.now + 9).attempts == 2
    with refusal("ledger_forked", "another history"):
        standing_of(fork.history(theirs), ours, keeper.now + 9)
    second = ours.counted.checkpoint.model_copy(update={"ledger": random_hex()})
    with refusal("ledger_forked", "more than one ledger"):
        keeper.history().require_extends(second)


def test_an_export_must_be_the_evaluators_and_neither_too_old_nor_from_the_future(keeper, tmp_path):
    old = keeper.history(keeper.run())
    run = keeper.run()
    with refusal("export_too_old"):
        standing_of(old, run, keeper.now)
    with refusal("export_from_future"):
        standing_of(keeper.history(run), run, keeper.now - DAY)
    with refusal("wrong_ledger"):
        standing_of(Keeper(tmp_path / "other").history(), run, keeper.now)
    assert standing_of(keeper.history(run), run, keeper.now).attempts == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_export_survives_being_saved_again(keeper, tmp_path, encoding):
    run, path = keeper.run(), tmp_path / "export.jsonl"
    respaced = [json.dumps(json.loads(line)) for line in keeper.export(run).splitlines()]
    path.write_bytes("\r\n\r\n".join(respaced).encode(encoding))
    assert standing_of(read_export(path), run, keeper.now).attempts == 1


def test_another_kind_of_file_is_named(keeper):
    for path in (keeper.ledger.path, keeper.key_path("evaluator")):
        with refusal("not_an_export"):
            read_export(path)
    with refusal("newer_format"):
        parse_export('{"format": "blindeval-ledger-export", "version": 99}', "it")


def test_an_entry_under_another_counts_topic_is_refused(keeper):
    run, rivals = keeper.run(), keeper.run(plan=keeper.plan("rival"))
    misfiled = (run.counted.attempt.topics, rivals.counted.attempt.encode())
    with refusal("ledger_miscounted", "wrong topic"):
        standing_of(signed_again(keeper, lambda rows: [*rows, misfiled]), run, keeper.now)


def test_an_export_does_not_give_away_where_a_ladder_stands_or_when_it_moved(tmp_path):
    def seen(folder, scores, bests):
        keeper = Keeper(tmp_path / folder)
        for accuracy, best in zip(scores, bests, strict=True):
            run = keeper.run(
                plan=laddered(keeper, step="0.1", **best), metrics={"accuracy": accuracy}
            )
        lines = map(json.loads, keeper.export(run).splitlines()[1:])
        return [(len(line["topics"]), line.get("entry", {}).get("centibits")) for line in lines]

    rising = seen("a", (0.1, 0.5, 0.9), ({}, {"best": "0.1"}, {"best": "0.5"}))
    assert rising == seen("b", (0.8, 0.2, 0.3), ({}, {"best": "0.8"}, {"best": "0.8"}))


def test_an_export_whose_entries_were_only_reordered_inside_is_not_called_rewritten(keeper):
    run = keeper.run()
    heading, *leaves = map(json.loads, keeper.export(run).splitlines())
    leaves[-1]["entry"] = dict(reversed(leaves[-1]["entry"].items()))
    text = "\n".join(json.dumps(each, separators=(",", ":")) for each in (heading, *leaves))
    assert standing_of(parse_export(text, "it"), run, keeper.now).outcomes == ("completed",)


def test_an_ending_whose_attempt_was_cut_out_is_refused(keeper):
    first, _ = keeper.run(), keeper.run()
    with refusal("ledger_miscounted", "ending of no attempt"):
        standing_of(signed_again(keeper, lambda rows: rows[:-2] + rows[-1:]), first, keeper.now)


@pytest.mark.parametrize("arbiter", ["arbiter", "second key"])
def test_a_second_approval_cannot_bring_in_another_arbiter(keeper, arbiter):
    run = keeper.run()
    case, attempt = keeper.open_case(run, "owner"), run.counted.attempt
    terms = attempt.terms.model_copy(update={"arbiter": keeper.public(arbiter)})
    with keeper.ledger.writing():
        keeper.ledger.append(attempt.model_copy(update={"terms": terms}))
    keeper.say(case, Resolved, arbiter, verdict="revoked")
    if arbiter == "arbiter":
        assert standing_of(keeper.history(run), run, keeper.now).state == "revoked"
    else:
        with refusal("ledger_miscounted", "two sets of terms"):
            standing_of(keeper.history(run), run, keeper.now)
