"""Remembers, beside a key, each version of another party's program that it has approved."""

import contextlib
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from orchestrator.protocol.encoding import Clock, Document, canonical_json, digest
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.formats import Format
from orchestrator.protocol.index import IndexedFile
from orchestrator.protocol.slots import AllowList, Bundle
from orchestrator.review.files import LARGEST_READ, ShownFile
from orchestrator.storage import stored
from orchestrator.storage.files import write_file
from orchestrator.storage.places import approvals_path


def program_digest(files: Sequence[IndexedFile]) -> str:
    """Of text that is shown, so it needs no salt. Never take it of a secret."""
    return digest("shown-program", canonical_json([file.model_dump() for file in files])).hex()


class Version(Document):
    """`allow` is what its hidden lines could use, and None if it hid nothing."""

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
        """For the same text. To approve hidden lines is to trust one author with one allow-list."""
        if allow is None or self.allow is None:
            return allow is self.allow
        return (
            author == self.author
            and set(allow.functions) <= set(self.allow.functions)
            and set(allow.operators) <= set(self.allow.operators)
        )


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

    def versions(self, bundle: Bundle) -> list[Version]:
        """The latest first. A damaged record counts as no approval."""
        found = []
        for path in self._folder.glob(f"{bundle}-*.json"):
            with contextlib.suppress(stored.Damaged):
                if version := stored.load(path, Version):
                    found.append((version.clock, path.stat().st_mtime_ns, version))
        return [each[2] for each in sorted(found, key=lambda each: each[:2], reverse=True)]

    def named(self, bundle: Bundle, prefix: str) -> Version:
        found = [each for each in self.versions(bundle) if each.digest.startswith(prefix.lower())]
        if len(found) != 1:
            known = ", ".join(each.digest[:16] for each in self.versions(bundle)[:10]) or "none"
            problem = f"{prefix} does not name one version of the {bundle.words} that you approved"
            raise BadInput("unknown_version", problem, f"This key has approved: {known}.")
        return found[0]

    def lines_of(self, entry: IndexedFile) -> list[str] | None:
        """None if that text was not kept."""
        try:
            return ShownFile(entry, self._text(entry)).raw_lines
        except (OSError, Refused):
            return None

    def _text(self, entry: IndexedFile) -> Path:
        return self._folder / "texts" / entry.sha256
