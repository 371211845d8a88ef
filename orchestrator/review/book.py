"""The versions of other parties' programs that a key has approved, and what has changed since."""

import contextlib
import difflib
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from orchestrator.protocol.encoding import Clock, Document, Format, canonical_json, digest
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.index import IndexedFile
from orchestrator.protocol.slots import AllowList, Bundle, Kind
from orchestrator.review.files import LARGEST_READ, ReviewedFile, visible
from orchestrator.storage import stored
from orchestrator.storage.files import write_file
from orchestrator.storage.keys import approvals_path

# Matching is quadratic at worst, so a longer file is shown whole.
_LONGEST_MATCHED = 10_000


def program_digest(files: Sequence[IndexedFile]) -> str:
    """It has no salt, so it is only for text that is shown, and never for a secret."""
    return digest("shown-program", canonical_json([file.model_dump() for file in files])).hex()


def book_name(kind: Kind) -> Bundle:
    """It leaves out the slot's id, which may differ from one plan to the next."""
    return Bundle(f"{kind}_program")


class Version(Document):
    """One approved program. `allow` is what its hidden lines could use, or None if it hid none."""

    version: Annotated[int, Format.KEY_RECORD] = Format.KEY_RECORD.version
    bundle: Bundle
    author: str
    clock: Clock
    files: tuple[IndexedFile, ...]
    allow: AllowList | None

    @property
    def digest(self) -> str:
        return program_digest(self.files)

    def vouches_for(self, author: str, allow: AllowList | None) -> bool:
        """Whether this approval covers the same text from this author with this allow-list."""
        if allow is None or self.allow is None:
            return allow is self.allow
        return (
            author == self.author
            and set(allow.functions) <= set(self.allow.functions)
            and set(allow.operators) <= set(self.allow.operators)
        )


@dataclass(frozen=True)
class Change:
    """`diff` is in unified form, and safe to print. `note` says what it cannot show."""

    name: str
    kind: Literal["added", "changed", "removed"]
    diff: tuple[str, ...] = ()
    note: str = ""


class ProgramBook:
    """Texts are kept under their digests, so no name that the author chose reaches this folder."""

    def __init__(self, key: Path) -> None:
        self._folder = approvals_path(key) / "programs"

    def record(self, version: Version, places: Sequence[Path]) -> None:
        self._folder.parent.mkdir(mode=0o700, exist_ok=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        for entry, place in zip(version.files, places, strict=True):
            if entry.size <= LARGEST_READ and place.is_file() and not self._text(entry).exists():
                data = place.read_bytes()
                if hashlib.sha256(data).hexdigest() == entry.sha256:
                    write_file(self._text(entry), data)
        stored.save(self._folder / f"{version.bundle}-{version.digest}.json", version)

    def versions(self, kind: Kind) -> list[Version]:
        """The latest first. A damaged record counts as no approval."""
        found = []
        for path in self._folder.glob(f"{book_name(kind)}-*.json"):
            with contextlib.suppress(stored.Damaged):
                if version := stored.load(path, Version):
                    found.append((version.clock, path.stat().st_mtime_ns, version))
        return [each[2] for each in sorted(found, key=lambda each: each[:2], reverse=True)]

    def named(self, kind: Kind, prefix: str) -> Version:
        versions = self.versions(kind)
        found = [each for each in versions if each.digest.startswith(prefix.lower())]
        if len(found) != 1:
            known = ", ".join(each.digest[:16] for each in versions[:10]) or "none"
            problem = f"{prefix} does not name one version of the {kind} program that you approved"
            raise BadInput("unknown_version", problem, f"This key has approved: {known}.")
        return found[0]

    def changes(self, files: Sequence[ReviewedFile], since: Version) -> Iterator[Change]:
        before = {entry.path: entry for entry in since.files}
        for file in files:
            if (old := before.pop(file.entry.path, None)) is None:
                yield _change(file, [], "added")
            elif old != file.entry:
                yield _change(file, self.lines_of(old), "changed")
        for path in before:
            yield Change(visible(path), "removed")

    def lines_of(self, entry: IndexedFile) -> list[str] | None:
        """None if that text was not kept."""
        try:
            return ReviewedFile(entry, self._text(entry)).raw_lines
        except (OSError, Refused):
            return None

    def _text(self, entry: IndexedFile) -> Path:
        return self._folder / "texts" / entry.sha256


def _change(file: ReviewedFile, old: list[str] | None, kind: Literal["added", "changed"]) -> Change:
    new, note = file.raw_lines, ""
    if new is None:
        return Change(file.name, kind, note="it is binary or too large to show")
    if old is None or (old and len(old) + len(new) > _LONGEST_MATCHED):
        old, note = [], "it cannot be compared, so it is shown whole"
    elif old == new and kind == "changed":
        note = "only its line ends or its encoding differ"
    # Compared raw, since a mark and its spelling look the same once both are visible.
    diff = list(difflib.unified_diff(old, new, lineterm=""))[2:]
    return Change(file.name, kind, tuple(map(visible, diff)), note)
