"""An allow-list of system calls. Whatever it does not name fails with ENOSYS."""

import ctypes
import errno
import os
import resource
import signal
import struct

from enclave.sandbox import libc

_PR_SET_SECCOMP = 22
_ORDINARY = """
    read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 lseek close
    dup dup2 dup3 pipe pipe2 sendfile splice copy_file_range ftruncate
    fadvise64 readahead flock creat stat fstat lstat newfstatat statx statfs fstatfs access
    faccessat faccessat2 getdents getdents64 getcwd chdir fchdir readlink readlinkat umask mkdir
    mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat symlink symlinkat mknod
    mknodat
    brk mmap munmap mremap mprotect msync madvise mincore mlock mlock2 munlock membarrier
    memfd_create mbind get_mempolicy set_mempolicy
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    epoll_pwait2 eventfd eventfd2 timerfd_create timerfd_settime timerfd_gettime futex
    sendto recvfrom sendmsg recvmsg sendmmsg recvmmsg shutdown getsockname getpeername getsockopt
    fork vfork execve execveat exit exit_group wait4 waitid arch_prctl set_tid_address
    set_robust_list rseq restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigtimedwait rt_sigsuspend
    sigaltstack signalfd4 pause alarm getitimer setitimer timer_create timer_settime timer_gettime
    timer_delete
    nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times
    getpid getppid gettid getpgid getpgrp getsid getuid geteuid getgid getegid getresuid getresgid
    getgroups capget getrlimit getrusage getpriority getcpu getrandom uname sysinfo
    sched_yield sched_getaffinity sched_getparam sched_getscheduler sched_get_priority_max
    sched_get_priority_min
""".split()

# Landlock does not cover a file's metadata, and leaving the process group would dodge the kill.
# A program keeps the processors and the priority that it inherits, and a filter cannot read a mask.
# A flush reaches the disk even through a file that is open for reading.
# Libraries make these calls in passing, so they report success and do nothing.
_WITHOUT_EFFECT = """
    chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat
    setsid setpgid setpriority sched_setparam sched_setscheduler sched_setaffinity fsync fdatasync
""".split()

# A sample can change only files of its own, and dies with its pid namespace.
_FOR_SAMPLES = "chmod fchmod fchmodat fchmodat2 utime utimes futimesat utimensat setpgid".split()

# fallocate could claim a whole disk between two looks of the watchdog.
_UNSUPPORTED = """
    fallocate getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr setxattr lsetxattr
    fsetxattr removexattr lremovexattr fremovexattr
""".split()

_NETWORK = ["socket", "socketpair", "bind", "listen", "connect", "accept", "accept4"]

_LOAD, _AND, _JUMP_IF_EQUAL, _JUMP_IF_ABOVE, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_FILTER_MODE = 2

_NEW_NAMESPACE_FLAGS, _CLONE_UNTRACED = 0x7E020080, 0x800000
_MAP_SHARED, _MAP_GROWSDOWN = 1, 0x100
_CLONE_THREAD, _CLONE_FILES, _CLOSE_RANGE_UNSHARE = 0x10000, 0x400, 2
_DEFAULT_PROTOCOL, _TCP, _UDP = 0, 6, 17
_SOL_SOCKET, _SO_LINGER = 1, 13
_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 1, 2, 10, 16
_SOCK_STREAM, _SOCK_SEQPACKET, _SOCK_TYPE_MASK = 1, 5, 0xF
# F_SETOWN, F_SETOWN_EX, F_SETLEASE, F_NOTIFY and F_SET_RW_HINT reach beyond the process.
_OUTWARD_FCNTLS = [8, 15, 1024, 1026, 1036]
# TIOCOUTQ, FIONREAD, FIONBIO, FIONCLEX and FIOCLEX. A program has no terminal.
_DESCRIPTOR_IOCTLS = [0x5411, 0x541B, 0x5421, 0x5450, 0x5451]
_IOCTL_FAMILY_MASK, _SOCKET_IOCTLS = 0xFF00, 0x8900
_NVIDIA_IOCTLS = [0x4600, 0x0000]

