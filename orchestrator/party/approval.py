"""Step 5: what each party is shown of the other's program, and what a key has approved."""

import contextlib
import hashlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.confined.extras import require_extra
from orchestrator.confined.redaction import LIKE_A_MARKER
from orchestrator.party.connection import Connection
from orchestrator.party.inputs import Inputs
from orchestrator.party.sources import Source, find_source, pieces_of
from orchestrator.plan.appraisal import require_manifest_for
from orchestrator.protocol.attempt import Counted
from orchestrator.protocol.encoding import Document, Format, Hex32
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.exchange import Exchange, Transcript
from orchestrator.protocol.index import (
    Index,
    IndexedFile,
    RedactedIndex,
    redacted_copy,
    require_small,
)
from orchestrator.protocol.manifest import Approval, Manifest
from orchestrator.protocol.slots import Program
from orchestrator.review.book import ProgramBook, Version, book_name, program_digest
from orchestrator.review.files import ReviewedFile, indexed, safe_paths
from orchestrator.review.program import Review, ReviewedProgram
from orchestrator.storage import stored
from orchestrator.storage.files import place_in, replacing, write_file
from orchestrator.storage.keys import approvals_path
from orchestrator.storage.workspace import Record, Workspace

_RENEW = "For another attempt, run `blindeval plan renew`."
_VIOLATIONS_QUOTED = 3


class _Chosen(Document):
    version: Annotated[int, Format.KEY_RECORD] = Format.KEY_RECORD.version
    instance: Hex32


class _Given(Document):
    version: Annotated[int, Format.KEY_RECORD] = Format.KEY_RECORD.version
    approval: Approval


