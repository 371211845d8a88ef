"""The clients and `verify` need nothing that macOS or Windows lacks."""

import json

import pytest

from tests.portability import tour
from tests.portability.machine import Machine
from tests.support import ROOT, TINY

# Generated code, scripts, and what imports torch or a harness.
NOT_IMPORTED = (
    "generated",
    "__main__",
    "programs.inspect.",
    "programs.lm_eval.",
    "programs.transformers.",
    "judges.checkpoint",
    "hugging_face.network",
    "peer_engine",
)


@pytest.fixture(scope="module", params=["win32", "darwin"])
def platform(request):
    return request.param


@pytest.fixture(scope="module")
def machine(platform, tmp_path_factory):
    with Machine(platform, tmp_path_factory.mktemp(platform)) as machine:
        yield machine


def test_what_the_system_lacks_is_really_taken_away(machine, platform):
    linux_only = ["import os; os.memfd_create", "from socket import SO_PEERCRED"]
    unix_only = ["import fcntl", "import os; os.fork", "import signal; signal.SIGKILL"]
    tried = [*linux_only, *unix_only, "import asyncio", "import os; os.replace"]
    lacking = [code for code in tried if machine.execute(code)[0]]
    assert lacking == linux_only + unix_only * (platform == "win32")


def test_both_parties_and_a_reader_get_from_keys_to_a_verified_receipt(platform):
    printed = tour.take(platform).printed
    assert "VERIFIED (SIMULATED)" in printed
    assert ("owner-\\u8bc4\\u4f30" if platform == "win32" else "owner-评估") in printed


def test_every_module_of_the_clients_imports(machine):
    packages = ("attestation", "orchestrator", "owner_client", "evaluator_client")
    paths = (path for package in packages for path in (ROOT / package).rglob("*.py"))
    for parts in (path.relative_to(ROOT).with_suffix("").parts for path in paths):
        name = ".".join(parts).removesuffix(".__init__")
        if not any(each in name for each in NOT_IMPORTED):
            assert machine.execute(f"import {name}")[0] == 0, name
    assert machine.execute("import sys; assert 'enclave' not in sys.modules")[0] == 0


def test_a_prompt_file_is_checked(machine):
    code, out, _ = machine.run("blindeval-evaluator", "check", TINY / "prompts.jsonl", "--json")
    assert code == 0 and json.loads(out)["items"] > 0


def test_a_world_is_replayed(machine):
    assert machine.run("blindeval-evaluator", "replay", ROOT / "examples/town")[0] == 0


def test_what_needs_linux_says_so(machine, world):
    for words in (
        ("blindeval", "demo", "--model", "no/such/model"),
        ("blindeval", "launch", "--plan", world.plan_file),
        ("blindeval", "stop"),
        ("blindeval-owner", "rehearse", *world.flags("owner")),
        ("blindeval-evaluator", "rehearse", *world.flags("evaluator")),
    ):
        code, _, errors = machine.run(*words)
        assert code == 1 and "[needs_linux]" in errors and "WSL 2" in errors, (words, errors)
