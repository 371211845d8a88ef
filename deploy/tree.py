"""A layer's files, staged in a folder. Nothing of the builder's umask or user gets into them."""

import io
import os
import shutil
from pathlib import Path, PurePosixPath
from typing import IO

from deploy.errors import BuildError


class Tree:
    def __init__(self, root: Path) -> None:
        root.mkdir()
        self.root = root.resolve()

    def add_folder(self, name: str) -> None:
        self._place(name).mkdir(exist_ok=True)

    def add_file(self, name: str, content: IO[bytes] | bytes, executable: bool = False) -> None:
        path = self._place(name)
        path.unlink(missing_ok=True)
        with path.open("xb") as file:
            shutil.copyfileobj(io.BytesIO(content) if isinstance(content, bytes) else content, file)
        path.chmod(0o755 if executable else 0o644)

    def add_link(self, name: str, target: str) -> None:
        path = self._place(name)
        path.unlink(missing_ok=True)
        path.symlink_to(target)

    def _place(self, name: str) -> Path:
        """An archive's `..` or absolute link must not lead the build out of its folder."""
        path = self.root / name
        inside = Path(os.path.realpath(path.parent)).is_relative_to(self.root)
        if not inside or ".." in PurePosixPath(name).parts:
            raise BuildError(f"A package names {name!r}, which lies outside the image.")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
