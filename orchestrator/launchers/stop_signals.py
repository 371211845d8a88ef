"""Ctrl-C, SIGTERM and a hang-up, for the commands that must clean up before they end."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

# Windows has no hang-up.
STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextlib.contextmanager
def handling_stop_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Under nohup, a hang-up stays ignored. Only the main thread gets signals."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for each in STOP_SIGNALS:
                if each.name != "SIGHUP" or signal.getsignal(each) is not signal.SIG_IGN:
                    stack.callback(signal.signal, each, signal.signal(each, handler))
        yield
