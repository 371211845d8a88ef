"""What a host's `launch` and `stop` do on any platform. They share a folder, called the state.

They lock that folder, outlast a signal until they have cleaned up, and keep the parties' results.
"""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from orchestrator.party.connection import Line, reach_certificate
from orchestrator.party.sealed_result import SealedResult
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.parties import PartyId, Role
from orchestrator.protocol.plan import Plan

# Windows has no hang-up.
STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]

# What a launch's record means if it lists no parties.
USUAL_PARTIES = {PartyId(role): role for role in Role}

# The file of each party's sealed result.
Kept = dict[PartyId, Path]


def roles_in(plan: Plan) -> dict[PartyId, Role]:
    return {party.id: party.role for party in plan.parties}


def record_in(state: Path) -> Path:
    """The file that exists for as long as anything of a launch in the cloud may."""
    return state / "confidential-space.json"


@contextlib.contextmanager
def locked(path: Path, flags: int = os.O_WRONLY | os.O_CREAT) -> Iterator[tuple[int, ...] | None]:
    """None if another process holds the lock. A child that inherits these descriptors holds it."""
    if sys.platform == "win32":
        yield ()
        return
    import fcntl

    descriptor = os.open(path, flags, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        yield None
    else:
        yield (descriptor,)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def handling_stop_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Under nohup, a hang-up stays ignored. Only the main thread gets signals."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for each in STOP_SIGNALS:
                if each.name != "SIGHUP" or signal.getsignal(each) is not signal.SIG_IGN:
                    stack.callback(signal.signal, each, signal.signal(each, handler))
        yield


def keep_for_the_parties(
    address: str, plan_digest: str, roles: Mapping[PartyId, Role], state: Path, force: bool
) -> Kept:
    """What `stop` does before it ends an enclave. It refuses to lose a result, unless forced."""
    kept, waiting = {}, []
    try:
        with contextlib.closing(Line(address, reach_certificate(address), plan_digest)) as line:
            # A folder for each enclave, so that the next launch from here overwrites nothing.
            folder = state / f"results-{line.instance.hex()[:16]}"
            for party_id, role in roles.items():
                try:
                    if result := SealedResult.fetch(line, party_id):
                        kept[party_id] = result.write(folder)
                except Refused as refusal:
                    if refusal.reason != "not_your_turn":
                        raise
                    waiting.append(role)
    except Refused as refusal:
        if not force:
            cause = "it has no result yet" if refusal.reason == "out_of_order" else refusal.message
            problem = f"the enclave has not exited, and `stop` cannot keep its results: {cause}"
            advice = "Repeat `stop` once the run has ended or been aborted. --force loses it."
            raise Refused("uncollected", problem, advice) from None
    if waiting and not force:
        first, second = next(each for each in roles.values() if each != waiting[0]), waiting[0]
        raise Refused(
            "uncollected",
            f"the {first} collects first, and has not yet",
            "Repeat `stop` once it has, or once the plan's collect_seconds are over. With --force, "
            f"the {second} can get its result only from the {first}.",
        )
    return kept
