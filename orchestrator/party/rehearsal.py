"""Step 1: run the party's real program at home, against a mock of the other party's."""

import json
import math
import re
import subprocess
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from orchestrator.party.processes import python_module, require_linux
from orchestrator.party.sources import Source
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.release import Value
from orchestrator.protocol.slots import Kind, Program, Slot
from orchestrator.receipt.view import advice_for, cause_words
from orchestrator.review.files import outline
from orchestrator.storage.files import packaged
from orchestrator.storage.workspace import Workspace

_LOG_END_BYTES = 4096
_FIRST_NAME_OF_A_PATH = re.compile(r"^\w+", re.MULTILINE)


@dataclass(frozen=True)
class Rehearsal:
    """A run at home with no TEE. `scores` are as the program gave them, and mean nothing."""

    outcome: Outcome
    cause: str
    scores: Mapping[str, Value | None]
    warnings: tuple[str, ...]
    confinement: str
    log: Path
    # The cause from the fixed list, as a real run would give it.
    diagnosis: str | None = None

    @property
    def succeeded(self) -> bool:
        return self.outcome is Outcome.COMPLETED

    def require_success(self) -> None:
        if self.outcome is Outcome.HELD:
            cause, _, advice = (self.cause or "it gave no detail").partition(". ")
            problem = f"the evaluation program raised an alert in rehearsal: {cause}"
            raise Refused("rehearsal_alert", problem, advice or "A run would be held likewise.")
        if not self.succeeded:
            problem = f"the rehearsal ended with {self.outcome}: {self.cause}"
            advice = f"The program's output is in {self.log}."
            if self.diagnosis:
                advice += f" A real run would say only that it {cause_words(self.diagnosis)}."
                advice += f" {advice_for(self.diagnosis)}"
            raise Refused("rehearsal_failed", problem, advice)


def _warnings(plan: Plan, slot: Slot, scores: Mapping[str, Value | None]) -> list[str]:
    if slot.kind is Kind.MODEL:
        return [] if scores.get("answered") else ["The model gave no usable reply to any request."]
    null = [m.name for m in plan.release.metrics if m.symbol_for(scores.get(m.name)) == m.levels]
    return [
        f"The program gave no value on the plan's grid for {name}, so it would be null."
        for name in null
        if name.rpartition("/")[0] not in null  # A null value's bounds are no news.
    ]


def _needs_of_the_image(plan: Plan, slot: Slot, sources: Sequence[Source]) -> list[str]:
    """Only a warning, since the plan's digest of its image does not tell us the variant."""
    if plan.attestation.simulated or plan.attestation.requires_gpu:
        return []
    files = [file for each in sources if each.bundle == slot.code for file in each.files]
    texts = (file.path.read_text("utf-8", "replace") for file in files if file.name.endswith(".py"))
    imported = {name.split(".")[0] for each in map(outline, texts) if each for name in each.imports}
    own = {re.split(r"[/.]", file.name)[0] for file in files}
    names = ", ".join(sorted((imported - own) & modules_missing_from("base")))
    return [f"The program imports {names}, so it needs the image's gpu variant."] if names else []


def _lack_of(missing: Collection[str], log: Path) -> str:
    """Explains a failed import, which would puzzle a user who has that package installed."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_END_BYTES))
        names = re.findall(r"No module named '(\w+)", file.read().decode(errors="replace"))
    if names and names[-1] in missing:
        return f", as the enclave's image lacks {names[-1]}. Put a copy in your program's folder"
    return ""


def run_rehearsal(
    plan: Plan, slot: Slot, workspace: Workspace, sources: Sequence[Source]
) -> Rehearsal:
    require_linux("a rehearsal")
    log = workspace.write("rehearsal.log", b"")
    missing = modules_missing_from("gpu")
    other = plan.other_slot(slot.party)
    kept = other.program.model_dump(include={"kind", "party", "settings"})
    with_mock = plan.programs | {other.id: Program(code="stock:mock", shown="open", **kept)}
    orders = {
        "hidden_modules": sorted(missing),
        "plan": plan.model_copy(update={"programs": with_mock}).encode().decode(),
        "role": slot.party.role,
        "bundles": {s.bundle: {file.name: str(file.path) for file in s.files} for s in sources},
        "folder": str(workspace.folder),
        "log": str(log),
    }
    with log.open("ab") as errors:
        finished = subprocess.run(
            python_module("enclave.dev.rehearsal"),
            input=json.dumps(orders).encode(),
            stdout=subprocess.PIPE,
            stderr=errors,
        )
    if not finished.stdout:
        raise Refused("rehearsal_failed", "the rehearsal could not start", f"See {log}.")
    report = json.loads(finished.stdout)
    if "refusal" in report:
        raise Refused(*report["refusal"])
    outcome = Outcome(report["outcome"])
    scores = {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in report["scores"].items()
    }
    warnings = _warnings(plan, slot, scores) if outcome is Outcome.COMPLETED else []
    warnings += _needs_of_the_image(plan, slot, sources)
    cause = report["cause"] + ("" if outcome is Outcome.COMPLETED else _lack_of(missing, log))
    confinement, diagnosis = report["confinement"], report["diagnosis"]
    return Rehearsal(outcome, cause, scores, tuple(warnings), confinement, log, diagnosis)


def modules_missing_from(variant: str) -> set[str]:
    """The top-level modules that can be imported here, and not in that variant of the image."""
    installed = {canonical(each.name or ""): each for each in metadata.distributions()}
    lock = packaged("blindeval_image/locks", "deploy/locks") / f"{variant}.json"
    shipped = {"blindeval"}
    pending = {each["name"] for each in json.loads(lock.read_bytes())["python"]}
    # A package's release here may need another that its release in the image does not.
    while pending:
        shipped.add(name := pending.pop())
        needs = (installed[name].requires or []) if name in installed else []
        pending |= {canonical(each) for each in needs if "extra ==" not in each} - shipped
    here = _modules(each for name, each in installed.items() if name not in shipped)
    return here - _modules(each for name, each in installed.items() if name in shipped)


def canonical(requirement: str) -> str:
    """The name of the package that is required, as the image's locks spell it."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def _modules(distributions: Iterable[metadata.Distribution]) -> set[str]:
    """`packages_distributions` takes seconds where PyTorch is installed."""
    lists = (each.read_text("RECORD") or each.read_text("top_level.txt") for each in distributions)
    return {name for text in lists for name in _FIRST_NAME_OF_A_PATH.findall(text or "")}
