"""Serves one evaluation from start-up to exit. Both entry points call `serve`."""

import asyncio
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import grpc

from attestation.collect import Collector
from enclave.hardening import protect_this_process
from enclave.identity import Identity
from enclave.instance import Instance
from enclave.sandbox import libc
from enclave.sandbox.selftest import Sandbox
from enclave.service import Service
from enclave.sessions import Sessions
from enclave.vault import Vault
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.lifecycle import Phase

_SERVER_OPTIONS = [
    ("grpc.max_receive_message_length", limits.REQUEST_BYTES),
    ("grpc.max_concurrent_streams", limits.STREAMS_PER_CONNECTION),
    ("grpc.server_handshake_timeout_ms", limits.FIRST_FRAME_SECONDS * 1000),
    ("grpc.max_connection_idle_ms", 60_000),
    # Only identity encoding, so that no small request can inflate into a large one.
    ("grpc.compression_enabled_algorithms_bitset", 1),
    ("grpc.so_reuseport", 0),
    # A segment fits one frame, and each stream has a fixed window, so memory does not creep up.
    ("grpc.http2.max_frame_size", 2 * limits.SEGMENT_BYTES),
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 * limits.SEGMENT_BYTES),
]
_LAST_REPLY_SECONDS = 1


@dataclass(frozen=True)
class Workload:
    plan_digest: str
    address: str
    collector: Collector
    vault: Vault
    sandbox: Sandbox
    on_listening: Callable[[int], None]
    on_phase: Callable[[Phase], None]
    # How long the parties have to collect after each signal that stops the enclave.
    grace_seconds: dict[signal.Signals, int]


def serve(workload: Workload) -> bool:
    """False if an evaluation began and no receipt could be signed for it."""
    try:
        protect_this_process()
        libc.share_one_heap()
        rpc.keep_freed_memory()
        workload.sandbox.test("strict")
        return asyncio.run(_serve(workload))
    finally:
        workload.vault.wipe()


async def _serve(workload: Workload) -> bool:
    identity = Identity()
    sessions = Sessions(workload.plan_digest, identity, workload.collector, workload.sandbox)
    service = Service(
        sessions,
        lambda: Instance(sessions, identity, workload.vault, workload.sandbox, workload.on_phase),
    )
    stops: asyncio.Queue[int] = asyncio.Queue()
    for number, seconds in workload.grace_seconds.items():
        asyncio.get_running_loop().add_signal_handler(number, stops.put_nowait, seconds)
    server = grpc.aio.server(handlers=[service], options=_SERVER_OPTIONS)
    credentials = grpc.ssl_server_credentials([(identity.tls_key_pem, identity.certificate_pem)])
    try:
        port = server.add_secure_port(workload.address, credentials)
    except RuntimeError:
        problem = f"cannot listen on {workload.address}"
        raise Refused("cannot_listen", problem, "Choose a free port on this machine.") from None
    await server.start()
    try:
        workload.on_listening(port)
        return await _live(service.instance, stops)
    finally:
        await server.stop(_LAST_REPLY_SECONDS)
        if service.instance.done() and service.instance.result().overran:
            # Waiting for the wipe would show the host when it ends. The kernel kills the programs.
            os._exit(1)


async def _live(pending: asyncio.Future[Instance], stops: asyncio.Queue[int]) -> bool:
    stop = asyncio.create_task(stops.get())
    first_event: list[asyncio.Future[Any]] = [pending, stop]
    await asyncio.wait(
        first_event, timeout=limits.UNUSED_SECONDS, return_when=asyncio.FIRST_COMPLETED
    )
    if not pending.done():
        return True
    instance = pending.result()
    stop.add_done_callback(lambda _: instance.interrupt())
    if not await instance.conclude():
        return False
    delivery = asyncio.create_task(instance.releasing.wait_and_close())
    await asyncio.wait([delivery, stop], return_when=asyncio.FIRST_COMPLETED)
    # A signal only shortens the enclave's life. It never brings the host's turn forward.
    while not delivery.done():
        grace, stop = stop.result(), asyncio.create_task(stops.get())
        finished, _ = await asyncio.wait(
            [delivery, stop], timeout=grace, return_when=asyncio.FIRST_COMPLETED
        )
        if not finished:
            break
    return True
