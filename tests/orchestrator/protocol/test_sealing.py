from dataclasses import replace

import pytest

from orchestrator.protocol import limits
from orchestrator.protocol.encoding import labelled
from orchestrator.protocol.rpc import UsedNumbers
from orchestrator.protocol.sealing import RecipientKey, UploadCipher, seal_to
from orchestrator.protocol.slots import Bundle
from tests.support import refusal

CIPHER = UploadCipher(Bundle("weights"), b"i" * 16, b"k" * 32)
DATA = b"secret " * 10_000


@pytest.mark.parametrize(
    ("cipher", "file", "offset"),
    [
        (CIPHER, 2, 0),
        (CIPHER, 1, limits.SEGMENT_BYTES),
        (replace(CIPHER, bundle=Bundle("model_program")), 1, 0),
        (replace(CIPHER, upload_id=b"j" * 16), 1, 0),
        (replace(CIPHER, key=b"l" * 32), 1, 0),
    ],
)
def test_a_segment_opens_only_where_it_was_sealed_for(cipher, file, offset):
    sealed = CIPHER.seal_segment(1, 0, DATA)
    assert b"secret" not in sealed
    assert CIPHER.open_segment(1, 0, sealed) == DATA
    with refusal("bad_seal"):
        cipher.open_segment(file, offset, sealed)


def test_a_segment_cut_anywhere_is_refused():
    sealed = CIPHER.seal_segment(0, 0, DATA)
    for length in [*range(100), *range(16_400, 16_500), len(sealed) - 1]:
        with refusal("bad_seal"):
            CIPHER.open_segment(0, 0, sealed[:length])


def test_a_segment_is_not_an_index():
    assert CIPHER.open_index(CIPHER.seal_index(DATA)) == DATA
    with refusal("bad_seal"):
        CIPHER.open_index(CIPHER.seal_segment(0, 0, DATA))


def test_a_wrapped_key_opens_for_one_recipient_and_context():
    key = RecipientKey.generate()
    sealed = seal_to(key.public, b"data key", b"context")
    assert RecipientKey(key.secret).open(sealed, b"context") == b"data key"
    for opener, data, context in [
        (RecipientKey.generate(), sealed, b"context"),
        (key, sealed, b"other"),
        (key, sealed[:10], b"context"),
        (key, b"", b"context"),
    ]:
        with refusal("bad_seal"):
            opener.open(data, context)


def test_fields_cannot_slide_into_one_another():
    splits = [("a", b"bc"), ("a", b"b", b"c"), ("ab", b"c"), ("a", b"bc", b"")]
    assert len({labelled(*split) for split in splits}) == len(splits)


def test_a_number_stays_used_after_it_is_forgotten():
    numbers = UsedNumbers()
    for number in [2, 1, *range(3, limits.REMEMBERED_NUMBERS + 10)]:
        numbers.spend(number)
    for number in (0, 1, limits.REMEMBERED_NUMBERS):
        with refusal("replayed_request"):
            numbers.spend(number)
