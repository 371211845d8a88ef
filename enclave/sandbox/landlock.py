"""Landlock: a process sees only the paths it is granted, with no privilege needed."""

import os
import stat
import struct
from collections.abc import Iterable

from enclave.sandbox import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_QUERY_VERSION = _PATH_BENEATH = 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_MAKE_CHAR, _MAKE_BLOCK, _TRUNCATE, _IOCTL_DEV = 1 << 6, 1 << 11, 1 << 14, 1 << 15
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_WRITE = ~(_MAKE_CHAR | _MAKE_BLOCK)
_TCP_BIND_AND_CONNECT = _SIGNALS_AND_ABSTRACT_SOCKETS = 0b11

ABI_WITH_TRUNCATE = 3
_ABI_WITH_TCP = 4
ABI_WITH_SIGNAL_SCOPE = 6
_ABI_WITH_AUDIT = 7
_DO_NOT_LOG_DENIALS = 1


def available_abi() -> int:
    try:
        return libc.call("syscall", _CREATE_RULESET, None, 0, _QUERY_VERSION)
    except OSError:
        return 0


def restrict(abi: int, readable: Iterable[str], writable: Iterable[str], allow_tcp: bool) -> None:
    known = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(abi, 16)) - 1
    network = _TCP_BIND_AND_CONNECT if abi >= _ABI_WITH_TCP and not allow_tcp else 0
    scopes = _SIGNALS_AND_ABSTRACT_SOCKETS if abi >= ABI_WITH_SIGNAL_SCOPE else 0
    attributes = struct.pack("=QQQ", known, network, scopes)
    ruleset = libc.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for paths, rights in ((readable, _READ), (writable, _WRITE)):
        for path in paths:
            _grant(ruleset, path, rights & known)
    # A logged denial would put names of the program's choosing in the kernel's log.
    flags = _DO_NOT_LOG_DENIALS if abi >= _ABI_WITH_AUDIT else 0
    libc.call("syscall", _RESTRICT_SELF, ruleset, flags)
    os.close(ruleset)


def _grant(ruleset: int, path: str, rights: int) -> None:
    try:
        handle = os.open(path, os.O_PATH | os.O_CLOEXEC)
    except FileNotFoundError:
        return
    if not stat.S_ISDIR(os.fstat(handle).st_mode):
        rights &= _FILE_RIGHTS
    libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, handle), 0)
    # procfs makes new inodes once nothing holds the old ones, which would void the rule.
    if not path.startswith("/proc"):
        os.close(handle)
