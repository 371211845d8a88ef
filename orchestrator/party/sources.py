"""Finds the files of a bundle on the party's own disk."""

import filecmp
import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from orchestrator.confined.assets import files_under
from orchestrator.protocol import limits
from orchestrator.protocol.encoding import canonical_json, digest
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.index import check_path, folders_of
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.slots import Bundle


class Stamp(NamedTuple):
    """Any write moves `changed_ns`, which no program can set back. So do chmod and a new link."""

    size: int
    modified_ns: int
    changed_ns: int


def stamp_of(facts: os.stat_result) -> Stamp:
    return Stamp(facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)


@dataclass(frozen=True)
class SourceFile:
    name: str
    path: Path
    size: int
    modified: tuple[int, int]

    @classmethod
    def at(cls, name: str, path: Path) -> Self:
        facts = path.stat()
        return cls(name, path, facts.st_size, (facts.st_mtime_ns, facts.st_ctime_ns))

    @property
    def stamp(self) -> Stamp:
        return Stamp(self.size, *self.modified)

    @property
    def fingerprint(self) -> str:
        return digest("file fingerprint", os.fsencode(self.path), canonical_json(self.stamp)).hex()


@dataclass(frozen=True)
class Source:
    bundle: Bundle
    files: tuple[SourceFile, ...]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def fingerprint(self) -> str:
        """Changes when any file may have, without reading one."""
        facts = [(file.name, file.size, file.modified) for file in self.files]
        return digest("fingerprint", canonical_json(facts)).hex()

    def samples(self) -> tuple[str, ...]:
        """The digest of the middle of each large file, which takes no time to read.

        Weights keep them when a file is renamed or a small one, such as a configuration, changes.
        """
        largest = max(file.size for file in self.files)
        return tuple(_middle_of(file) for file in self.files if 2 * file.size >= largest)


def _middle_of(file: SourceFile) -> str:
    with file.path.open("rb") as reader:
        reader.seek(max(0, file.size - limits.MIB) // 2)
        return hashlib.sha256(reader.read(limits.MIB)).hexdigest()


def find_source(plan: Plan, role: Role, bundle: Bundle, root: Path) -> Source:
    """Follows links, so a hub snapshot works. Hidden files at the top stay home."""
    if not root.exists():
        raise BadInput("not_found", f"there is no {root} for the {bundle.words}", "Check the path.")
    is_program = bundle is role.program
    if root.is_dir():
        found = files_under(root)
    else:
        found = iter([(role.entry_file if is_program else root.name, root)])
    files = []
    for name, path in found:
        files.append(_describe(name, path))
        if len(files) > limits.BUNDLE_FILES:
            problem = f"{root} holds over {limits.BUNDLE_FILES:,} files"
            raise BadInput("too_many_files", problem, "Leave out what the run does not need.")
    source = Source(bundle, tuple(sorted(files, key=lambda file: file.name)))
    if not files:
        raise BadInput("empty_folder", f"{root} holds no files", "Check the path.")
    try:
        folders_of(file.name for file in files)
    except ValueError as error:
        raise BadInput("too_many_files", f"in {root}, {error}", "Use fewer folders.") from None
    if is_program and role.entry_file not in {file.name for file in files}:
        advice = "Put the entry point in a file of that name, or pass a single file."
        raise BadInput("no_entry_file", f"{root} has no {role.entry_file}", advice)
    if source.size > (budget := plan.budgets.upload_bytes(bundle)):
        problem = f"{root} holds {source.size:,} bytes, and the plan allows {budget:,}"
        raise BadInput("over_budget", problem, "Raise that budget in the plan.")
    return source


def require_apart(source: Source, what: str, private: Iterable[Path]) -> None:
    """A folder that happens to hold another secret must not carry it along."""
    for shared in {file.path for file in source.files} & {path.resolve() for path in private}:
        problem = f"the folder of the {source.bundle.words} also holds {what} ({shared})"
        raise BadInput("secret_in_upload", problem, "Keep them in separate folders.")


def require_no_copy(shown: Source, asset: Source) -> None:
    """Code that the other party will read must not hold any file of the secret."""
    by_size = defaultdict(list)
    for secret in asset.files:
        by_size[secret.size].append(secret.path)
    for file in shown.files:
        if file.size and any(filecmp.cmp(file.path, each, False) for each in by_size[file.size]):
            problem = f"the open {shown.bundle.words} holds a file of your {asset.bundle.words}"
            advice = f"Move {file.path} out of it, or the other party will read it."
            raise BadInput("secret_in_upload", problem, advice)


def _describe(name: str, path: Path) -> SourceFile:
    try:
        check_path(name)
    except ValueError as error:
        raise BadInput("bad_file_name", f"cannot upload {path}: {error}", "Rename it.") from None
    if not path.is_file():
        problem = f"{path} is a dangling link or not a regular file"
        raise BadInput("not_a_file", problem, "Restore it or remove it.")
    if not os.access(path, os.R_OK):
        raise BadInput("unreadable_file", f"cannot read {path}", "Check its permissions.")
    return SourceFile.at(name, path.resolve())
