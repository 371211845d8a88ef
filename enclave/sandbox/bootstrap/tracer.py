"""Traces every process of a program, because the kernel logs no fault in a traced process.

The tracer leads the program's process group, outside its sandbox. If it exits, the kernel kills
everything that it traces.
"""

import contextlib
import ctypes
import os
import re
import signal
import struct
import sys

from enclave.sandbox import libc

_CONTINUE, _GET_SIGNAL, _SEIZE, _LISTEN = 7, 0x4202, 0x4206, 0x4208
_FOLLOW_CHILDREN, _KILL_ON_EXIT = 0b1110, 1 << 20
_EVENT_STOP = 128
_ANY_THREAD = 0x40000000
_PAGE_FAULTS = (1, 2, 4)
_VSYSCALL_PAGE = 0xFFFFFFFFFF600
_DUMP_CORE = {
    getattr(signal, f"SIG{name}")
    for name in "QUIT ILL TRAP ABRT BUS FPE SEGV XCPU XFSZ SYS".split()
}


def fork_traced() -> None:
    """Returns in a traced child. The parent stays here until that child ends, and then exits."""
    wait, proceed = os.pipe()
    if (child := os.fork()) == 0:
        os.close(proceed)
        if not os.read(wait, 1):
            os._exit(1)
        return
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        libc.prctl(libc.PR_SET_DUMPABLE, 0)
        libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
        libc.call("ptrace", _SEIZE, child, 0, _FOLLOW_CHILDREN | _KILL_ON_EXIT)
        os.write(proceed, b".")
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        _trace(child)
    finally:
        os._exit(1)


def _trace(child: int) -> None:
    while True:
        thread, status = os.waitpid(-1, _ANY_THREAD)
        if os.WIFSTOPPED(status):
            # It may have been killed meanwhile.
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                _resume(thread, os.WSTOPSIG(status), event=status >> 16)
        elif os.WIFSIGNALED(status) and os.WTERMSIG(status) in _DUMP_CORE:
            _end_program()
        elif thread == child:
            return


def _resume(thread: int, number: int, event: int) -> None:
    if event == _EVENT_STOP and number != signal.SIGTRAP:
        libc.call("ptrace", _LISTEN, thread, 0, 0)
        return
    if number == signal.SIGSEGV and not _is_page_fault(thread):
        _end_program()
    if event:
        number = 0
    elif number in _DUMP_CORE and not _is_handled(thread, number):
        # An attempt to dump core is logged where auditing is on, or dumps go to a crash reporter.
        print(f"a process crashed: {signal.strsignal(number)}", file=sys.stderr)
        number = signal.SIGKILL
    libc.call("ptrace", _CONTINUE, thread, 0, number)


def _is_page_fault(thread: int) -> bool:
    details = ctypes.create_string_buffer(128)
    libc.call("ptrace", _GET_SIGNAL, thread, 0, ctypes.addressof(details))
    code, address = struct.unpack_from("=8xi4xQ", details)
    return code in _PAGE_FAULTS and address >> 12 != _VSYSCALL_PAGE


def _is_handled(thread: int, number: int) -> bool:
    with open(f"/proc/{thread}/status", "rb") as status:
        masks = re.findall(rb"\nSig(?:Ign|Cgt):\t(\w+)", status.read())
    return any(int(mask, 16) >> (number - 1) & 1 for mask in masks)


def _end_program() -> None:
    """The kernel logs a forged signal frame, an overflowed signal stack and a touch of the vsyscall
    page even in a traced process. Each shows as such a crash, so that none can be repeated."""
    print("a process crashed in a way that the kernel may log, so all are ended", file=sys.stderr)
    os._exit(1)
