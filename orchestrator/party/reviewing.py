"""Step 5: compare the manifest with what was sent, and fetch the other party's program."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from orchestrator.party.connection import Connection
from orchestrator.party.inputs import Inputs
from orchestrator.party.sources import SourceFile, find_source
from orchestrator.protocol import limits
from orchestrator.protocol.encoding import Hex32
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.exchange import Confinement, Transcript
from orchestrator.protocol.index import Index, IndexedFile
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.redaction import RedactedIndex
from orchestrator.protocol.slots import Bundle
from orchestrator.review.book import ProgramBook, Version, program_digest
from orchestrator.review.files import ShownFile, indexed
from orchestrator.review.names import safe_paths
from orchestrator.review.program import ShownProgram
from orchestrator.review.stock import stock_files
from orchestrator.storage.folders import replacing
from orchestrator.storage.workspace import Record, Sealed, Workspace


@dataclass(frozen=True)
class Review:
    """What an approval would cover."""

    plan: Plan
    manifest: Manifest
    confinement: tuple[Confinement, ...]
    author: Role
    uploaded_program: ShownProgram | None = None

    @cached_property
    def program(self) -> ShownProgram | None:
        """The other party's program, unless it is sealed. A stock one is read from this machine."""
        program = self.plan.program(self.author)
        if program.is_stock:
            return ShownProgram(self.plan, self.author, stock_files(self.author, program.code))
        return self.uploaded_program


class Shown(Record):
    """The files last reviewed, and the digest of the manifest that they were shown under."""

    under: Hex32
    files: tuple[IndexedFile, ...]


class ShownAhead(Shown):
    """The same before launch, under the plan's digest."""


_FOLDERS = {Shown: "review", ShownAhead: "review-ahead"}


class Reviewer:
    """One party's reading of the other's program."""

    def __init__(self, role: Role, inputs: Inputs, workspace: Workspace) -> None:
        self._author = role.other
        self._inputs = inputs
        self._workspace = workspace

    def review(
        self, connection: Connection, transcript: Transcript, encoded: bytes, since: str | None
    ) -> Review:
        plan, author = self._inputs.plan, self._author
        manifest = Manifest.decode(encoded)
        manifest.require_for(plan, transcript.instance_key)
        for bundle in plan.bundles(transcript.role):
            self._require_ours(manifest, bundle)
        program = self._fetch(connection, manifest, since) if self._is_shown else None
        return Review(plan, manifest, transcript.confinement, author, program)

    def review_ahead(self, path: Path, since: str | None) -> ShownProgram:
        plan, author = self._inputs.plan, self._author
        if not self._is_shown:
            problem = f"the plan shows no code of the {author}'s"
            raise BadInput("not_shown", problem, 'Agree on shown = "open" or "redacted".')
        files = find_source(plan, author, author.program, path).files
        for file in files:
            if not file.path.is_relative_to(path.resolve()):
                problem = f"{path / file.name} is a link out of {path}"
                raise BadInput("link_out", problem, f"Ask the {author} for plain files.")
        entries = tuple(indexed(file.name, file.path) for file in files)
        shown = ShownAhead(under=plan.digest, files=entries)
        return self._keep(shown, _pieces_of(files), [()] * len(files), None, since)

    def remember_approval(self, manifest: Manifest) -> None:
        shown = self._workspace.load(Shown)
        if shown and shown.under == manifest.digest:
            self._record(shown)

    def approve_ahead(self) -> str:
        shown = self._workspace.load(ShownAhead)
        if shown is None or shown.under != self._inputs.plan.digest:
            problem = "cannot approve a program that you have not reviewed"
            raise Refused("out_of_order", problem, "Run `review --ahead PATH` first.")
        self._inputs.key.public_key()
        self._record(shown)
        return program_digest(shown.files)

    @property
    def _is_shown(self) -> bool:
        program = self._inputs.plan.program(self._author)
        return not program.is_stock and program.shown != "sealed"

    @property
    def _book(self) -> ProgramBook:
        return ProgramBook(self._inputs.key_path.resolve())

    def _require_ours(self, manifest: Manifest, bundle: Bundle) -> None:
        sealed = self._workspace.load(Sealed, bundle)
        if not (sealed and sealed.index) or (
            sealed.index.commitment(bundle) != manifest.commitments[bundle]
        ):
            problem = f"the manifest does not hold the {bundle.words} that this workspace sent"
            raise Refused("wrong_manifest", problem, "Run `upload` again.")

    def _fetch(self, connection: Connection, manifest: Manifest, since: str | None) -> ShownProgram:
        bundle, pieces = self._author.program, connection.read_program()
        if redaction := manifest.redactions.get(bundle):
            copy = RedactedIndex.decode(next(pieces, b""))
            index, hidden = copy.index, copy.hidden_lines
            is_committed = copy.commitment(bundle) == redaction.shown
        else:
            index = Index.decode(next(pieces, b""))
            hidden = ((),) * len(index.files)
            is_committed = index.commitment(bundle) == manifest.commitments[bundle]
        if not is_committed:
            problem = f"the {bundle.words} shown is not the one in the manifest"
            raise Refused("wrong_manifest", problem, "Run `review` again.")
        shown = Shown(under=manifest.digest, files=index.files)
        return self._keep(shown, pieces, hidden, redaction.checker if redaction else None, since)

    def _keep(
        self,
        shown: Shown,
        pieces: Iterator[bytes],
        hidden: Sequence[tuple[int, ...]],
        checker: str | None,
        since: str | None,
    ) -> ShownProgram:
        book = self._book if since or self._inputs.setup.key else None
        baseline = book.named(self._author.program, since) if book and since else None
        self._inputs.remember()
        folder = self._folder_of(shown)
        with replacing(folder) as draft:
            for entry, place in zip(shown.files, _places(shown, draft), strict=True):
                _save(pieces, entry, place)
        self._workspace.save(shown)
        files = tuple(map(ShownFile, shown.files, _places(shown, folder), hidden))
        return ShownProgram(self._inputs.plan, self._author, files, folder, checker, book, baseline)

    def _record(self, shown: Shown) -> None:
        program = self._inputs.plan.program(self._author)
        version = Version(
            bundle=self._author.program,
            author=self._inputs.plan.party(self._author).public_key,
            clock=int(time.time()),
            files=shown.files,
            allow=program.allow if program.shown == "redacted" else None,
        )
        self._book.record(version, _places(shown, self._folder_of(shown)))

    def _folder_of(self, shown: Shown) -> Path:
        return self._workspace.folder / _FOLDERS[type(shown)]


def _places(shown: Shown, folder: Path) -> list[Path]:
    return [folder / name for name in safe_paths(file.path for file in shown.files).values()]


def _pieces_of(files: Sequence[SourceFile]) -> Iterator[bytes]:
    for file in files:
        with file.path.open("rb") as reader:
            while piece := reader.read(limits.SEGMENT_BYTES):
                yield piece


def _save(pieces: Iterator[bytes], entry: IndexedFile, path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    sha256 = hashlib.sha256()
    with path.open("xb") as file:
        while file.tell() < entry.size and (piece := next(pieces, b"")):
            sha256.update(piece)
            file.write(piece)
    if sha256.hexdigest() != entry.sha256:
        raise Refused("wrong_manifest", "a file shown is not the one committed to")
