"""The difference between a program and a version of it that was approved before."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.review.book import ProgramBook, Version
from orchestrator.review.files import ShownFile
from orchestrator.review.text import visible

# Matching is quadratic at worst, so a longer file is shown whole.
_LONGEST_MATCHED = 10_000


@dataclass(frozen=True)
class Change:
    """`diff` is in unified form, and safe to print. `note` says what it cannot show."""

    name: str
    kind: Literal["added", "changed", "removed"]
    diff: tuple[str, ...] = ()
    note: str = ""


def changes(files: Sequence[ShownFile], since: Version, book: ProgramBook) -> Iterator[Change]:
    before = {entry.path: entry for entry in since.files}
    for file in files:
        old = before.pop(file.entry.path, None)
        if old != file.entry:
            yield _change(file, book.lines_of(old) if old else [], "changed" if old else "added")
    for path in before:
        yield Change(visible(path), "removed")


def _change(file: ShownFile, old: list[str] | None, kind: Literal["added", "changed"]) -> Change:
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
