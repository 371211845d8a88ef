"""The layer of Python packages. pip would leave its own version and paths in what it installs."""

import configparser
import re
import tarfile
import zipfile
from pathlib import Path

from deploy.locks import Package
from deploy.recipe import PYTHON, SITE, SOURCE_ONLY
from deploy.tree import Tree

_SCRIPTS = "usr/local/bin"
_DATA_FOLDERS = {
    "purelib": SITE,
    "platlib": SITE,
    "scripts": _SCRIPTS,
    "headers": "usr/local/include",
    "data": "usr/local",
}
_COMMAND = """\
#!{python}
import sys
from {module} import {first_name}

if __name__ == "__main__":
    sys.exit({function}())
"""


def stage_wheels(tree: Tree, packages: list[Package], inputs: Path) -> None:
    for package in packages:
        if package.file.endswith(".whl"):
            _install_wheel(tree, package.kept_in(inputs))
        else:
            _copy_source(tree, package, package.kept_in(inputs))


def _install_wheel(tree: Tree, wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            if member.is_dir():
                continue
            data = re.fullmatch(r"[^/]+\.data/(\w+)/(.+)", member.filename)
            folder, name = (_DATA_FOLDERS[data[1]], data[2]) if data else (SITE, member.filename)
            if folder == _SCRIPTS:
                script = re.sub(rb"\A#!python\S*", f"#!{PYTHON}".encode(), archive.read(member))
                tree.add_file(f"{folder}/{name}", script, executable=True)
                continue
            with archive.open(member) as content:
                tree.add_file(f"{folder}/{name}", content, bool(member.external_attr >> 16 & 0o111))
            if re.fullmatch(r"[^/]+\.dist-info/entry_points\.txt", name):
                _add_commands(tree, archive.read(member).decode())


def _add_commands(tree: Tree, entry_points: str) -> None:
    groups = configparser.ConfigParser(delimiters=["="], interpolation=None)
    groups.optionxform = str  # type: ignore[method-assign,assignment]
    groups.read_string(entry_points)
    for command, target in groups["console_scripts"].items() if "console_scripts" in groups else ():
        module, function = re.findall(r"[\w.]+", target)[:2]
        script = _COMMAND.format(
            python=PYTHON, module=module, first_name=function.partition(".")[0], function=function
        )
        tree.add_file(f"{_SCRIPTS}/{command}", script.encode(), executable=True)


def _copy_source(tree: Tree, package: Package, source: Path) -> None:
    metadata = f"{package.name.replace('-', '_')}-{package.version}.dist-info/METADATA"
    with tarfile.open(source) if tarfile.is_tarfile(source) else zipfile.ZipFile(source) as archive:
        for path, content in _source_files(archive).items():
            name = path.partition("/")[2]
            if name.partition("/")[0] == SOURCE_ONLY[package.name]:
                tree.add_file(f"{SITE}/{name}", content)
            elif name == "PKG-INFO":
                tree.add_file(f"{SITE}/{metadata}", content)


def _source_files(archive: tarfile.TarFile | zipfile.ZipFile) -> dict[str, bytes]:
    if isinstance(archive, zipfile.ZipFile):
        return {each.filename: archive.read(each) for each in archive.filelist if not each.is_dir()}
    return {each.name: file.read() for each in archive if (file := archive.extractfile(each))}
