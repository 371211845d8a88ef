"""All that needs the package mirrors: fetching what a lock names, and resolving a new lock.

A file is trusted for its hash, wherever it came from. apt and pip do the resolving.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from dataclasses import replace
from datetime import UTC, datetime
from email.parser import HeaderParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from deploy import recipe
from deploy.layers import Tree, stage_system, staged_python
from deploy.locks import Lock, Package, canonical, requirements
from deploy.tools import BuildError, InputUnavailable, ToolFailed, run

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input")
SECURITY_SUITE = f"{recipe.DEBIAN_RELEASE}-security"
MIRROR_VARIABLES = {
    recipe.DEBIAN_RELEASE: "DEBIAN_MIRROR",
    SECURITY_SUITE: "DEBIAN_SECURITY_MIRROR",
}

_APT_HELPER = "/usr/lib/apt/apt-helper"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def debian_mirror(suite: str) -> str:
    if given := os.environ.get(MIRROR_VARIABLES[suite]):
        return given.rstrip("/")
    listing = run(
        *("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"),
        *(f"Release: {suite}", "Component: main"),
    )
    if not listing.split():
        raise BuildError(
            f"This machine's apt has no source for Debian {suite}. Set "
            f"{MIRROR_VARIABLES[suite]} to a mirror of that archive."
        )
    return listing.split()[0].rstrip("/")


def fetch(lock: Lock, inputs: Path) -> None:
    """A folder that is already complete is only read, with no network, apt or pip."""
    if _missing(lock.files, inputs):
        inputs.mkdir(parents=True, exist_ok=True)
        # Files land here first, so that an interrupted one is never taken for an input.
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=inputs) as folder:
            for package in _missing(lock.debian, inputs):
                _fetch_debian(package, Path(folder), lock.resolved_at)
                shutil.move(package.kept_in(Path(folder)), inputs)
            if missing := _missing(lock.python + lock.tools, inputs):
                _fetch_python(missing, Path(folder))
                for package in missing:
                    shutil.move(package.kept_in(Path(folder)), inputs)
    for package in lock.files:
        with package.kept_in(inputs).open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        if found != package.sha256:
            raise BuildError(
                f"{package.kept_in(inputs)} does not have the SHA-256 that the lock names. "
                "Delete it, and build again to fetch it afresh."
            )


def _missing(packages: list[Package], inputs: Path) -> list[Package]:
    return [package for package in packages if not package.kept_in(inputs).exists()]


def _fetch_debian(package: Package, folder: Path, resolved_at: str) -> None:
    is_update = package.file.startswith("pool/updates/")
    mirror = debian_mirror(SECURITY_SUITE if is_update else recipe.DEBIAN_RELEASE)
    wanted = (f"{mirror}/{package.file}", package.kept_in(folder), f"SHA256:{package.sha256}")
    try:
        run(_APT_HELPER, "--option=Acquire::Retries=2", "download-file", *wanted)
    except ToolFailed as failure:
        raise InputUnavailable(
            f"The mirror did not supply Debian's {package.name} {package.version}. {failure}\n"
            "Mirrors drop a version once it is replaced. To get the same digest, use an inputs "
            "folder that was kept, or set DEBIAN_MIRROR and DEBIAN_SECURITY_MIRROR to Debian's "
            f"snapshot archive at {resolved_at}. For current versions and a new digest, run "
            "`make image-locks`."
        ) from None


def _fetch_python(packages: list[Package], folder: Path) -> None:
    listing = folder / "requirements.txt"
    lines = (f"{each.name}==={each.version} --hash=sha256:{each.sha256}\n" for each in packages)
    listing.write_text("".join(lines))
    wheels = [each.file.removesuffix(".whl") for each in packages if each.file.endswith(".whl")]
    platforms = {tag for wheel in wheels for tag in wheel.rpartition("-")[2].split(".")}
    try:
        run(
            *(*PIP, "download", "--no-deps", "--require-hashes", "--ignore-requires-python"),
            *("--python-version", recipe.PYTHON_VERSION, "--implementation", "cp"),
            *(f"--platform={tag}" for tag in sorted(platforms)),
            *("--requirement", listing, "--dest", folder),
        )
    except ToolFailed as failure:
        raise InputUnavailable(
            f"pip's index did not supply every locked Python package. {failure}\n"
            "To get the same digest, use an inputs folder that was kept, or set PIP_INDEX_URL to "
            "another index. For current versions and a new digest, run `make image-locks`."
        ) from None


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
