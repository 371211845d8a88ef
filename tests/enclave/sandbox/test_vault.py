import os
import subprocess
import sys

import pytest

from enclave.sandbox.vault import Vault, hide_size
from orchestrator.protocol.limits import MIB

# As root, modes would stop nothing, so the wipe runs with no capabilities.
WIPE_WITHOUT_PRIVILEGE = """
import runpy
from enclave.sandbox.bootstrap import boot
boot.drop_privileges(None, [], False)
runpy.run_module("enclave.dev.leftovers", run_name="__main__")
"""


def test_the_wipe_removes_whatever_a_program_built_and_follows_no_link(tmp_path, monkeypatch):
    (outside := tmp_path / "outside").mkdir(mode=0o750)
    (outside / "file").write_text("kept")
    vault = Vault(tmp_path)
    monkeypatch.chdir(vault.new_cell().scratch)
    os.symlink(outside, "link-to-a-folder")
    os.link(outside / "file", "hard-link")
    os.mkfifo(b"\xff\n")
    os.makedirs("closed/inner")
    os.chmod("closed", 0)
    for name in ["d"] * 1500 + ["é" * 127] * 40:
        os.mkdir(name)
        os.chdir(name)
    os.chdir(tmp_path)
    subprocess.run([sys.executable, "-c", WIPE_WITHOUT_PRIVILEGE, vault.root], check=True)
    assert list(tmp_path.iterdir()) == [outside]
    assert ((outside / "file").read_text(), outside.stat().st_mode & 0o777) == ("kept", 0o750)


def test_others_can_neither_list_the_vault_nor_enter_a_cell(tmp_path):
    vault = Vault(tmp_path)
    modes = [folder.stat().st_mode & 0o777 for folder in (vault.root, vault.new_cell().root)]
    assert modes == [0o711, 0o700]


def footprint(*folders):
    entries = [path for folder in folders for path in folder.rglob("*")]
    return len(entries), sum(path.stat().st_blocks for path in entries) * 512 // MIB


def test_benchmarks_of_different_sizes_take_the_same_room(tmp_path):
    bare, padded = set(), set()
    for files, size in ((1, 10), (7, MIB)):
        secret, padding = tmp_path / f"secret-{files}", tmp_path / f"padding-{files}"
        secret.mkdir(), padding.mkdir()
        for number in range(files):
            (secret / str(number)).write_bytes(os.urandom(size))
        hide_size(secret, padding)
        bare.add(footprint(secret))
        entries, mib = footprint(secret, padding)
        padded.add((entries, mib in (63, 64)))
    assert (len(bare), padded) == (2, {(64, True)})


def is_cached(path):
    with path.open("rb") as file:
        try:
            return bool(os.preadv(file.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT))
        except BlockingIOError:
            return False
        except OSError:
            pytest.skip("this file system does not say what is in its cache")


def test_the_benchmark_leaves_the_page_cache(tmp_path):
    secret, padding = tmp_path / "secret", tmp_path / "padding"
    secret.mkdir(), padding.mkdir()
    (prompts := secret / "prompts").write_bytes(os.urandom(MIB))
    assert is_cached(prompts)
    hide_size(secret, padding)
    assert not is_cached(prompts)
