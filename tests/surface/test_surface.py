"""Nothing public is removed or changed, and whatever is added is recorded."""

import ast
import dataclasses
import inspect
import pkgutil

import click
import pytest
from pydantic import Field

import orchestrator
from enclave.runner.evaluation import BrokeredModel
from orchestrator.cli.main import main as blindeval
from orchestrator.party.client import Client
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import STOCK, Plan
from orchestrator.protocol.programs import PACKAGES
from owner_client.programs.transformers import settings as transformers_settings
from tests.support import ROOT
from tests.surface import __main__ as refresh
from tests.surface import commands, names, protos, python_api, record, settings, tour


def test_every_promise_is_kept():
    broken = record.breaks(record.recorded(), record.current())
    assert not broken, "\n".join(["Released names must work for ever:", *broken])


def test_every_addition_is_recorded():
    added = record.additions(record.recorded(), record.current())
    assert not added, "\n".join(["Make these private, or run `python -m tests.surface`:", *added])


def test_no_other_module_offers_names():
    files = (file for package in PACKAGES for file in (ROOT / package).rglob("*.py"))
    offering = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for file in files
        if "__all__ = [" in file.read_text("utf-8").replace("__all__ = []", "")
    }
    assert offering == set(python_api.MODULES)


def test_the_model_that_a_program_is_handed_is_the_one_described():
    for name, method in inspect.getmembers(orchestrator.Model, inspect.isfunction):
        if not name.startswith("_"):
            assert inspect.signature(getattr(BrokeredModel, name)) == inspect.signature(method)


def test_a_private_type_cannot_leak(monkeypatch):
    def plan(self) -> list[Plan] | None: ...

    monkeypatch.setattr(Client, "plan", property(plan), raising=False)
    with pytest.raises(python_api.PrivateType, match="Plan is private"):
        python_api.describe()


def stop_with(parameters, returns="bool"):
    def change(patch):
        scope = {"PathLike": pkgutil.resolve_name("orchestrator.storage.files:PathLike")}
        exec(f"def stop({parameters}) -> {returns}: ...", scope)
        patch.setattr("orchestrator.launchers.simulator.stop", scope["stop"])

    return change


def option(*verbs, **changes):
    def change(patch):
        command = blindeval
        for verb in verbs[:-1]:
            command = command.commands[verb]
        (found,) = (each for each in command.params if verbs[-1] in each.opts)
        for name, value in changes.items():
            patch.setattr(found, name, value)

    return change


def new_option(required):
    stop, added = blindeval.commands["stop"], click.Option(["--why"], required=required)
    return lambda patch: patch.setattr(stop, "params", [*stop.params, added])


def proto(edit):
    def change(patch):
        files = protos.files()
        edit(files[0].message_type[0].field, files[0].service[0].method)
        patch.setattr(protos, "files", lambda: files)

    return change


def renamed(old, new):
    def change(patch):
        for node in names.source_nodes():
            if isinstance(node, ast.Constant) and node.value == old:
                patch.setattr(node, "value", new)

    return change


def other_batch_size(patch):
    class Settings(transformers_settings.Settings):
        batch_size: int = Field(default=32, gt=0)

    patch.setattr(transformers_settings, "Settings", Settings)


def fewer_fields(patch):
    fewer = dataclasses.make_dataclass("Launched", [("address", str)])
    patch.setattr("orchestrator.launchers.simulator.Launched", fewer)
    patch.setitem(orchestrator.launchers.__annotations__, "return", fewer)


