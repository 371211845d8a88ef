"""Keeps what this release writes, for every later one to open: `python -m tests.formats.make`.

It makes the fixtures of the version in pyproject.toml, keeps the manual's snippets, and makes any
folder of vectors that is missing.
"""

import json
import shutil
import sys
import tempfile
import tomllib
from functools import partial
from pathlib import Path

from tests.formats.kept import FOLDER, ROOT, VECTORS
from tests.manual.snippets import KEPT, todays


def _whole_or_not_at_all(make, target):
    with tempfile.TemporaryDirectory() as draft:
        make(Path(draft).resolve())
        shutil.copytree(draft, target, copy_function=shutil.copyfile)
    for folder in filter(Path.is_dir, [target, *target.rglob("*")]):
        folder.chmod(0o755)
    print(f"Wrote {target.relative_to(ROOT)}.")


def main():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    if (fixtures := FOLDER / version).exists():
        kept = fixtures.relative_to(ROOT)
        sys.exit(f"{kept} exists, and a release's fixtures never change. Raise the version first.")
    from tests.formats.make_fixtures import make_fixtures
    from tests.formats.make_vectors import CASES, make_vectors

    for number in CASES:
        if not (folder := VECTORS.with_name(f"v{number}")).exists():
            _whole_or_not_at_all(partial(make_vectors, version=number), folder)
    _whole_or_not_at_all(make_fixtures, fixtures)
    (KEPT / f"{version}.json").write_text(json.dumps(todays(), indent=1) + "\n")


if __name__ == "__main__":
    main()
