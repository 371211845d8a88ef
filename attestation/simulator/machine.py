"""The simulated machine of any platform: its kinds, image and policy, and how it can misbehave.

Each platform's `catalog` adds its own kinds and faults.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from attestation.evidence import Evidence, EvidenceRefused
from attestation.platforms import PLATFORMS, Collector
from attestation.policy import Policy

# TDX is first, because the demo shows a fault on the first kind that has it.
_CATALOGS = {name: PLATFORMS[name].load("catalog") for name in ("tdx", *PLATFORMS)}
_PLATFORM_OF: dict[str, str] = {kind: name for name in _CATALOGS for kind in _CATALOGS[name].KINDS}
KINDS = tuple(_PLATFORM_OF)
_GPU = tuple(kind for kind in KINDS if kind.endswith("h100"))


class Fault(NamedTuple):
    """A misbehaviour, the kinds that can show it, and the name under which a party refuses it."""

    description: str
    kinds: tuple[str, ...]
    reason: str


FAULTS = {
    "debug": Fault("the host can read the VM's memory", KINDS, "debug_mode"),
    "old-tcb": Fault("the machine lacks security updates", KINDS, "tcb_not_accepted"),
    "wrong-image": Fault("other code runs in the enclave", KINDS, "measurement_mismatch"),
    "wrong-plan": Fault("the enclave was launched for another plan", KINDS, "launch_mismatch"),
    "replay": Fault("evidence from an earlier exchange is sent again", KINDS, "binding_mismatch"),
    "relay": Fault("an impostor passes on a genuine enclave's evidence", KINDS, "binding_mismatch"),
    "gpu-missing": Fault("the evidence covers no GPU", _GPU, "gpu_missing"),
    "gpu-unprotected": Fault("the GPU's confidential mode is off", _GPU, "gpu_not_confidential"),
    "devtools": Fault("the host can inspect the GPU", _GPU, "gpu_devtools"),
    **{name: Fault(*row) for each in _CATALOGS.values() for name, row in each.FAULTS.items()},
}


def kind_of(policy: Policy) -> str:
    """The entry of `KINDS` that a policy asks for."""
    catalog = _CATALOGS[policy.kind]
    return next(kind for kind in KINDS if catalog.KINDS.get(kind) == catalog.entry_for(policy))


def measure(root: Path, folders: Sequence[str]) -> bytes:
    """Hash the name and content of every file in `folders`, compiled Python aside."""
    digest = hashlib.sha256()
    for folder in sorted(folders):
        files = (path.relative_to(root) for path in (root / folder).rglob("*") if path.is_file())
        names = sorted(file.as_posix() for file in files if "__pycache__" not in file.parts)
        if not names:
            raise FileNotFoundError(f"there is no source to measure in {root / folder}")
        for name in names:
            digest.update(name.encode() + b"\0")
            digest.update(hashlib.sha256((root / name).read_bytes()).digest())
    return digest.digest()


def policy_for(kind: str, source_digest: bytes) -> Policy:
    """The strict policy that a well-behaved simulator of `kind` meets."""
    if kind not in KINDS:
        raise ValueError(f"unknown kind {kind!r}; choose from {', '.join(KINDS)}")
    policy: Policy = PLATFORMS[_PLATFORM_OF[kind]].load("simulator").policy_for(kind, source_digest)
    return policy


@contextmanager
def simulate(
    policy: Policy, *, source_digest: bytes, launch: str, state_dir: Path, fault: str | None
) -> Iterator[Collector]:
    """Run the platform that `policy` names. It attests to `source_digest`, whatever is expected."""
    if not policy.simulated:
        problem = "the plan asks for real hardware, which the simulator cannot stand in for"
        raise EvidenceRefused("wrong_evidence_kind", problem)
    if fault is not None and (fault not in FAULTS or kind_of(policy) not in FAULTS[fault].kinds):
        raise ValueError(f"a simulated {kind_of(policy)} has no fault named {fault!r}")
    if fault == "wrong-image":
        source_digest = _something_else(source_digest)
    if fault == "wrong-plan":
        launch = _something_else(launch.encode()).hex()
    simulator = PLATFORMS[policy.kind].load("simulator")
    with simulator.simulate(policy, source_digest, launch, state_dir, fault) as collector:
        impostor = _Impostor(collector, replays=fault == "replay")
        yield impostor if fault in ("replay", "relay") else collector


@dataclass
class _Impostor:
    """Passes on a genuine enclave's evidence, whose own keys give another binding.

    One that `replays` answers every challenge with the first evidence that it got.
    """

    genuine: Collector
    replays: bool
    _last: Evidence | None = None

    def collect(self, policy: Policy, binding: bytes) -> Evidence:
        if not (self.replays and self._last):
            self._last = self.genuine.collect(policy, _something_else(binding))
        return self._last

    def require_valid(
        self, evidence: Evidence, policy: Policy, binding: bytes, at: datetime
    ) -> None:
        self.genuine.require_valid(evidence, policy, binding, at)


def _something_else(value: bytes) -> bytes:
    return hashlib.sha256(b"not " + value).digest()
