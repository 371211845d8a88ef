"""Serves one evaluation from start-up to exit. Both entry points call `serve`."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from attestation.platforms import Collector
from enclave.run.supervisor import Supervisor
from enclave.sandbox import libc
from enclave.sandbox.launcher import Sandbox
from enclave.sandbox.libc import protect_this_process
from enclave.sandbox.vault import Vault
from enclave.server.front import Front
from enclave.server.identity import Identity
from enclave.server.instance import Instance
from enclave.server.service import Service
from enclave.server.sessions import Sessions
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.lifecycle import Phase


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
    front: type[Front] = Front
    supervisor: type[Supervisor] = Supervisor


def serve(workload: Workload) -> bool:
    """False if an evaluation began and no receipt could be signed for it."""
    try:
        protect_this_process()
        libc.share_one_heap()
        rpc.keep_freed_memory()
        workload.sandbox.test("strict")
        with contextlib.closing(workload.supervisor(workload.vault)) as supervisor:
            return asyncio.run(_serve(workload, supervisor))
    finally:
        workload.vault.wipe()


async def _serve(workload: Workload, supervisor: Supervisor) -> bool:
    identity = Identity()
    sessions = Sessions(workload.plan_digest, identity, workload.collector, workload.sandbox)

    def announce(phase: Phase) -> None:
        front.follow(phase)
        workload.on_phase(phase)

    vault, sandbox = workload.vault, workload.sandbox
    service = Service(
        sessions, lambda: Instance(sessions, identity, vault, sandbox, supervisor, announce)
    )
    stops: asyncio.Queue[int] = asyncio.Queue()
    for number, seconds in workload.grace_seconds.items():
        asyncio.get_running_loop().add_signal_handler(number, stops.put_nowait, seconds)
    front = workload.front(workload.address, identity, service, supervisor.front_core)
    await front.start()
    try:
        workload.on_listening(front.port)
        return await _live(service.instance, front, stops)
    finally:
        await front.stop()
        if service.instance.done() and service.instance.result().overran:
            # Waiting for the wipe would show the host when it ends. The kernel kills the programs.
            os._exit(1)


async def _live(pending: asyncio.Future[Instance], front: Front, stops: asyncio.Queue[int]) -> bool:
    stop = asyncio.create_task(stops.get())
    first_event: list[asyncio.Future[Any]] = [pending, stop]
    await asyncio.wait(
        first_event, timeout=limits.UNUSED_SECONDS, return_when=asyncio.FIRST_COMPLETED
    )
    if not pending.done():
        return True
    instance = pending.result()
    stop.add_done_callback(lambda _: instance.interrupt())
    if not await instance.conclude(front.leave_to_the_pacer, front.return_to_grpcio):
        return False
    delivery = asyncio.create_task(instance.releasing.wait_and_close())
    await asyncio.wait([delivery, stop], return_when=asyncio.FIRST_COMPLETED)
    # Once there is a receipt, a signal only shortens the enclave's life. It never brings the
    # host's turn forward.
    while not delivery.done():
        grace, stop = stop.result(), asyncio.create_task(stops.get())
        finished, _ = await asyncio.wait(
            [delivery, stop], timeout=grace, return_when=asyncio.FIRST_COMPLETED
        )
        if not finished:
            break
    return True
