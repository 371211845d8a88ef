import errno
import hashlib
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from enclave.server.uploads import Upload, _storing
from orchestrator.protocol.generated.enclave_pb2 import Segment
from orchestrator.protocol.index import Index, IndexedFile
from orchestrator.protocol.sealing import UploadCipher
from orchestrator.protocol.slots import Kind
from tests.support import refusal


def test_a_repeated_finish_never_puts_an_empty_file_in_place_of_a_lost_one(tmp_path):
    cipher, unlink = UploadCipher("weights", bytes(16), bytes(32)), Path.unlink
    slot = SimpleNamespace(kind=Kind.MODEL, code="model_program")
    upload = Upload(slot, cipher, [1, 1], tmp_path)
    for number in range(2):
        upload.accept(Segment(file=number, sealed=cipher.seal_segment(number, 0, b"x")))
    sha256 = hashlib.sha256(b"x").hexdigest()
    files = tuple(IndexedFile(path=name, size=1, sha256=sha256) for name in "ab")
    sealed_index = cipher.seal_index(Index(salt="0" * 64, files=files).encode())
    finish = _storing()(upload.finish)

    def failing_on_the_second(path):
        if path.name == "1":
            raise OSError(errno.EIO, "Input/output error")
        unlink(path)

    with mock.patch.object(Path, "unlink", failing_on_the_second), refusal("storage_failed"):
        finish(sealed_index)
    with refusal("storage_failed"):
        finish(sealed_index)
    assert upload.index is None
