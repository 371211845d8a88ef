"""The uploads that an instance holds: at most one for each bundle."""

from collections.abc import Callable, Iterator

from enclave.sandbox.launcher import Sandbox
from enclave.sandbox.spec import Cell
from enclave.sandbox.vault import Vault, wipe_folder
from enclave.server.screening import RedactedCopy, Screening
from enclave.server.sessions import Session
from enclave.server.upload import Upload, storage_refusal
from orchestrator.protocol import limits
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.generated.enclave_pb2 import UploadName, UploadOpening
from orchestrator.protocol.index import Index
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.redaction import require_small
from orchestrator.protocol.sealing import (
    DATA_KEY_BYTES,
    UPLOAD_ID_BYTES,
    UploadCipher,
    data_key_context,
)
from orchestrator.protocol.slots import Bundle


class Intake:
    def __init__(self, plan: Plan, vault: Vault, sandbox: Sandbox) -> None:
        self._plan = plan
        self._vault = vault
        self._uploads: dict[Bundle, Upload] = {}
        self._replaced: set[Upload] = set()
        self._screenings = {
            role.program: Screening(plan.program(role).allow, vault, sandbox)
            for role in Role
            if plan.program(role).shown == "redacted"
        }

    @property
    def indexes(self) -> dict[Bundle, Index]:
        """Of the uploads that are finished. A redacted program must also have passed its check."""
        return {
            bundle: each.index
            for bundle, each in self._uploads.items()
            if each.index and (bundle not in self._screenings or self._copy_of(bundle))
        }

    def manifest(self, instance_key: str) -> Manifest | None:
        """None until every bundle that the plan calls for is here."""
        indexes = self.indexes
        if set(indexes) != {each for role in Role for each in self._plan.bundles(role)}:
            return None
        return Manifest(
            version=1,
            plan_digest=self._plan.digest,
            instance_key=instance_key,
            commitments={bundle: index.commitment(bundle) for bundle, index in indexes.items()},
            redactions={
                each: copy.redaction for each in self._screenings if (copy := self._copy_of(each))
            },
        )

    def unwrap(self, session: Session, opening: UploadOpening) -> UploadCipher:
        bundle = self._bundle(session.role, opening.name)
        if not 0 < len(opening.sizes) <= limits.BUNDLE_FILES:
            raise Refused("too_many_files", f"an upload has 1 to {limits.BUNDLE_FILES:,} files")
        if sum(opening.sizes) > self._plan.budgets.upload_bytes(bundle):
            raise Refused("over_budget", f"the upload is over the plan's budget for {bundle.words}")
        if bundle in self._screenings:
            require_small(list(opening.sizes))
        context = data_key_context(session.exchange.transcript.digest, bundle, opening.name.id)
        key = session.key.open(opening.wrapped_key, context) if session.key else b""
        if (len(key), len(opening.name.id)) != (DATA_KEY_BYTES, UPLOAD_ID_BYTES):
            raise Refused("malformed", "the upload's key or id has the wrong length")
        return UploadCipher(bundle, opening.name.id, key)

    def held(self, bundle: Bundle) -> Upload | None:
        return self._uploads.get(bundle)

    def replace(self, cipher: UploadCipher, sizes: list[int]) -> Upload:
        try:
            upload = Upload(cipher, sizes, self._vault.new_folder())
        except OSError as error:
            raise storage_refusal(error) from None
        if held := self._uploads.get(cipher.bundle):
            self._replaced.add(held)
        self._uploads[cipher.bundle] = upload
        return upload

    def find(self, role: Role, name: UploadName) -> Upload:
        upload = self._uploads.get(self._bundle(role, name))
        if upload is None or upload.cipher.upload_id != name.id:
            raise Refused("unknown_upload", "this upload was never begun, or has been replaced")
        return upload

    def finish(
        self, role: Role, upload: Upload, sealed_index: bytes, require_wanted: Callable[[], object]
    ) -> None:
        bundle = upload.cipher.bundle
        upload.finish(sealed_index, role.entry_file if bundle is role.program else None)
        if bundle in self._screenings:
            self._screenings[bundle].check(upload, require_wanted)

    def program_of(self, role: Role) -> Iterator[bytes]:
        """The index and then the files of an open program, or of a redacted one's copy."""
        if copy := self._copy_of(role.program):
            yield from copy.pieces()
            return
        upload = self._uploads.get(role.program)
        if self._plan.program(role).shown != "open" or upload is None or upload.index is None:
            raise Refused("not_shown", f"the plan does not show the {role.program.words}")
        yield upload.index.encode()
        for entry in upload.index.files:
            with (upload.tree / entry.path).open("rb") as file:
                while piece := file.read(limits.SEGMENT_BYTES):
                    yield piece

    def into_cell(self, role: Role) -> Cell:
        cell = self._vault.new_cell()
        for bundle, place in ((role.asset, cell.asset), (role.program, cell.code)):
            if bundle in self._uploads:
                self._uploads[bundle].tree.rename(place)
        return cell

    def out_of_cell(self, role: Role, cell: Cell) -> None:
        """After a failed load, so that whatever needs no mending need not be sent again."""
        for bundle, place in ((role.asset, cell.asset), (role.program, cell.code)):
            if bundle in self._uploads:
                place.rename(self._uploads[bundle].tree)
        wipe_folder(cell.root)

    def discard_replaced(self) -> None:
        for upload in list(self._replaced):
            upload.discard()
            self._replaced.discard(upload)

    def discard(self) -> None:
        """Drops the data keys and the indexes too. Waits for any write that is under way."""
        self._replaced.update(self._uploads.values())
        self._uploads = {}
        for screening in self._screenings.values():
            screening.forget()
        self.discard_replaced()

    def _copy_of(self, bundle: Bundle) -> RedactedCopy | None:
        screening, upload = self._screenings.get(bundle), self._uploads.get(bundle)
        return screening.copy_of(upload) if screening and upload else None

    def _bundle(self, role: Role, name: UploadName) -> Bundle:
        if name.bundle not in self._plan.bundles(role):
            raise Refused("not_yours", f"the plan does not let the {role} upload that")
        return Bundle(name.bundle)
