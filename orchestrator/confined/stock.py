"""What a stock program exports: its entry point, and what the commands at home need to know.

A stock program is a folder whose `__init__.py` defines `PROGRAM`, and a line in a table of
`orchestrator.protocol.programs`. The folder is imported on machines that may lack torch or a
harness, so it imports those only when it runs.
"""

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from orchestrator.confined.program import Model, ProgramContext, Setting
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.programs import STOCK_EVALUATIONS, STOCK_MODELS

_Given = Mapping[str, Setting]


class StockSettings(BaseModel):
    """The base of a stock program's settings. `program` is its name in a plan."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    program: ClassVar[str]

    @classmethod
    def of(cls, given: _Given) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            problem = f"{cls.program} cannot use the setting {fault['loc'][0]} ({fault['msg']})"
            advice = f"Correct the plan. The settings are {', '.join(cls.model_fields)}."
            raise BadInput("bad_setting", problem, advice) from None


@dataclass(frozen=True, kw_only=True)
class StockProgram:
    """Each function raises `BadInput` for an asset or a setting that the program cannot use."""

    # Inspects the party's asset at home, and returns facts to print.
    check: Callable[[Path, ProgramContext], dict[str, Any]]
    # The settings that a plan can give the program, if there are any. `check` refuses others.
    settings: type[StockSettings] | None = None
    # Its libraries are only in the image's gpu variant.
    needs_gpu_image: bool = False


@dataclass(frozen=True, kw_only=True)
class StockModel(StockProgram):
    # The entry point. It is given the weights' folder.
    load: Callable[[Path], object]
    # The settings that can change a reply, with their defaults filled in.
    settings_in_force: Callable[[ProgramContext], dict[str, Setting]] | None = None


@dataclass(frozen=True, kw_only=True)
class StockEvaluation(StockProgram):
    # The entry point. An arbiter also calls it, to score a transcript again.
    evaluate: Callable[[Model, Path], Mapping[str, Any]]
    # Given the asset and a new file, writes harmless prompts of the same shape.
    write_mock: Callable[[Path, Path, ProgramContext], object] | None = None
    # Given the asset, says how one item of each kind will be asked. That text is secret.
    examples: Callable[[Path, ProgramContext], Mapping[str, str]] | None = None

    # For `plan init`: the metrics to release, as tables shaped like `Metric`, and the calls.
    default_metrics: Callable[[_Given], list[dict[str, Any]]] | None = None
    calls: Sequence[str] = ("generate",)
    # For the evaluator's standing policy: a sentence for each setting that weakens a guard.
    waivers: Callable[[_Given], Iterable[str]] = lambda _: ()

    # For `report`: words for groups such as `hazard/vcr`, how the model is asked to decode, and
    # what every reader of the scores must be told.
    titles: Callable[[_Given], Mapping[str, str]] = lambda _: {}
    decoding: str = ""
    caveat: str = ""
    # A harness's tasks decide what each metric means, and its scores are means over `samples`.
    is_harness: bool = False
    # `unanswered` is a share of turns, not of prompts, and no metric counts its causes.
    counts_turns: bool = False


def stock_model(code: str) -> StockModel | None:
    """The program that a plan names by this `code`, or None for a party's own."""
    entry = STOCK_MODELS.get(code)
    return importlib.import_module(entry.package).PROGRAM if entry else None


def stock_evaluation(code: str) -> StockEvaluation | None:
    """The program that a plan names by this `code`, or None for a party's own."""
    entry = STOCK_EVALUATIONS.get(code)
    return importlib.import_module(entry.package).PROGRAM if entry else None
