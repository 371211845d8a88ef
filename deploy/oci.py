"""Writes an OCI image layout."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from deploy import recipe

CREATED = datetime.fromtimestamp(recipe.EPOCH, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
_TYPE = "application/vnd.oci.image"


@dataclass(frozen=True)
class Layer:
    file: Path
    uncompressed_sha256: str


def write_layout(folder: Path, layers: list[Layer], tag: str) -> str:
    """Moves the layers' files in. Returns the manifest's digest, which is what a token names."""
    blobs = folder / "blobs" / "sha256"
    blobs.mkdir(parents=True)
    config = {
        "architecture": "amd64",
        "os": "linux",
        "created": CREATED,
        "config": recipe.CONTAINER,
        "rootfs": {
            "type": "layers",
            "diff_ids": [f"sha256:{layer.uncompressed_sha256}" for layer in layers],
        },
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_TYPE}.manifest.v1+json",
        "config": _add_document(blobs, config, "config"),
        "layers": [_add_blob(blobs, layer.file, "layer.v1.tar+gzip") for layer in layers],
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
    with file.open("rb") as content:
        sha256 = hashlib.file_digest(content, "sha256").hexdigest()
    size = file.rename(blobs / sha256).stat().st_size
    return {"mediaType": f"{_TYPE}.{kind}", "digest": f"sha256:{sha256}", "size": size}
