"""An asset's files, as its program will find them in the enclave."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import MIB
from orchestrator.storage.temporary import temporary_folder

_CLUTTER = {"__pycache__", ".git", ".DS_Store", ".ipynb_checkpoints", ".env"}
_LARGEST_COPY = 64 * MIB


def files_under(folder: Path) -> Iterator[tuple[str, Path]]:
    """Each file that travels, and its name. Follows links. Hidden files at the top stay home."""
    return _walk(folder, "", {folder.resolve()})


@contextlib.contextmanager
def as_a_folder(asset: Path) -> Iterator[Path]:
    """A private folder with only what would travel, for code that lists folders in its own way."""
    with temporary_folder() as folder:
        for name, file in files_under(asset) if asset.is_dir() else [(asset.name, asset)]:
            target = folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if file.stat().st_size > _LARGEST_COPY:
                with contextlib.suppress(OSError):  # Windows lets few make a link.
                    target.symlink_to(file.resolve())
                    continue
            shutil.copy(file, target)
        yield folder


def _walk(folder: Path, prefix: str, parents: set[Path]) -> Iterator[tuple[str, Path]]:
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        problem = f"cannot list {folder}: {error.strerror}"
        raise BadInput("unreadable_file", problem, "Check its permissions.") from None
    for entry in entries:
        if entry.name in _CLUTTER or (not prefix and entry.name.startswith(".")):
            continue
        if not entry.is_dir():
            yield prefix + entry.name, entry
        elif entry.resolve() in parents:
            raise BadInput("link_loop", f"the link {entry} leads in a circle", "Remove it.")
        else:
            yield from _walk(entry, f"{prefix}{entry.name}/", parents | {entry.resolve()})


def in_any_case(folder: Path, name: str) -> Path:
    """The entry that `name` means, which may lie in a subfolder. It need not exist.

    Windows and macOS ignore letter case, and the enclave does not.
    """
    for part in name.split("/"):
        entries = sorted(folder.iterdir()) if folder.is_dir() else []
        found = [entry for entry in entries if entry.name.casefold() == part.casefold()]
        if len(found) > 1:
            problem = f"{found[0].name} and {found[1].name} differ only in their letter case"
            raise BadInput("ambiguous_name", problem, "Remove or rename one of them.")
        folder = found[0] if found else folder / part
    return folder
