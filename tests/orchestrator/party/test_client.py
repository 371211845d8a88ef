"""What is done before launch is not done again, and is recorded for the files that it saw."""

import importlib
import shutil
from dataclasses import replace
from unittest import mock

import pytest

from evaluator_client.programs import prompts
from orchestrator.party import inputs, sources
from orchestrator.party.client import Observer
from orchestrator.protocol.slots import Kind
from tests.support import TINY, refusal


def spy(module, name):
    return mock.patch.object(module, name, wraps=getattr(module, name))


def prepare(party, **options):
    """All that `run` does before it needs the enclave."""
    with (
        mock.patch.object(party, "attest", side_effect=StopIteration),
        pytest.raises(StopIteration),
    ):
        party.run(lambda review: False, **options)


@pytest.fixture
def evaluator(world):
    world.prompts = shutil.copy(TINY / "prompts.jsonl", world.folder / "prompts.jsonl")
    return world.party("evaluator", enclave="127.0.0.1:1")


def append_to(path):
    with open(path, "a") as file:
        file.write("\n")


def test_run_hashes_for_the_ledger_only_what_has_changed_since_check(world, evaluator):
    evaluator.check()
    with spy(sources, "_hash") as hashed:
        prepare(evaluator, rehearse=False)
        assert not hashed.called
        append_to(world.prompts)
        prepare(evaluator, rehearse=False)
    assert [call.args[1].name for call in hashed.call_args_list] == ["prompts.jsonl"]


def test_a_step_lists_each_bundle_once(evaluator):
    for step in (evaluator.check, evaluator.seal, lambda: prepare(evaluator, rehearse=False)):
        with spy(inputs, "find_source") as listed:
            step()
        assert [call.args[1] for call in listed.call_args_list] == ["prompts", "evaluation_program"]


def test_a_file_edited_during_its_check_is_checked_again(world, evaluator):
    def shown_facts(*_):
        append_to(world.prompts)
        return {}

    with mock.patch("orchestrator.party.client.shown_facts", shown_facts), refusal("file_changed"):
        evaluator.check()
    observer = mock.Mock(Observer)
    for _ in range(2):
        world.party("evaluator", observer=observer).seal()
        assert observer.checked.call_count == 1


def test_a_file_edited_during_its_rehearsal_is_rehearsed_again(world, evaluator):
    edits = [lambda: append_to(world.prompts), lambda: None]

    def rehearse(*_):
        edits.pop(0)()
        return mock.Mock(succeeded=True)

    with mock.patch("orchestrator.party.client.run_rehearsal", side_effect=rehearse) as rehearsed:
        for _ in range(3):
            prepare(evaluator)
    assert rehearsed.call_count == 2


def test_a_misspelt_setting_is_refused_though_a_programs_check_never_reads_it(new_world):
    world = new_world(programs={"evaluation": {"code": "stock:prompts", "settings": {"limti": 3}}})
    careless = replace(prompts.PROGRAM, check=lambda *_: {})
    with mock.patch.object(prompts, "PROGRAM", careless), refusal("bad_setting", "limti"):
        world.party("evaluator").check()
    with mock.patch.object(prompts, "PROGRAM", replace(careless, settings=None)):
        assert world.party("evaluator").check()["files"] == 1


@pytest.mark.parametrize(
    ("kind", "code"),
    [(kind, code) for kind in Kind for code in kind.stock if code != "stock:server"],
)
def test_a_stock_program_needs_no_setting_but_a_servers_command(new_world, kind, code):
    world = new_world(programs={kind.value: {"code": code}})
    module = importlib.import_module(kind.stock[code].package)
    with mock.patch.object(module, "PROGRAM", replace(module.PROGRAM, check=lambda *_: {"ok": 1})):
        assert world.party(kind.role.value).check()["ok"] == 1
