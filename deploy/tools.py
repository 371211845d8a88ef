"""The two package clients, and the mirrors that this machine's configuration gives them."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from deploy.errors import BuildError
from deploy.recipe import DEBIAN_RELEASE

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-input")
SECURITY_SUITE = f"{DEBIAN_RELEASE}-security"
MIRROR_VARIABLES = {DEBIAN_RELEASE: "DEBIAN_MIRROR", SECURITY_SUITE: "DEBIAN_SECURITY_MIRROR"}
_WARNING = re.compile(r"WARNING:|W: ")


class ToolFailed(BuildError):
    """A command exited with an error."""


def run(*words: str | Path, environment: Mapping[str, str] | None = None) -> str:
    try:
        done = subprocess.run(
            words, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    except OSError as error:
        raise BuildError(
            f"Cannot run {words[0]}: {error.strerror}. Build on x86-64 Debian or Ubuntu, or "
            "through deploy/Dockerfile."
        ) from None
    if done.returncode:
        lines = [line for line in done.stderr.splitlines() if line and not _WARNING.match(line)]
        said = "\n".join(f"  {line}" for line in lines[-8:])
        raise ToolFailed(f"{Path(words[0]).name} failed:\n{said}")
    return done.stdout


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
