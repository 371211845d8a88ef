"""Peers that do not follow the protocol, and a network that does not deliver. Loopback only."""

import contextlib
import hashlib
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from enclave.server.sessions import Identity
from orchestrator import Refused
from orchestrator.party.approval import sign_approval
from orchestrator.party.connection import split_address
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.index import Index, IndexedFile
from orchestrator.protocol.sealing import UploadCipher, data_key_context, seal_to

SLEEPING_MODEL = "import time\ndef load(weights): time.sleep(600)"


def reason_of(action):
    """The name of the refusal, or "ok"."""
    try:
        action()
    except Refused as refusal:
        return refusal.reason
    return "ok"


def send_approval(party, manifest, clock=None, exchange=None):
    exchange = exchange or party._link.attested().exchange
    counted = party._counter.count(manifest)
    clock = clock or int(time.time())
    approval = sign_approval(party._inputs.key, manifest, exchange, clock, counted)
    with party._link.connect() as connection:
        return connection.call("Approve", approval.encode(), pb.State)


class HandMadeUpload:
    """An upload whose every message the test can change."""

    def __init__(self, party, connection, files, bundle="weights"):
        self.connection, self.files = connection, files
        self.transcript = party._link.attested().exchange.transcript
        self.cipher = UploadCipher(bundle, os.urandom(16), os.urandom(32))
        self.name = pb.UploadName(bundle=bundle, id=self.cipher.upload_id)

    def opening(self, sizes=None):
        context = data_key_context(self.transcript.digest, self.cipher.bundle, self.name.id)
        wrapped = seal_to(bytes.fromhex(self.transcript.exchange_key), self.cipher.key, context)
        sizes = map(len, self.files.values()) if sizes is None else sizes
        return pb.UploadOpening(name=self.name, wrapped_key=wrapped, sizes=sizes)

    def begin(self, sizes=None):
        return self.connection.call("BeginUpload", self.opening(sizes), pb.UploadProgress)

    def segment(self, file, offset, data):
        sealed = self.cipher.seal_segment(file, offset, data)
        return pb.Segment(file=file, offset=offset, sealed=sealed)

    def segments(self):
        return [
            self.segment(number, offset, data[offset : offset + limits.SEGMENT_BYTES])
            for number, data in enumerate(self.files.values())
            for offset in range(0, len(data), limits.SEGMENT_BYTES)
        ]

    def send(self, segments=None):
        segments = self.segments() if segments is None else segments
        self.connection.send_segments(self.name, iter(segments))

    def index(self):
        """Built without validation, so that it can say anything."""
        entries = tuple(
            IndexedFile.model_construct(
                path=path, size=len(data), sha256=hashlib.sha256(data).hexdigest()
            )
            for path, data in self.files.items()
        )
        return Index.model_construct(salt="00" * 32, files=entries).encode()

    def finish(self, index=None):
        sealed = self.cipher.seal_index(self.index() if index is None else index)
        closing = pb.UploadClosing(name=self.name, sealed_index=sealed)
        return self.connection.call("FinishUpload", closing, pb.State)

    def complete(self):
        self.begin()
        self.send()
        return self.finish()


@contextlib.contextmanager
def impostor(answer):
    """A server with a certificate of its own, which answers Attest with `answer(request)`."""

    def attest(data, context):
        try:
            return answer(pb.AttestRequest.FromString(data)).SerializeToString()
        except Refused as refusal:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, rpc.encode_refusal(refusal))

    identity = Identity()
    methods = {"Attest": grpc.unary_unary_rpc_method_handler(attest)}
    handlers = [grpc.method_handlers_generic_handler(rpc.SERVICE, methods)]
    server = grpc.server(ThreadPoolExecutor(1), handlers)
    credentials = grpc.ssl_server_credentials([(identity.tls_key_pem, identity.certificate_pem)])
    port = server.add_secure_port("127.0.0.1:0", credentials)
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0).wait()


class Wire(contextlib.AbstractContextManager):
    """Forwards TCP, records it, and cuts every connection once `allowance` bytes have passed."""

    def __init__(self, target):
        self.allowance = float("inf")
        self.recording = bytearray()
        self._target = split_address(target)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.socket()
                far.connect_ex(self._target)
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with source:
            with contextlib.suppress(OSError):
                while (data := source.recv(65536)) and len(data) <= self.allowance:
                    self.allowance -= len(data)
                    self.recording += data
                    sink.sendall(data)
            for end in (source, sink):
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
