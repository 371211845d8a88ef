"""Provides samples' sandboxes at home, to `check` and whatever else runs tasks outside an enclave.

It starts an empty program as the enclave would, and passes that program's supply of sandboxes out
through stdin, which is a socket. It ends when that closes. The image lacks it.
"""

import contextlib
import json
import os
import socket

from enclave.dev import leftovers
from enclave.dev.lenient import LenientSandbox
from enclave.sandbox.bootstrap.prelude import SAMPLES_VARIABLE
from enclave.sandbox.libc import protect_this_process
from enclave.sandbox.spec import Job
from enclave.sandbox.vault import Vault
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.slots import Program


def run(channel: int) -> None:
    """The empty program."""
    if offer := json.loads(os.environ[SAMPLES_VARIABLE]):
        with socket.socket(fileno=channel) as host:
            socket.send_fds(host, [json.dumps(offer).encode()], [offer["socket"]])
            host.recv(1)


def main() -> None:
    protect_this_process()
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.suppress(Refused))
        caller, vault = stack.enter_context(socket.socket(fileno=0)), Vault()
        leftovers.guard(vault.root)
        stack.callback(vault.wipe)
        sandbox = LenientSandbox(vault, tolerate_escapes=False, without=["mapping_limit"])
        sandbox.test("strict")
        program = Program(code="stock:inspect", shown="open")
        job = Job("enclave.dev.sample_host", {})
        confined = stack.enter_context(sandbox.start(program, vault.new_cell(), job))
        offer, handles = socket.recv_fds(confined.channel, 1024, 1)[:2]
        if handles:
            socket.send_fds(caller, [offer], handles)
            caller.recv(1)


if __name__ == "__main__":
    main()
