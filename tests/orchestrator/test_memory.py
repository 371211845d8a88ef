"""Memory follows the input, under a real cap on the address space."""

import random
import shutil
import subprocess
import sys
import tomllib

import pytest
import tomli_w

from orchestrator import generate_keys
from orchestrator.protocol.limits import LEDGER_EXPORT_BYTES
from orchestrator.storage.files import TOML_DEPTH, TOML_ENTRIES, parse_toml, read_bytes
from tests.support import ROOT, command_line, refusal

EXPORT = ROOT / "vectors" / "v2" / "exports" / "completed.jsonl"
DEEP = ".".join("a" * 40_000) + " = 1\n"
needs_a_cap = pytest.mark.skipif(not shutil.which("prlimit"), reason="needs prlimit")


def capped(*command):
    words = ["prlimit", "--as=600000000", *map(str, command)]
    return subprocess.run(words, capture_output=True, text=True, timeout=120)


@needs_a_cap
def test_a_small_export_needs_little_memory():
    done = capped(*command_line("blindeval", "ledger", "list", EXPORT))
    assert (done.returncode, done.stderr) == (0, "")
    naive = f"open({str(EXPORT)!r}, 'rb').read({LEDGER_EXPORT_BYTES})"
    assert "MemoryError" in capped(sys.executable, "-c", naive).stderr


@needs_a_cap
def test_an_export_past_its_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "large.jsonl").open("wb") as file:
        file.truncate(LEDGER_EXPORT_BYTES + 1)
    assert "[file_too_large]" in capped(*command_line("blindeval", "ledger", "list", path)).stderr


@needs_a_cap
def test_deeply_dotted_keys_are_refused_by_name(tmp_path):
    key, _ = generate_keys(tmp_path / "owner")
    (plan := tmp_path / "plan.toml").write_text(f"version = 2\n{DEEP}")
    (tmp_path / "owner.key.policy").write_text(f"version = 1\n{DEEP}")
    for words in (["plan", "show", plan], ["policy", "show", "--key", key]):
        said = capped(*command_line("blindeval", *words)).stderr
        assert "[toml_too_large]" in said and "over 64 deep, at line 2" in said
    naive = f"import tomllib; tomllib.load(open({str(plan)!r}, 'rb'))"
    assert "MemoryError" in capped(sys.executable, "-c", naive).stderr


@needs_a_cap
@pytest.mark.long
def test_the_costliest_file_within_the_limits_fits(tmp_path):
    chain = ".a" * (TOML_DEPTH - 1)
    keys = (f"k{number}{chain} = 1\n" for number in range(TOML_ENTRIES // TOML_DEPTH - 2))
    (path := tmp_path / "wide.toml").write_text(f"[a{chain}]\n{''.join(keys)}[b]\n")
    code = f"from orchestrator.storage.files import *; parse_toml(open({str(path)!r}).read(), 'it')"
    assert capped(sys.executable, "-c", code).returncode == 0


@pytest.mark.parametrize(
    "text",
    [
        "[" + " . ".join(['"a"'] * 65) + "]",
        "a = { " + ".".join(["'a'"] * 65) + " = 1 }",
        "a = " + "[" * 65 + "]" * 65,
        "a = 0x" + "1" * 6000,
        "a = [" + "{}," * TOML_ENTRIES + "]",
        *(
            f"x = {{ y = {string}, {'a.' * 64}a = 1 }}"
            for string in (r'"\\"', r'"\"#"', r"'\'", '"""a""""', "'''a'''''", '"\'"', '""')
        ),
    ],
    ids=range(12),
)
def test_valid_toml_past_a_limit_is_refused(text):
    assert tomllib.loads(text)
    with refusal("toml_too_large", "the file"):
        parse_toml(text, "the file")


def test_strings_and_comments_count_for_nothing():
    chance = random.Random(18)
    pieces = ["." * 70, "[" * 70, '"', '"""', "'", "'''", "\\", "\n", "#", "a"]
    for number in range(300):
        first, second, key = ("".join(chance.choices(pieces, k=6)) for _ in range(3))
        table = {"a": first, key: [second, 1.5]}
        text = tomli_w.dumps(table, multiline_strings=number % 2) + "# " + "a.[" * 99
        assert parse_toml(text, "the file") == table


def test_a_pipe_is_measured_by_reading(tmp_path):
    def through_a_pipe(limit):
        with subprocess.Popen(["head", "-c", "3000000", "/dev/zero"], stdout=subprocess.PIPE) as it:
            return read_bytes(tmp_path / f"/dev/fd/{it.stdout.fileno()}", "the file", limit)

    assert through_a_pipe(3_000_000) == bytes(3_000_000)
    with refusal("file_too_large"):
        through_a_pipe(2_999_999)
