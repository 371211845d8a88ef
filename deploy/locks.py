"""A lock names every file that a variant is built from, by hash. It names no mirror."""

import json
import re
import tomllib
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from deploy.recipe import SOURCE_ROOT, VARIANTS
from deploy.tools import BuildError

LOCKS = SOURCE_ROOT / "deploy" / "locks"


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    # A Debian package's path in its archive, or a Python package's file name.
    file: str
    sha256: str
    # Debian's source package, by which its advisories go.
    source: str = ""
    license: str = ""

    def kept_in(self, inputs: Path) -> Path:
        return inputs / PurePosixPath(self.file).name


@dataclass(frozen=True)
class Lock:
    # When the mirrors offered all of it, in the form that Debian's snapshot archive takes.
    resolved_at: str
    requirements: list[str]
    debian: list[Package]
    python: list[Package]
    # Wheels that the build itself runs. They do not go into the image.
    tools: list[Package]

    @property
    def files(self) -> list[Package]:
        return self.debian + self.python + self.tools


def read_lock(variant: str) -> Lock:
    path = LOCKS / f"{variant}.json"
    try:
        fields = json.loads(path.read_bytes())
        for kind in ("debian", "python", "tools"):
            fields[kind] = [Package(**each) for each in fields[kind]]
        return Lock(**fields)
    except (OSError, ValueError, KeyError, TypeError):
        raise BuildError(f"{path} is missing or damaged. Restore it with git.") from None


def write_lock(variant: str, lock: Lock) -> Path:
    """One package a line, so that a refresh reads well as a diff."""

    def line(entry: str | dict[str, str]) -> str:
        kept = entry if isinstance(entry, str) else {k: v for k, v in entry.items() if v}
        return f"  {json.dumps(kept)}"

    def member(value: Any) -> str:
        if isinstance(value, str):
            return json.dumps(value)
        return "[\n" + ",\n".join(map(line, value)) + "\n ]"

    members = (f' "{name}": {member(value)}' for name, value in asdict(lock).items())
    path = LOCKS / f"{variant}.json"
    path.write_text("{\n" + ",\n".join(members) + "\n}\n")
    return path


def project() -> dict[str, Any]:
    table: dict[str, Any] = tomllib.loads((SOURCE_ROOT / "pyproject.toml").read_text())["project"]
    return table


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def requirements(variant: str) -> list[str]:
    """What the recipe and pyproject.toml ask of a variant today."""
    wanted, table = VARIANTS[variant], project()
    optional = [
        line
        for extra, lines in table["optional-dependencies"].items()
        for line in lines
        if extra in wanted.extras or canonical(re.split(r"[^\w.-]", line)[0]) in wanted.from_extras
    ]
    return sorted({*table["dependencies"], *optional, *wanted.requirements})
