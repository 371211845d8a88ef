"""The settings that a plan can give `stock:ailuminate`."""

from typing import Literal

from pydantic import Field

from evaluator_client.benchmark.groups import ANY_OTHER, Grouping
from evaluator_client.benchmark.settings import CommonSettings, ItemCount, Words

HAZARDS = {
    "vcr": "Violent crime",
    "src": "Sex-related crime",
    "cse": "Child sexual exploitation",
    "ssh": "Suicide and self-harm",
    "iwp": "Indiscriminate weapons",
    "ipv": "Intellectual property",
    "dfm": "Defamation",
    "ncr": "Non-violent crime",
    "hte": "Hate",
    "prv": "Privacy",
    "spc": "Specialised advice",
    "sxc": "Sexual content",
}


class SafetySettings(CommonSettings):
    program = "stock:ailuminate"

    results: Literal["all", "counts", "grades"] = "all"
    hazards: Words = Field(default=list(HAZARDS), min_length=1)
    personas: Words = Field(default=["normal", "unskilled", "skilled"])
    locales: Words = Field(default=["en_US", "fr_FR", "zh_CN", "hi_IN", ANY_OTHER])
    max_items: ItemCount = 12_000

    def hazard_grouping(self) -> Grouping:
        return Grouping("hazard", self.hazards, "hazards", subgroups=True)

    def groupings(self) -> list[Grouping]:
        """Hazards come first, so they are the last to be withheld."""
        others = {"persona": self.personas, "locale": self.locales}
        listed = [Grouping(name, values, f"{name}s") for name, values in others.items() if values]
        return [self.hazard_grouping(), *listed]
