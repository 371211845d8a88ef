"""Starts and removes a Confidential Space VM, through `gcloud`. Neither party has to trust this."""

from pathlib import Path


def record_in(state: Path) -> Path:
    """The file that exists for as long as anything of a launch may."""
    return state / "confidential-space.json"
