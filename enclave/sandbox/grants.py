"""The parts of the machine that every program may read. None of them holds a secret."""

import glob
import os
import sys

from orchestrator.protocol.programs import PACKAGES

SOURCE_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))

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

DEVICES = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"]
MACHINE_FACTS = ["/proc/cpuinfo", "/proc/meminfo"]
GPU_FACTS = """
    /proc/devices /proc/driver/nvidia /proc/driver/nvidia-uvm /proc/modules
    /proc/sys/vm/mmap_min_addr
""".split()
_DRIVER_FOLDERS = [
    "/usr/local/nvidia/lib64",
    f"/usr/lib/{os.uname().machine}-linux-gnu",
    "/usr/lib64",
]


def site_folders() -> list[str]:
    names = ("site-packages", "dist-packages")
    return [path for path in sys.path if os.path.basename(path) in names and os.path.isdir(path)]


def runtime(gpu: bool) -> list[str]:
    """The system's libraries, Python, its installed packages and our own."""
    paths = [
        *_SYSTEM,
        *(os.path.join(top, part) for top in (sys.base_prefix, sys.prefix) for part in _PYTHON),
        *site_folders(),
        *(os.path.join(SOURCE_ROOT, package) for package in PACKAGES),
        *(path for pattern in _GPU if gpu for path in glob.glob(pattern)),
    ]
    return [path for path in dict.fromkeys(paths) if os.path.exists(path)]


def gpu_environment() -> dict[str, str]:
    """Triton would ask ldconfig where the driver is, and ldconfig is out of reach."""
    found = (each for each in _DRIVER_FOLDERS if os.path.exists(f"{each}/libcuda.so.1"))
    folder = next(found, _DRIVER_FOLDERS[0])
    return {"LD_LIBRARY_PATH": _DRIVER_FOLDERS[0], "TRITON_LIBCUDA_PATH": folder}


def gpu_devices() -> list[str]:
    return sorted(path for pattern in _GPU_DEVICES for path in glob.glob(pattern))
