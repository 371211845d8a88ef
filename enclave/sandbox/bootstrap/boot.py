"""The second stage of a program's process: it confines itself, then hands over to the runner.

It sets resource limits, gives up root, and applies Landlock and then the system-call filter.
"""

import importlib
import os
import resource
import signal
import site
import stat
import struct
import sys
from collections.abc import Iterable
from typing import NoReturn

from enclave.sandbox import libc
from enclave.sandbox.bootstrap import grants, seccomp
from enclave.sandbox.spec import SOURCE_ROOT, Spec
from orchestrator.protocol import limits
from orchestrator.protocol.programs import PACKAGES

_CAPABILITY_HEADER = struct.pack("=Ii", 0x20080522, 0)
_CAP_DAC_OVERRIDE = 1
_AMBIENT_RAISE = 2

# Landlock's calls, rights and versions.
_ADD_RULE, _RESTRICT_SELF, _PATH_BENEATH = 445, 446, 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_MAKE_CHAR, _MAKE_BLOCK, _TRUNCATE, _IOCTL_DEV = 1 << 6, 1 << 11, 1 << 14, 1 << 15
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_WRITE = ~(_MAKE_CHAR | _MAKE_BLOCK)
_TCP_BIND_AND_CONNECT = _SIGNALS_AND_ABSTRACT_SOCKETS = 0b11
ABI_WITH_TRUNCATE, _ABI_WITH_TCP, _ABI_WITH_SIGNAL_SCOPE, _ABI_WITH_AUDIT = 3, 4, 6, 7
_DO_NOT_LOG_DENIALS = 1


def main(spec_text: str) -> NoReturn:
    spec = Spec.decode(spec_text)
    _find_our_packages(spec)
    _confine(spec)
    importlib.import_module(spec.job.runner).run(spec.channel, **spec.job.arguments)
    sys.stdout.flush()
    # Threads and exit handlers that a program left behind must not hold up the ending.
    os._exit(0)


def _find_our_packages(spec: Spec) -> None:
    """Load each package now, as the folder that holds them will be out of reach."""
    for package in PACKAGES:
        importlib.import_module(package)
    sys.path.remove(str(SOURCE_ROOT))
    for folder in spec.site_folders:
        if folder not in sys.path:
            site.addsitedir(folder)


def _confine(spec: Spec) -> None:
    layers, abi = spec.layers, spec.layers.landlock_abi
    readable, writable = grants.landlock_paths(spec)
    for kind, wanted in _ceilings(spec).items():
        hard = resource.getrlimit(kind)[1]
        ceiling = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(kind, (ceiling, ceiling))
    may_ignore_modes = bool(abi) and "/proc" not in writable
    drop_privileges(spec.uid, readable + writable, may_ignore_modes)
    # Changing uid resets these two.
    libc.prctl(libc.PR_SET_DUMPABLE, 1)
    libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
    libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    os.chdir(os.environ["HOME"])
    if abi:
        _apply_landlock(abi, readable, writable, spec.private_network)
    if layers.seccomp:
        scoped = layers.bubblewrap or layers.own_uid or abi >= _ABI_WITH_SIGNAL_SCOPE
        may_truncate = spec.is_sample or abi >= ABI_WITH_TRUNCATE
        seccomp.restrict(
            spec.private_network,
            spec.gpu,
            scoped,
            may_truncate,
            layers.mapping_bytes,
            spec.is_sample,
        )


def _ceilings(spec: Spec) -> dict[int, int]:
    # Each lies above its budget, so that the watchdog sees the overrun and names it.
    ceilings = {
        resource.RLIMIT_NPROC: spec.other_threads + 2 * spec.threads + 16,
        resource.RLIMIT_FSIZE: 2 * spec.scratch_mib * limits.MIB,
        resource.RLIMIT_NOFILE: limits.OPEN_FILES,
        # Unlike 0, a limit of 1 also stops a dump that is piped to a crash reporter.
        resource.RLIMIT_CORE: 1,
    }
    if spec.layers.mapping_bytes:
        ceilings[resource.RLIMIT_DATA] = spec.layers.mapping_bytes
    if spec.is_sample:
        # A sample gets a share of each budget, so that a runaway command fails and the run goes on.
        share = max(spec.memory_mib // 4, grants.SMALLEST_SAMPLE_MIB) * limits.MIB
        ceilings[resource.RLIMIT_DATA] = min(share, spec.layers.mapping_bytes or share)
        ceilings[resource.RLIMIT_NPROC] = spec.threads // 2
    return ceilings


def drop_privileges(uid: int | None, needed: Iterable[str], may_ignore_modes: bool) -> None:
    """Become `uid`, if given, and keep no capability that the program could use.

    Python or the vault may lie below a folder that only root may enter. The right to ignore file
    modes is then kept, but only where Landlock decides what can be opened.
    """
    if uid is not None and os.getuid() != uid:
        existing = [path for path in needed if os.path.exists(path)]
        libc.prctl(libc.PR_SET_SECUREBITS, libc.KEEP_CAPABILITIES_ACROSS_SETUID)
        os.setgroups([])
        os.setresgid(uid, uid, uid)
        os.setresuid(uid, uid, uid)
        override = 1 << _CAP_DAC_OVERRIDE
        _keep_only(override, 0)
        if may_ignore_modes and not all(os.access(path, os.R_OK) for path in existing):
            _keep_only(override, override)
            libc.prctl(libc.PR_CAP_AMBIENT, _AMBIENT_RAISE, _CAP_DAC_OVERRIDE)
            return
    _keep_only(0, 0)


def _keep_only(permitted: int, effective: int) -> None:
    libc.call(
        "capset", _CAPABILITY_HEADER, struct.pack("=6I", effective, permitted, effective, 0, 0, 0)
    )


def _apply_landlock(abi: int, readable: list[str], writable: list[str], allow_tcp: bool) -> None:
    known = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(abi, 16)) - 1
    network = _TCP_BIND_AND_CONNECT if abi >= _ABI_WITH_TCP and not allow_tcp else 0
    scopes = _SIGNALS_AND_ABSTRACT_SOCKETS if abi >= _ABI_WITH_SIGNAL_SCOPE else 0
    attributes = struct.pack("=QQQ", known, network, scopes)
    ruleset = libc.call("syscall", libc.LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0)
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