# Linux's numbers for those calls, and for the others that have a rule below.
_X86_64 = """
    read=0 write=1 open=2 close=3 stat=4 fstat=5 lstat=6 poll=7 lseek=8 mmap=9 mprotect=10
    munmap=11 brk=12 rt_sigaction=13 rt_sigprocmask=14 rt_sigreturn=15 ioctl=16 pread64=17
    pwrite64=18 readv=19 writev=20 access=21 pipe=22 select=23 sched_yield=24 mremap=25 msync=26
    mincore=27 madvise=28 dup=32 dup2=33 pause=34 nanosleep=35 getitimer=36 alarm=37
    setitimer=38 getpid=39 sendfile=40 socket=41 connect=42 accept=43 sendto=44 recvfrom=45
    sendmsg=46 recvmsg=47 shutdown=48 bind=49 listen=50 getsockname=51 getpeername=52
    socketpair=53 setsockopt=54 getsockopt=55 clone=56 fork=57 vfork=58 execve=59 exit=60
    wait4=61 kill=62 uname=63 fcntl=72 flock=73 fsync=74 fdatasync=75 truncate=76 ftruncate=77
    getdents=78 getcwd=79 chdir=80 fchdir=81 rename=82 mkdir=83 rmdir=84 creat=85 link=86
    unlink=87 symlink=88 readlink=89 chmod=90 fchmod=91 chown=92 fchown=93 lchown=94 umask=95
    gettimeofday=96 getrlimit=97 getrusage=98 sysinfo=99 times=100 getuid=102 getgid=104
    geteuid=107 getegid=108 setpgid=109 getppid=110 getpgrp=111 setsid=112 getgroups=115
    setresuid=117 getresuid=118 setresgid=119 getresgid=120 getpgid=121 getsid=124 capget=125
    rt_sigpending=127 rt_sigtimedwait=128 rt_sigsuspend=130 sigaltstack=131 utime=132 mknod=133
    statfs=137 fstatfs=138 getpriority=140 setpriority=141 sched_setparam=142 sched_getparam=143
    sched_setscheduler=144 sched_getscheduler=145 sched_get_priority_max=146
    sched_get_priority_min=147 mlock=149 munlock=150 prctl=157 arch_prctl=158 setrlimit=160
    gettid=186 readahead=187 setxattr=188 lsetxattr=189 fsetxattr=190 getxattr=191 lgetxattr=192
    fgetxattr=193 listxattr=194 llistxattr=195 flistxattr=196 removexattr=197 lremovexattr=198
    fremovexattr=199 tkill=200 time=201 futex=202 sched_setaffinity=203 sched_getaffinity=204
    epoll_create=213 getdents64=217 set_tid_address=218 restart_syscall=219 fadvise64=221
    timer_create=222 timer_settime=223 timer_gettime=224 timer_delete=226 clock_gettime=228
    clock_getres=229 clock_nanosleep=230 exit_group=231 epoll_wait=232 epoll_ctl=233 tgkill=234
    utimes=235 mbind=237 set_mempolicy=238 get_mempolicy=239 waitid=247 openat=257 mkdirat=258
    mknodat=259 fchownat=260 futimesat=261 newfstatat=262 unlinkat=263 renameat=264 linkat=265
    symlinkat=266 readlinkat=267 fchmodat=268 faccessat=269 pselect6=270 ppoll=271
    set_robust_list=273 splice=275 utimensat=280 epoll_pwait=281 timerfd_create=283 eventfd=284
    fallocate=285 timerfd_settime=286 timerfd_gettime=287 accept4=288 signalfd4=289 eventfd2=290
    epoll_create1=291 dup3=292 pipe2=293 preadv=295 pwritev=296 recvmmsg=299 prlimit64=302
    sendmmsg=307 getcpu=309 renameat2=316 getrandom=318 memfd_create=319 execveat=322
    membarrier=324 mlock2=325 copy_file_range=326 preadv2=327 pwritev2=328 statx=332 rseq=334
    close_range=436 faccessat2=439 epoll_pwait2=441 fchmodat2=452
"""