class ApprovalBook:
    """Remembers, beside a key, the one enclave that it has approved for each plan.

    A host who could get a second one approved could rerun an evaluation until it liked the score.
    """

    def __init__(self, key: Path, plan_digest: str) -> None:
        self._folder = approvals_path(key) / plan_digest
        self._chosen = self._folder / "instance.json"

    def require_free_or(self, instance: bytes) -> None:
        advice = f"Restore it from a copy: it names the enclave that this key approved. {_RENEW}"
        chosen = stored.load_or_refuse(self._chosen, _Chosen, "second_instance", advice, Refused)
        if chosen and chosen.instance != instance.hex():
            problem = "this key has already approved another enclave for this plan"
            raise Refused("second_instance", problem, f"Collect from that one. {_RENEW}")

    def require_writable(self) -> None:
        book = self._folder.parent
        if not os.access(book if book.exists() else book.parent, os.W_OK):
            problem = f"cannot write {book}, where this key's approvals are recorded"
            raise BadInput("key_folder_read_only", problem, "Keep the key in a writable folder.")

    def record(self, instance: bytes, approval: Approval) -> None:
        """Called before the approval is sent, so that a crash cannot forget it."""
        self._folder.parent.mkdir(mode=0o700, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            write_file(self._chosen, _Chosen(instance=instance.hex()).encode(), replace=False)
        self.require_free_or(instance)
        stored.save(self._folder / f"{approval.manifest_digest}.json", _Given(approval=approval))


class Shown(Record):
    """The files last reviewed, and the digest of the manifest that they were shown under."""

    FILE = "shown"
    FOLDER: ClassVar[str] = "review"
    under: Hex32
    files: tuple[IndexedFile, ...]

    def places(self, folder: Path) -> list[Path]:
        return [folder / name for name in safe_paths(file.path for file in self.files).values()]


class ShownAhead(Shown):
    """The same before launch, under the plan's digest."""

    FILE = "shownahead"
    FOLDER = "review-ahead"


class Reviewer:
    """Compares the manifest with what was sent, and fetches the other party's program."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._workspace = inputs, inputs.workspace

    def review(
        self, connection: Connection, transcript: Transcript, encoded: bytes, since: str | None
    ) -> Review:
        plan, manifest = self._inputs.plan, Manifest.decode(encoded)
        require_manifest_for(manifest, plan, transcript.instance_key)
        for bundle in self._inputs.slot.bundles:
            index = self._workspace.index_of(bundle)
            if not (index and index.commitment(bundle) == manifest.commitments[bundle]):
                problem = f"the manifest does not hold the {bundle.words} that this workspace sent"
                raise Refused("wrong_manifest", problem, "Run `upload` again.")
        program = self._fetch(connection, manifest, since) if self._is_shown else None
        return Review(plan, manifest, self._inputs.other, program)

    def review_ahead(self, path: Path, since: str | None) -> ReviewedProgram:
        plan, other = self._inputs.plan, self._inputs.other
        if not self._is_shown:
            problem = f"the plan shows no code of the {other.party.role}'s"
            raise BadInput("not_shown", problem, 'Agree on shown = "open" or "redacted".')
        source = find_source(plan, other.code, path)
        for file in source.files:
            if not file.path.is_relative_to(path.resolve()):
                problem = f"{path / file.name} is a link out of {path}"
                raise BadInput("link_out", problem, f"Ask the {other.party.role} for plain files.")
        entries = tuple(indexed(file.name, file.path) for file in source.files)
        pieces = (piece.data for piece in pieces_of(source, entries))
        shown = ShownAhead(under=plan.digest, files=entries)
        return self._keep(shown, pieces, [()] * len(entries), None, since)

    def remember_approval(self, manifest: Manifest) -> None:
        shown = self._workspace.load(Shown)
        if shown and shown.under == manifest.digest:
            self._record(shown)

    def approve_ahead(self) -> str:
        shown = self._workspace.load(ShownAhead)
        if shown is None or shown.under != self._inputs.plan.digest:
            problem = "cannot approve a program that you have not reviewed"
            raise Refused("out_of_order", problem, "Run `review --ahead PATH` first.")
        self._inputs.key.public_key()  # Only the key's holder may approve.
        self._record(shown)
        return program_digest(shown.files)

    @property
    def _is_shown(self) -> bool:
        program = self._inputs.other.program
        return not program.is_stock and program.shown != "sealed"

    def _fetch(
        self, connection: Connection, manifest: Manifest, since: str | None
    ) -> ReviewedProgram:
        bundle, pieces = self._inputs.other.code, connection.read_program()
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
    ) -> ReviewedProgram:
        plan, other = self._inputs.plan, self._inputs.other
        book = ProgramBook(self._inputs.key_path) if since or self._inputs.setup.key else None
        baseline = book.named(other.kind, since) if book and since else None
        self._inputs.remember()
        folder = self._workspace.folder / shown.FOLDER
        with replacing(folder) as draft:
            for entry, place in zip(shown.files, shown.places(draft), strict=True):
                _save(pieces, entry, place)
        self._workspace.save(shown)
        files = list(map(ReviewedFile, shown.files, shown.places(folder), hidden))
        return ReviewedProgram(plan, other, files, folder, checker, book, baseline)

    def _record(self, shown: Shown) -> None:
        other = self._inputs.other
        version = Version(
            bundle=book_name(other.kind),
            author=other.party.public_key,
            clock=int(time.time()),
            files=shown.files,
            allow=other.program.allow if other.program.shown == "redacted" else None,
        )
        places = shown.places(self._workspace.folder / shown.FOLDER)
        ProgramBook(self._inputs.key_path).record(version, places)


def _save(pieces: Iterator[bytes], entry: IndexedFile, path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    sha256 = hashlib.sha256()
    with path.open("xb") as file:
        while file.tell() < entry.size and (piece := next(pieces, b"")):
            sha256.update(piece)
            file.write(piece)
    if sha256.hexdigest() != entry.sha256:
        raise Refused("wrong_manifest", "a file shown is not the one committed to")


def sign_approval(
    key: Ed25519PrivateKey,
    manifest: Manifest,
    exchange: Exchange,
    clock: int,
    counted: Counted | None,
) -> Approval:
    unsigned = Approval(
        role=exchange.transcript.party,
        manifest_digest=manifest.digest,
        exchange_digest=exchange.digest,
        clock=clock,
        counted=counted,
        signature="00",
    )
    return unsigned.model_copy(update={"signature": key.sign(unsigned.signed_bytes()).hex()})


def shown_facts(program: Program, code: Source, workspace: Workspace) -> dict[str, Any]:
    """What the other party will read of this party's program, worked out at home."""
    if program.shown == "redacted":
        return _redact(program, code, workspace)
    if program.shown == "sealed":
        return {}
    for file in code.files:
        if file.name.endswith(".py") and LIKE_A_MARKER.search(file.path.read_text("latin-1")):
            problem = f"{file.name} marks lines as hidden, but the plan shows all of the program"
            advice = 'Agree on shown = "redacted", or remove the markers.'
            raise BadInput("markers_in_open_program", problem, advice)
    return {
        "shown_to_other_party": [file.name for file in code.files],
        "program_digest": program_digest([indexed(file.name, file.path) for file in code.files]),
    }


def _redact(program: Program, code: Source, workspace: Workspace) -> dict[str, Any]:
    require_extra("syft", "a redacted program", "syft_restrict")
    from orchestrator.confined.redaction.checker import check_program, hidden_definitions

    try:
        require_small([file.size for file in code.files])
    except Refused as refusal:
        raise BadInput(refusal.reason, refusal.message, refusal.advice) from None
    sources = {file.name: file.path.read_bytes() for file in code.files}
    verdict = check_program(sources, program.allow)
    listing = "".join(f"{violation}\n" for violation in verdict.violations)
    listed_in = workspace.write("violations.txt", listing.encode())
    if verdict.violations:
        quoted = "; ".join(map(str, verdict.violations[:_VIOLATIONS_QUOTED]))
        if (more := len(verdict.violations) - _VIOLATIONS_QUOTED) > 0:
            quoted += f"; and {more} more"
        problem = f"the program cannot be shown redacted: {quoted}"
        advice = f"All are listed in {listed_in}. docs/how-to/programs.md explains each rule."
        raise BadInput("redaction_refused", problem, advice)
    listed_in.unlink()
    copy, files = redacted_copy(sources, verdict, salt="0" * 64)
    with replacing(folder := workspace.folder / "shown") as draft:
        for name, data in files.items():
            place_in(draft, name).write_bytes(data)
    words = {word for data in files.values() for word in re.findall(r"\w+", data.decode())}
    return {
        "shown_to_other_party": [
            f"{name} (but for {len(hidden)} hidden lines)" if hidden else name
            for name, hidden in zip(files, copy.hidden_lines, strict=True)
        ],
        "program_digest": program_digest(copy.index.files),
        "redacted_copy": str(folder),
        "hidden_names_in_visible_text": sorted(hidden_definitions(sources, verdict) & words),
    }
