"""Which of this machine's Python packages the enclave's image has."""

import json
import re
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

_FIRST_NAME_OF_A_PATH = re.compile(r"^\w+", re.MULTILINE)


def modules_missing_from(variant: str) -> set[str]:
    """The top-level modules that can be imported here, and not in that variant of the image."""
    installed = {_name(each.name or ""): each for each in metadata.distributions()}
    shipped, pending = {"blindeval"}, _locked(variant)
    # A package's release here may need another that its release in the image does not.
    while pending:
        shipped.add(name := pending.pop())
        needs = (installed[name].requires or []) if name in installed else []
        pending |= {_name(each) for each in needs if "extra ==" not in each} - shipped
    here = _modules(each for name, each in installed.items() if name not in shipped)
    return here - _modules(each for name, each in installed.items() if name in shipped)


def _locked(variant: str) -> set[str]:
    top = Path(__file__).resolve().parents[2]
    installed = top / "blindeval_image" / "locks"
    locks = installed if installed.is_dir() else top / "deploy" / "locks"
    return {each["name"] for each in json.loads((locks / f"{variant}.json").read_bytes())["python"]}


def _name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def _modules(distributions: Iterable[metadata.Distribution]) -> set[str]:
    """`packages_distributions` takes seconds where PyTorch is installed."""
    lists = (each.read_text("RECORD") or each.read_text("top_level.txt") for each in distributions)
    return {name for text in lists for name in _FIRST_NAME_OF_A_PATH.findall(text or "")}
