"""Runs the built image under runc, with the settings that Confidential Space gives a container."""

import contextlib
import json
import os
import re
import resource
import secrets
import signal
import subprocess
import tempfile
from pathlib import Path

from attestation.confidential_space.simulator import Launcher, h100_claim, listening
from attestation.evidence import LAUNCH_VARIABLE
from deploy.recipe import VAULT
from orchestrator.launchers.simulator import Launched
from tests.image import vm
from tests.support import World, eventually, merged

# The folder that `tests.image.prepare` filled.
PREPARED = os.environ.get("BLINDEVAL_TEST_IMAGE") and Path(os.environ["BLINDEVAL_TEST_IMAGE"])

ADDRESS = "127.0.0.1:8443"
LAUNCHER_FOLDER = "/run/container_launcher"
CLOUD_CREDENTIAL = "attestation_verifier_claims_token"
GPU_DEVICES = ["/dev/nvidia0", "/dev/nvidiactl", "/dev/nvidia-uvm"]
GPU_DRIVER = "/usr/local/nvidia/lib64/libcuda.so.1"

# containerd's defaults.
CAPABILITIES = [
    f"CAP_{name}"
    for name in """CHOWN DAC_OVERRIDE FSETID FOWNER MKNOD NET_RAW SETGID SETUID SETFCAP SETPCAP
    NET_BIND_SERVICE SYS_CHROOT KILL AUDIT_WRITE""".split()
]
_MASKED = """/proc/acpi /proc/asound /proc/kcore /proc/keys /proc/latency_stats /proc/timer_list
    /proc/timer_stats /proc/sched_debug /proc/scsi /sys/firmware""".split()
_READ_ONLY = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger".split()
_OPEN_FILES = 131_072


def image_digest():
    return (PREPARED / "digest").read_text().strip()


def variant():
    (entry,) = json.loads((PREPARED / "oci" / "index.json").read_text())["manifests"]
    return entry["annotations"]["org.opencontainers.image.ref.name"]


