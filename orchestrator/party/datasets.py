"""A party's PySyft dataset in the seven steps: the mock half goes out, and the other is sealed."""

import filecmp
import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from orchestrator.confined.dataset import DESCRIPTION, MOCK_HALF
from orchestrator.party.dataset_address import Address, address_of, only_dataset_in
from orchestrator.party.dataset_halves import create_dataset, open_dataset, require_mock_differs
from orchestrator.party.sources import Source, SourceFile
from orchestrator.plan.half import is_half, mock_prompts_in
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.storage.files import PathLike, json_bytes
from orchestrator.storage.folders import replacing
from orchestrator.storage.workspace import Workspace

# An owner's mock. With a dataset, it lies in the folder that `mock` writes.
INTERFACE_FILE = "mock-interface.json"


class DatasetAsset:
    def __init__(self, address: Address, workspace: Workspace) -> None:
        self._dataset = open_dataset(address)
        self._workspace = workspace

    @cached_property
    def folder(self) -> Path:
        """Links to the private half, without PySyft's own files."""
        entries, folder = self._dataset.private_entries(), self._description.with_name("dataset")
        return _linked(folder, entries)

    def described(self, asset: Source) -> Source:
        """For a program that may ask PySyft for it."""
        return _with_files(asset, {DESCRIPTION: self._description})

    def with_mock_half(self, asset: Source) -> Source:
        if not self._dataset.mock_files:
            problem = f"{self._dataset.address} has no mock files to rehearse on"
            raise BadInput("bad_dataset", problem, "Create it again with a mock half.")
        mock = {f"{MOCK_HALF}/{name}": path for name, path in self._dataset.mock_files.items()}
        return _with_files(asset, mock)

    def publish(self, asset: Source, interface: Path | None, out: Path | None) -> Path:
        """Writes a box that holds the mock half alone."""
        dataset = self._dataset
        secrets = [file.path for file in asset.files]
        require_mock_differs(dataset.address, dataset.mock_files.values(), secrets)
        files = dataset.public_files() | ({INTERFACE_FILE: interface} if interface else {})
        folder = out or self._workspace.folder / "mock.syftbox"
        if _holds_exactly(folder, files):
            return folder
        if out and out.exists():
            raise BadInput("file_exists", f"{out} already exists", "Name a new folder.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder) as draft:
            for name, path in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, draft / name)
            draft.chmod(0o755)
        return folder

    @cached_property
    def _description(self) -> Path:
        """Rewritten only when it changes, or every step would see a new asset."""
        address, path = self._dataset.address, self._workspace.folder / DESCRIPTION
        text = json_bytes({"owner": address.owner, "name": address.name})
        is_current = path.is_file() and path.read_bytes() == text
        return path if is_current else self._workspace.write(DESCRIPTION, text)


def create_dataset_of(asset: Source, name: PathLike, mock: Path) -> Path:
    if (address := address_of(name)) is None:
        raise BadInput("bad_dataset", f"{name} names no dataset", "Write syft://EMAIL/NAME.")
    if not mock.exists():
        raise BadInput("not_found", f"there is no {mock}", "Check the path.")
    create_dataset(address, mock, {file.name: file.path for file in asset.files})
    return address.path


def others_mock(plan: Plan, role: Role, given: Path, workspace: Workspace) -> Path | None:
    """Of a dataset, an owner needs the mock prompts, and an evaluator the interface if any."""
    if is_half(given):
        prompts = mock_prompts_in(given, plan, role)
        return workspace.write("others-mock.jsonl", prompts.encode()) if prompts else None
    address = address_of(given) or (only_dataset_in(given) if given.is_dir() else None)
    if address is None:
        return given
    data = _linked(workspace.folder / "others-mock", open_dataset(address).mock_files)
    if role is Role.OWNER:
        return data
    interface = given / INTERFACE_FILE
    return interface if interface.is_file() else None


def _linked(folder: Path, targets: Mapping[str, Path]) -> Path:
    links = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    held = {path.relative_to(folder).as_posix(): path for path in links}
    is_current = held.keys() == targets.keys() and all(
        _leads_to(held[name], target) for name, target in targets.items()
    )
    if not (is_current and folder.is_dir()):
        with replacing(folder) as draft:
            for name, target in targets.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                _link(draft / name, target)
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
    files = [*source.files, *(SourceFile.at(name, path) for name, path in extra.items())]
    return replace(source, files=tuple(sorted(files, key=lambda file: file.name)))


def _holds_exactly(folder: Path, files: Mapping[str, Path]) -> bool:
    held = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    return held == files.keys() and all(
        filecmp.cmp(folder / name, path, shallow=False) for name, path in files.items()
    )
