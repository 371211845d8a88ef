"""The system layer: Debian's packages, unpacked. None of their scripts runs."""

import io
import posixpath
import tarfile
from collections.abc import Iterable
from pathlib import Path

from deploy import recipe
from deploy.errors import BuildError
from deploy.tree import Tree

_MERGED_INTO_USR = ("bin", "lib", "lib64", "sbin")
_FOR_READERS = tuple(f"usr/share/{name}/" for name in ("doc", "info", "lintian", "locale", "man"))
_MOUNT_POINTS = ("dev", "proc", "run", "sys", "tmp")
# What the packages' scripts would have written, as far as anything here needs it.
_FILES = {
    "etc/passwd": "root:x:0:0:root:/:/bin/false\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "etc/os-release": f"ID=debian\nVERSION_CODENAME={recipe.DEBIAN_RELEASE}\n",
}
_AR_MAGIC, _AR_HEADER_BYTES = b"!<arch>\n", 60


def stage_system(tree: Tree, packages: Iterable[Path]) -> None:
    for name in _MERGED_INTO_USR:
        tree.add_folder(f"usr/{name}")
        tree.add_link(name, f"usr/{name}")
    for package in packages:
        _unpack(tree, package)
    for name in (*_MOUNT_POINTS, recipe.VAULT):
        tree.add_folder(name)
    for name, text in _FILES.items():
        tree.add_file(name, text.encode())
    tree.add_link("usr/bin/python", posixpath.basename(recipe.PYTHON))
    authorities = sorted(tree.root.glob("usr/share/ca-certificates/mozilla/*.crt"))
    bundle = b"".join(path.read_bytes().rstrip() + b"\n" for path in authorities)
    tree.add_file("etc/ssl/certs/ca-certificates.crt", bundle)


def staged_python(root: Path) -> tuple[list[str | Path], dict[str, str]]:
    """The command and variables that run a staged layer's Python, on that layer's libraries."""
    libraries = root / "usr/lib/x86_64-linux-gnu"
    loader = libraries / "ld-linux-x86-64.so.2"
    python = root / recipe.PYTHON.lstrip("/")
    variables = {"PYTHONHOME": str(root / "usr"), "PYTHONPATH": ""}
    return [loader, "--inhibit-cache", "--library-path", libraries, python], variables


def _unpack(tree: Tree, package: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(_data_member(package))) as archive:
        for member in archive:
            name = posixpath.normpath(member.name)
            if name.startswith(_FOR_READERS) and not name.endswith("/copyright"):
                continue
            if member.issym():
                tree.add_link(name, member.linkname)
            elif content := archive.extractfile(member):
                tree.add_file(name, content, executable=bool(member.mode & 0o100))


def _data_member(package: Path) -> bytes:
    """A .deb is an `ar` archive, whose member `data.tar.*` holds the files."""
    with package.open("rb") as file:
        if file.read(len(_AR_MAGIC)) == _AR_MAGIC:
            while header := file.read(_AR_HEADER_BYTES):
                size = int(header[48:58])
                content = file.read(size + size % 2)[:size]
                if header.startswith(b"data.tar"):
                    return content
    raise BuildError(f"{package} is not a Debian package.")
