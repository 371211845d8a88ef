"""The one folder in which secrets lie in the clear, and its removal."""

import os
import secrets
import tempfile
from pathlib import Path

from enclave.sandbox.process import Cell

_LONG_PATH_BYTES = 3072


class Vault:
    """Others may pass through it but not list it, and nothing in it has a name they can guess."""

    def __init__(self, parent: Path | None = None) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="blindeval-vault-", dir=parent)).resolve()
        self.root.chmod(0o711)

    def new_folder(self) -> Path:
        folder = self.root / secrets.token_hex(16)
        folder.mkdir(mode=0o700)
        return folder

    def new_cell(self) -> Cell:
        cell = Cell(self.new_folder())
        for folder in (cell.asset, cell.code, cell.scratch):
            folder.mkdir(mode=0o700)
        return cell

    def wipe(self) -> None:
        wipe_folder(self.root)


def wipe_folder(root: Path) -> None:
    """Remove a tree that a hostile program may have shaped, following no link.

    No mode is too strict, and no depth too great: a folder with a long path is moved to the top.
    """
    folders = [os.fsencode(root)] if root.exists() else []
    for folder in folders:
        for entry in list(os.scandir(folder)):
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry)
                continue
            os.chmod(entry, 0o700)
            path = entry.path
            if len(path) > _LONG_PATH_BYTES:
                path = os.fsencode(root / secrets.token_hex(16))
                os.rename(entry, path)
            folders.append(path)
    for folder in reversed(folders):
        os.rmdir(folder)