_AARCH64 = """
    setxattr=5 lsetxattr=6 fsetxattr=7 getxattr=8 lgetxattr=9 fgetxattr=10 listxattr=11
    llistxattr=12 flistxattr=13 removexattr=14 lremovexattr=15 fremovexattr=16 getcwd=17
    eventfd2=19 epoll_create1=20 epoll_ctl=21 epoll_pwait=22 dup=23 dup3=24 fcntl=25 ioctl=29
    flock=32 mknodat=33 mkdirat=34 unlinkat=35 symlinkat=36 linkat=37 renameat=38 statfs=43
    fstatfs=44 truncate=45 ftruncate=46 fallocate=47 faccessat=48 chdir=49 fchdir=50 fchmod=52
    fchmodat=53 fchownat=54 fchown=55 openat=56 close=57 pipe2=59 getdents64=61 lseek=62 read=63
    write=64 readv=65 writev=66 pread64=67 pwrite64=68 preadv=69 pwritev=70 sendfile=71
    pselect6=72 ppoll=73 signalfd4=74 splice=76 readlinkat=78 newfstatat=79 fstat=80 fsync=82
    fdatasync=83 timerfd_create=85 timerfd_settime=86 timerfd_gettime=87 utimensat=88 capget=90
    exit=93 exit_group=94 waitid=95 set_tid_address=96 futex=98 set_robust_list=99 nanosleep=101
    getitimer=102 setitimer=103 timer_create=107 timer_gettime=108 timer_settime=110
    timer_delete=111 clock_gettime=113 clock_getres=114 clock_nanosleep=115 sched_setparam=118
    sched_setscheduler=119 sched_getscheduler=120 sched_getparam=121 sched_setaffinity=122
    sched_getaffinity=123 sched_yield=124 sched_get_priority_max=125 sched_get_priority_min=126
    restart_syscall=128 kill=129 tkill=130 tgkill=131 sigaltstack=132 rt_sigsuspend=133
    rt_sigaction=134 rt_sigprocmask=135 rt_sigpending=136 rt_sigtimedwait=137 rt_sigreturn=139
    setpriority=140 getpriority=141 setresuid=147 getresuid=148 setresgid=149 getresgid=150
    times=153 setpgid=154 getpgid=155 getsid=156 setsid=157 getgroups=158 uname=160
    getrlimit=163 setrlimit=164 getrusage=165 umask=166 prctl=167 getcpu=168 gettimeofday=169
    getpid=172 getppid=173 getuid=174 geteuid=175 getgid=176 getegid=177 gettid=178 sysinfo=179
    socket=198 socketpair=199 bind=200 listen=201 accept=202 connect=203 getsockname=204
    getpeername=205 sendto=206 recvfrom=207 setsockopt=208 getsockopt=209 shutdown=210
    sendmsg=211 recvmsg=212 readahead=213 brk=214 munmap=215 mremap=216 clone=220 execve=221
    mmap=222 fadvise64=223 mprotect=226 msync=227 mlock=228 munlock=229 mincore=232 madvise=233
    mbind=235 get_mempolicy=236 set_mempolicy=237 accept4=242 recvmmsg=243 wait4=260
    prlimit64=261 sendmmsg=269 renameat2=276 getrandom=278 memfd_create=279 execveat=281
    membarrier=283 mlock2=284 copy_file_range=285 preadv2=286 pwritev2=287 statx=291 rseq=293
    close_range=436 faccessat2=439 epoll_pwait2=441 fchmodat2=452
"""

# Machine name: (the kernel's audit architecture, its calls).
_TABLES = {"x86_64": (0xC000003E, _X86_64), "aarch64": (0xC00000B7, _AARCH64)}

Code = list[tuple[int, int, int, int]]

_ALLOW: Code = [(_RETURN, 0, 0, 0x7FFF0000)]


def _fail(number: int) -> Code:
    return [(_RETURN, 0, 0, 0x00050000 | number)]


_DENY, _PRETEND, _UNKNOWN = _fail(errno.EPERM), _fail(0), _fail(errno.ENOSYS)


