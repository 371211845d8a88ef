"""The upload's ceiling: one grpcio TLS stream into a file, with nothing sealed or hashed.

`python -m benchmarks.bare_grpc serve FOLDER` prints its port; `send FOLDER PORT TLS_NAME FILE`
uses it.
"""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

_MESSAGE_BYTES = 1024 * 1024


def serve(folder: Path) -> None:
    # Imported here, or the sender would be charged for it.
    from enclave.server.sessions import Identity

    def store(messages: Iterator[bytes], context: object) -> bytes:
        with (folder / "received").open("wb") as file:
            file.writelines(messages)
        return b""

    identity = Identity()
    (folder / "certificate.pem").write_bytes(identity.certificate_pem)
    handler: grpc.RpcMethodHandler[bytes, bytes] = grpc.stream_unary_rpc_method_handler(store)
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("bare", {"Store": handler})]
    )
    credentials = grpc.ssl_server_credentials([(identity.tls_key_pem, identity.certificate_pem)])
    port = server.add_secure_port("127.0.0.1:0", credentials)
    server.start()
    print(port, flush=True)
    sys.stdin.read()


def send(folder: Path, port: str, name: str, source: str) -> None:
    credentials = grpc.ssl_channel_credentials((folder / "certificate.pem").read_bytes())
    options = [("grpc.ssl_target_name_override", name), ("grpc.enable_http_proxy", 0)]
    with (
        grpc.secure_channel(f"127.0.0.1:{port}", credentials, options) as channel,
        open(source, "rb") as file,
    ):
        call: grpc.StreamUnaryMultiCallable[bytes, bytes] = channel.stream_unary("/bare/Store")
        call(iter(lambda: file.read(_MESSAGE_BYTES), b""))


if __name__ == "__main__":
    verb, folder, *rest = sys.argv[1:]
    if verb == "serve":
        serve(Path(folder))
    else:
        send(Path(folder), *rest)
