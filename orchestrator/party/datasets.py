"""PySyft datasets as assets: a party publishes the mock half, and uploads the private half.

PySyft is optional. A dataset's address is told from a plain path without importing it.
"""

import filecmp
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from orchestrator.confined.dataset import DESCRIPTION, MOCK_HALF
from orchestrator.confined.extras import require_extra
from orchestrator.party.sources import Source, SourceFile, Stamp, copies_among
from orchestrator.plan.half import is_half, mock_prompts_in
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.slots import Kind, Slot
from orchestrator.storage.files import PathLike, json_bytes, place_in, replacing
from orchestrator.storage.workspace import Workspace

_OWNER = r"(?P<owner>[\w.+-]+@[A-Za-z0-9-]+\.[A-Za-z0-9.-]+)"
_HALF = r"(?:public|private)/syft_datasets/(?:v\d+/)?"
_NAME = r"(?!v\d+$)(?P<name>\w[\w .-]*)"
# A `Path` has only one of the two slashes.
_URL = re.compile(rf"syft://?{_OWNER}/(?:{_HALF})?{_NAME}/?")
_IN_A_BOX = re.compile(rf"(?P<box>.*/){_OWNER}/{_HALF}{_NAME}")
# PySyft's own files, which are no part of the data.
_BOOKKEEPING = {"private_metadata.yaml", "syft.pub.yaml"}
_NO_DATA = re.compile(
    r".*\.(py|jinja)|(.*config|tokenizer|vocab|merges|.*tokens(_map)?|readme|licen[cs]e)(\.\w+)?",
    re.IGNORECASE,
)
# An owner's mock. With a dataset, it lies in the folder that `mock` writes.
INTERFACE_FILE = "mock-interface.json"


@dataclass(frozen=True)
class Address:
    box: Path
    owner: str
    name: str

    def __str__(self) -> str:
        return f"syft://{self.owner}/{self.name}"

    @property
    def path(self) -> Path:
        """A spelling that needs no environment, for a workspace to remember."""
        return self.box / self.owner / "public" / "syft_datasets" / self.name


def address_of(given: PathLike) -> Address | None:
    """For `syft://EMAIL/NAME`, or the folder of either half of a dataset. Otherwise None."""
    text = Path(given).as_posix()
    if not text.startswith("syft:"):
        found = _IN_A_BOX.fullmatch(Path(os.path.abspath(given)).as_posix())
        return found and Address(Path(found["box"]), found["owner"], found["name"])
    if not (found := _URL.fullmatch(text)):
        raise BadInput("bad_dataset", f"{given} names no dataset", "Write syft://EMAIL/NAME.")
    if not (box := os.environ.get("SYFTBOX_FOLDER")):
        problem = f"cannot find syft://{found['owner']}/{found['name']} without its SyftBox"
        advice = "Set SYFTBOX_FOLDER, or give the path of the dataset's folder."
        raise BadInput("missing_input", problem, advice)
    return Address(Path(box).absolute(), found["owner"], found["name"])


def _only_dataset_in(box: Path) -> Address | None:
    """The dataset in a folder that `mock` wrote."""
    patterns = ("*@*/public/syft_datasets/*", "*@*/public/syft_datasets/v[0-9]*/*")
    folders = [each.parent for pattern in patterns for each in box.glob(f"{pattern}/dataset.yaml")]
    found = {address for folder in folders if (address := address_of(folder))}
    if len(found) > 1:
        problem = f"{box} holds {len(found)} datasets"
        raise BadInput("bad_dataset", problem, "Name one as syft://EMAIL/NAME, or by its folder.")
    return next(iter(found), None)


