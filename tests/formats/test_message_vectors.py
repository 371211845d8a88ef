"""The code that enclaves and clients run, on the vectors for signed requests and for sealing."""

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.protocol import sealing
from orchestrator.protocol.generated.enclave_pb2 import SignedRequest
from orchestrator.protocol.parties import Role
from orchestrator.protocol.rpc import verify_request
from orchestrator.protocol.signatures import parse_public_key
from orchestrator.protocol.slots import Bundle
from orchestrator.protocol.transcript import transcript_context
from orchestrator.storage.keys import seal_key_of
from tests.formats.kept import VECTORS, read_json
from tests.support import refusal

MESSAGES = read_json(VECTORS / "messages.json")
raw = bytes.fromhex


def each_of(kind):
    return pytest.mark.parametrize("vector", MESSAGES[kind], ids=lambda each: each["name"])


@each_of("requests")
def test_a_request(vector):
    fields = vector["fields"]
    request = SignedRequest(
        role=fields["role"],
        exchange=raw(fields["transcript_digest"]),
        number=fields["number"],
        body=raw(fields["body"]),
        signature=raw(vector["signature"]),
    )
    given = parse_public_key(vector["key"]), raw(fields["instance"]), fields["method"], request
    if vector["refusal"]:
        with refusal(vector["refusal"]):
            verify_request(*given)
    else:
        verify_request(*given)


def opened(vector):
    label, fields = vector["label"], vector["fields"]
    key, sealed = raw(vector["key"]), raw(vector["sealed"])
    if label == "sealed-transcript":
        context = transcript_context(fields["plan_digest"], fields["instance_key"])
    elif label == "sealed-view":
        context = sealing.view_context(raw(fields["transcript_digest"]), Role(fields["role"]))
    else:
        upload = Bundle(fields["bundle"]), raw(fields["upload_id"])
        if label == "index":
            return sealing.UploadCipher(*upload, key).open_index(sealed)
        if label == "segment":
            place = fields["file"], fields["offset"]
            return sealing.UploadCipher(*upload, key).open_segment(*place, sealed)
        context = sealing.data_key_context(raw(fields["transcript_digest"]), *upload)
    return sealing.RecipientKey(key).open(sealed, context)


@each_of("seals")
def test_a_seal(vector):
    if vector["refusal"]:
        with refusal(vector["refusal"]):
            opened(vector)
    else:
        assert opened(vector).hex() == vector["plaintext"]


def test_the_arbiters_seal_key():
    vector = MESSAGES["arbiter"]
    key = seal_key_of(Ed25519PrivateKey.from_private_bytes(raw(vector["seed"])))
    assert (key.secret.hex(), key.public.hex()) == (vector["private_seal_key"], vector["seal_key"])
