"""Reads and writes a dataset with PySyft's own manager."""

import filecmp
import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.confined.extras import require_extra
from orchestrator.party.dataset_address import Address
from orchestrator.protocol.errors import BadInput

# PySyft's own files, which are no part of the data.
_BOOKKEEPING = {"private_metadata.yaml", "syft.pub.yaml"}
_NO_DATA = re.compile(
    r".*\.(py|jinja)|(.*config|tokenizer|vocab|merges|.*tokens(_map)?|readme|licen[cs]e)(\.\w+)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Dataset:
    address: Address
    public_dir: Path
    private_dir: Path
    mock_files: Mapping[str, Path]
    readme: Path | None

    def private_entries(self) -> dict[str, Path]:
        """The private half's files and links, by their paths in it."""
        found = (
            path for path in self.private_dir.rglob("*") if path.is_symlink() or path.is_file()
        )
        named = {path.relative_to(self.private_dir).as_posix(): path for path in found}
        entries = {name: path for name, path in named.items() if name not in _BOOKKEEPING}
        if not entries:
            problem = f"this machine has no private half of {self.address}"
            advice = "Name a dataset of your own. The other party's goes to --mock."
            raise BadInput("no_private_half", problem, advice)
        return entries

    def public_files(self) -> dict[str, Path]:
        """All that the other party needs, by its place in a box."""
        described = [self.public_dir / "dataset.yaml", *([self.readme] if self.readme else [])]
        inside = self.public_dir.relative_to(self.address.box.resolve())
        files = {path.name: path for path in described} | dict(self.mock_files)
        return {(inside / name).as_posix(): path for name, path in files.items()}


def require_mock_differs(address: Address, mock: Iterable[Path], private: Iterable[Path]) -> None:
    """Code or a configuration may be in both halves, unless it is the largest file. No data may."""
    sizes = {path: path.stat().st_size for path in private}
    largest, by_size = max(sizes.values()), defaultdict(list)
    for path, size in sizes.items():
        if size == largest or (size and not _NO_DATA.fullmatch(path.name)):
            by_size[size].append(path)
    for path in mock:
        if any(filecmp.cmp(path, each, shallow=False) for each in by_size[path.stat().st_size]):
            problem = f"the mock half of {address} holds a private file, as {path.name}"
            advice = "Make the dataset with a real mock, or leave that file out of it."
            raise BadInput("secret_in_mock", problem, advice)


def open_dataset(address: Address) -> Dataset:
    storage = _manager(address).storage
    try:
        reference = storage.find_dataset_ref(address.owner, address.name)
    except FileNotFoundError:
        problem = f"there is no dataset {address} in {address.box}"
        raise BadInput("not_found", problem, "Check its owner's email and its name.") from None
    public = storage.public_dataset_dir(reference)
    try:
        dataset = storage.read_dataset(reference)
        mock_files, readme = dataset.mock_files, dataset.readme_path
    except Exception:  # Its parsers raise many kinds, and quote the file.
        problem = f"PySyft cannot read {public / 'dataset.yaml'}"
        raise BadInput("bad_dataset", problem, "Create the dataset again.") from None
    # The metadata may be the other party's, and it can name any path.
    for path in (public / "dataset.yaml", *mock_files, *([readme] if readme else [])):
        if not (path.resolve().is_relative_to(public) and path.is_file()):
            problem = f"{address} names a mock file that is missing, or outside its public folder"
            raise BadInput("bad_dataset", problem, "Create or fetch the dataset again.")
    named = {path.relative_to(public).as_posix(): path for path in mock_files}
    return Dataset(address, public, storage.private_dataset_dir(reference), named, readme)


def create_dataset(address: Address, mock: Path, private: Mapping[str, Path]) -> None:
    """It is shared with nobody yet. PySyft copies the private files into the box, in the clear."""
    manager = _manager(address)
    private_dir = address.box / address.owner / "private" / "syft_datasets" / address.name
    existing = {each.name for each in manager.storage.iter_dataset_refs(address.owner)}
    if address.name in existing or address.path.exists() or private_dir.exists():
        raise BadInput("file_exists", f"{address} already exists", "Choose another name.")
    for name in _BOOKKEEPING & private.keys():
        raise BadInput("bad_file_name", f"PySyft keeps the name {name} for itself", "Rename it.")
    # PySyft copies what a link leads to, and hidden files too.
    inside = (Path(top, n) for top, _, names in os.walk(mock, followlinks=True) for n in names)
    require_mock_differs(address, inside if mock.is_dir() else [mock], private.values())
    private_dir.mkdir(mode=0o700, parents=True)
    try:
        # Beside the private half, since without symbolic links this is a copy of the secret.
        with tempfile.TemporaryDirectory(dir=private_dir.parent) as staged:
            for name, path in private.items():
                Path(staged, name).parent.mkdir(parents=True, exist_ok=True)
                try:
                    Path(staged, name).symlink_to(path)
                except OSError:
                    shutil.copyfile(path, Path(staged, name))
            manager.create(name=address.name, mock_path=mock, private_path=staged)
    except BaseException:
        for folder in (private_dir, address.path):
            shutil.rmtree(folder, ignore_errors=True)
        raise


def _manager(address: Address) -> Any:
    require_extra("syft", "a PySyft dataset", "syft_datasets")
    from syft_datasets.dataset_manager import SyftDatasetManager

    return SyftDatasetManager(address.box.resolve(), address.owner)
