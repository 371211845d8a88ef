"""The list of a bundle's files, and the salted commitment to it."""

import unicodedata
from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from orchestrator.protocol import limits
from orchestrator.protocol.encoding import Document, Hex32, digest
from orchestrator.protocol.slots import Bundle


def check_path(path: str) -> str:
    """Allow only a plain relative path, which stays inside its folder on any system."""
    if any(char in "\\:" or unicodedata.category(char) in ("Cc", "Cs") for char in path):
        raise ValueError("a path holds a backslash, a colon or a control character")
    names = path.split("/")
    if any(not name.strip(". ") for name in names):
        raise ValueError("a path is absolute, or has an empty, '.' or '..' part")
    too_long = len(path.encode()) > limits.PATH_BYTES or len(names) > limits.PATH_DEPTH
    if too_long or any(len(name.encode()) > limits.NAME_BYTES for name in names):
        raise ValueError("a path is too long or too deep")
    return path


def folders_of(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
        if len(folders) > limits.BUNDLE_FOLDERS:
            raise ValueError(f"the paths make over {limits.BUNDLE_FOLDERS:,} folders")
    return folders


class IndexedFile(Document):
    path: Annotated[str, AfterValidator(check_path)]
    size: int = Field(ge=0, lt=2**53)
    sha256: Hex32


class Index(Document):
    """Regular files only, sorted by the bytes of their paths: there is no way to name a link."""

    salt: Hex32 = Field(repr=False)
    files: tuple[IndexedFile, ...] = Field(min_length=1, max_length=limits.BUNDLE_FILES)

    @model_validator(mode="after")
    def _paths_form_a_tree(self) -> Self:
        paths = [file.path for file in self.files]
        if any(first >= second for first, second in pairwise(paths)):
            raise ValueError("paths are repeated or out of order")
        if not folders_of(paths).isdisjoint(paths):
            raise ValueError("a path names both a file and a folder")
        return self

    def commitment(self, bundle: Bundle) -> str:
        return digest("commitment", bundle.content.encode(), self.encode()).hex()
