"""The check as a job in the enclave's sandbox."""

import socket
from pathlib import Path

from orchestrator.confined.redaction.checking import check_program
from orchestrator.protocol.slots import AllowList


def run(channel: int, sources: str, allow: str) -> None:
    """Each file in `sources` holds a path, a line feed and that path's content."""
    parts = (file.read_bytes().partition(b"\n") for file in Path(sources).iterdir())
    files = {path.decode(): data for path, _, data in parts}
    verdict = check_program(files, AllowList.decode(Path(allow).read_bytes()))
    socket.socket(fileno=channel).sendall(verdict.encode())
