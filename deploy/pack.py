"""Turns a staged folder into a layer. The image's own Python runs this file, by path.

So the bytecode, the tar format and the compressor all come from the lock, not from the builder.
"""

import contextlib
import gzip
import hashlib
import importlib.util
import os
import py_compile
import sys
import tarfile
import warnings
from collections.abc import Iterator
from pathlib import Path

_COMPRESSION_LEVEL = 3


def compile_sources(root: Path, names: list[str]) -> None:
    """Programs cannot write bytecode, so each run would otherwise compile all it imports."""
    warnings.simplefilter("ignore")
    for name in names:
        # Packages ship templates and test data that are not valid Python.
        with contextlib.suppress(py_compile.PyCompileError):
            py_compile.compile(
                str(root / name),
                importlib.util.cache_from_source(str(root / name)),
                dfile=f"/{name}",
                doraise=True,
                invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
            )


def _walk(folder: Path) -> Iterator[Path]:
    for name in sorted(os.listdir(folder), key=os.fsencode):
        yield (path := folder / name)
        if path.is_dir() and not path.is_symlink():
            yield from _walk(path)


def _header(root: Path, path: Path, epoch: int) -> tarfile.TarInfo:
    """Owned by root, with no setuid bit and nothing writable by others."""
    header = tarfile.TarInfo(path.relative_to(root).as_posix())
    header.mtime, header.mode = epoch, 0o755
    if path.is_symlink():
        header.type, header.linkname, header.mode = tarfile.SYMTYPE, os.readlink(path), 0o777
    elif path.is_dir():
        header.type = tarfile.DIRTYPE
    else:
        header.size = path.stat().st_size
        header.mode = 0o755 if path.stat().st_mode & 0o100 else 0o644
    return header


class _Hashing(gzip.GzipFile):
    """The image's configuration names a layer by the hash of its uncompressed bytes."""

    uncompressed: "hashlib._Hash"

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self.uncompressed.update(data)
        return super().write(data)


def write_layer(root: Path, out: Path, epoch: int) -> str:
    with out.open("wb") as file, _Hashing("", "wb", _COMPRESSION_LEVEL, file, 0) as compressed:
        compressed.uncompressed = hashlib.sha256()
        with tarfile.open(fileobj=compressed, mode="w", format=tarfile.GNU_FORMAT) as archive:
            for path in _walk(root):
                header = _header(root, path, epoch)
                with path.open("rb") if header.isreg() else contextlib.nullcontext() as content:
                    archive.addfile(header, content)
    return compressed.uncompressed.hexdigest()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["compile", root, *names]:
            compile_sources(Path(root), names)
        case ["layer", root, out, epoch]:
            print(write_layer(Path(root), Path(out), int(epoch)))
