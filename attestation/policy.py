"""What an enclave must attest to: the `[attestation]` table of a plan.

A key with a default has a strict value as its default. Any other key is required, and is
waived only by the word "any" (or "none", for the GPU).
"""

from abc import abstractmethod
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Discriminator, Field, StringConstraints, Tag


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
Word = Annotated[str, StringConstraints(pattern=r"^[0-9A-Za-z][0-9A-Za-z.:-]{0,63}$")]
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


class Policy(_Table):
    """Each platform has a subclass."""

    kind: str
    simulated: bool
    tcb_statuses: Some[TcbStatus] = ("UpToDate",)
    gpu: NoneOr[GpuVersions]

    @property
    @abstractmethod
    def measurement(self) -> str:
        """One name for the image."""

    @property
    @abstractmethod
    def places(self) -> tuple[str, ...]:
        """The cloud projects, or else the machines, that may run it. Empty if any may."""

    @property
    def requires_gpu(self) -> bool:
        return self.gpu != "none"
