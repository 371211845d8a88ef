import json

import pytest

from orchestrator import generate_keys
from orchestrator.protocol.signatures import public_key_text
from orchestrator.storage.keys import read_private_key, read_public_key
from tests.support import cli, refusal


def test_keygen_writes_a_private_key_and_overwrites_nothing(tmp_path):
    made = json.loads(
        cli("blindeval", "keygen", tmp_path / "lab", "--name=Été Lab", "--json").stdout
    )
    private = tmp_path / "lab.key"
    before = private.read_bytes()
    assert (made["private_key"], private.stat().st_mode & 0o777) == (str(private), 0o600)
    public = public_key_text(read_private_key(private, None).public_key())
    assert read_public_key(tmp_path / "lab.pub") == (public, "Été Lab")
    (tmp_path / "lab.pub").unlink()
    assert "[file_exists]" in cli("blindeval", "keygen", tmp_path / "lab", code=2).stderr
    assert private.read_bytes() == before


def test_a_passphrase_protects_the_key(tmp_path):
    (tmp_path / "phrase").write_bytes(b"\xef\xbb\xbfcorrect horse\r\n")
    cli("blindeval", "keygen", tmp_path / "lab", "--passphrase-file", tmp_path / "phrase")
    key = tmp_path / "lab.key"
    with refusal("passphrase_needed"):
        read_private_key(key, None)
    with refusal("wrong_passphrase"):
        read_private_key(key, "wrong horse")
    opened = read_private_key(key, lambda: "correct horse")
    assert public_key_text(opened.public_key()) == read_public_key(tmp_path / "lab.pub")[0]


def test_asking_for_a_passphrase_without_a_terminal_makes_no_unprotected_key(tmp_path):
    done = cli("blindeval", "keygen", tmp_path / "lab", "--passphrase", code=2)
    assert "[empty_passphrase]" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_key_that_others_can_read_is_refused(tmp_path):
    private, _ = generate_keys(tmp_path / "lab")
    assert read_private_key(private, None)
    private.chmod(0o644)
    with refusal("key_not_private"):
        read_private_key(private, None)


def test_swapped_key_files_are_named_and_never_quoted(tmp_path):
    private, public = generate_keys(tmp_path / "lab")
    with refusal("bad_public_key", "is a private key") as caught:
        read_public_key(private)
    assert private.read_text().splitlines()[1] not in str(caught.value)
    with refusal("bad_private_key"):
        read_private_key(public, None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_keys_saved_on_windows_still_open(tmp_path, encoding):
    private, public = generate_keys(tmp_path / "lab")
    expected = read_public_key(public)
    for path in (private, public):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert read_public_key(public) == expected
    assert public_key_text(read_private_key(private, None).public_key()) == expected[0]
