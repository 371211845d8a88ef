"""Writes a lock from what the mirrors offer today. apt and pip do the resolving."""

import json
import os
import re
import shlex
import tempfile
from dataclasses import replace
from datetime import UTC, datetime
from email.parser import HeaderParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from deploy import recipe
from deploy.errors import BuildError
from deploy.fetch import fetch
from deploy.locks import Lock, Package, canonical, requirements
from deploy.system import stage_system, staged_python
from deploy.tools import MIRROR_VARIABLES, PIP, debian_mirror, run
from deploy.tree import Tree

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def resolve(variant: str, inputs: Path) -> Lock:
    """Leaves the Debian packages in `inputs`."""
    now, wanted = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ"), requirements(variant)
    system = Lock(now, wanted, _debian(recipe.VARIANTS[variant].debian), python=[], tools=[])
    fetch(system, inputs)
    with tempfile.TemporaryDirectory(prefix=".resolving-", dir=inputs) as folder:
        tree = Tree(Path(folder, "system"))
        stage_system(tree, [package.kept_in(inputs) for package in system.debian])
        return replace(system, python=_python(wanted, tree), tools=_python(recipe.TOOLS, tree))


def _debian(names: tuple[str, ...]) -> list[Package]:
    """apt sees an empty system, and checks Debian's signature on the hashes that it reports."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "LC_ALL": "C"}
        options = _empty_system(Path(folder))
        run("apt-get", *options, "update", "--error-on=any", environment=environment)
        steps = run("apt-get", *options, "--simulate", "install", *names, environment=environment)
        chosen = re.findall(r"^Inst (\S+) \((\S+)", steps, re.MULTILINE)
        exact = [f"{name}={version}" for name, version in chosen if name not in recipe.INSTALLERS]
        records = run("apt-cache", *options, "show", *exact, environment=environment)
    packages: dict[str, Package] = {}
    for record in map(HeaderParser().parsestr, records.strip().split("\n\n")):
        name = record["Package"]
        source = record.get("Source", name).split()[0]
        found = Package(name, record["Version"], record["Filename"], record["SHA256"], source)
        packages.setdefault(name, found)
    return [packages[name] for name in sorted(packages)]


def _empty_system(folder: Path) -> list[str]:
    (folder / "lists" / "partial").mkdir(parents=True)
    (folder / "status").touch()
    # A snapshot's release file has always expired.
    trust = f"[arch=amd64 signed-by={_KEYRING} check-valid-until=no]"
    lines = (f"deb {trust} {debian_mirror(suite)} {suite} main\n" for suite in MIRROR_VARIABLES)
    (folder / "sources.list").write_text("".join(lines))
    settings = {
        "Dir::State": folder,
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder,
        "Dir::Etc::SourceList": folder / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::Etc::Preferences": "-",
        "Dir::Etc::PreferencesParts": "-",
        "APT::Install-Recommends": "false",
        "Acquire::Languages": "none",
    }
    return [f"--option={name}={value}" for name, value in settings.items()]


def _python(wanted: list[str], system: Tree) -> list[Package]:
    """pip chooses files for the Python that runs it, so that must be the image's."""
    words, variables = staged_python(system.root)
    command = ["env", *map("=".join, variables.items()), *map(str, words)]
    script = f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'
    system.add_file("python", script.encode(), executable=True)
    report = json.loads(
        run(
            *(*PIP, f"--python={system.root}/python", "install", "--dry-run", "--quiet"),
            *("--ignore-installed", "--report=-", f"--target={system.root}/unused", *wanted),
        )
    )
    return sorted(map(_python_package, report["install"]), key=lambda package: package.name)


def _python_package(entry: dict[str, Any]) -> Package:
    metadata, origin = entry["metadata"], entry["download_info"]
    name, version = canonical(metadata["name"]), metadata["version"]
    file = unquote(urlsplit(origin["url"]).path).rpartition("/")[2]
    if "+" in version:
        raise BuildError(
            f"pip chose {name} {version}, a local build that the other party could not fetch. "
            "Pin it with === in deploy/recipe.py."
        )
    if not file.endswith(".whl") and name not in recipe.SOURCE_ONLY:
        raise BuildError(
            f"{name} {version} has no wheel. If it is plain Python, add it to SOURCE_ONLY in "
            "deploy/recipe.py."
        )
    sha256 = origin["archive_info"]["hashes"]["sha256"]
    return Package(name, version, file, sha256, license=metadata.get("license_expression", ""))