def _when(argument: int, values: list[int], then: Code, otherwise: Code, mask: int = -1) -> Code:
    """Branch on an argument's low 32 bits, which is all that the kernel reads of these."""
    code = [(_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * argument), (_AND, 0, 0, mask & 0xFFFFFFFF)]
    for position, value in enumerate(values, start=1):
        code.append((_JUMP_IF_EQUAL, len(values) - position + len(otherwise), 0, value))
    return code + otherwise + then


def _when_above(argument: int, limit: int, then: Code, otherwise: Code) -> Code:
    """Compare all 64 bits of an argument."""
    offset, (high, low) = _ARGUMENTS_OFFSET + 8 * argument, divmod(limit, 1 << 32)
    return [
        (_LOAD, 0, 0, offset + 4),
        (_JUMP_IF_ABOVE, 3 + len(otherwise), 0, high),
        (_JUMP_IF_EQUAL, 0, 2, high),
        (_LOAD, 0, 0, offset),
        (_JUMP_IF_ABOVE, len(otherwise), 0, low),
        *otherwise,
        *then,
    ]


def _socket_rules(private_network: bool, gpu: bool) -> dict[str, Code]:
    if private_network:
        internet = _when(0, [_AF_INET, _AF_INET6], _when(2, [_TCP, _UDP], _ALLOW, _DENY), _DENY)
        family = _when(0, [_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK], _ALLOW, _DENY)
        usual = _when(2, [_DEFAULT_PROTOCOL], family, internet)
        return dict.fromkeys(_NETWORK, _ALLOW) | {"socket": usual, "socketpair": usual}
    # A datagram socket, even one of a pair, can send to any address.
    connected = _when(1, [_SOCK_STREAM, _SOCK_SEQPACKET], _ALLOW, _DENY, _SOCK_TYPE_MASK)
    local = _when(0, [_AF_UNIX], connected, _DENY)
    rules = dict.fromkeys(_NETWORK, _DENY) | {"socketpair": local}
    if gpu:
        # As it starts, CUDA listens on a socket and looks for a daemon. It can accept no one, and
        # is told that the daemon is not there.
        rules |= {"socket": local, "bind": _ALLOW, "listen": _ALLOW, "connect": _fail(errno.ENOENT)}
    return rules


def _signal_rules(signals_are_scoped: bool) -> dict[str, Code]:
    own = os.getpid()
    if signals_are_scoped:
        # Because it is traced, a namespace's first process could be stopped from inside.
        rules = dict.fromkeys(["kill", "tkill", "tgkill"], _when(0, [1], _DENY, _ALLOW))
    else:
        rules = {
            "kill": _when(0, [0, own], _ALLOW, _DENY),
            "tgkill": _when(0, [own], _ALLOW, _DENY),
        }
    # The tracer ends a program at any SIGSEGV but a page fault's. A crash handler that raises the
    # signal again now returns instead, and the fault repeats.
    return {
        name: _when(2 if name == "tgkill" else 1, [signal.SIGSEGV], _PRETEND, rule)
        for name, rule in rules.items()
    }


def _mapping_rule(mapping_bytes: int | None) -> Code:
    """The kernel logs a mapping that is larger than its memory. RLIMIT_DATA stops other kinds."""
    if mapping_bytes is None:
        return _ALLOW
    too_large = _when(3, [0], _ALLOW, _fail(errno.ENOMEM), _MAP_SHARED | _MAP_GROWSDOWN)
    return _when_above(1, mapping_bytes, too_large, _ALLOW)


def _ioctl_rule(private_network: bool, gpu: bool) -> Code:
    families = ([_SOCKET_IOCTLS] if private_network else []) + (_NVIDIA_IOCTLS if gpu else [])
    rest = _when(1, families, _ALLOW, _fail(errno.ENOTTY), _IOCTL_FAMILY_MASK)
    return _when(1, _DESCRIPTOR_IOCTLS, _ALLOW, rest)


def _open_rule(flags_argument: int) -> Code:
    """Landlock lets any file be opened for neither reading nor writing (O_ACCMODE), which is enough
    for an ioctl. Its early versions also let a reader truncate."""
    unchecked = [os.O_ACCMODE, os.O_TRUNC, os.O_TRUNC | os.O_ACCMODE]
    return _when(flags_argument, unchecked, _DENY, _ALLOW, os.O_TRUNC | os.O_ACCMODE)


