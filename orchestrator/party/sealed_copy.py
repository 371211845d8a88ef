"""A bundle that was sealed before launch, so that its upload only has to carry bytes.

The file holds a line with its version, then every segment in order, each after its length as four
big-endian bytes. It can be made again from the party's own files, and opens only with the
workspace's `DataKey` record.
"""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from orchestrator.party.segments import Progress, Segment, spans
from orchestrator.party.sources import Source
from orchestrator.protocol import limits
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.formats import Format
from orchestrator.protocol.slots import Bundle
from orchestrator.storage.stored import version_line, without_version_line
from orchestrator.storage.workspace import DataKey, Workspace

_LENGTH_BYTES = 4
_SUFFIX = ".segments"
_FIRST_LINE_BYTES = 64


class DamagedCopy(Exception):
    pass


def discard_copies(workspace: Workspace) -> None:
    """Every sealed copy and every data key, once nothing can have to be sent again."""
    for bundle in Bundle:
        discard_copy(workspace, bundle)
        workspace.remove(DataKey, bundle)


def discard_copy(workspace: Workspace, bundle: Bundle) -> None:
    for path in _copies_unless_newer(workspace, bundle):
        path.unlink(missing_ok=True)


def _copies_unless_newer(workspace: Workspace, bundle: Bundle) -> list[Path]:
    paths = list(workspace.folder.glob(f"{bundle}-*{_SUFFIX}*"))
    for path in paths:
        with contextlib.suppress(OSError, DamagedCopy), path.open("rb") as copy:
            _read_version(copy, path)
    return paths


def _read_version(copy: BinaryIO, path: Path) -> None:
    line = copy.readline(_FIRST_LINE_BYTES).decode("latin-1")
    if without_version_line(Format.SEALED_COPY, line, path):
        raise DamagedCopy


class SealedCopy:
    def __init__(self, workspace: Workspace, source: Source, upload_id: str) -> None:
        # Before the record that holds a newer copy's key can be replaced.
        _copies_unless_newer(workspace, source.bundle)
        self._workspace = workspace
        self._source = source
        self._path = workspace.folder / f"{source.bundle}-{upload_id}{_SUFFIX}"

    def exists(self) -> bool:
        return self._path.exists()

    def write(self, segments: Iterable[Segment]) -> None:
        """Whole or not at all."""
        discard_copy(self._workspace, self._source.bundle)
        self._require_room()
        draft = self._workspace.write(f"{self._path.name}.part", b"")
        try:
            with draft.open("wb") as file:
                file.write(version_line(Format.SEALED_COPY).encode())
                for segment in segments:
                    file.write(len(segment.sealed).to_bytes(_LENGTH_BYTES))
                    file.write(segment.sealed)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)

    def segments(self, received: Sequence[int], progress: Progress) -> Iterator[Segment]:
        """Those that the enclave lacks. It is the enclave that finds a changed byte."""
        done, total = 0, self._source.size
        try:
            with self._path.open("rb", buffering=0) as copy:
                _read_version(copy, self._path)
                for number, file in enumerate(self._source.files):
                    for offset, length in spans(file.size):
                        stored = int.from_bytes(copy.read(_LENGTH_BYTES))
                        if not length < stored < 2 * limits.SEGMENT_BYTES:
                            raise DamagedCopy
                        done += length
                        if offset < received[number]:
                            # Not reported: it takes no time, and would pass for a huge rate.
                            copy.seek(stored, os.SEEK_CUR)
                        else:
                            yield Segment(number, offset, copy.read(stored))
                            progress(self._source.bundle, done, total)
        except OSError:
            raise DamagedCopy from None

    def _require_room(self) -> None:
        folder, needed = self._workspace.folder, self._source.size
        if (free := shutil.disk_usage(folder).free) < needed:
            raise BadInput(
                "no_room",
                f"a sealed copy takes about {needed:,} bytes, and {folder} has {free:,} free",
                "Use a --workspace on a larger disk, or skip `seal`: `upload` seals as it sends.",
            )
