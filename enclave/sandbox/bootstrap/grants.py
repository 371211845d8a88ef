"""What a program may see of the machine: as paths for Landlock, and as mounts for bubblewrap.

None of the machine's own folders that are named here holds a secret.
"""

import glob
import os
import re
import sys
from pathlib import Path

from enclave.sandbox.spec import CELL_INSIDE, SOURCE_ROOT, Spec
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.programs import PACKAGES

SAMPLE_FOLDER = "/sample"
SMALLEST_SAMPLE_MIB = 512

_SYSTEM = """
    /bin /lib /lib64 /usr/bin /usr/include /usr/lib /usr/lib64 /usr/libexec /usr/share
    /usr/local/bin /usr/local/lib
    /etc/alternatives /etc/group /etc/hosts /etc/ld.so.cache /etc/localtime /etc/mime.types
    /etc/nsswitch.conf /etc/os-release /etc/passwd /etc/ssl/certs /etc/ssl/openssl.cnf
    /sys/devices/system/cpu /sys/devices/system/node /sys/kernel/mm/transparent_hugepage
""".split()
_PYTHON = ["bin", "include", "lib", "lib64", "pyvenv.cfg"]
_GPU = """
    /usr/local/nvidia /usr/local/cuda* /sys/bus/pci /sys/devices/pci* /sys/module/nvidia*
    /sys/devices/system/memory/block_size_bytes
""".split()
_GPU_DEVICES = ["/dev/nvidia[0-9]*", "/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"]

_DEVICES = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"]
_MACHINE_FACTS = ["/proc/cpuinfo", "/proc/meminfo"]
_GPU_FACTS = """
    /proc/devices /proc/driver/nvidia /proc/driver/nvidia-uvm /proc/modules
    /proc/sys/vm/mmap_min_addr
""".split()
_DRIVER_FOLDERS = [
    "/usr/local/nvidia/lib64",
    f"/usr/lib/{os.uname().machine}-linux-gnu",
    "/usr/lib64",
]

_CAP_SYS_ADMIN = 21
_NEEDED_TO_DROP_ROOT = ["CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP", "CAP_DAC_OVERRIDE"]


def is_privileged() -> bool:
    """Whether we can make namespaces without a user namespace."""
    effective = re.findall(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[0]
    return os.geteuid() == 0 and bool(int(effective, 16) >> _CAP_SYS_ADMIN & 1)


def gpu_environment() -> dict[str, str]:
    """Triton would ask ldconfig where the driver is, and ldconfig is out of reach."""
    found = (each for each in _DRIVER_FOLDERS if os.path.exists(f"{each}/libcuda.so.1"))
    folder = next(found, _DRIVER_FOLDERS[0])
    return {"LD_LIBRARY_PATH": _DRIVER_FOLDERS[0], "TRITON_LIBCUDA_PATH": folder}


def landlock_paths(spec: Spec) -> tuple[list[str], list[str]]:
    """What the program may read, and what it may also write."""
    cell, own_process = spec.cell, "/proc" if spec.layers.own_procfs else "/proc/self"
    readable = [*_runtime(spec), str(cell.asset), str(cell.code), own_process, *_facts(spec)]
    writable = [str(cell.scratch), *_devices(spec)]
    if spec.gpu:
        writable.append("/proc" if spec.layers.own_procfs else "/proc/self/task")
    return readable, writable


def bubblewrap_for_program(spec: Spec) -> list[str]:
    cell, scratch = spec.cell, str(CELL_INSIDE.scratch)
    return [
        *_namespaces(spec),
        *_machine(spec),
        *_mount("--ro-bind", str(cell.asset), str(CELL_INSIDE.asset)),
        *_mount("--ro-bind", str(cell.code), str(CELL_INSIDE.code)),
        *(
            _memory(scratch, 2 * spec.scratch_mib * MIB)
            if spec.layers.memory_scratch
            else ["--bind", str(cell.scratch), scratch]
        ),
        *("--symlink", scratch, "/dev/shm", "--remount-ro", "/", "--"),
    ]


def bubblewrap_for_sample(spec: Spec) -> list[str]:
    """A sample may write anywhere but in the machine's own folders, and all of it is memory."""
    words = [*_namespaces(spec), *_memory("/", spec.scratch_mib * MIB // 4)]
    for folder in (SAMPLE_FOLDER, "/tmp", "/var", "/var/tmp", "/dev", "/dev/shm"):
        words += ["--perms", "1777", "--dir", folder]
    words += _machine(spec)
    for name, end in {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}.items():
        words += ["--symlink", f"/proc/self/fd{end}", f"/dev/{name}"]
    return [*words, "--as-pid-1", "--"]


def _runtime(spec: Spec) -> list[str]:
    """The system's libraries, Python, its installed packages and our own."""
    prefixes = sys.base_prefix, spec.python_prefix
    paths = [
        *_SYSTEM,
        *(os.path.join(prefix, part) for prefix in prefixes for part in _PYTHON),
        *spec.site_folders,
        *(os.path.join(SOURCE_ROOT, package) for package in PACKAGES),
        *(path for pattern in _GPU if spec.gpu for path in glob.glob(pattern)),
        *spec.also_readable,
    ]
    return [path for path in dict.fromkeys(paths) if os.path.exists(path)]


def _facts(spec: Spec) -> list[str]:
    return _MACHINE_FACTS + (_GPU_FACTS if spec.gpu else [])


def _devices(spec: Spec) -> list[str]:
    return _DEVICES + sorted(path for each in _GPU_DEVICES if spec.gpu for path in glob.glob(each))


def _namespaces(spec: Spec) -> list[str]:
    words = [spec.bubblewrap_path, "--die-with-parent"]
    words += [f"--unshare-{kind}" for kind in ("net", "ipc", "uts", "cgroup-try")]
    if not is_privileged():
        return [*words, "--unshare-user"]
    words += ["--cap-drop", "ALL"]
    return words + [word for name in _NEEDED_TO_DROP_ROOT for word in ("--cap-add", name)]


def _machine(spec: Spec) -> list[str]:
    """The mounts are read-only, so reading a file changes no access time."""
    layers, readable = spec.layers, _runtime(spec)
    # CUDA fails to start unless it can name its threads through procfs.
    may_write_procfs = spec.gpu and layers.landlock_abi
    if layers.own_procfs:
        words = ["--unshare-pid", "--proc", "/proc"]
        # Process 1 is bubblewrap's, has no system-call filter, and could be rewritten there.
        words += [] if may_write_procfs else ["--remount-ro", "/proc"]
    elif may_write_procfs and layers.own_uid:
        # The enclave's own, with its pid namespace. Landlock and the program's uid protect it.
        words = ["--bind", "/proc", "/proc"]
    else:
        words = ["--unshare-pid"]
        readable += _facts(spec)
    for path in readable:
        words += _mount("--ro-bind-try", path, path)
    for path in _devices(spec):
        words += _mount("--dev-bind", path, path)
    return words


def _mount(kind: str, source: str, target: str) -> list[str]:
    # bubblewrap would copy a private parent's mode, and shut the program's uid out.
    return ["--dir", os.path.dirname(target), kind, source, target]


def _memory(target: str, size: int) -> list[str]:
    return ["--perms", "0777", "--size", str(size), "--tmpfs", target]
