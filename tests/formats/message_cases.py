"""Vectors for requests and sealing, made from docs/reference/protocol.md with no code of ours."""

import rfc8785 as jcs
from cryptography.cobblestone import Cobblestone256Encryptor
from cryptography.hazmat.primitives import hashes, hpke
from cryptography.hazmat.primitives.asymmetric import mlkem, x25519
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from tests.formats.drafting import index_of, private, public, seeded
from tests.formats.second_verifier import L, raw

OTHER = seeded("something else")
_UPLOAD = {"bundle": "weights", "upload_id": seeded("upload")[:32]}
_EXCHANGE = {"transcript_digest": seeded("transcript")}
_WORDS = ("role", "method", "bundle")


def _labelled(label, fields):
    """A field is a number, a word, or else bytes as hexadecimal."""
    as_given = {name for name, value in fields.items() if name in _WORDS or type(value) is int}
    return L(label, *(value if name in as_given else raw(value) for name, value in fields.items()))


def _another(name, value):
    words = {"role": "evaluator", "method": "Abort", "bundle": "prompts"}
    return value + 1 if type(value) is int else words.get(name, OTHER[: len(value)])


def _with_faults(vector, refusal, **faults):
    """The sound vector, then one for each of its fields changed, and one for each other fault."""
    yield vector | {"refusal": None}
    for name, value in vector["fields"].items():
        faults[f"another_{name}"] = {"fields": vector["fields"] | {name: _another(name, value)}}
    for fault, change in faults.items():
        sound = {name: vector[name] for name in vector if name not in ("labelled", "plaintext")}
        name = f"{vector['name']}-{fault.replace('_', '-')}"
        yield sound | change | {"name": name, "refusal": refusal}


def _request(name, who, **changes):
    fields = {
        "instance": seeded("certificate"),
        **_EXCHANGE,
        "role": who,
        "method": "Acknowledge",
        "number": 2**40 + 1,
        "body": seeded("receipt"),
    } | changes
    message = _labelled("request", fields)
    said = {"labelled": message.hex(), "signature": private(who).sign(message).hex()}
    return {"name": name, "key": public(who), "fields": fields, **said}


def _requests():
    stranger = {"key": public("stranger")}
    yield from _with_faults(_request("request", "owner"), "bad_signature", another_key=stranger)
    yield _request("empty-body", "evaluator", method="Collect", body="") | {"refusal": None}
    yield _request("no-exchange", "arbiter", method="Alert", transcript_digest="") | {
        "refusal": None
    }


def _seal_secret(who):
    return HKDF(hashes.SHA256(), 96, None, L("arbiter-seal-key")).derive(raw(seeded(who)))


def _public_halves(secret):
    lattice = mlkem.MLKEM768PrivateKey.from_seed_bytes(secret[:64])
    return lattice.public_key(), x25519.X25519PrivateKey.from_private_bytes(
        secret[64:]
    ).public_key()


def _with_hpke(secret, plaintext, info):
    suite = hpke.Suite(hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
    return suite.encrypt(
        plaintext, hpke.MLKEM768X25519PublicKey(*_public_halves(secret)), info=info
    )


def _with_cobblestone(key, plaintext, context):
    stream = Cobblestone256Encryptor(key, context)
    return stream.update(plaintext) + stream.finalize()


def _sealed(label, seal, key, fields, plaintext):
    context = _labelled(label, fields)
    sealed = seal(key, plaintext, context)
    vector = {"name": label, "label": label, "key": key.hex(), "fields": fields}
    return _with_faults(
        vector | {"labelled": context.hex(), "sealed": sealed.hex(), "plaintext": plaintext.hex()},
        "bad_seal",
        another_key={"key": key[::-1].hex()},
        changed={"sealed": (sealed[:-1] + bytes([sealed[-1] ^ 1])).hex()},
        cut_short={"sealed": sealed[:-1].hex()},
    )


def _seals():
    data_key, secret = raw(seeded("data key")), _seal_secret("recipient")
    run = {"plan_digest": seeded("plan"), "instance_key": seeded("instance")}
    view, place = raw(seeded("salt")) + bytes(4), {"file": 1, "offset": 2**20}
    yield from _sealed("data-key", _with_hpke, secret, _EXCHANGE | _UPLOAD, data_key)
    yield from _sealed("sealed-view", _with_hpke, secret, _EXCHANGE | {"role": "owner"}, view)
    yield from _sealed("sealed-transcript", _with_hpke, _seal_secret("arbiter"), run, bytes(16))
    yield from _sealed("segment", _with_cobblestone, data_key, _UPLOAD | place, b"Worthless.")
    yield from _sealed(
        "index", _with_cobblestone, data_key, _UPLOAD, jcs.dumps(index_of("weights"))
    )


def message_vectors():
    secret = _seal_secret("arbiter")
    arbiter = {
        "seed": seeded("arbiter"),
        "private_seal_key": secret.hex(),
        "seal_key": b"".join(half.public_bytes_raw() for half in _public_halves(secret)).hex(),
    }
    return {"version": 1, "requests": [*_requests()], "seals": [*_seals()], "arbiter": arbiter}
