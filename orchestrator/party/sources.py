"""Finds the files of a bundle on the party's own disk, hashes them and reads them in pieces.

An upload's key belongs to one content, because its nonces are the segments' places. So every file
is hashed before any of it is sealed, and nothing is sealed from a file that may have changed since.
A file's times only say when it must be read again.
"""

import contextlib
import filecmp
import hashlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from pydantic import Field

from orchestrator.confined.assets import files_under
from orchestrator.protocol import limits
from orchestrator.protocol.encoding import Hex32, canonical_json, digest
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.index import IndexedFile, check_path, folders_of
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.slots import Bundle
from orchestrator.storage.workspace import Record, Sealed, Workspace

_THREADS = 4
_TRIES = 3

# Told the bundle, its bytes that are done, and all its bytes.
Progress = Callable[[Bundle, int, int], None]


class Stamp(NamedTuple):
    """Any write moves `changed_ns`, which no program can set back. So do chmod and a new link."""

    size: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, file: Path | BinaryIO) -> Self:
        facts = os.stat(file if isinstance(file, Path) else file.fileno())
        return cls(facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)


class Piece(NamedTuple):
    """One segment's worth of a bundle, in the clear."""

    file: int
    offset: int
    data: bytes


@dataclass(frozen=True)
class SourceFile:
    name: str
    path: Path
    stamp: Stamp

    @property
    def size(self) -> int:
        return self.stamp.size

    @property
    def fingerprint(self) -> str:
        return digest("file fingerprint", os.fsencode(self.path), canonical_json(self.stamp)).hex()

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        try:
            with self.path.open("rb") as reader:
                yield reader
        except OSError:
            raise _changed(self) from None


@dataclass(frozen=True)
class Source:
    bundle: Bundle
    files: tuple[SourceFile, ...]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def fingerprint(self) -> str:
        """Changes when any file may have, without reading one."""
        facts = [(file.name, file.size, file.stamp[1:]) for file in self.files]
        return digest("fingerprint", canonical_json(facts)).hex()

    def samples(self) -> tuple[str, ...]:
        """The digest of the middle of each large file, which is quick to read.

        They stay the same when a file is renamed, or a small one such as a configuration changes.
        """
        largest = max(file.size for file in self.files)
        return tuple(_middle_of(file) for file in self.files if 2 * file.size >= largest)


