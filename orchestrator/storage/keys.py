"""A party's key, the places of the records that are kept beside it, and its salt.

Keys are in OpenSSH's formats, each with a last line that gives our version.
"""

import contextlib
import os
import re
import secrets
from collections.abc import Callable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from orchestrator.protocol.encoding import Format, labelled
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import KIB
from orchestrator.protocol.parties import Arbiter, vouched_bytes
from orchestrator.protocol.sealing import RecipientKey
from orchestrator.protocol.signatures import parse_public_key, public_key_text
from orchestrator.storage.files import read_text, write_file
from orchestrator.storage.stored import version_line, without_version_line

# ML-KEM's seed, and then an X25519 key.
_RECIPIENT_SECRET_BYTES = 64 + 32
# The text itself, a file that holds it, or a way to ask for it.
Passphrase = str | Path | Callable[[], str] | None

_KEY_FILE_BYTES = 16 * KIB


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
    try:
        key = serialization.load_ssh_private_key(pem, None)
    except TypeError:
        key = _unlock(path, pem, passphrase_text(passphrase))
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        advice = "Pass the .key file that `blindeval keygen` wrote."
        raise BadInput("bad_private_key", f"{path} is not an Ed25519 private key", advice)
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


def ledger_path(key: Path) -> Path:
    """A key's records follow the key itself, not a link to it."""
    return Path(f"{key.resolve()}.ledger")


def approvals_path(key: Path) -> Path:
    return Path(f"{key.resolve()}.approvals")


def witness_path(key: Path) -> Path:
    return approvals_path(key) / "checkpoint.json"


def salt_in(path: Path) -> str:
    """A kept salt gives an asset the same commitment in every receipt. It is made on first use."""
    if not path.exists():
        with contextlib.suppress(FileExistsError):
            text = f"{secrets.token_hex(32)}\n{version_line(Format.SALT)}"
            write_file(path, text.encode(), replace=False)
    text = without_version_line(Format.SALT, read_text(path, "the salt", KIB), path)
    salt = text.strip().lower()
    if not re.fullmatch("[0-9a-f]{64}", salt):
        problem = f"{path} does not hold 64 hexadecimal digits"
        raise BadInput("bad_salt", problem, "Name a file that does not exist yet to make one.")
    return salt


def _derived_key(key: Ed25519PrivateKey, purpose: bytes) -> RecipientKey:
    """From a signing key's seed, so that one file and one passphrase guard both."""
    derivation = HKDF(hashes.SHA256(), _RECIPIENT_SECRET_BYTES, None, purpose)
    return RecipientKey(derivation.derive(key.private_bytes_raw()))


def result_key_of(key: Ed25519PrivateKey, plan_digest: str) -> RecipientKey:
    """A party that has lost all but its key can still open its result. So can a thief."""
    return _derived_key(key, labelled("result-key", bytes.fromhex(plan_digest)))


def seal_key_of(key: Ed25519PrivateKey) -> RecipientKey:
    """Opens the transcripts that are sealed to an arbiter."""
    return _derived_key(key, labelled("arbiter-seal-key"))


def arbiter_of(name: str, key: Ed25519PrivateKey) -> Arbiter:
    seal_key = seal_key_of(key).public
    return Arbiter(
        name=name,
        public_key=public_key_text(key.public_key()),
        seal_key=seal_key.hex(),
        seal_key_signature=key.sign(vouched_bytes(seal_key)).hex(),
    )
