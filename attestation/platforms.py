"""The table of platforms. Each is one folder, whose modules load only when they are needed.

`documents` has the platform's policy and evidence, and `collector` runs in the enclave. `verifier`
and `description` run at a party, and `simulator` plays the hardware that `catalog` lists.
"""

import importlib
import json
import os
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Protocol

from pydantic import BaseModel, BeforeValidator, SerializeAsAny

from attestation.evidence import Evidence, EvidenceRefused
from attestation.policy import Policy

ON_HARDWARE = "the plan is for a simulated enclave, but this one runs on hardware"


class Collector(Protocol):
    """A source of evidence. Both methods raise `EvidenceRefused`."""

    def collect(self, policy: Policy, binding: bytes) -> Evidence:
        """Evidence for one exchange. Blocks."""

    def require_valid(
        self, evidence: Evidence, policy: Policy, binding: bytes, at: datetime
    ) -> None:
        """Refuse what a reader would refuse at `at`, if it accepts any evidence of this enclave."""


class Folder(NamedTuple):
    package: str
    interface: str  # The file through which a guest asks for evidence.

    def load(self, module: str) -> Any:
        return importlib.import_module(f"attestation.{self.package}.{module}")


# By the `kind` of a policy. A machine is of the first platform whose interface it has.
PLATFORMS = {
    "confidential-space": Folder("confidential_space", "/run/container_launcher/teeserver.sock"),
    "tdx": Folder("tdx", "/sys/kernel/config/tsm/report"),
}


def _of_its_kind(base: type[BaseModel], value: object) -> object:
    if isinstance(value, base):
        return value
    if not (isinstance(value, dict) and (folder := PLATFORMS.get(str(value.get("kind"))))):
        raise ValueError(f"kind must be {' or '.join(PLATFORMS)}")
    return folder.load("documents").DOCUMENTS[base].model_validate_json(json.dumps(value))


# As a document holds them.
AnyPolicy = Annotated[SerializeAsAny[Policy], BeforeValidator(partial(_of_its_kind, Policy))]
AnyEvidence = Annotated[SerializeAsAny[Evidence], BeforeValidator(partial(_of_its_kind, Evidence))]


def hardware_collector(environment: Mapping[str, str] = os.environ) -> Collector:
    """The collector for the confidential machine that this process runs on."""
    for folder in PLATFORMS.values():
        if (interface := Path(folder.interface)).exists():
            collector: Collector = folder.load("collector").on_hardware(interface, environment)
            return collector
    missing = " or ".join(f"{kind} ({folder.interface})" for kind, folder in PLATFORMS.items())
    problem = f"this is not a confidential machine: it has no interface of {missing}"
    raise EvidenceRefused("no_hardware", f"{problem}. Run this on one, or use the simulator")
