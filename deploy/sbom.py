"""The image's bill of materials, in CycloneDX 1.6. It is as reproducible as the image."""

import uuid
from typing import Any
from urllib.parse import quote

from deploy.locks import Lock, Package, project
from deploy.recipe import DEBIAN_RELEASE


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
            {"type": "operating-system", "name": "debian", "version": DEBIAN_RELEASE},
            *(_component(each, "deb/debian", _debian_qualifiers(each)) for each in lock.debian),
            *(_component(each, "pypi") for each in lock.python),
        ],
    }


def _hashes(sha256: str) -> list[dict[str, str]]:
    return [{"alg": "SHA-256", "content": sha256}]


def _debian_qualifiers(package: Package) -> str:
    architecture = package.file.removesuffix(".deb").rpartition("_")[2]
    return f"?arch={architecture}&distro={DEBIAN_RELEASE}&upstream={quote(package.source)}"


def _component(package: Package, kind: str, qualifiers: str = "") -> dict[str, Any]:
    purl = f"pkg:{kind}/{quote(package.name)}@{quote(package.version)}{qualifiers}"
    return {
        "type": "library",
        "bom-ref": purl,
        "name": package.name,
        "version": package.version,
        "purl": purl,
        "hashes": _hashes(package.sha256),
        **({"licenses": [{"expression": package.license}]} if package.license else {}),
    }
