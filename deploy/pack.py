"""Turns a staged folder into a layer. The image's own Python runs this file, by path.

So the bytecode, the tar format and the compressor all come from the lock, not from the builder.
"""

import contextlib
import gzip
import importlib.util
import os
import py_compile
import sys
import tarfile
import warnings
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


def write_layer(root: Path, out: Path, epoch: int) -> None:
    def normalised(header: tarfile.TarInfo) -> tarfile.TarInfo:
        """Owned by root, with no setuid bit and nothing writable by others."""
        header.mode = 0o777 if header.issym() else 0o755 if header.mode & 0o100 else 0o644
        header.mtime, header.uid, header.gid, header.uname, header.gname = epoch, 0, 0, "", ""
        return header

    with (
        out.open("wb") as file,
        gzip.GzipFile("", "wb", _COMPRESSION_LEVEL, file, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.GNU_FORMAT) as archive,
    ):
        for name in sorted(os.listdir(root)):  # `add` sorts what lies below.
            archive.add(root / name, name, filter=normalised)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["compile", root, *names]:
            compile_sources(Path(root), names)
        case ["layer", root, out, epoch]:
            write_layer(Path(root), Path(out), int(epoch))
