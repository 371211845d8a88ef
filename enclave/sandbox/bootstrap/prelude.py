"""The first stage of a program's process, outside its sandbox: the tracer, the uid and bubblewrap.

`subprocess` could change the uid itself, but would then call fork, whose handlers in gRPC can
kill the child.
"""

import contextlib
import json
import os
import signal
import socket
import sys
from typing import NoReturn

from enclave.sandbox.bootstrap import grants, tracer
from enclave.sandbox.spec import Job, Spec
from orchestrator.protocol.programs import CONTEXT_VARIABLE, STOCK_EVALUATIONS

SAMPLES_VARIABLE = "BLINDEVAL_SAMPLE_SANDBOXES"
_SAMPLE_JOB = Job("evaluator_client.sample_sandbox.agent", {})


def main(spec_text: str) -> NoReturn:
    spec = Spec.decode(spec_text)
    layers = spec.layers
    # Should the machine run out of memory, the kernel kills a program and not the enclave.
    with open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    if layers.traced:
        tracer.fork_traced()
    inside = spec._replace(cell=layers.view_of(spec.cell))
    walls = grants.bubblewrap_for_program(spec) if layers.bubblewrap else []
    command = walls + inside.command("boot", "-u")
    # Without privilege, bubblewrap maps a single uid, so it must start as the program's own.
    if spec.uid and layers.bubblewrap and not grants.is_privileged():
        os.setgroups([])
        os.setgid(spec.uid)
        os.setuid(spec.uid)
    environment = _environment(str(inside.cell.scratch))
    environment |= grants.gpu_environment() if spec.gpu else {}
    environment[CONTEXT_VARIABLE] = os.environ[CONTEXT_VARIABLE]
    environment[SAMPLES_VARIABLE] = json.dumps(_offer_samples(inside))
    os.execve(command[0], command, environment)


def _environment(home: str) -> dict[str, str]:
    return {
        "PATH": f"{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/bin",
        "HOME": home,
        "TMPDIR": home,
        "USER": "program",
        "LANG": "C.UTF-8",
        # The programs share the cores, and a thread that spins while idle starves the other.
        "OMP_WAIT_POLICY": "PASSIVE",
    }


def _offer_samples(program: Spec) -> dict[str, int] | None:
    """The socket on which a program may ask for samples' sandboxes, and how many fit at once."""
    layers, stock = program.layers, STOCK_EVALUATIONS.get(program.code)
    is_possible = layers.traced and layers.memory_scratch and layers.seccomp
    if not (stock and stock.sample_sandboxes and is_possible):
        return None
    asking, serving = socket.socketpair(type=socket.SOCK_SEQPACKET)
    # A confined process can make no namespace, so this one stays outside to make them.
    if os.fork() == 0:
        asking.close()
        _start_samples(serving, program)
        os._exit(0)
    asking.set_inheritable(True)
    at_once = max(1, min(program.threads // 32, program.memory_mib // grants.SMALLEST_SAMPLE_MIB))
    return {"socket": asking.detach(), "at_once": at_once}


def _start_samples(requests: socket.socket, program: Spec) -> None:
    """Start a sample's sandbox for each socket that the program sends. It chooses nothing else."""
    os.closerange(3, requests.fileno())
    os.closerange(requests.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    sample = program._replace(
        layers=program.layers._replace(landlock_abi=0),
        job=_SAMPLE_JOB,
        channel=0,
        private_network=True,
        gpu=False,
        also_readable=(),
        is_sample=True,
    )
    command = grants.bubblewrap_for_sample(sample) + sample.command("boot", "-u")
    environment = _environment(grants.SAMPLE_FOLDER) | {"TMPDIR": "/tmp"}
    while channels := socket.recv_fds(requests, 1, 1)[1]:
        os.set_inheritable(channels[0], False)
        as_input = [(os.POSIX_SPAWN_DUP2, channels[0], 0)]
        with contextlib.suppress(OSError):
            os.posix_spawn(
                command[0], command, environment, file_actions=as_input, setsigdef=[signal.SIGCHLD]
            )
        os.close(channels[0])