def _rules(
    private_network: bool, gpu: bool, signals_are_scoped: bool, may_truncate: bool
) -> dict[str, Code]:
    # A thread with a table of its own would hold files where the watchdog does not look.
    shares_files = _when(0, [_CLONE_THREAD], _DENY, _ALLOW, _CLONE_THREAD | _CLONE_FILES)
    # A program's own filter could have the kernel log any call, with its name and path.
    no_filter = _when(0, [_PR_SET_SECCOMP], _fail(errno.EINVAL), _ALLOW)
    # A core limit of 0 would let a dump go to a crash reporter.
    keep_core_limit = _when(1, [resource.RLIMIT_CORE], _when_above(2, 0, _PRETEND, _ALLOW), _ALLOW)
    return {
        **dict.fromkeys(_ORDINARY, _ALLOW),
        **dict.fromkeys(_WITHOUT_EFFECT, _PRETEND),
        **dict.fromkeys(_UNSUPPORTED, _fail(errno.EOPNOTSUPP)),
        **_socket_rules(private_network, gpu),
        **_signal_rules(signals_are_scoped),
        # Told that it had set a name's time to now, `Path.touch` would not create the file.
        "utimensat": _when(2, [0], _when(1, [0], _PRETEND, _DENY), _PRETEND),
        "open": _open_rule(1),
        "openat": _open_rule(2),
        "truncate": _ALLOW if may_truncate else _DENY,
        "clone": _when(0, [0], shares_files, _DENY, _NEW_NAMESPACE_FLAGS | _CLONE_UNTRACED),
        "close_range": _when(2, [0], _ALLOW, _DENY, _CLOSE_RANGE_UNSHARE),
        # Whoever closes a lingering socket waits, and a program could pass one to the broker.
        "setsockopt": _when(1, [_SOL_SOCKET], _when(2, [_SO_LINGER], _PRETEND, _ALLOW), _ALLOW),
        "fcntl": _when(1, _OUTWARD_FCNTLS, _DENY, _ALLOW),
        "ioctl": _ioctl_rule(private_network, gpu),
        "prctl": _when(0, [libc.PR_SET_PDEATHSIG, libc.PR_SET_DUMPABLE], _PRETEND, no_filter),
        "prlimit64": _when(0, [0], keep_core_limit, _DENY),
        "setrlimit": _when(0, [resource.RLIMIT_CORE], _PRETEND, _ALLOW),
    }


def table_for(machine: str) -> tuple[int, dict[str, int]]:
    architecture, text = _TABLES[machine]
    pairs = (entry.split("=") for entry in text.split())
    return architecture, {name: int(number) for name, number in pairs}


def restrict(
    private_network: bool,
    gpu: bool,
    signals_are_scoped: bool,
    may_truncate: bool,
    mapping_bytes: int | None = None,
    is_sample: bool = False,
) -> None:
    rules = _rules(private_network, gpu, signals_are_scoped, may_truncate)
    rules["mmap"] = _mapping_rule(mapping_bytes)
    if is_sample:
        # Root would own the devices that a sample shares with the machine.
        rules |= dict.fromkeys(_FOR_SAMPLES if os.getuid() else ["setpgid"], _ALLOW)
        # The kernel logs a malformed netlink message with its sender's name.
        rules["socket"] = _when(0, [_AF_NETLINK], _fail(errno.EAFNOSUPPORT), rules["socket"])
    architecture, numbers = table_for(os.uname().machine)
    code = [(_LOAD, 0, 0, _ARCHITECTURE_OFFSET), (_JUMP_IF_EQUAL, 1, 0, architecture), *_UNKNOWN]
    code.append((_LOAD, 0, 0, _NUMBER_OFFSET))
    for name, action in rules.items():
        if name in numbers:
            code += [(_JUMP_IF_EQUAL, 0, len(action), numbers[name]), *action]
    code += _UNKNOWN
    compiled = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in code))
    program = struct.pack("HP", len(code), ctypes.addressof(compiled))
    libc.prctl(_PR_SET_SECCOMP, _FILTER_MODE, program)
