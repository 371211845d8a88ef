"""Scores for the groups that a plan names, withholding any that would expose a few items.

Hiding a small group is not enough: the total less the other groups gives it back, and two large
groups that differ by one item give away that item. So the rule covers every way of adding,
subtracting and scaling the released scores: none may rest on fewer than `minimum` items.

An item is a vector with a 1 for each released score that counts it. A combination of the scores
is a linear function on those vectors, and it rests on the items where it is not zero.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from evaluator_client.benchmark.metrics import OVERALL, Mark
from evaluator_client.marking.numbers import canonical, read_number
from evaluator_client.marking.words import fold
from evaluator_client.prompt_files.columns import plain_name
from evaluator_client.prompt_files.items import Item
from evaluator_client.prompt_files.records import Record
from orchestrator.protocol.errors import BadInput

ANY_OTHER = "*"

_NAME_CHARACTERS = 40  # two of these and a suffix must fit in a metric's name

# The search is exact, but exponential at worst. Giving up withholds the group.
SEARCH_STEPS = 200_000

_Vector = tuple[int, ...]
_Cells = Counter[_Vector]


class Grouping:
    """Splits the items by one column. A group's name, such as `subject/maths`, starts its metrics'.

    With `subgroups`, only a cell's text before its first underscore counts.
    """

    def __init__(
        self, column: str, values: Sequence[str], setting: str, *, subgroups: bool = False
    ) -> None:
        self.column = column
        self._setting = setting
        self._subgroups = subgroups
        self._names: dict[str, str] = {}
        self.titles: dict[str, str] = {}
        stem = _metric_word(column)
        self.stem = stem if stem[:1].isalpha() else f"by_{stem}".rstrip("_")
        for value in map(str.strip, values):
            if not _key(value) or _key(value) in self._names:
                problem = f"the setting {setting} has an empty or a repeated group"
                raise BadInput("bad_setting", problem, "List each group once.")
            title = "other" if value == ANY_OTHER else value
            name = f"{self.stem}/{_metric_word(title) or 'group'}"
            while name in self.titles:
                name += f"_{len(self.titles) + 1}"
            self._names[_key(value)], self.titles[name] = name, title

    def group_of(self, record: Record) -> str:
        key = _key(self._cell(record))
        if self._subgroups and key not in self._names:
            key = key.partition("_")[0]
        if name := self._names.get(key) or self._names.get(ANY_OTHER):
            return name
        raise record.place.fault(
            "undeclared_group" if key else "no_group",
            f"has a {self.column} that the plan does not list" if key else f"has no {self.column}",
            f"Correct the row, or add its value to the plan's setting {self._setting}. "
            f"The value {ANY_OTHER} stands for all others.",
        )

    def _cell(self, record: Record) -> str:
        texts = {
            record.place.cell_text(value, self.column)
            for name, value in zip(record.names, record.values, strict=True)
            if plain_name(name) == plain_name(self.column)
        }
        if len(texts) == 1:
            return texts.pop()
        raise record.place.fault(
            "ambiguous_column" if texts else "no_group_column",
            f"has {'more than one' if texts else 'no'} column called {self.column}",
            f"Give it exactly one, or change the plan's setting {self._setting}.",
        )


def parse_groups(entries: Iterable[str]) -> list[Grouping]:
    """From the setting `groups`, whose entries are COLUMN:VALUE."""
    listed: dict[str, tuple[str, list[str]]] = {}
    for entry in entries:
        column, colon, value = entry.partition(":")
        if not (colon and plain_name(column)):
            advice = 'Write each as COLUMN:VALUE, such as "subject:maths".'
            raise BadInput("bad_setting", f"the group {entry!r} names no column", advice)
        listed.setdefault(plain_name(column), (column.strip(), []))[1].append(value)
    groupings = [Grouping(column, values, "groups") for column, values in listed.values()]
    if len({grouping.stem for grouping in groupings}) != len(groupings):
        problem = "two group columns would give their metrics the same name"
        raise BadInput("bad_setting", problem, "Rename one, using the letters a to z.")
    return groupings


def _key(value: str) -> str:
    """`en_US`, `en-us` and `EN US` are one value. So are 2 and 2.0, which pandas writes."""
    number = read_number(value, ".")
    if number is not None and number == number.to_integral_value():
        return canonical(number)
    return re.sub(r"[ _-]+", "_", fold(value))


def _metric_word(text: str) -> str:
    unaccented = unicodedata.normalize("NFKD", text.casefold()).encode("ascii", "ignore").decode()
    return "_".join(re.findall("[a-z0-9]+", unaccented))[:_NAME_CHARACTERS]


class Breakdown:
    def __init__(self, items: Sequence[Item], groupings: Sequence[Grouping], minimum: int) -> None:
        self.memberships = [[each.group_of(item.record) for each in groupings] for item in items]
        self.sizes = Counter(group for groups in self.memberships for group in groups)
        # If one of two groups must be withheld, it is the later column's, or else the smaller.
        preferred = [
            group
            for grouping in groupings
            for group in sorted(grouping.titles, key=lambda name: -self.sizes[name])
        ]
        allowed = releasable(preferred, self.memberships, minimum)
        self.released = [group for group in preferred if group in allowed]
        self.withheld = [group for group in preferred if group not in allowed]
        self._minimum = minimum

    def counts(self, marks: Sequence[Mark]) -> dict[str, Counter[Mark]]:
        """How many items have each mark, overall and in each released group."""
        counts = {group: Counter[Mark]() for group in self.released}
        for groups, mark in zip(self.memberships, marks, strict=True):
            for group in counts.keys() & groups:
                counts[group][mark] += 1
        return {OVERALL: Counter(marks)} | counts

    def facts(self) -> dict[str, Any]:
        """For `check`, which the evaluator alone sees."""
        small = f"fewer than {self._minimum} items"
        return {
            "groups": dict(sorted(self.sizes.items())),
            "withheld": {
                group: small if self.sizes[group] < self._minimum else f"could expose {small}"
                for group in self.withheld
            },
        }


def releasable(
    groups: Sequence[str], memberships: Sequence[Collection[str]], minimum: int
) -> set[str]:
    """Those of `groups` that can be released beside the total. Earlier ones are preferred.

    Only the groups' sizes matter, and never a result.
    `memberships` holds each item's groups. A group with no items reveals nothing.
    """
    alike = Counter(map(frozenset, memberships))
    if not _exposes(groups, alike, minimum):
        return set(groups)
    filled = set[str]().union(*alike)
    chosen: list[str] = []
    for group in groups:
        if group in filled and not _exposes([*chosen, group], alike, minimum):
            chosen.append(group)
    return {*chosen, *(set(groups) - filled)}


def _exposes(groups: Sequence[str], alike: Mapping[frozenset[str], int], minimum: int) -> bool:
    """Whether some combination of these scores and the total rests on too few items.

    Such a combination is either zero on the largest set of alike items, which leaves one
    dimension fewer to search, or rests on them, which leaves fewer items to rest on.
    """
    cells: _Cells = Counter()
    for membership, size in alike.items():
        cells[1, *(int(group in membership) for group in groups)] += size
    cases = [(cells, _rank(cells), minimum)]
    steps = 0
    while cases:
        cells, dimensions, allowed = cases.pop()
        if dimensions == 0:
            continue
        steps += len(cells)
        if cells.total() < allowed or steps > SEARCH_STEPS:
            return True
        [(largest, size)] = cells.most_common(1)
        cases.append((_with_zero_on(largest, cells), dimensions - 1, allowed))
        if size < allowed:
            cases.append((cells - Counter({largest: size}), dimensions, allowed - size))
    return False


def _rank(cells: _Cells) -> int:
    rank = 0
    while cells:
        cells, rank = _with_zero_on(next(iter(cells)), cells), rank + 1
    return rank


def _with_zero_on(pivot: _Vector, cells: _Cells) -> _Cells:
    """One step of Gaussian elimination, in integers. Items that become alike are merged."""
    column = next(index for index, value in enumerate(pivot) if value)
    merged: _Cells = Counter()
    for vector, size in cells.items():
        if not vector[column]:
            merged[vector] += size
            continue
        rest = [pivot[column] * a - vector[column] * b for a, b in zip(vector, pivot, strict=True)]
        if divisor := math.gcd(*rest):
            divisor *= 1 if next(filter(None, rest)) > 0 else -1
            merged[tuple(value // divisor for value in rest)] += size
    return merged
