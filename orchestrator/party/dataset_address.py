"""Tells a PySyft dataset from a plain path, without importing PySyft."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from orchestrator.protocol.errors import BadInput
from orchestrator.storage.files import PathLike

_OWNER = r"(?P<owner>[\w.+-]+@[A-Za-z0-9-]+\.[A-Za-z0-9.-]+)"
_HALF = r"(?:public|private)/syft_datasets/(?:v\d+/)?"
_NAME = r"(?!v\d+$)(?P<name>\w[\w .-]*)"
# A `Path` has only one of the two slashes.
_URL = re.compile(rf"syft://?{_OWNER}/(?:{_HALF})?{_NAME}/?")
_IN_A_BOX = re.compile(rf"(?P<box>.*/){_OWNER}/{_HALF}{_NAME}")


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


def only_dataset_in(box: Path) -> Address | None:
    """The dataset in a folder that `mock` wrote."""
    patterns = ("*@*/public/syft_datasets/*", "*@*/public/syft_datasets/v[0-9]*/*")
    folders = [each.parent for pattern in patterns for each in box.glob(f"{pattern}/dataset.yaml")]
    found = {address for folder in folders if (address := address_of(folder))}
    if len(found) > 1:
        problem = f"{box} holds {len(found)} datasets"
        raise BadInput("bad_dataset", problem, "Name one as syft://EMAIL/NAME, or by its folder.")
    return next(iter(found), None)
