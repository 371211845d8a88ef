"""What a party reads before it approves: the manifest, and the other party's program."""

import shutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.plan import summary as plan_summary
from orchestrator.plan.capacity import capacities
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.slots import Kind, Slot
from orchestrator.review.book import Change, ProgramBook, Version, program_digest
from orchestrator.review.files import ReviewedFile, indexed, safe_paths
from orchestrator.storage.files import PACKAGES, PathLike, place_in


@dataclass(frozen=True)
class ReviewedProgram:
    """The other party's program. Every string that it gives is safe to print.

    `checker` is set once the enclave has checked a redacted program.
    """

    plan: Plan = field(repr=False)
    slot: Slot = field(repr=False)
    files: list[ReviewedFile]
    folder: Path | None = None
    checker: str | None = None
    book: ProgramBook | None = None
    since: Version | None = None

    @cached_property
    def digest(self) -> str:
        """Of the files shown. It is the same before launch and after, under any plan."""
        return program_digest([file.entry for file in self.files])

    @property
    def is_redacted(self) -> bool:
        return self.slot.program.shown == "redacted"

    @cached_property
    def stock(self) -> str | None:
        """The stock program that it is, or is an exact copy of. A second file could override it."""
        if self.slot.program.is_stock:
            return self.slot.program.code
        digests = [file.entry.sha256 for file in self.files]
        for code, stock in self.slot.kind.stock.items():
            if digests == [_entry_file(stock.package).entry.sha256]:
                return code
        return None

    @property
    def approved_before(self) -> bool:
        """Whether your key has approved this very version, on terms that cover this plan's."""
        author = self.slot.party.public_key
        allow = self.slot.program.allow if self.is_redacted else None
        return any(
            version.digest == self.digest and version.vouches_for(author, allow)
            for version in self._versions
        )

    @cached_property
    def baseline(self) -> Version | None:
        """The version asked for, or else this very one, or else the same author's latest."""
        author = self.slot.party.public_key
        same = [each for each in self._versions if each.digest == self.digest]
        theirs = [each for each in self._versions if each.author == author]
        return self.since or next(iter(same + theirs), None)

    @cached_property
    def changes(self) -> list[Change] | None:
        """Since `baseline`, a version that you approved. None if there is none."""
        if self.baseline is None or self.book is None:
            return None
        return list(self.book.changes(self.files, self.baseline))

    @property
    def assurances(self) -> list[str]:
        """What is known about a redacted program's hidden lines, and what is not."""
        if not self.is_redacted:
            return []
        if self.checker is None:
            return ["Nothing is proved before launch: the enclave checks the hidden lines."]
        allow = self.slot.program.allow
        hidden = sum(len(file.hidden_lines) for file in self.files)
        where = "The SIMULATED enclave" if self.plan.attestation.simulated else "The enclave"
        found = [
            f"{where} checked the {hidden:,} hidden lines with {self.checker}. Every other line "
            "is shown as it will run.",
            "Proved: hidden lines import nothing, name no builtin that does I/O or reflection, and "
            f"name no library function but the plan's {len(allow.functions):,}. Their operators: "
            f"{', '.join(allow.operators) or 'none'}.",
            "Not proved: what the hidden lines compute, or that they are harmless. They can use "
            "whatever the visible lines define or hand them. The sandbox contains the program; "
            "this check does not.",
        ]
        if self.baseline:
            found.append("Hidden names, constants and blanked lines can change without a trace.")
        return found

    def source(self) -> str:
        """Every file, as one text."""
        lines = []
        for file in self.files:
            text = ["(binary, or too large to show)"] if file.lines is None else file.lines
            lines += [f"==> {file.name} <==", *text, ""]
        return "\n".join(lines)

    def export(self, folder: PathLike) -> Path:
        """Copy the exact files, under safe names, into a folder that is new or empty."""
        folder = Path(folder)
        if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
            raise BadInput("file_exists", f"{folder} is not empty", "Export to a new folder.")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        names = safe_paths(file.entry.path for file in self.files)
        for file in self.files:
            target = place_in(folder, names[file.entry.path])
            with file.place.open("rb") as source, target.open("xb") as copy:
                shutil.copyfileobj(source, copy)
            if file.has_unseen_characters:
                # An editor would obey the marks in the exact copy.
                with open(f"{target}%visible.txt", "x", encoding="utf-8") as spelled_out:
                    spelled_out.writelines(f"{line}\n" for line in file.lines or ())
        return folder

    def facts(self) -> dict[str, Any]:
        """What `--json` prints, but for the source. Every string in it is safe to print."""
        return {
            "digest": self.digest,
            "stock": self.stock,
            "redacted": self.is_redacted,
            "checker": self.checker,
            "assurances": self.assurances,
            "folder": self.folder,
            "approved_before": self.approved_before,
            "since": self.baseline.digest if self.baseline else None,
            "files": [
                {
                    "path": file.name,
                    "size": file.entry.size,
                    "sha256": file.entry.sha256,
                    "imports": file.imports,
                    "hidden_lines": file.hidden_lines,
                    "warnings": file.warnings,
                }
                for file in self.files
            ],
        }

    @cached_property
    def _versions(self) -> list[Version]:
        return self.book.versions(self.slot.kind) if self.book else []


@dataclass(frozen=True)
class Review:
    """What an approval would cover."""

    plan: Plan = field(repr=False)
    manifest: Manifest
    # The other party's slot, and its program if it has uploaded one that the plan shows.
    slot: Slot = field(repr=False)
    uploaded_program: ReviewedProgram | None = None

    @cached_property
    def program(self) -> ReviewedProgram | None:
        """The other party's program, unless it is hidden. A stock one is read from this machine."""
        if (program := self.slot.program).is_stock:
            return ReviewedProgram(self.plan, self.slot, stock_files(self.slot.kind, program.code))
        return self.uploaded_program

    @property
    def manifest_digest(self) -> str:
        return self.manifest.digest

    @property
    def commitments(self) -> dict[str, str]:
        return {str(bundle): each for bundle, each in self.manifest.commitments.items()}

    @property
    def capacity_bits(self) -> dict[str, float]:
        """The most that can reach each recipient."""
        return capacities(self.plan)

    @property
    def warnings(self) -> list[str]:
        """About the plan."""
        return plan_summary.warnings(self.plan)


def stock_files(kind: Kind, code: str) -> list[ReviewedFile]:
    """Its entry module first, then all that it imports from its client and from `confined`."""
    package = kind.stock[code].package
    shown = (f"{package.partition('.')[0]}.", "orchestrator.confined.")
    files = [_entry_file(package)]
    for file in files:
        for module in (package, *file.imports):
            if module.startswith(shown):
                place = PACKAGES.joinpath(*module.split("."))
                paths = sorted(place.rglob("*.py")) or [place.with_suffix(".py")]
                files += [each for each in map(_installed, paths) if each not in files]
    return files


def _entry_file(package: str) -> ReviewedFile:
    return _installed(PACKAGES.joinpath(*package.split("."), "__init__.py"))


def _installed(path: Path) -> ReviewedFile:
    return ReviewedFile(indexed(path.relative_to(PACKAGES).as_posix(), path), path)
