"""The other party's program, as a reviewer meets it."""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.review import stock
from orchestrator.review.book import ProgramBook, Version, program_digest
from orchestrator.review.changes import Change, changes
from orchestrator.review.files import ShownFile
from orchestrator.review.names import safe_paths
from orchestrator.storage.files import PathLike

_NOT_PROVED = (
    "Not proved: what the hidden lines compute, or that they are harmless. They can use whatever "
    "the visible lines define or hand them. The sandbox contains the program; this check does not."
)


@dataclass(frozen=True)
class ShownProgram:
    """`checker` is set once the enclave has checked a redacted program."""

    plan: Plan
    author: Role
    files: tuple[ShownFile, ...]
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
        return self.plan.program(self.author).shown == "redacted"

    @cached_property
    def stock(self) -> str | None:
        """The stock program that it is, or is an unmodified copy of."""
        program = self.plan.program(self.author)
        return program.code if program.is_stock else stock.recognise(self.author, self.files)

    @property
    def approved_before(self) -> bool:
        author = self.plan.party(self.author).public_key
        allow = self.plan.program(self.author).allow if self.is_redacted else None
        return any(
            version.digest == self.digest and version.vouches_for(author, allow)
            for version in self._versions
        )

    @cached_property
    def baseline(self) -> Version | None:
        """The version asked for, or else this very one, or else the same author's latest."""
        author = self.plan.party(self.author).public_key
        same = [each for each in self._versions if each.digest == self.digest]
        theirs = [each for each in self._versions if each.author == author]
        return self.since or next(iter(same + theirs), None)

    @cached_property
    def changes(self) -> list[Change] | None:
        """Since the baseline. None if there is none."""
        if self.baseline is None or self.book is None:
            return None
        return list(changes(self.files, self.baseline, self.book))

    @property
    def assurances(self) -> list[str]:
        """What is known about a redacted program's hidden lines, and what is not."""
        if not self.is_redacted:
            return []
        if self.checker is None:
            return ["Nothing is proved before launch: the enclave checks the hidden lines."]
        allow = self.plan.program(self.author).allow
        hidden = sum(len(file.hidden_lines) for file in self.files)
        where = "The SIMULATED enclave" if self.plan.attestation.simulated else "The enclave"
        found = [
            f"{where} checked the {hidden:,} hidden lines with {self.checker}. Every other line "
            "is shown as it will run.",
            "Proved: hidden lines import nothing, name no builtin that does I/O or reflection, and "
            f"name no library function but the plan's {len(allow.functions):,}. Their operators: "
            f"{', '.join(allow.operators) or 'none'}.",
            _NOT_PROVED,
        ]
        if self.baseline:
            found.append("Hidden names, constants and blanked lines can change without a trace.")
        return found

    def export(self, folder: PathLike) -> Path:
        """Copy the exact files, under safe names, into a folder that is new or empty."""
        folder = Path(folder)
        if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
            raise BadInput("file_exists", f"{folder} is not empty", "Export to a new folder.")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        names = safe_paths(file.entry.path for file in self.files)
        for file in self.files:
            target = folder / names[file.entry.path]
            target.parent.mkdir(parents=True, exist_ok=True)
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
        return self.book.versions(self.author.program) if self.book else []