def _middle_of(file: SourceFile) -> str:
    with file.open() as reader:
        reader.seek(max(0, file.size - limits.MIB) // 2)
        return hashlib.sha256(reader.read(limits.MIB)).hexdigest()


def find_source(plan: Plan, bundle: Bundle, root: Path) -> Source:
    """Follows links, so a hub snapshot works. Hidden files at the top stay home."""
    if not root.exists():
        raise BadInput("not_found", f"there is no {root} for the {bundle.words}", "Check the path.")
    entry_file = bundle.kind.entry_file
    single = entry_file if bundle.is_program else root.name
    found = files_under(root) if root.is_dir() else [(single, root)]
    files = [_describe(name, path) for name, path in islice(found, limits.BUNDLE_FILES + 1)]
    if len(files) > limits.BUNDLE_FILES:
        problem = f"{root} holds over {limits.BUNDLE_FILES:,} files"
        raise BadInput("too_many_files", problem, "Leave out what the run does not need.")
    source = Source(bundle, tuple(sorted(files, key=lambda file: file.name)))
    if not files:
        raise BadInput("empty_folder", f"{root} holds no files", "Check the path.")
    try:
        folders_of(file.name for file in files)
    except ValueError as error:
        raise BadInput("too_many_files", f"in {root}, {error}", "Use fewer folders.") from None
    if bundle.is_program and entry_file not in {file.name for file in files}:
        advice = "Put the entry point in a file of that name, or pass a single file."
        raise BadInput("no_entry_file", f"{root} has no {entry_file}", advice)
    if source.size > (budget := plan.budgets.upload_bytes(bundle)):
        problem = f"{root} holds {source.size:,} bytes, and the plan allows {budget:,}"
        raise BadInput("over_budget", problem, "Raise that budget in the plan.")
    return source


def copies_among(paths: Iterable[Path], originals: Iterable[Path]) -> Iterator[Path]:
    """Those of `paths` that hold the same bytes as one of `originals`."""
    by_size = defaultdict(list)
    for original in originals:
        by_size[original.stat().st_size].append(original)
    for path in paths:
        if any(filecmp.cmp(path, each, shallow=False) for each in by_size[path.stat().st_size]):
            yield path


def _describe(name: str, path: Path) -> SourceFile:
    try:
        check_path(name)
    except ValueError as error:
        raise BadInput("bad_file_name", f"cannot upload {path}: {error}", "Rename it.") from None
    if not path.is_file():
        problem = f"{path} is a dangling link or not a regular file"
        raise BadInput("not_a_file", problem, "Restore it or remove it.")
    if not os.access(path, os.R_OK):
        raise BadInput("unreadable_file", f"cannot read {path}", "Check its permissions.")
    return SourceFile(name, path.resolve(), Stamp.of(path))


class Contents(Record):
    """Each file's SHA-256, by the file's fingerprint."""

    FILE = "contents"
    sha256: dict[Hex32, Hex32] = Field(repr=False)


def unreported(*_: object) -> None:
    pass


def contents_of(
    workspace: Workspace, source: Source, progress: Progress = unreported
) -> tuple[IndexedFile, ...]:
    """Reads only the files that may have changed since this workspace last did."""
    sealed = workspace.load(Sealed, source.bundle)
    if sealed and sealed.index and sealed.fingerprint == source.fingerprint:
        return sealed.index.files
    record = workspace.load(Contents, source.bundle)
    known = dict(record.sha256) if record else {}
    if unread := [file for file in source.files if file.fingerprint not in known]:
        known |= _hash_all(source, unread, progress)
        current = {file.fingerprint: known[file.fingerprint] for file in source.files}
        workspace.save(Contents(sha256=current), source.bundle)
    return tuple(
        IndexedFile(path=file.name, size=file.size, sha256=known[file.fingerprint])
        for file in source.files
    )


def differs_from_sent(workspace: Workspace, source: Source) -> bool:
    if (sent := workspace.load(Sealed, source.bundle)) is None:
        return False
    if sent.index is None:  # An earlier release kept none until an upload's end.
        return sent.fingerprint != source.fingerprint
    sizes = [(file.name, file.size) for file in source.files]
    if sizes != [(file.path, file.size) for file in sent.index.files]:
        return True
    return contents_of(workspace, source) != sent.index.files


def spans(size: int) -> Iterator[tuple[int, int]]:
    """The offset and the length of each segment of a file."""
    for offset in range(0, size, limits.SEGMENT_BYTES):
        yield offset, min(limits.SEGMENT_BYTES, size - offset)


def pieces_of(
    source: Source,
    contents: Sequence[IndexedFile],
    received: Sequence[int] = (),
    progress: Progress = unreported,
) -> Iterator[Piece]:
    """Those that the enclave lacks. To report the others would show a false, huge rate."""
    done, total = 0, source.size
    for number, (file, content) in enumerate(zip(source.files, contents, strict=True)):
        with file.open() as reader:
            stamp = file.stamp
            for offset, length in spans(file.size):
                done += length
                if not received or offset >= received[number]:
                    data, stamp = _read(reader, offset, length, stamp, file, content.sha256)
                    yield Piece(number, offset, data)
                    progress(source.bundle, done, total)


def _read(
    reader: BinaryIO, offset: int, length: int, stamp: Stamp, file: SourceFile, sha256: str
) -> tuple[bytes, Stamp]:
    """`stamp` is the latest at which the file is known to have that digest."""
    for _ in range(_TRIES):
        reader.seek(offset)
        data = reader.read(length)
        if Stamp.of(reader) == stamp and len(data) == length:
            return data, stamp
        found, stamp = _hash(reader, file, unreported)
        if found != sha256:
            break
    raise _changed(file)


def _hash_all(source: Source, files: Sequence[SourceFile], progress: Progress) -> dict[str, str]:
    done, total = 0, sum(file.size for file in files)
    lock, is_over = threading.Lock(), threading.Event()

    def advance(count: int) -> None:
        nonlocal done
        with lock:
            if is_over.is_set():
                raise CancelledError
            done += count
            progress(source.bundle, min(done, total), total)

    def hash_one(file: SourceFile) -> tuple[str, str]:
        with file.open() as reader:
            return file.fingerprint, _hash(reader, file, advance)[0]

    with ThreadPoolExecutor(_THREADS) as pool:
        try:
            return dict(pool.map(hash_one, files))
        finally:
            is_over.set()  # Otherwise Ctrl-C would wait for the files under way.


def _hash(reader: BinaryIO, file: SourceFile, advance: Callable[[int], None]) -> tuple[str, Stamp]:
    """The digest, from a reading during which nothing touched the file."""
    for _ in range(_TRIES):
        stamp, sha256 = Stamp.of(reader), hashlib.sha256()
        if stamp.size != file.size:
            break
        reader.seek(0)
        for _offset, length in spans(file.size):
            sha256.update(reader.read(length))
            advance(length)
        if Stamp.of(reader) == stamp:
            return sha256.hexdigest(), stamp
    raise _changed(file)


def _changed(file: SourceFile) -> BadInput:
    problem = f"{file.path} changed or became unreadable while it was being read"
    return BadInput("file_changed", problem, "Repeat this once it is at rest.")
