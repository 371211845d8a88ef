"""What a party reads before it approves. Every string here is safe to print."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from orchestrator.party import reviewing
from orchestrator.plan import summary as plan_summary
from orchestrator.review.changes import Change
from orchestrator.review.program import ShownProgram
from orchestrator.storage.files import PathLike


@dataclass(frozen=True)
class ReviewedFile:
    """`lines` is None for a file that is binary or too large to show."""

    name: str
    lines: list[str] | None
    imports: list[str]
    warnings: list[str]
    hidden_lines: tuple[int, ...]


class ReviewedProgram:
    """The other party's program."""

    def __init__(self, shown: ShownProgram) -> None:
        self._shown = shown

    @property
    def digest(self) -> str:
        """Of the files shown. It is the same before launch and after, under any plan."""
        return self._shown.digest

    @property
    def stock(self) -> str | None:
        """The stock program that it is, or is an unmodified copy of."""
        return self._shown.stock

    @property
    def approved_before(self) -> bool:
        """Whether your key has approved this very version, on terms that cover this plan's."""
        return self._shown.approved_before

    @cached_property
    def files(self) -> list[ReviewedFile]:
        return [
            ReviewedFile(file.name, file.lines, file.imports, file.warnings, file.hidden_lines)
            for file in self._shown.files
        ]

    @property
    def changes(self) -> list[Change] | None:
        """Since a version that you approved. None if there is none."""
        return self._shown.changes

    @property
    def assurances(self) -> list[str]:
        """What is known about a redacted program's hidden lines, and what is not."""
        return self._shown.assurances

    def source(self) -> str:
        """Every file, as one text."""
        lines = []
        for file in self.files:
            text = ["(binary, or too large to show)"] if file.lines is None else file.lines
            lines += [f"==> {file.name} <==", *text, ""]
        return "\n".join(lines)

    def export(self, folder: PathLike) -> Path:
        """Copy the exact files, under safe names, into a folder that is new or empty."""
        return self._shown.export(folder)


class Review:
    """What an approval would cover."""

    def __init__(self, review: reviewing.Review) -> None:
        self._review = review

    @property
    def manifest_digest(self) -> str:
        return self._review.manifest.digest

    @property
    def commitments(self) -> dict[str, str]:
        return {bundle.value: each for bundle, each in self._review.manifest.commitments.items()}

    @property
    def capacity_bits(self) -> dict[str, float]:
        """The most that can reach each recipient."""
        return plan_summary.capacities(self._review.plan)

    @property
    def warnings(self) -> list[str]:
        """About the plan."""
        return plan_summary.warnings(self._review.plan)

    @cached_property
    def program(self) -> ReviewedProgram | None:
        """The other party's program, unless it is sealed."""
        return ReviewedProgram(shown) if (shown := self._review.program) else None
