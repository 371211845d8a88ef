import os
import subprocess
import sys

from enclave.sandbox.vault import Vault

# As root, modes would stop nothing, so the wipe runs with no capabilities.
WIPE_WITHOUT_PRIVILEGE = """
import runpy
from enclave.sandbox import privileges
privileges.drop(None, [], False)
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
