"""Lays out a SyftBox in the scratch folder, for a program whose asset is a PySyft dataset.

The box holds links into this program's own asset. No other asset is within the sandbox's reach.
"""

import json
import os
from pathlib import Path

from orchestrator.confined.dataset import DESCRIPTION, MOCK_HALF


def open_asset(asset: str) -> Path:
    """The folder for the entry point. Call this before the program is imported."""
    folder = Path(asset)
    if not (folder / DESCRIPTION).is_file():
        return folder
    described = json.loads((folder / DESCRIPTION).read_bytes())
    owner, name, mock = str(described["owner"]), str(described["name"]), folder / MOCK_HALF
    box = Path.cwd() / ".syftbox"
    public, private = (
        box / owner / half / "syft_datasets" / name for half in ("public", "private")
    )
    _link(folder, private)
    _link(mock, public)
    mock_files = sorted(path.relative_to(mock) for path in mock.rglob("*") if path.is_file())
    metadata = {
        "name": name,
        "mock_url": f"syft://{public.relative_to(box)}",
        "private_url": f"syft://{private.relative_to(box)}",
        "mock_files_urls": [f"syft://{public.relative_to(box) / path}" for path in mock_files],
    }
    # JSON is YAML.
    (public / "dataset.yaml").write_text(json.dumps(metadata, ensure_ascii=False), "utf-8")
    os.environ.update(
        SYFTBOX_FOLDER=str(box),
        SYFTBOX_EMAIL=owner,
        SYFT_IS_IN_JOB="false" if mock.is_dir() else "true",
    )
    return private


def _link(source: Path, target: Path) -> None:
    """File by file, since a walk of the tree would not follow a link to a folder."""
    target.mkdir(parents=True)
    for entry in source.iterdir() if source.is_dir() else ():
        if entry.name in (DESCRIPTION, MOCK_HALF):
            continue
        if entry.is_dir():
            _link(entry, target / entry.name)
        else:
            (target / entry.name).symlink_to(entry)