def pid_inside(pid):
    """The container's name for one of its processes."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"NSpid:\t(.*)", status)[0].split()[1])


def _mount(kind, target, *options):
    return {"type": kind, "source": kind, "destination": target, "options": ["nosuid", *options]}


def _bind(source, target):
    return {"type": "bind", "source": str(source), "destination": str(target), "options": ["rbind"]}


class Container(contextlib.ExitStack):
    """`folder` gets its writable layer and its output. `extra` maps inner paths to outer."""

    def __init__(self, folder, plan_digest, *, gpu=False, extra=()):
        super().__init__()
        self._name = f"blindeval-test-{secrets.token_hex(6)}"
        self._binds = {vm.enter(): vm.enter(), **dict(extra)}
        self.writable_layer, self.output = folder / "layer", folder / "output"
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self._bundle = Path(self.enter_context(tempfile.TemporaryDirectory()))
            self._runc = ["runc", "--root", self._bundle / "state"]
            self.root = self._mount_root(folder)
            self._serve_tokens(plan_digest, gpu)
            self._start(self._specification(plan_digest, gpu))
            on_failure.pop_all()

    def wait_until_listening(self):
        eventually(lambda: "listening" in self.output.read_text() or self.exited())
        assert not self.exited(), self.output.read_text()

    def exited(self):
        return self._process.poll() is not None

    def exit_code(self):
        return self._process.wait(60)

    @property
    def init_pid(self):
        return int(eventually(lambda: next(self._bundle.glob("pid"), None)).read_text())

    @property
    def enclave_pid(self):
        return int(Path(f"/proc/{self.init_pid}/task/{self.init_pid}/children").read_text())

    def pids(self):
        listing = subprocess.check_output([*self._runc, "ps", "--format=json", self._name])
        return json.loads(listing)

    def python(self, *words, **options):
        """Run the image's Python beside the enclave, unconfined."""
        command = [*self._runc, "exec", self._name, "python3", "-B", *words]
        return subprocess.check_output(command, text=True, **{"input": "", **options})

    def _mount_root(self, folder):
        root, work = self._bundle / "rootfs", folder / "work"
        for each in (root, work, self.writable_layer):
            each.mkdir(parents=True)
        self.writable_layer.chmod(0o755)
        image = PREPARED / "bundle" / "rootfs"
        layers = f"lowerdir={image},upperdir={self.writable_layer},workdir={work}"
        vm.mount("-t", "overlay", "-o", layers, "overlay", root)
        self.callback(subprocess.run, ["umount", "--lazy", root], check=True)
        return root

    def _serve_tokens(self, plan_digest, gpu):
        folder = self._binds[LAUNCHER_FOLDER] = self._bundle / "launcher"
        folder.mkdir()
        (folder / CLOUD_CREDENTIAL).write_text("bait")
        overrides, claim = {LAUNCH_VARIABLE: plan_digest}, h100_claim() if gpu else {}
        launcher = Launcher(False, image_digest(), overrides, nvidia_gpu=claim)
        self.enter_context(listening(folder / "teeserver.sock", launcher))

    def _specification(self, plan_digest, gpu):
        # umoci derived the command, the environment and the user from the image.
        image = json.loads((PREPARED / "bundle" / "config.json").read_text())["process"]
        open_files = min(_OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        if gpu:
            self._binds[GPU_DRIVER] = self._bundle / "driver"
            self._binds[GPU_DRIVER].write_text("bait")
        # Stand-ins, which behave as /dev/zero does.
        device = {"type": "c", "major": 1, "minor": 5, "fileMode": 0o666}
        return {
            "ociVersion": "1.0.2",
            "root": {"path": "rootfs"},
            "hostname": "simulated",
            "process": {
                **{key: image[key] for key in ("args", "cwd", "user")},
                "env": [*image["env"], f"{LAUNCH_VARIABLE}={plan_digest}"],
                "capabilities": dict.fromkeys(["bounding", "effective", "permitted"], CAPABILITIES),
                "noNewPrivileges": True,
                "oomScoreAdj": 1000,
                "rlimits": [{"type": "RLIMIT_NOFILE", "hard": open_files, "soft": open_files}],
            },
            "mounts": [
                _mount("proc", "/proc", "noexec", "nodev"),
                _mount("tmpfs", "/dev", "mode=755", "size=65536k"),
                _mount("sysfs", "/sys", "noexec", "nodev", "ro"),
                _mount("tmpfs", "/run", "mode=755", "size=65536k"),
                *(_bind(path, path) for path in ("/dev/pts", "/dev/shm")),
                *(_bind(outside, inside) for inside, outside in self._binds.items()),
            ],
            "linux": {
                # The network and IPC namespaces are those that `vm.enter` made.
                "namespaces": [{"type": kind} for kind in ("pid", "uts", "mount")],
                # Confidential Space has no swap, and the enclave would refuse this machine's.
                "maskedPaths": [*_MASKED, "/proc/swaps"],
                "readonlyPaths": _READ_ONLY,
                "devices": [{"path": path, **device} for path in GPU_DEVICES if gpu],
                "resources": {"devices": [{"allow": False, "access": "rwm"}]},
            },
        }

    def _start(self, specification):
        (self._bundle / "config.json").write_text(json.dumps(specification))
        command = [*self._runc, "run", "--pid-file", self._bundle / "pid", self._name]
        with self.output.open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self._process = subprocess.Popen(command, cwd=self._bundle, **streams)
        self.callback(self._process.wait)
        remove = [*self._runc, "delete", "--force", self._name]
        self.callback(subprocess.run, remove, capture_output=True)


class ImageWorld(World):
    """A `World` whose enclave is the image. Its plan names the image's real digest."""

    def __init__(self, folder, *, gpu=False, **plan_changes):
        vm.enter()
        policy = {"attestation": {"image_digest": image_digest()}}
        kind = "confidential-space" + "-h100" * gpu
        super().__init__(folder, kind, **merged(policy, plan_changes))
        self.container = None

    def launch(self, **options):
        gpu = self.plan.attestation.requires_gpu
        self.container = Container(self.folder / "container", self.plan.digest, gpu=gpu, **options)
        self.container.wait_until_listening()
        self.state = self.container.root / VAULT
        self.launched = Launched(ADDRESS, self.plan.digest, self.container.enclave_pid)
        return self

    def signal(self, number=signal.SIGTERM):
        """As the platform does, to process 1."""
        os.kill(self.container.init_pid, number)

    def exit_code(self):
        return self.container.exit_code()

    def close(self):
        if self.container:
            self.container.close()
