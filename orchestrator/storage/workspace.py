"""A party's private folder. Each record is one file, replaced whole, so steps can be repeated."""

import contextlib
import os
from pathlib import Path
from typing import Annotated, ClassVar, TypeVar

from pydantic import Field

from orchestrator.protocol.encoding import Document, Format, Hex, Hex32, added
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.exchange import Exchange
from orchestrator.protocol.index import Index
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.slots import Bundle
from orchestrator.storage import stored
from orchestrator.storage.files import Data, write_file

RECEIPT = "receipt.json"


class Record(Document):
    """It is stored as FILE.json or, if there is one for each bundle, as FILE-BUNDLE.json."""

    FILE: ClassVar[str]
    version: Annotated[int, Format.WORKSPACE] = Format.WORKSPACE.version


class Setup(Record):
    """What the party has said so far, so that it need not say it again. Paths are absolute."""

    FILE = "setup"
    role: Role
    plan: Plan | None = None
    key: str | None = None
    asset: str | None = None
    code: str | None = None
    salt: str | None = None
    enclave: str | None = None
    allow_simulated: bool = False


class Checked(Record):
    FILE = "checked"
    fingerprint: Hex32


class Rehearsed(Record):
    FILE = "rehearsed"
    fingerprint: Hex32


class Attested(Record):
    FILE = "attested"
    certificate: str
    exchange: Exchange
    result_key: Hex = Field(repr=False)
    address: str | None = added(None)


class Sealed(Record):
    """One upload. `index` opens its commitment, and version 1 lacks it until the upload ends.

    A party may show this file as proof. Version 1 held the data key, which is never written again.
    """

    FILE = "sealed"
    fingerprint: Hex32
    upload_id: Hex
    data_key: Hex32 | None = Field(default=None, repr=False, exclude=True)
    salt: Hex32 = Field(repr=False)
    index: Index | None = Field(default=None, repr=False)


class DataKey(Record):
    """Opens one upload and its sealed copy. It is kept only while either may have to be sent."""

    FILE = "datakey"
    upload_id: Hex
    key: Hex32 = Field(repr=False)


class Sampled(Record):
    """Digests by which the ledger recognises the sent weights, even once they are deleted."""

    FILE = "sampled"
    samples: tuple[Hex32, ...] = Field(repr=False)


class Reviewed(Record):
    FILE = "reviewed"
    manifest: Manifest


_Record = TypeVar("_Record", bound=Record)


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        for bundle in self.bundles(Sealed):
            # A read-only, damaged or newer record stays as it is, and its reader says so.
            with contextlib.suppress(OSError, BadInput):
                self._take_key_out(bundle)

    def bundles(self, kind: type[Record]) -> set[Bundle]:
        """Those that have such a record, under this plan or one that the workspace had before."""
        paths = self.folder.glob(f"{kind.FILE}-*.json")
        return {Bundle(path.stem.removeprefix(f"{kind.FILE}-")) for path in paths}

    def load(self, kind: type[_Record], bundle: Bundle | None = None) -> _Record | None:
        advice = "Restore it from a copy, or start again in a new --workspace."
        return stored.load_or_refuse(self._path(kind, bundle), kind, "bad_workspace", advice)

    def index_of(self, bundle: Bundle) -> Index | None:
        """What was last sealed or sent as that bundle."""
        sealed = self.load(Sealed, bundle)
        return sealed.index if sealed else None

    def save(self, record: Record, bundle: Bundle | None = None) -> None:
        self._make_private()
        stored.save(self._path(type(record), bundle), record)

    def remove(self, kind: type[Record], bundle: Bundle | None = None) -> None:
        stored.require_replaceable(path := self._path(kind, bundle), kind)
        path.unlink(missing_ok=True)

    def write(self, name: str, data: Data) -> Path:
        self._make_private()
        write_file(self.folder / name, data)
        return self.folder / name

    def _take_key_out(self, bundle: Bundle) -> None:
        """Moves the data key out of a version 1 record. It is saved first, in case of a crash."""
        if (sealed := self.load(Sealed, bundle)) and sealed.data_key:
            if not (self.folder / RECEIPT).exists():
                self.save(DataKey(upload_id=sealed.upload_id, key=sealed.data_key), bundle)
            self.save(sealed.model_copy(update={"version": Format.WORKSPACE.version}), bundle)

    def _make_private(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.name == "posix" and self.folder.stat().st_mode & 0o077:
            if any(self.folder.iterdir()):
                problem = f"other users can enter the workspace {self.folder}"
                raise BadInput("workspace_not_private", problem, "Use a new folder, or chmod 700.")
            self.folder.chmod(0o700)

    def _path(self, kind: type[Record], bundle: Bundle | None) -> Path:
        return self.folder / f"{kind.FILE}{f'-{bundle}' if bundle else ''}.json"