class Dataset:
    """A dataset in a SyftBox, read with PySyft's own manager, and linked into a workspace."""

    def __init__(self, address: Address, workspace: Workspace) -> None:
        self._address = address
        self._workspace = workspace
        storage = _manager(address).storage
        try:
            reference = storage.find_dataset_ref(address.owner, address.name)
        except FileNotFoundError:
            problem = f"there is no dataset {address} in {address.box}"
            raise BadInput("not_found", problem, "Check its owner's email and its name.") from None
        self._private: Path = storage.private_dataset_dir(reference)
        self._public = public = storage.public_dataset_dir(reference)
        try:
            dataset = storage.read_dataset(reference)
            mock_files, readme = dataset.mock_files, dataset.readme_path
        except Exception:  # Its parsers raise many kinds, and quote the file.
            problem = f"PySyft cannot read {public / 'dataset.yaml'}"
            raise BadInput("bad_dataset", problem, "Create the dataset again.") from None
        self._metadata: list[Path] = [public / "dataset.yaml", *([readme] if readme else [])]
        # The metadata may be the other party's, and it can name any path.
        for path in (*self._metadata, *mock_files):
            if not (path.resolve().is_relative_to(public) and path.is_file()):
                problem = (
                    f"{address} names a mock file that is missing, or outside its public folder"
                )
                raise BadInput("bad_dataset", problem, "Create or fetch the dataset again.")
        self.mock_files = {path.relative_to(public).as_posix(): path for path in mock_files}

    @cached_property
    def folder(self) -> Path:
        """Links to the private half, without PySyft's own files."""
        entries = {k: path for k, path in _entries(self._private).items() if k not in _BOOKKEEPING}
        if not entries:
            problem = f"this machine has no private half of {self._address}"
            advice = "Name a dataset of your own. The other party's goes to --mock."
            raise BadInput("no_private_half", problem, advice)
        return _linked(self._description.with_name("dataset"), entries)

    def described(self, asset: Source) -> Source:
        """Adds the dataset's owner and name, by which a program may ask PySyft for it."""
        return _with_files(asset, {DESCRIPTION: self._description})

    def with_mock_half(self, asset: Source) -> Source:
        if not self.mock_files:
            problem = f"{self._address} has no mock files to rehearse on"
            raise BadInput("bad_dataset", problem, "Create it again with a mock half.")
        mock = {f"{MOCK_HALF}/{name}": path for name, path in self.mock_files.items()}
        return _with_files(asset, mock)

    def publish(self, asset: Source, interface: Path | None, out: Path | None) -> Path:
        """Writes a box that holds the mock half alone."""
        _require_mock_differs(self._address, self.mock_files.values(), asset)
        inside = self._public.relative_to(self._address.box.resolve())
        public = {path.name: path for path in self._metadata} | self.mock_files
        files = {(inside / name).as_posix(): path for name, path in public.items()}
        if interface:
            files[INTERFACE_FILE] = interface
        folder = out or self._workspace.folder / "mock.syftbox"
        if _holds(folder, files, partial(filecmp.cmp, shallow=False)):
            return folder
        if out and out.exists():
            raise BadInput("file_exists", f"{out} already exists", "Name a new folder.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder) as draft:
            for name, path in files.items():
                shutil.copyfile(path, place_in(draft, name))
            draft.chmod(0o755)
        return folder

    @cached_property
    def _description(self) -> Path:
        """Rewritten only when it changes, or every step would see a new asset."""
        path = self._workspace.folder / DESCRIPTION
        text = json_bytes({"owner": self._address.owner, "name": self._address.name})
        is_current = path.is_file() and path.read_bytes() == text
        return path if is_current else self._workspace.write(DESCRIPTION, text)


def create_dataset(name: PathLike, asset: Source, mock: Path) -> Path:
    """It is shared with nobody yet. PySyft copies the private files into the box, in the clear."""
    if (address := address_of(name)) is None:
        raise BadInput("bad_dataset", f"{name} names no dataset", "Write syft://EMAIL/NAME.")
    if not mock.exists():
        raise BadInput("not_found", f"there is no {mock}", "Check the path.")
    manager = _manager(address)
    private_dir = address.box / address.owner / "private" / "syft_datasets" / address.name
    existing = {each.name for each in manager.storage.iter_dataset_refs(address.owner)}
    if address.name in existing or address.path.exists() or private_dir.exists():
        raise BadInput("file_exists", f"{address} already exists", "Choose another name.")
    for taken in _BOOKKEEPING & {file.name for file in asset.files}:
        raise BadInput("bad_file_name", f"PySyft keeps the name {taken} for itself", "Rename it.")
    # PySyft copies what a link leads to, and hidden files too.
    inside = (Path(top, n) for top, _, names in os.walk(mock, followlinks=True) for n in names)
    _require_mock_differs(address, inside if mock.is_dir() else [mock], asset)
    private_dir.mkdir(mode=0o700, parents=True)
    try:
        # Beside the private half, since without symbolic links this is a copy of the secret.
        with tempfile.TemporaryDirectory(dir=private_dir.parent) as staged:
            for file in asset.files:
                place = place_in(Path(staged), file.name)
                try:
                    place.symlink_to(file.path)
                except OSError:
                    shutil.copyfile(file.path, place)
            manager.create(name=address.name, mock_path=mock, private_path=staged)
    except BaseException:
        for folder in (private_dir, address.path):
            shutil.rmtree(folder, ignore_errors=True)
        raise
    return address.path


def others_mock(plan: Plan, slot: Slot, given: Path, workspace: Workspace) -> Path | None:
    """Of a half or a dataset, an owner needs the mock prompts, and an evaluator the interface."""
    if is_half(given):
        prompts = mock_prompts_in(given, plan, slot.party)
        return workspace.write("others-mock.jsonl", prompts.encode()) if prompts else None
    address = address_of(given) or (_only_dataset_in(given) if given.is_dir() else None)
    if address is None:
        return given
    data = _linked(workspace.folder / "others-mock", Dataset(address, workspace).mock_files)
    if slot.kind is Kind.MODEL:
        return data
    interface = given / INTERFACE_FILE
    return interface if interface.is_file() else None


def _manager(address: Address) -> Any:
    require_extra("syft", "a PySyft dataset", "syft_datasets")
    from syft_datasets.dataset_manager import SyftDatasetManager

    return SyftDatasetManager(address.box.resolve(), address.owner)


def _require_mock_differs(address: Address, mock: Iterable[Path], asset: Source) -> None:
    """Code or a configuration may be in both halves, unless it is the largest file. No data may."""
    largest = max(file.size for file in asset.files)
    data = [
        file.path
        for file in asset.files
        if file.size == largest or (file.size and not _NO_DATA.fullmatch(file.path.name))
    ]
    for copy in copies_among(mock, data):
        problem = f"the mock half of {address} holds a private file, as {copy.name}"
        advice = "Make the dataset with a real mock, or leave that file out of it."
        raise BadInput("secret_in_mock", problem, advice)


def _entries(folder: Path) -> dict[str, Path]:
    """A folder's files and links, by their paths in it."""
    found = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    return {path.relative_to(folder).as_posix(): path for path in found}


def _holds(folder: Path, files: Mapping[str, Path], matches: Callable[[Path, Path], bool]) -> bool:
    """Whether the folder has an entry that matches each of these files, and nothing else."""
    held = _entries(folder)
    return held.keys() == files.keys() and all(matches(held[name], files[name]) for name in held)


def _linked(folder: Path, targets: Mapping[str, Path]) -> Path:
    if not (folder.is_dir() and _holds(folder, targets, _leads_to)):
        with replacing(folder) as draft:
            for name, target in targets.items():
                _link(place_in(draft, name), target)
    return folder


def _leads_to(link: Path, target: Path) -> bool:
    if link.is_symlink():
        return link.readlink() == target
    return target.exists() and link.samefile(target)


def _link(link: Path, target: Path) -> None:
    """Windows lets anyone make a hard link, and few a symbolic one."""
    try:
        link.symlink_to(target, target.is_dir())
    except OSError:
        try:
            link.hardlink_to(target.resolve())
        except OSError as error:
            problem = f"cannot link {target} into the workspace: {error.strerror}"
            advice = "Put --workspace on the SyftBox's drive, or turn on Windows' Developer Mode."
            raise BadInput("cannot_link", problem, advice) from None


def _with_files(source: Source, extra: Mapping[str, Path]) -> Source:
    files = [*source.files, *(SourceFile(k, path, Stamp.of(path)) for k, path in extra.items())]
    return replace(source, files=tuple(sorted(files, key=lambda file: file.name)))
