"""What an enclave must attest to: the `[attestation]` table of a plan.

A key with a default has a strict value as its default. Any other key is required, and is
waived only by the word "any" (or "none", for the GPU).
"""

import hashlib
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Discriminator, Field, StringConstraints, Tag

ZERO_REGISTER = "00" * 48
# Older Confidential Space images trust certificate authorities that were compromised.
OLDEST_SAFE_OS = 261001


def _hex(size: int) -> StringConstraints:
    return StringConstraints(pattern=f"^[0-9a-fA-F]{{{2 * size}}}$", to_lower=True)


def _word_or_value(word: str) -> Discriminator:
    """Pick the branch first, so that a mistake gets one complaint and not one from each."""
    return Discriminator(lambda value: "word" if value == word else "value")


T = TypeVar("T")
AnyOr = Annotated[
    Annotated[Literal["any"], Tag("word")] | Annotated[T, Tag("value")], _word_or_value("any")
]
NoneOr = Annotated[
    Annotated[Literal["none"], Tag("word")] | Annotated[T, Tag("value")], _word_or_value("none")
]
Some = Annotated[tuple[T, ...], Field(min_length=1, max_length=256)]
Register = Annotated[str, _hex(48)]
Word = Annotated[str, StringConstraints(pattern=r"^[0-9A-Za-z][0-9A-Za-z.:-]{0,63}$")]
ImageDigest = Annotated[str, StringConstraints(pattern="^sha256:[0-9a-f]{64}$")]
TdFeature = Literal["pks", "key-locker", "perfmon"]
Issuer = Literal["google-pki", "google-oidc", "intel"]
# "Revoked" is absent on purpose: no plan can accept it.
TcbStatus = Literal[
    "UpToDate",
    "SWHardeningNeeded",
    "ConfigurationNeeded",
    "ConfigurationAndSWHardeningNeeded",
    "OutOfDate",
    "OutOfDateConfigurationNeeded",
    "TDRelaunchAdvised",
    "TDRelaunchAdvisedConfigurationNeeded",
]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, defer_build=True)


class GpuVersions(_Table):
    """The driver and VBIOS versions that an H100 may run."""

    driver_versions: AnyOr[Some[Word]]
    vbios_versions: AnyOr[Some[Word]]

    def describe(self) -> list[str]:
        return [
            f"GPU driver: {_listed(self.driver_versions)}; VBIOS: {_listed(self.vbios_versions)}."
        ]


class GpuPolicy(GpuVersions):
    """The GPUs of a TDX guest: one H100, or a whole board of eight with its four switches."""

    count: Literal[1, 8]
    serials: AnyOr[Some[Annotated[str, _hex(9)]]]

    def describe(self) -> list[str]:
        lines = [f"{self.count} x NVIDIA H100 in confidential mode, with devtools off."]
        lines += [*super().describe(), f"GPU serial numbers: {_listed(self.serials)}."]
        if self.count > 1:
            lines.append("Relaxed: traffic between the GPUs of the board is not encrypted.")
        return lines


class _Platform(_Table):
    simulated: bool
    tcb_statuses: Some[TcbStatus] = ("UpToDate",)

    def _common_lines(self) -> list[str]:
        lines = []
        if self.simulated:
            lines.append("SIMULATED: evidence is signed with public test keys and proves nothing.")
        if weaker := [status for status in self.tcb_statuses if status != "UpToDate"]:
            lines.append(f"Relaxed: accepts a machine whose patch level is {' or '.join(weaker)}.")
        return lines


class TdxPolicy(_Platform):
    """An Intel TDX guest that hands out raw quotes."""

    kind: Literal["tdx"]
    mrtd: Register
    rtmr0: Register
    rtmr1: Register
    rtmr2: Register
    rtmr3: Register
    mrconfigid: AnyOr[Register] = ZERO_REGISTER
    mrowner: AnyOr[Register] = ZERO_REGISTER
    mrownerconfig: AnyOr[Register] = ZERO_REGISTER
    xfam: AnyOr[Annotated[str, _hex(8)]]
    td_features: tuple[TdFeature, ...] = ()
    min_tcb_evaluation: Annotated[int, Field(ge=1, le=65535)]
    advisories: AnyOr[tuple[Word, ...]] = ()
    machines: AnyOr[Some[Annotated[str, _hex(16)]]]
    gpu: NoneOr[GpuPolicy]

    @property
    def measurement(self) -> str:
        """One name for the image. MRCONFIGID is in it because some images boot what it names."""
        registers = (self.mrtd, self.rtmr0, self.rtmr1, self.rtmr2, self.rtmr3, self.mrconfigid)
        return "tdx:" + hashlib.sha256(" ".join(registers).encode()).hexdigest()

    @property
    def requires_gpu(self) -> bool:
        return self.gpu != "none"

    def describe(self) -> list[str]:
        """The policy in plain words, with every relaxation."""
        lines = [
            f"An Intel TDX guest, not in debug mode, whose image measures {self.measurement}.",
            f"Patch level judged by Intel's TCB evaluation {self.min_tcb_evaluation} or later.",
            f"Machines (by PPID): {_listed(self.machines)}. CPU features (XFAM): {self.xfam}.",
            *(["No GPU."] if self.gpu == "none" else self.gpu.describe()),
            *self._common_lines(),
        ]
        if self.advisories:
            lines.append(f"Relaxed: accepts open Intel advisories: {_listed(self.advisories)}.")
        if self.td_features:
            lines.append(f"Relaxed: the guest may have {_listed(self.td_features)} turned on.")
        for name in ("mrconfigid", "mrowner", "mrownerconfig"):
            if (value := getattr(self, name)) != ZERO_REGISTER:
                lines.append(f"Relaxed: {name.upper()} is {value} instead of zero.")
        return lines


class ConfidentialSpacePolicy(_Platform):
    """A container in Google Cloud Confidential Space, vouched for by a token."""

    kind: Literal["confidential-space"]
    issuer: Issuer
    image_digest: ImageDigest
    min_os_version: Annotated[int, Field(ge=100000, le=999999)] = OLDEST_SAFE_OS
    projects: AnyOr[Some[Word]]
    zones: AnyOr[Some[Word]]
    gpu: NoneOr[GpuVersions]

    @property
    def measurement(self) -> str:
        """The image digest. It fixes the command too, since no override is ever accepted."""
        return self.image_digest

    @property
    def requires_gpu(self) -> bool:
        return self.gpu != "none"

    def describe(self) -> list[str]:
        """The policy in plain words, with every relaxation."""
        issuer = "Intel" if self.issuer == "intel" else "Google"
        lines = [
            f"A production Confidential Space VM on Intel TDX, running {self.image_digest}.",
            f"Both parties trust {issuer}, which inspects the machine and issues the token.",
            f"Projects: {_listed(self.projects)}. Zones: {_listed(self.zones)}.",
            f"Confidential Space image {self.min_os_version} or later.",
        ]
        if self.gpu == "none":
            lines.append("No GPU.")
        else:
            lines += ["1 x NVIDIA H100 in confidential mode.", *self.gpu.describe()]
        lines += self._common_lines()
        if self.min_os_version < OLDEST_SAFE_OS:
            lines.append(f"Relaxed: accepts images before {OLDEST_SAFE_OS}, which are unsafe.")
        if self.issuer == "google-oidc":
            lines.append("Relaxed: a later reader has only the parties' word for the token's key.")
        return lines


Policy = Annotated[TdxPolicy | ConfidentialSpacePolicy, Field(discriminator="kind")]


def _listed(values: str | tuple[str, ...]) -> str:
    return values if isinstance(values, str) else ", ".join(values)
