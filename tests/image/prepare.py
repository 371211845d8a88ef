"""`python -m tests.image.prepare VARIANT FOLDER INPUTS`: builds and unpacks an image.

It is the only step of `make test-image` that uses the network.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from deploy.locks import read_lock
from deploy.mirrors import fetch
from deploy.recipe import SOURCE_ROOT
from deploy.tools import InputUnavailable
from orchestrator.protocol.programs import PACKAGES
from tests.support import SMOLLM2, SMOLLM2_REVISION

TOOLS = ("runc", "skopeo", "umoci")


def copy_source(source, target):
    """As a fresh clone would be: with new times, and the modes of the current umask."""
    for folder in (*PACKAGES, "deploy"):
        for path in (source / folder).rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                (target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, target / path.relative_to(source))
    shutil.copyfile(source / "pyproject.toml", target / "pyproject.toml")


def deploy(source, *words, python=sys.executable, **options):
    command = [python, "-E", "-B", "-m", "deploy", *words]
    return subprocess.check_output(command, cwd=source, text=True, **options).strip()


def main(variant, folder, inputs):
    if os.geteuid() != 0 or not all(map(shutil.which, TOOLS)):
        sys.exit(f"The image's test needs root and Debian's packages {', '.join(TOOLS)}.")
    source = folder / "source"
    for name in ("source", "bundle"):
        shutil.rmtree(folder / name, ignore_errors=True)
    copy_source(SOURCE_ROOT, source)
    try:
        fetch(read_lock(variant), inputs)
    except InputUnavailable as error:
        # A mirror that has moved on says nothing about the change under test.
        print(f"WARNING: the lock is out of date. {error}", file=sys.stderr)
        print("WARNING: testing a copy with current versions instead.", file=sys.stderr)
        deploy(source, "lock", variant, "--inputs", inputs)
    print(deploy(source, "build", variant, "--inputs", inputs, "--out", folder))
    (folder / "inputs").unlink(missing_ok=True)
    (folder / "inputs").symlink_to(inputs)
    image = f"{folder / 'oci'}:{variant}"
    subprocess.run(["umoci", "unpack", "--image", image, folder / "bundle"], check=True)
    if variant == "gpu":
        small_model(local_files_only=False)


def small_model(local_files_only=True):
    from huggingface_hub import snapshot_download

    return snapshot_download(
        SMOLLM2,
        revision=SMOLLM2_REVISION,
        allow_patterns=["*.json", "*.safetensors"],
        ignore_patterns=["*/*"],
        local_files_only=local_files_only,
    )


if __name__ == "__main__":
    main(sys.argv[1], *(Path(word).resolve() for word in sys.argv[2:]))
