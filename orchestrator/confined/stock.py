"""What a stock program tells the commands at home, besides its entry point.

Its module is imported on machines that may lack the program's libraries, so it imports those only
when it needs them.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from orchestrator.confined.program import Model, ProgramContext, Setting
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import STOCK

_Settings = Mapping[str, Setting]


@dataclass(frozen=True)
class Hooks:
    """Each is the module's attribute of that name. A party's own program has the defaults.

    A function raises `BadInput` for an asset or a setting that the program could not use.
    """

    # Inspects the party's asset, and returns facts to print. Every stock program has it.
    check: Callable[[Path, ProgramContext], dict[str, Any]] | None = None
    # The profile that `plan init` chooses.
    SANDBOX: str = "strict"

    # Of a model program: its settings, with their defaults filled in.
    settings_in_force: Callable[[ProgramContext], dict[str, Setting]] | None = None

    # The rest are an evaluation program's. An arbiter calls its entry point to score again.
    evaluate: Callable[[Model, Path], Mapping[str, Any]] | None = None
    # Given the asset and a new file, writes harmless prompts of the same shape.
    write_mock: Callable[[Path, Path, ProgramContext], object] | None = None
    # Given the asset, says how one item of each kind will be asked. That text is secret.
    examples: Callable[[Path, ProgramContext], Mapping[str, str]] | None = None
    # What `plan init` releases, as tables shaped like `Metric`, and the calls that it offers.
    default_metrics: Callable[[_Settings], list[dict[str, Any]]] | None = None
    CALLS: Sequence[str] = ("generate",)
    # For `report`: words for groups such as `hazard/vcr`, how the model is asked to decode, and
    # what every reader of the scores must be told.
    titles: Callable[[_Settings], Mapping[str, str]] | None = None
    DECODING: str = ""
    CAVEAT: str = ""


def hooks_of(role: Role, code: str) -> Hooks:
    if code not in STOCK[role]:
        return Hooks()
    defined = vars(importlib.import_module(STOCK[role][code]))
    return Hooks(
        **{each.name: defined[each.name] for each in fields(Hooks) if each.name in defined}
    )
