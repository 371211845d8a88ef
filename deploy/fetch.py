"""Fills the inputs folder. A file is trusted for its hash, wherever it came from."""

import shutil
import tempfile
from pathlib import Path

from deploy import recipe
from deploy.errors import BuildError, InputUnavailable
from deploy.locks import Lock, Package
from deploy.tools import PIP, SECURITY_SUITE, ToolFailed, debian_mirror, run

_APT_HELPER = "/usr/lib/apt/apt-helper"


def fetch(lock: Lock, inputs: Path) -> None:
    """A folder that is already complete is only read, with no network, apt or pip."""
    if _missing(lock.files, inputs):
        _download(lock, inputs)
    for package in lock.files:
        if not package.matches(package.kept_in(inputs)):
            raise BuildError(
                f"{package.kept_in(inputs)} does not have the SHA-256 that the lock names. "
                "Delete it, and build again to fetch it afresh."
            )


def _download(lock: Lock, inputs: Path) -> None:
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
