"""A party's key files, in OpenSSH's formats, each with a last line that gives our version."""

import os
from collections.abc import Callable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.formats import Format
from orchestrator.protocol.limits import KIB
from orchestrator.protocol.signing import parse_public_key, public_key_text
from orchestrator.storage.files import PathLike, read_text, write_new_file
from orchestrator.storage.places import ledger_path, witness_path
from orchestrator.storage.stored import version_line, without_version_line

# The text itself, a file that holds it, or a way to ask for it.
Passphrase = str | Path | Callable[[], str] | None

_KEY_FILE_BYTES = 16 * KIB


def generate_keys(
    prefix: PathLike, name: str | None = None, passphrase: str | None = None
) -> tuple[Path, Path]:
    """Write the private `PREFIX.key`, its ledger and `PREFIX.pub`. Overwrites nothing."""
    from orchestrator.ledger.store import create_ledger
    from orchestrator.plan.policy import policy_path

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


def read_public_key(path: Path) -> tuple[str, str]:
    """The key as a plan spells it, and its holder's name."""
    text = _key_text(path, "the public key").strip()
    try:
        key = public_key_text(parse_public_key(text))
    except ValueError:
        kind = "a private key" if "PRIVATE KEY" in text else "not a public key"
        advice = "Pass the .pub file that `blindeval keygen` wrote."
        raise BadInput("bad_public_key", f"{path} is {kind}", advice) from None
    words = text.splitlines()[0].split(maxsplit=2)
    return key, words[2].strip() if len(words) > 2 else path.stem


def read_private_key(path: Path, passphrase: Passphrase) -> Ed25519PrivateKey:
    pem = _key_text(path, "the private key").encode()
    not_a_key = BadInput(
        "bad_private_key",
        f"{path} is not an Ed25519 private key",
        "Pass the .key file that `blindeval keygen` wrote.",
    )
    try:
        key = serialization.load_ssh_private_key(pem, None)
    except TypeError:
        key = _unlock(path, pem, passphrase_text(passphrase))
    except (ValueError, UnsupportedAlgorithm):
        raise not_a_key from None
    if not isinstance(key, Ed25519PrivateKey):
        raise not_a_key
    if os.name == "posix" and path.stat().st_mode & 0o077:
        problem = f"other users can read the private key {path}"
        raise BadInput("key_not_private", problem, "Run `chmod 600` on it.")
    return key


def passphrase_text(passphrase: Passphrase) -> str | None:
    if isinstance(passphrase, Path):
        return read_text(passphrase, "the passphrase file", _KEY_FILE_BYTES).partition("\n")[0]
    return passphrase() if callable(passphrase) else passphrase


def _key_text(path: Path, what: str) -> str:
    return without_version_line(Format.KEY, read_text(path, what, _KEY_FILE_BYTES), path)


def _unlock(path: Path, pem: bytes, passphrase: str | None) -> serialization.SSHPrivateKeyTypes:
    if not passphrase:
        problem = f"the key {path} needs its passphrase"
        raise BadInput("passphrase_needed", problem, "Pass --passphrase-file, or use a terminal.")
    try:
        return serialization.load_ssh_private_key(pem, passphrase.encode())
    except (ValueError, UnsupportedAlgorithm):
        problem = f"the passphrase does not open {path}"
        raise BadInput("wrong_passphrase", problem, "Try again.") from None
