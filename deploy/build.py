"""From a lock's files and our source to an image, with no daemon, privilege or network."""

import json
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from deploy import recipe
from deploy.locks import Lock
from deploy.oci import Layer, write_layout
from deploy.sbom import bill_of_materials
from deploy.system import stage_system, staged_python
from deploy.tools import run
from deploy.tree import Tree
from deploy.wheels import stage_wheels

_PACK = Path(__file__).with_name("pack.py")
# Fixed, and not by the number of cores: bytecode can depend on what its process compiled before.
_FILES_PER_PROCESS = 200


def build(variant: str, lock: Lock, inputs: Path, out: Path) -> str:
    """Writes `oci/`, `sbom.cdx.json` and `digest` in `out`, and returns the digest."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=out) as folder:
        staging = Path(folder).resolve()
        # Ours comes last and alone, so that a change of source is a small push.
        system, packages, ours = (Tree(staging / name) for name in ("system", "packages", "ours"))
        stage_system(system, [package.kept_in(inputs) for package in lock.debian])
        stage_wheels(packages, lock.python, inputs)
        for name in recipe.our_files():
            source = (recipe.SOURCE_ROOT / name).read_bytes().replace(b"\r\n", b"\n")
            ours.add_file(f"{recipe.SITE}/{name}", source)
        layers = _pack(system.root, [system.root, packages.root, ours.root])
        digest = write_layout(staging / "oci", layers, variant)
        (out / "digest").unlink(missing_ok=True)
        if (out / "oci" / "oci-layout").exists():
            shutil.rmtree(out / "oci")
        (staging / "oci").rename(out / "oci")
    bill = json.dumps(bill_of_materials(variant, digest, lock), indent=2)
    (out / "sbom.cdx.json").write_text(f"{bill}\n")
    (out / "digest").write_text(f"{digest}\n")
    return digest


def _pack(system: Path, roots: list[Path]) -> list[Layer]:
    def layer(root: Path) -> Layer:
        file = root.with_suffix(".tar.gz")
        return Layer(file, _run_pack(system, "layer", root, file, str(recipe.EPOCH)).strip())

    batches = [("compile", root, *names) for root in roots for names in _source_batches(root)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda words: _run_pack(system, *words), batches))
        return list(pool.map(layer, roots))


def _source_batches(root: Path) -> list[list[str]]:
    paths = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
    sources = (path for path in paths if path.suffix == ".py" and not path.is_symlink())
    names = sorted(path.relative_to(root).as_posix() for path in sources)
    return [names[at : at + _FILES_PER_PROCESS] for at in range(0, len(names), _FILES_PER_PROCESS)]


def _run_pack(system: Path, *arguments: str | Path) -> str:
    python, variables = staged_python(system)
    environment = {**variables, "PYTHONHASHSEED": "0"}
    return run(*python, "-S", "-P", "-B", "-X", "utf8", _PACK, *arguments, environment=environment)
