"""The files of the image's layers: Debian's packages and Python's, unpacked into folders.

No package's script runs, and nothing of the builder's umask or user gets into the files.
"""

import io
import os
import posixpath
import sys
import tarfile
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from deploy import recipe
from deploy.locks import Lock, Package
from deploy.tools import BuildError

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

_SCHEME = {
    "purelib": f"/{recipe.SITE}",
    "platlib": f"/{recipe.SITE}",
    "scripts": "/usr/local/bin",
    "headers": "/usr/local/include",
    "data": "/usr/local",
}


class Tree:
    def __init__(self, root: Path) -> None:
        root.mkdir()
        self.root = root.resolve()

    def add_folder(self, name: str) -> None:
        self._place(name).mkdir(exist_ok=True)

    def add_file(self, name: str, content: bytes, executable: bool = False) -> None:
        path = self._place(name)
        path.unlink(missing_ok=True)
        path.write_bytes(content)
        path.chmod(0o755 if executable else 0o644)

    def add_link(self, name: str, target: str) -> None:
        path = self._place(name)
        path.unlink(missing_ok=True)
        path.symlink_to(target)

    def _place(self, name: str) -> Path:
        """An archive's `..` or absolute link must not lead the build out of its folder."""
        path = self.root / name
        inside = Path(os.path.realpath(path.parent)).is_relative_to(self.root)
        if not inside or ".." in PurePosixPath(name).parts:
            raise BuildError(f"A package names {name!r}, which lies outside the image.")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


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
                tree.add_file(name, content.read(), executable=bool(member.mode & 0o100))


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


def stage_packages(tree: Tree, lock: Lock, inputs: Path) -> None:
    """Not with pip, which would leave its own version and paths in what it installs."""
    # The builder's Python has only the standard library, so this comes from the locked wheel.
    sys.path[:0] = [str(tool.kept_in(inputs)) for tool in lock.tools]
    from installer import install
    from installer.destinations import SchemeDictionaryDestination
    from installer.sources import WheelFile

    destination = SchemeDictionaryDestination(
        _SCHEME, recipe.PYTHON, "posix", destdir=str(tree.root), overwrite_existing=True
    )
    for package in lock.python:
        if package.file.endswith(".whl"):
            with WheelFile.open(package.kept_in(inputs)) as wheel:
                install(wheel, destination, additional_metadata={})
        else:
            _copy_source(tree, package, package.kept_in(inputs))
    for script in tree.root.glob("usr/local/bin/*"):  # Some wheels leave theirs without the mode.
        script.chmod(0o755)


def _copy_source(tree: Tree, package: Package, source: Path) -> None:
    metadata = f"{package.name.replace('-', '_')}-{package.version}.dist-info/METADATA"
    with tarfile.open(source) if tarfile.is_tarfile(source) else zipfile.ZipFile(source) as archive:
        for path, content in _source_files(archive).items():
            name = path.partition("/")[2]
            if name.partition("/")[0] == recipe.SOURCE_ONLY[package.name]:
                tree.add_file(f"{recipe.SITE}/{name}", content)
            elif name == "PKG-INFO":
                tree.add_file(f"{recipe.SITE}/{metadata}", content)


def _source_files(archive: tarfile.TarFile | zipfile.ZipFile) -> dict[str, bytes]:
    if isinstance(archive, zipfile.ZipFile):
        return {each.filename: archive.read(each) for each in archive.filelist if not each.is_dir()}
    return {each.name: file.read() for each in archive if (file := archive.extractfile(each))}
