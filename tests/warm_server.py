"""The process that `warm.py` asks for forks. It starts no thread."""

import atexit
import fcntl
import gc
import importlib
import json
import os
import runpy
import socket
import sys

from orchestrator.protocol.encoding import Document

# Nothing of `enclave`: each simulator must draw its programs' user ids for itself.
MODULES = """
    attestation.tdx.simulator attestation.tdx.verifier evaluator_client.evaluator grpc.aio
    orchestrator.cli.main orchestrator.cli.party_verbs orchestrator.launchers.simulator
    orchestrator.cli.keys orchestrator.cli.plan orchestrator.cli.receipt
    owner_client.owner rich.progress
""".split()
MESSAGE_BYTES, MOST_FILES = 2**18, 16


def warm_up():
    """Do once what each fork would repeat."""
    for module in MODULES:
        importlib.import_module(module)
    kinds = [Document]
    for kind in kinds:
        kind.model_rebuild()
        kinds += kind.__subclasses__()
    gc.freeze()


def wait_to_be_forked(channel):
    """Returns the orders and their files in each fork, and never in the server."""
    while True:
        message, files, _, _ = socket.recv_fds(channel, MESSAGE_BYTES, MOST_FILES)
        if not message:
            os._exit(0)
        orders, (reading, writing) = json.loads(message), os.pipe()
        if not (parent := os.fork()):
            if os.fork():
                os._exit(0)
            if orders["new_session"]:
                os.setsid()
            os.write(writing, b"%d" % os.getpid())
            os.close(reading)
            os.close(writing)
            return orders, files
        for file in (*files, writing):
            os.close(file)
        os.waitpid(parent, 0)
        channel.send(os.read(reading, 32))
        os.close(reading)


def take_files(numbers, files):
    """By way of spare numbers, as one file may have arrived at the number that another needs."""
    spares = [fcntl.fcntl(file, fcntl.F_DUPFD, max(numbers) + MOST_FILES) for file in files]
    for file in files:
        os.close(file)
    for number, spare in zip(numbers, spares, strict=True):
        os.dup2(spare, number)
        os.close(spare)
    # The server's own streams remember what kind of file they were opened on.
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        old = getattr(sys, name)
        lines = 1 if number == 2 else -1
        new = open(number, old.mode, lines, old.encoding, old.errors, closefd=False)  # noqa: SIM115
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def skip_teardown(codes):
    """Freeing every object would copy each page that the fork shares, and outlast most verbs."""
    if codes and isinstance(codes[0], int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(codes[0])


def main():
    codes = []
    atexit.register(skip_teardown, codes)  # The first to be registered is the last to run.
    warm_up()
    with socket.socket(fileno=os.dup(0)) as channel:
        orders, files = wait_to_be_forked(channel)
    take_files(orders["files"], files)
    os.chdir(orders["folder"])
    os.environ.clear()
    os.environ.update(orders["environment"])
    sys.argv = orders["words"]
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        codes.append(ending.code)
        raise


if __name__ == "__main__":
    main()
