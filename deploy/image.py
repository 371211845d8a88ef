"""From a lock's files and our source to an image, with no daemon, privilege or network.

The image is an OCI layout. Its bill of materials, in CycloneDX 1.6, is as reproducible as it is.
"""

import gzip
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from io import BufferedIOBase
from pathlib import Path
from typing import Any
from urllib.parse import quote

from deploy import recipe
from deploy.layers import Tree, stage_packages, stage_system, staged_python
from deploy.locks import Lock, Package, project
from deploy.tools import run

_PACK = Path(__file__).with_name("pack.py")
# Fixed, and not by the number of cores: bytecode can depend on what its process compiled before.
_FILES_PER_PROCESS = 200

_TYPE = "application/vnd.oci.image"


def build(variant: str, lock: Lock, inputs: Path, out: Path) -> str:
    """Writes `oci/`, `sbom.cdx.json` and `digest` in `out`, and returns the digest."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".staging-", dir=out) as folder:
        staging = Path(folder).resolve()
        # Ours comes last and alone, so that a change of source is a small push.
        system, packages, ours = (Tree(staging / name) for name in ("system", "packages", "ours"))
        stage_system(system, [package.kept_in(inputs) for package in lock.debian])
        stage_packages(packages, lock, inputs)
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


def _pack(system: Path, roots: list[Path]) -> list[Path]:
    """Compiles each folder's sources and makes a layer of it, with the image's own Python."""
    python, variables = staged_python(system)

    def pack(words: tuple[str | Path, ...]) -> None:
        command = (*python, "-S", "-P", "-B", "-X", "utf8", _PACK, *words)
        run(*command, environment={**variables, "PYTHONHASHSEED": "0"})

    layers = {root: root.with_suffix(".tar.gz") for root in roots}
    batches = [("compile", root, *names) for root in roots for names in _source_batches(root)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(pack, batches))
        list(pool.map(pack, [("layer", root, layers[root], str(recipe.EPOCH)) for root in roots]))
    return list(layers.values())


def _source_batches(root: Path) -> list[list[str]]:
    paths = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
    sources = (path for path in paths if path.suffix == ".py" and not path.is_symlink())
    names = sorted(path.relative_to(root).as_posix() for path in sources)
    return [names[at : at + _FILES_PER_PROCESS] for at in range(0, len(names), _FILES_PER_PROCESS)]


def write_layout(folder: Path, layers: list[Path], tag: str) -> str:
    """Moves the layers' files in. Returns the manifest's digest, which is what a token names."""
    blobs = folder / "blobs" / "sha256"
    blobs.mkdir(parents=True)
    config = {
        "architecture": "amd64",
        "os": "linux",
        "created": datetime.fromtimestamp(recipe.EPOCH, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "config": recipe.CONTAINER,
        # It names a layer by the hash of its uncompressed bytes.
        "rootfs": {"type": "layers", "diff_ids": [_digest(gzip.GzipFile(each)) for each in layers]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_TYPE}.manifest.v1+json",
        "config": _add_document(blobs, config, "config"),
        "layers": [_add_blob(blobs, layer, "layer.v1.tar+gzip") for layer in layers],
    }
    entry = _add_document(blobs, manifest, "manifest")
    index = {
        "schemaVersion": 2,
        "mediaType": f"{_TYPE}.index.v1+json",
        "manifests": [{**entry, "annotations": {"org.opencontainers.image.ref.name": tag}}],
    }
    (folder / "index.json").write_bytes(_encode(index))
    (folder / "oci-layout").write_bytes(_encode({"imageLayoutVersion": "1.0.0"}))
    return str(entry["digest"])


def _encode(document: dict[str, Any]) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def _add_document(blobs: Path, document: dict[str, Any], kind: str) -> dict[str, Any]:
    (blobs / kind).write_bytes(_encode(document))
    return _add_blob(blobs, blobs / kind, f"{kind}.v1+json")


def _add_blob(blobs: Path, file: Path, kind: str) -> dict[str, Any]:
    digest = _digest(file.open("rb"))
    size = file.rename(blobs / digest.removeprefix("sha256:")).stat().st_size
    return {"mediaType": f"{_TYPE}.{kind}", "digest": digest, "size": size}


def _digest(content: BufferedIOBase) -> str:
    with content:
        return "sha256:" + hashlib.file_digest(content, "sha256").hexdigest()


def bill_of_materials(variant: str, digest: str, lock: Lock) -> dict[str, Any]:
    name, version = project()["name"], project()["version"]
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, digest).urn,
        "version": 1,
        "metadata": {
            "component": {
                "type": "container",
                "name": f"{name}-{variant}",
                "version": digest,
                "purl": f"pkg:oci/{name}-{variant}@{quote(digest)}",
                "hashes": _hashes(digest.removeprefix("sha256:")),
            }
        },
        "components": [
            {"type": "application", "name": name, "version": version},
            {"type": "operating-system", "name": "debian", "version": recipe.DEBIAN_RELEASE},
            *(_component(each, "deb/debian") for each in lock.debian),
            *(_component(each, "pypi") for each in lock.python),
        ],
    }


def _hashes(sha256: str) -> list[dict[str, str]]:
    return [{"alg": "SHA-256", "content": sha256}]


def _component(package: Package, kind: str) -> dict[str, Any]:
    purl = f"pkg:{kind}/{quote(package.name)}@{quote(package.version)}"
    if kind == "deb/debian":
        arch = package.file.removesuffix(".deb").rpartition("_")[2]
        purl += f"?arch={arch}&distro={recipe.DEBIAN_RELEASE}&upstream={quote(package.source)}"
    return {
        "type": "library",
        "bom-ref": purl,
        "name": package.name,
        "version": package.version,
        "purl": purl,
        "hashes": _hashes(package.sha256),
        **({"licenses": [{"expression": package.license}]} if package.license else {}),
    }
