"""What the image holds and how it starts. The locks turn these names into exact files."""

from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

SOURCE_ROOT = Path(__file__).resolve().parent.parent

DEBIAN_RELEASE = "bookworm"
PYTHON_VERSION = "3.11"
PYTHON = f"/usr/bin/python{PYTHON_VERSION}"
SITE = f"usr/local/lib/python{PYTHON_VERSION}/dist-packages"
# On the container's writable layer, which lies on the VM's encrypted disk.
VAULT = "var/lib/blindeval"
# The time of every file: 2000-01-01. Zip files cannot hold a time before 1980.
EPOCH = 946_684_800


@dataclass(frozen=True)
class Variant:
    debian: tuple[str, ...]
    # Besides the project's own dependencies: whole extras, single packages from any extra, and
    # requirements of the image alone.
    extras: tuple[str, ...] = ()
    from_extras: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()


_SYSTEM = (
    *("bubblewrap", "ca-certificates", "coreutils", "dash", "libstdc++6", "python3", "tini"),
    "tzdata",
)
# What a model expects to find when a task gives it a shell.
_SHELL = ("bash", "diffutils", "findutils", "grep", "gzip", "sed")
VARIANTS = {
    "base": Variant(debian=_SYSTEM, from_extras=("syft-restrict",)),
    "gpu": Variant(
        # On CUDA, PyTorch runs some operations through Triton, which compiles C on first use.
        debian=(*_SYSTEM, *_SHELL, "gcc", "libc6-dev", f"libpython{PYTHON_VERSION}-dev"),
        extras=("hf", "inspect", "lm-eval", "syft"),
        # The release that the tests run on. `===` keeps out a local build, such as `+cpu`.
        requirements=("torch===2.13.0", "transformers[serving]"),
    ),
}

# What the build runs besides the standard library. Locked, since it decides bytes of the image.
TOOLS = ["installer>=0.7"]

# Other packages depend on these only for their installation scripts, which never run.
INSTALLERS = {"debconf", "dpkg", "openssl", "tar"}

# These have no wheel. They are plain Python, so the named paths are copied and no setup.py runs.
SOURCE_ONLY = {
    "rouge-score": "rouge_score",
    "sqlitedict": "sqlitedict.py",
    "word2number": "word2number",
}

# The Python files of ours that go in: the trusted process, the stock programs and what they import.
OUR_FILES = (
    "attestation/",
    "enclave/",
    "orchestrator/__init__.py",
    "orchestrator/confined/",
    "orchestrator/protocol/",
    "orchestrator/storage/__init__.py",
    "orchestrator/storage/files.py",
    "orchestrator/storage/temporary.py",
    "owner_client/",
    "evaluator_client/",
)
# Of those, what runs only on a party's own machine. Each is the start of a path.
NEVER_SHIPPED = (
    "attestation/describe.py",
    "attestation/verify.py",
    "attestation/simulator/",
    "attestation/*/simulator",
    "attestation/*/catalog.py",
    "attestation/*/description.py",
    "attestation/confidential_space/verifier.py",
    "enclave/dev/",
    "*_client/__main__.py",
    "*_client/cli.py",
    "owner_client/owner.py",
    "evaluator_client/evaluator.py",
    "evaluator_client/programs/worlds/replay/",
)

# Each is written out, even where it is the launcher's default today.
_LAUNCH_POLICY = {
    "allow_env_override": "BLINDEVAL_PLAN_DIGEST",
    "allow_cmd_override": "false",
    "allow_capabilities": "false",
    "allow_cgroups": "false",
    "log_redirect": "never",
    "monitoring_memory_allow": "never",
}
CONTAINER = {
    # tini is process 1. It passes signals on and reaps only what falls to it: the enclave is a
    # subreaper, so it keeps the exit statuses of its programs.
    "Entrypoint": ["/usr/bin/tini", "--", PYTHON, "-I", "-B", "-m", "enclave"],
    "Env": [
        "PATH=/usr/local/bin:/usr/bin",
        "LANG=C.UTF-8",
        "SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt",
        f"TMPDIR=/{VAULT}",
    ],
    "ExposedPorts": {"8443/tcp": {}},
    "Labels": {f"tee.launch_policy.{name}": value for name, value in _LAUNCH_POLICY.items()},
    # Root, so that each program can have a uid of its own.
    "User": "0:0",
    "WorkingDir": "/",
}


def our_files(root: Path = SOURCE_ROOT) -> list[str]:
    patterns = (f"{each}**/*.py" if each.endswith("/") else each for each in OUR_FILES)
    names = {path.relative_to(root).as_posix() for each in patterns for path in root.glob(each)}
    return sorted(
        name for name in names if not any(fnmatch(name, f"{each}*") for each in NEVER_SHIPPED)
    )
