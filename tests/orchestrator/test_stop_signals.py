import signal

import pytest

from orchestrator.launchers.host import handling_stop_signals


@pytest.mark.parametrize(
    ("before", "expected"),
    [(signal.SIG_DFL, [signal.SIGTERM, signal.SIGHUP]), (signal.SIG_IGN, [signal.SIGTERM])],
)
def test_a_hang_up_stops_a_command_unless_it_runs_under_nohup(before, expected):
    received, own = [], signal.signal(signal.SIGHUP, before)
    try:
        with handling_stop_signals(lambda number, _: received.append(number)):
            signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGHUP)
        assert (received, signal.getsignal(signal.SIGHUP)) == (expected, before)
    finally:
        signal.signal(signal.SIGHUP, own)
