"""Puts a simulated service behind HTTP, on a port or on a Unix socket."""

import os
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from attestation.fetch import Request, Response, Transport


def handler_for(service: Transport) -> type[BaseHTTPRequestHandler]:
    """Answers are chunked and mislabelled, as the launcher's are."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        timeout = 10

        def do_GET(self) -> None:
            self._reply(service(Request(self.path)))

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self._reply(service(Request(self.path, body, self.headers.get("Content-Type", ""))))

        def log_message(self, format: str, *args: Any) -> None:
            pass

        def _reply(self, response: Response) -> None:
            self.send_response(response.status)
            framing = {"Content-Type": "text/html", "Transfer-Encoding": "chunked"}
            for name, value in {**framing, "Connection": "close", **response.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            chunk = b"%x\r\n%b\r\n" % (len(response.body), response.body) if response.body else b""
            self.wfile.write(chunk + b"0\r\n\r\n")

    return Handler


@contextmanager
def running(server: socketserver.BaseServer) -> Iterator[None]:
    with server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


@contextmanager
def listening(path: Path, service: Transport) -> Iterator[Path]:
    """Serve on a Unix socket that, like the real one, is open to anyone who can see it.

    Yields a short name for it, through its folder's descriptor: an address holds only 107 bytes.
    """
    path.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    address = f"/proc/self/fd/{folder}/{path.name}"
    try:
        with running(socketserver.UnixStreamServer(address, handler_for(service))):
            path.chmod(0o777)
            yield Path(address)
    finally:
        os.close(folder)
        path.unlink(missing_ok=True)
