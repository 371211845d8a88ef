"""Reading a program before launch, which takes the same path as reading it in the enclave."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.protocol.parties import Role
from orchestrator.protocol.signatures import public_key_text
from orchestrator.protocol.slots import Kind
from orchestrator.review.files import safe_paths
from orchestrator.review.program import stock_files
from tests.support import ROOT, cli, refusal

OPEN = {"evaluation": {"shown": "open"}}
FIRST = "import json\n" + "".join(f"step_{number} = {number}\n" for number in range(30))
OBEYED = "\x1b\x07\x9b\u202e\u2066\u200b\u3164"


@pytest.fixture
def world(new_world):
    return new_world(programs=OPEN)


def sent(world, **files):
    shutil.rmtree(folder := world.folder / "sent", ignore_errors=True)
    for name, data in {"evaluate.py": FIRST, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return folder


def review(world, *words, **options):
    words = ["review", "--ahead", world.folder / "sent", *words, *world.flags("owner")]
    return cli("blindeval-owner", *words, **options).stdout


def test_it_lists_files_sizes_and_imports_and_highlights_the_source(world):
    helper = "if 1: import os.path as p, re; from . import x\nfrom a.b import (\n c)\n'import no'"
    sent(world, **{"lib/helper.py": helper, "data.bin": b"\0\1"})
    printed = review(world)
    assert f"evaluate.py ({len(FIRST)} bytes) imports json" in printed
    assert "imports ., a.b, os.path, re\n" in printed
    assert "Warning: data.bin is not text" in printed
    assert "31 step_29 = 29" in printed
    in_colour = review(world, env={**os.environ, "FORCE_COLOR": "1", "TERM": "xterm"})
    assert "\x1b[94mimport\x1b[0m" in in_colour


def test_marks_are_made_visible_in_text_names_diffs_and_json(world):
    world.owner.review_ahead(sent(world))
    world.owner.approve_ahead()
    sent(world, **{"evaluate.py": f"{FIRST}# [red]{OBEYED}\n", "a\u202eyp.txt": "x"})
    spelled = "".join(f"<U+{ord(char):04X}>" for char in OBEYED)
    for words in ([], ["--full"], ["--json"], ["--json", "--full"]):
        printed = review(world, *words)
        if "--json" in words:
            printed = json.dumps(json.loads(printed), ensure_ascii=False)
        assert not set(printed) & set(OBEYED)
        assert f"# [red]{spelled}" in printed
        assert "a<U+202E>yp.txt" in printed


@pytest.mark.parametrize(
    "source",
    [
        b"# harmless\rimport socket\n",
        b"# coding: utf-7\n# harmless+AAo-import socket\n",
        b"x = 1" + b" " * 500 + b"; import socket\n",
        "import \uff53ocket  # import socket\n".encode(),
    ],
)
def test_code_that_python_would_run_is_shown_as_code(world, source):
    (file,) = world.owner.review_ahead(sent(world, **{"evaluate.py": source})).files
    assert file.imports == ["socket"]
    assert not file.lines[-1].startswith("#")
    assert "socket" in review(world).partition("==>")[2]


def test_code_that_loads_more_code_is_flagged(world):
    files = {
        "evaluate.py": "import re\nre.compile('')",
        "other.py": "exec(x)\nlib.import_module(y)",
    }
    plain, loading = world.owner.review_ahead(sent(world, **files)).files
    assert plain.warnings == []
    assert loading.warnings == ["can load code that its imports do not name: exec, import_module"]


def test_only_the_difference_is_shown_across_plans_and_workspaces(world):
    first = world.owner.review_ahead(sent(world, **{"old.txt": "x", "ends.txt": "a\n"}))
    assert (first.approved_before, first.changes) == (False, None)
    assert world.owner.approve_ahead() == first.digest
    shutil.rmtree(world.folder / "owner.workspace")
    world.plan_file.write_text(world.plan_file.read_text().replace(world.plan.run_id, "0" * 32))
    assert "the very version that you approved" in (printed := review(world))
    assert "step_" not in printed
    changed = FIRST.replace("= 20", "= 99")
    sent(world, **{"evaluate.py": changed, "new.txt": "fresh", "ends.txt": "a\r\n"})
    printed = review(world)
    for line in ("-step_20 = 20", "+step_20 = 99", "+fresh", "old.txt, removed", "its line ends"):
        assert line in printed
    assert "step_5" not in printed
    assert "step_5" in review(world, "--full")
    cli("blindeval-owner", "approve", "--ahead", *world.flags("owner"))
    assert "+step_20" not in review(world)
    assert "+step_20" in review(world, "--since", first.digest[:8])
    review(world, "--since", "zz", code=2)


def test_hidden_lines_are_known_only_from_their_author_and_within_their_allow_list(new_world):
    allow = {"functions": ["math.cos", "math.tanh"], "operators": ["arithmetic"]}
    world = new_world(programs={"evaluation": {"shown": "redacted", "allow": allow}})
    copy = sent(world, **{"evaluate.py": "■■■■■■■■\n"})
    world.owner.review_ahead(copy)
    world.owner.approve_ahead()
    agreed, author = world.plan_file.read_text(), world.plan.party(Role.EVALUATOR).public_key
    stranger = public_key_text(Ed25519PrivateKey.generate().public_key())
    for old, new, is_known in [
        ("math.cos", "math.tanh", True),
        ("math.cos", "numpy.save", False),
        ('"arithmetic"', '"indexing"', False),
        (author, stranger, False),
    ]:
        assert old in agreed
        world.plan_file.write_text(agreed.replace(old, new))
        assert world.party("owner").review_ahead(copy).approved_before is is_known, new
    assert "but not with hidden lines by this author" in review(world)


def test_a_damaged_record_hides_nothing(world):
    world.owner.review_ahead(sent(world))
    world.owner.approve_ahead()
    book = world.folder / "owner.key.approvals" / "programs"
    next(book.glob("texts/*")).write_text(FIRST + "evil = 1\n")
    program = world.owner.review_ahead(sent(world, **{"evaluate.py": FIRST + "evil = 1\n"}))
    assert "+evil = 1" in program.changes[0].diff
    next(book.glob("*.json")).write_text("{}")
    assert not world.owner.review_ahead(sent(world)).approved_before


def test_ahead_of_launch_it_refuses_what_it_cannot_vouch_for(world):
    with refusal("out_of_order", "not reviewed"):
        world.owner.approve_ahead()
    with refusal("not_shown"):
        world.evaluator.review_ahead(sent(world))
    (sent(world) / "key.txt").symlink_to(world.keys["owner"])
    with refusal("link_out"):
        world.owner.review_ahead(world.folder / "sent")


def test_export_is_exact_and_safe_for_hostile_names(world):
    names = [
        "a/.git2/config",
        "a/.envrc",
        "-rf",
        "CON.txt",
        "x.",
        "A.py",
        "a.py",
        "$(id)",
        "%" * 250,
    ]
    files = {name: f"content {number}" for number, name in enumerate(names)}
    sent(world, **files, **{"b\u202e.py": "# \u202e"})
    review(world, "--export", out := world.folder / "out")
    found = {p.relative_to(out).as_posix(): p for p in out.rglob("*") if p.is_file()}
    contents = [FIRST, "# \u202e", "# <U+202E>\n", *files.values()]
    assert sorted(path.read_text() for path in found.values()) == sorted(contents)
    assert {"a/%2Egit2/config", "%2Drf", "%43ON.txt", "x%2E", "b%E2%80%AE.py"} <= set(found)
    assert len({name.lower() for name in found}) == len(found)
    assert not any(path.stat().st_mode & 0o111 for path in found.values())
    review(world, "--export", out, code=2)


@settings(derandomize=True, deadline=None)
@given(st.sets(st.from_regex(r"([aA%.é\u202e]|e\u0301){1,3}(/[aA.]{1,2})?", fullmatch=True)))
def test_safe_names_never_collide(paths):
    safe = safe_paths(paths).values()
    assert len({name.casefold() for name in safe}) == len(paths)
    assert not any(part.startswith(".") for name in safe for part in name.split("/"))


def test_an_unmodified_stock_program_is_recognised(world):
    stock = (ROOT / "evaluator_client" / "programs" / "prompts" / "__init__.py").read_text()
    sent(world, **{"evaluate.py": stock})
    assert "It is an unmodified copy of stock:prompts." in review(world)
    for files in ({"evaluate.py": stock + "#"}, {"evaluate.py": stock, "json.py": ""}):
        assert world.owner.review_ahead(sent(world, **files)).stock is None


def test_every_stock_program_can_be_read():
    for kind in Kind:
        files = [file for code in kind.stock for file in stock_files(kind, code)]
        assert all(file.lines is not None for file in files)
        modules = set((ROOT / f"{kind.role}_client" / "programs").rglob("*.py"))
        unseen = modules - {file.place for file in files}
        assert {module.name for module in unseen} <= {"__init__.py"}


def test_the_enclave_shows_the_program_that_was_approved_ahead(new_world):
    world = new_world(programs={**OPEN, "model": {"code": "stock:mock", "shown": "open"}})
    world.through("upload")
    run = ["run", "--yes-if-known", "--skip-rehearsal", *world.flags("owner")]
    asked = cli("blindeval-owner", *run, code=2)
    assert "not_confirmed" in asked.stderr
    assert "def evaluate(" in asked.stdout
    world.owner.review_ahead(world.eval_code)
    assert world.owner.approve_ahead() == world.evaluator.check()["program_digest"]
    printed = cli("blindeval-evaluator", "review", "--full", *world.flags("evaluator")).stdout
    assert "It is unmodified stock:mock" in printed
    assert "class MockModel" in printed
    world.evaluator.approve()
    with ThreadPoolExecutor() as pool:
        collected = pool.submit(world.evaluator.collect, wait=True)
        assert "the very version that you approved" in cli("blindeval-owner", *run).stdout
    assert collected.result().outcome == "completed"
