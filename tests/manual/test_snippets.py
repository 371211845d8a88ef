"""What a manual shows outside its guides works as it is printed."""

import inspect
import pkgutil
import re
import shlex
import subprocess
import sys
import tomllib
import typing

import click
import pytest

import orchestrator
from evaluator_client import Evaluator
from orchestrator.cli.verbs import Lazy
from owner_client import Owner
from tests.manual.snippets import block_with, blocks, commands
from tests.support import ROOT, TINY, cli, merged, plan_from

SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]


def check_usage(line, is_whole):
    """Find the verb and read its options, without running it. A sentence may leave values out."""
    name, *words = (word for word in shlex.split(line, comments=True) if word != "...")
    command = pkgutil.resolve_name(SCRIPTS[name])
    while isinstance(command, click.Group) and words and words[0].islower() and words[0][0] != "-":
        _, command, words = command.resolve_command(click.Context(command), words)
        command = command.load() if isinstance(command, Lazy) else command
    if is_whole:
        command.make_parser(click.Context(command, help_option_names=[])).parse_args(words)
    elif not isinstance(command, click.Group):
        known = {"--help", *(o for p in command.params for o in (*p.opts, *p.secondary_opts))}
        for flag in {word for word in words if re.fullmatch(r"--[\w-]+", word)} - known:
            raise click.NoSuchOption(flag)


def test_every_command_has_its_verb_and_options(manual):
    whole = [line for line in commands(manual) if line.startswith("blindeval")]
    in_sentences = blocks(manual, "inline")
    assert len(whole) > 50 and in_sentences
    for line in [*whole, *in_sentences]:
        try:
            check_usage(line, is_whole=line in whole)
        except click.UsageError as error:
            pytest.fail(f"{line}: {error.format_message()}")


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize("line", ["blindeval plan draft", "blindeval-owner run --model x"])
def test_a_lost_verb_or_option_would_be_noticed(line, is_whole):
    with pytest.raises(click.UsageError, match="No such"):
        check_usage(line, is_whole)


def test_the_python_example_runs_inside_an_event_loop_as_in_a_notebook(manual, tmp_path):
    (tmp_path / "examples").symlink_to(TINY.parent)
    for command in commands(manual, "python"):
        cli(*command.split(), cwd=tmp_path)
    cell = blocks(manual, "python", "python")[0]
    source = f"import asyncio\nasync def cell(): exec({cell!r})\nasyncio.run(cell())"
    try:
        printed = subprocess.check_output([sys.executable, "-c", source], cwd=tmp_path, text=True)
    finally:
        orchestrator.stop(tmp_path / "enclave.workspace", force=True)
    assert printed.startswith("completed {'accuracy': 0.75")


def members(kind):
    return {*dir(kind), *typing.get_type_hints(kind)}


def test_every_name_in_the_python_tables_exists(manual):
    rows = [row.split(" | ", 1) for row in blocks(manual, "row", "python")]
    assert len(rows) > 12
    for names, description in rows:
        for name, arguments in re.findall(r"`(\w+)(?:\((.*?)\))?`", names):
            for home in (Owner, Evaluator) if hasattr(Owner, name) else (orchestrator,):
                found = getattr(home, name)
                for argument in re.findall(r"\w+", arguments):
                    assert argument in inspect.signature(found).parameters, name
        if listed := re.match(r"`([A-Z]\w+)`: ([^.]*)", description):
            shown = set(re.findall(r"`(\w+)", listed[2]))
            assert shown <= members(getattr(orchestrator, listed[1])), listed[1]


def test_the_two_example_programs_run_against_each_other(manual, world):
    world.use_programs(*(block_with(manual, "python", f"def {f}(") for f in ("load", "evaluate")))
    world.weights = world.write("weights/word.txt", "yes").parent
    world.prompts = world.write("prompts/questions.txt", "Is snow white?\nIs it cold?\n").parent
    assert world.evaluate().metrics == {"accuracy": 1}


def test_every_piece_of_a_plan_fits_into_one(manual, world):
    pieces = [tomllib.loads(block) for block in blocks(manual, "toml")]
    pieces = [piece for piece in pieces if piece.keys() & {"programs", "release"}]
    assert len(pieces) >= 5
    for piece in pieces:
        table = merged(world.table, piece)
        if "parties" in piece:  # It gives ids, and leaves out the keys.
            both = zip(world.table["parties"], piece["parties"], strict=True)
            table["parties"] = [{**shown, "public_key": ours["public_key"]} for ours, shown in both]
            table["programs"] = piece["programs"]
        plan = plan_from(table)
        for slot, program in piece.get("programs", {}).items():
            assert plan.programs[slot].code == program["code"]
        assert len(plan.release.metrics) == len(table["release"]["metrics"])
