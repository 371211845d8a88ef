"""How a verifier reports: an ordered list of checks, and what the evidence says of the machine."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from attestation.certificates import VENDOR_ROOTS, Roots
from attestation.evidence import EvidenceRefused
from attestation.policy import GpuVersions


@dataclass(frozen=True)
class Check:
    """One thing that was examined. `detail` may quote the evidence: escape it before printing."""

    name: str
    passed: bool
    detail: str


class CheckFailed(EvidenceRefused):
    """`checks` ends with the one that failed."""

    def __init__(self, reason: str, message: str, checks: tuple[Check, ...]) -> None:
        super().__init__(reason, message)
        self.checks = checks


@dataclass
class Checklist:
    """One verification: the time and the roots by which it judges, and its checks in order.

    The first failure raises, so there is no result to forget.
    """

    at: datetime
    roots: Roots = VENDOR_ROOTS
    checks: tuple[Check, ...] = ()

    def note(self, name: str, detail: str) -> None:
        self.checks += (Check(name, True, detail),)

    def refusal(self, name: str, reason: str, detail: str) -> CheckFailed:
        self.checks += (Check(name, False, detail),)
        return CheckFailed(reason, f"{name}: {detail}", self.checks)

    def require(self, name: str, reason: str, holds: bool, *, expected: str, found: str) -> None:
        if not holds:
            raise self.refusal(name, reason, f"expected {expected}, found {found or 'nothing'}")
        self.note(name, found or "nothing")

    def equal(self, name: str, reason: str, *, expected: str, found: str) -> None:
        self.require(name, reason, expected == found, expected=expected, found=found)

    def among(self, name: str, reason: str, *, allowed: str | Collection[str], found: str) -> None:
        """Require `found` to be one of `allowed`, be that value, or be waived by the word "any"."""
        if allowed == "any":
            self.note(name, f"{found} (not pinned)")
            return
        values = [allowed] if isinstance(allowed, str) else list(allowed)
        self.require(name, reason, found in values, expected=" or ".join(values), found=found)

    @contextmanager
    def step(self, name: str) -> Iterator[Callable[[str], None]]:
        """Put a refusal raised in the block down to `name`. Yields the way to record a pass."""
        try:
            yield lambda detail: self.note(name, detail)
        except EvidenceRefused as refused:
            raise self.refusal(name, refused.reason, refused.message) from None


@dataclass(frozen=True)
class Platform:
    """Each of `weaknesses` is a sentence. Only a relaxed policy accepts evidence that has any."""

    place: str
    weaknesses: tuple[str, ...]


def patch_weaknesses(statuses: Iterable[str]) -> list[str]:
    return [
        f"The evidence gives the machine's patch level as {status}, not UpToDate."
        for status in dict.fromkeys(statuses)
        if status != "UpToDate"
    ]


def check_versions(
    checks: Checklist, label: str, policy: GpuVersions, *, driver: str, vbios: str
) -> None:
    for name, allowed, found in (
        ("driver", policy.driver_versions, driver),
        ("VBIOS", policy.vbios_versions, vbios),
    ):
        pinned = allowed if allowed == "any" else [version.upper() for version in allowed]
        title = f"{label} {name} version"
        checks.among(title, "gpu_version_not_accepted", allowed=pinned, found=found.upper())
