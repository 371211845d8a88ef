"""`python3 -m deploy`: what `make image`, `make image-locks` and the Dockerfile run."""

import argparse
import json
import sys
from pathlib import Path

from deploy.image import build
from deploy.locks import read_lock, write_lock
from deploy.mirrors import fetch, resolve
from deploy.recipe import VARIANTS
from deploy.tools import BuildError


def _build(variant: str, inputs: Path, out: Path) -> dict[str, str]:
    lock = read_lock(variant)
    print(f"Checking {len(lock.files)} inputs in {inputs}.", file=sys.stderr)
    fetch(lock, inputs)
    print(f"Building the {variant} image and its SBOM in {out}.", file=sys.stderr)
    digest = build(variant, lock, inputs, out)
    return {"image": str(out / "oci"), "sbom": str(out / "sbom.cdx.json"), "digest": digest}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m deploy")
    verbs = parser.add_subparsers(dest="verb", required=True)
    builder = verbs.add_parser("build", help="Build an image, and print its digest.")
    builder.add_argument("--out", type=Path, metavar="DIR", help="Default: build/image/VARIANT.")
    locker = verbs.add_parser("lock", help="Lock the versions that the mirrors offer today.")
    for verb in (builder, locker):
        verb.add_argument("variant", choices=VARIANTS)
        verb.add_argument("--inputs", type=Path, default=Path("build/inputs"), metavar="DIR")
        verb.add_argument("--json", action="store_true", help="Print the result as JSON.")
    given = parser.parse_args()
    try:
        if given.verb == "lock":
            result = {"lock": str(write_lock(given.variant, resolve(given.variant, given.inputs)))}
        else:
            out = given.out or Path("build/image", given.variant)
            result = _build(given.variant, given.inputs, out)
    except (BuildError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
    print(json.dumps(result, indent=2) if given.json else result.get("digest") or result["lock"])


if __name__ == "__main__":
    main()