STATE = 'state: PathLike = "enclave.workspace"'
BREAKS = [
    (python_api, "removed: python orchestrator.stop", lambda p: p.setattr(
        orchestrator, "__all__", [name for name in orchestrator.__all__ if name != "stop"])),
    (python_api, "removed: python owner_client.Owner.abort", lambda p: p.delattr(Client, "abort")),
    (python_api, "removed: python orchestrator.Launched.plan_digest", fewer_fields),
    (python_api, "removed: python orchestrator.stop(force)", stop_with(STATE)),
    (python_api, "newly required", stop_with(f"{STATE}, *, force: bool = False, why: str")),
    (python_api, "default True", stop_with(f"{STATE}, *, force: bool = True")),
    (python_api, "keyword-only, int", stop_with(f"{STATE}, *, force: int = False")),
    (python_api, "position 2", stop_with(f"why: str = '', {STATE}, *, force: bool = False")),
    (python_api, "returns None", stop_with(f"{STATE}, *, force: bool = False", "None")),
    (python_api, "removed: program model.py load", lambda p: p.setattr(Role, "entry_file", "m.py")),
    (commands, "removed: command blindeval stop", lambda p: p.delitem(blindeval.commands, "stop")),
    (commands, "removed: command blindeval stop (--force)", option("stop", "--force", opts=["-f"])),
    (commands, "default other", option("stop", "--state", default="other")),
    (commands, "to `required", option("verify", "--plan", required=True)),
    (commands, "integer", option("verify", "--measurement", type=click.INT)),
    (commands, "(--host) neither", option("plan", "init", "--host", type=click.Choice(["owner"]))),
    (commands, "newly required: command blindeval stop (--why)", new_option(required=True)),
    (settings, "removed: stock owner stock:server", lambda p: p.delitem(
        STOCK[Role.OWNER], "stock:server")),
    (settings, "default 32", other_batch_size),
    (names, "removed: refusal out_of_order", renamed("out_of_order", "too_early")),
    (names, "removed: refusal no_capacity", renamed("no_capacity", "zone_full")),
    (names, "removed: environment SYFTBOX_FOLDER", renamed("SYFTBOX_FOLDER", "BLINDEVAL_BOX")),
    (protos, "to `field 99", proto(lambda fields, _: setattr(fields[0], "number", 99))),
    (protos, ", bool`", proto(lambda fields, _: setattr(fields[0], "type", fields[0].TYPE_BOOL))),
    (protos, "removed: proto", proto(lambda fields, _: fields.pop())),
    (protos, "Enclave/Attest", proto(lambda _, rpcs: setattr(rpcs[0], "name", "Prove"))),
    (protos, "takes stream", proto(lambda _, rpcs: setattr(rpcs[0], "client_streaming", True))),
]  # fmt: skip


@pytest.mark.parametrize(("part", "named", "change"), BREAKS, ids=[each[1] for each in BREAKS])
def test_each_kind_of_break_is_caught(monkeypatch, part, named, change):
    before = part.describe()
    assert not record.breaks(before, part.describe())
    change(monkeypatch)
    assert named in "\n".join(record.breaks(before, part.describe()))


@pytest.mark.parametrize(
    ("part", "change"),
    [
        (python_api, stop_with(f"{STATE}, *, force: bool = False, why: str = ''")),
        (commands, new_option(required=False)),
        (protos, proto(lambda fields, _: fields.add(name="why", number=99, type="TYPE_STRING"))),
    ],
)
def test_an_optional_addition_breaks_nothing_and_is_noticed(monkeypatch, part, change):
    before = part.describe()
    change(monkeypatch)
    (added,) = record.additions(before, part.describe())
    assert "why" in added and not record.breaks(before, part.describe())


def test_a_changed_json_field_or_exit_code_is_caught():
    class Canned:
        def __init__(self, code, printed):
            self.run = lambda *_: (code, printed, "")

    def surface(code, printed):
        visit = tour.Tour(Canned(code, printed), None)
        visit.ask("blindeval verify", code=code)
        return visit.surface

    before = surface(1, '{"verified": false, "error": {"reason": "wrong_plan", "advice": ""}}')
    after = surface(2, '{"verified": "no", "why": "", "error": {"reason": "wrong_plan"}}')
    assert record.breaks(before, after) == [
        "removed: json any failure .error.advice",
        "removed: json blindeval verify .verified",
        "changed: exit wrong_plan, from `code 1` to `code 2`",
    ]
    assert record.additions(before, after) == []


def test_a_refresh_records_an_addition_and_refuses_a_break(monkeypatch, tmp_path):
    path = tmp_path / "record.txt"
    record.write({"extra hf": "installs"}, path)
    monkeypatch.setattr(record, "current", lambda: offered)
    offered = {"extra hf": "installs", "refusal new": "name"}
    refresh.main([], path)
    assert record.recorded(path) == offered
    kept, offered = offered, {"refusal new": "name"}
    with pytest.raises(SystemExit, match="break a promise"):
        refresh.main([], path)
    assert record.recorded(path) == kept
    refresh.main(["--accept-changes"], path)
    assert record.recorded(path) == offered
