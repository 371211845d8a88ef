"""The one folder in which secrets lie in the clear: hiding their size, and wiping them."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

from enclave.sandbox.libc import BLOCK_BYTES
from enclave.sandbox.spec import Cell
from orchestrator.protocol.limits import MIB

_LONG_PATH_BYTES = 3072
_LEAST_BYTES, _LEAST_ENTRIES = 64 * MIB, 64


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

    @contextlib.contextmanager
    def temporary_cell(self) -> Iterator[Cell]:
        cell = self.new_cell()
        try:
            yield cell
        finally:
            wipe_folder(cell.root)

    def wipe(self) -> None:
        wipe_folder(self.root)


def hide_size(secret: Path, padding: Path) -> None:
    """A loading model can read how much of the disk and the page cache is in use, and log it.

    So `secret` leaves the cache, and `padding` rounds its bytes and its files up to powers of two.
    """
    entries = list(secret.rglob("*"))
    for path in filter(Path.is_file, entries):
        with path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    for number in range(_room_above(len(entries), _LEAST_ENTRIES)):
        (padding / str(number)).touch()
    used = BLOCK_BYTES * sum(path.stat().st_blocks for path in (*entries, padding))
    with (padding / "0").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, _room_above(used, _LEAST_BYTES))


def _room_above(amount: int, least: int) -> int:
    return max(least, 1 << amount.bit_length()) - amount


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
