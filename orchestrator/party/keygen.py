"""Makes a party's key pair, and starts the ledger that belongs to it."""

import os
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.ledger.store import create_ledger
from orchestrator.plan.policy import policy_path
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.signatures import public_key_text
from orchestrator.storage.files import PathLike, write_new_file
from orchestrator.storage.keys import ledger_path, witness_path
from orchestrator.storage.stored import version_line


def generate_keys(
    prefix: PathLike, name: str | None = None, passphrase: str | None = None
) -> tuple[Path, Path]:
    """Write the private `PREFIX.key`, its ledger and `PREFIX.pub`. Overwrites nothing."""
    stem = os.fspath(prefix).removesuffix(".key")
    if os.path.basename(stem) in ("", ".", ".."):
        raise BadInput("bad_name", f"{prefix} is a folder", "Add a name, as in keys/owner.")
    private, public = Path(f"{stem}.key"), Path(f"{stem}.pub")
    name = (name or Path(stem).name).strip()
    if not (name.isprintable() and 0 < len(name) <= 100):
        raise BadInput("bad_name", "a name is 1 to 100 printable characters", "Pass --name.")
    if passphrase == "":
        raise BadInput("empty_passphrase", "the passphrase is empty", "Give one, or leave it out.")
    # A policy that an earlier key left would otherwise pass to the new one.
    records = (ledger_path(private), witness_path(private), policy_path(private))
    for taken in filter(Path.exists, (public, private, *records)):
        raise BadInput("file_exists", f"{taken} already exists", "Choose another name.")
    key = Ed25519PrivateKey.generate()
    protection = (
        serialization.NoEncryption()
        if passphrase is None
        else serialization.BestAvailableEncryption(passphrase.encode())
    )
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, protection
    )
    version = version_line(Format.KEY)
    write_new_file(private, pem + version.encode(), private=True)
    create_ledger(private, key)
    line = f"{public_key_text(key.public_key())} {name}\n"
    write_new_file(public, (line + version).encode(), private=False)
    return private, public
