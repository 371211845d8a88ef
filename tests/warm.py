"""Starts `python -P -m MODULE`, for a module of ours, with most of its imports already done.

Imports are most of what a simulator or a command costs, and the tests start hundreds. A server
does them once, and forks. Each fork is a real child of the test, with the usual pipes, environment
and exit. Scripts, the conformance suite and whatever a fork starts get whole interpreters.

A test that uses the `cold` fixture starts whole interpreters, as all do under `pytest --cold`.
"""

import contextlib
import ctypes
import json
import os
import socket
import subprocess
import sys
import threading

from orchestrator.protocol.programs import PACKAGES

_PR_SET_CHILD_SUBREAPER = 36
_UNDERSTOOD = {"stdin", "stdout", "stderr", "text", "cwd", "env", "pass_fds", "start_new_session"}


def _interpreter_settings(environment):
    return {name: value for name, value in environment.items() if name.startswith("PYTHON")}


class Server(contextlib.AbstractContextManager):
    def __init__(self):
        self._settings = _interpreter_settings(os.environ)
        self._turn = threading.Lock()
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-P", "-m", "tests.warm_server"]
            self._process = subprocess.Popen(command, stdin=theirs)

    def __exit__(self, *_):
        self._channel.close()
        self._process.wait()

    def can_start(self, words, options):
        return (
            isinstance(words, list)
            and words[:3] == [sys.executable, "-P", "-m"]
            and words[3].partition(".")[0] in PACKAGES
            and options.keys() <= _UNDERSTOOD
            and _interpreter_settings(options.get("env") or os.environ) == self._settings
        )

    def start(self, files, **orders):
        """The fork's parent exits at once, and for that moment this process adopts orphans."""
        message, prctl = json.dumps({**orders, "files": list(files)}), ctypes.CDLL(None).prctl
        with self._turn:
            prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            try:
                socket.send_fds(self._channel, [message.encode()], list(files.values()))
                return int(self._channel.recv(32))
            finally:
                prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def popen_through(server):
    """A `subprocess.Popen` that leaves to the real one whatever the server cannot start."""

    class Popen(subprocess.Popen):
        def __init__(self, args, *rest, **options):
            self._options = options if not rest and server.can_start(args, options) else None
            super().__init__(args, *rest, **options)

        def _execute_child(self, *arguments):
            if (options := self._options) is None:
                return super()._execute_child(*arguments)
            pipes = p2cread, _, _, c2pwrite, _, errwrite = arguments[10:16]
            streams = enumerate((p2cread, c2pwrite, errwrite))
            files = {number: number if file == -1 else file for number, file in streams}
            self.pid = server.start(
                files | {file: file for file in options.get("pass_fds", ())},
                words=list(map(os.fsdecode, self.args[3:])),
                folder=os.path.abspath(options.get("cwd") or "."),
                environment=dict(options.get("env") or os.environ),
                new_session=options.get("start_new_session", False),
            )
            self._child_created = True
            return self._close_pipe_fds(*pipes)

    return Popen
