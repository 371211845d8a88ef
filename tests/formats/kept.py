"""Where each release's files are kept, and how a test gets a copy to work on."""

import json
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = Path(__file__).with_name("released")
RELEASES = sorted(path for path in FOLDER.iterdir() if path.is_dir())
VECTORS = ROOT / "vectors" / "v1"
# A workspace remembers absolute paths. This stands for the folder that the files were made in.
PLACEHOLDER = b"/FIXTURE"
EPISODE = "--condition hostile --stand-in gullible"
PASSPHRASE = "worthless"
# Past the end of every certificate, and after every export, whatever this machine's clock says.
DECADES_LATER = 4_000_000_000


def read_json(path):
    return json.loads(path.read_bytes())


def unpack(release, folder):
    """Git keeps no private modes, so they are put back here."""
    for path in sorted(release.rglob("*")):
        target = folder / path.relative_to(release)
        if path.is_dir():
            target.mkdir(mode=0o700)
        else:
            target.touch(mode=0o600)
            target.write_bytes(path.read_bytes().replace(PLACEHOLDER, bytes(folder)))
    return folder
