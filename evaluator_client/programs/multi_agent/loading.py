"""Finds a scenario, reads it, and runs its code. No refusal quotes any of them."""

import re
import runpy
import traceback
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from evaluator_client.programs.file_names import in_any_case
from evaluator_client.programs.multi_agent.guard import call_guarded
from evaluator_client.programs.multi_agent.references import faults, misfits
from evaluator_client.programs.multi_agent.scenario import Scenario
from evaluator_client.programs.prompt_files.text import decode
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.formats import Format
from orchestrator.protocol.limits import MIB
from orchestrator.storage.files import parse_toml, read_bytes

FILE = "scenario.toml"

_LARGEST_FILE = 16 * MIB
_FAULTS_SHOWN = 5
_ADVICE = "Correct it; docs/scenarios.md lists every key. Tables in a list are counted from 1."
_CAUSES = {"extra_forbidden": "is an unknown key", "missing": "is missing"}

Functions = Mapping[str, Callable[..., Any]]


@dataclass(frozen=True)
class Loaded:
    """`files` are the scenario's own and its code, with links resolved."""

    scenario: Scenario
    folder: Path
    functions: Functions
    code: Path | None = None
    files: tuple[Path, ...] = ()

    def afresh(self) -> Self:
        """With the code run again, so that its variables hold nothing of another episode."""
        return replace(self, functions=_run(self.code)) if self.code else self

    def call(self, function: str, /, *arguments: Any, **named: Any) -> Any:
        texts = [each for each in (*arguments, *named.values()) if isinstance(each, str)]
        bound = partial(self.functions[function], *arguments, **named)
        return call_guarded(bound, self.files, texts)

    def describe(self, error: BaseException) -> str:
        return _where(error, self.code or self.folder)


def load(path: Path) -> Loaded:
    """`path` is a scenario's folder, or its one file."""
    file = _find(path)
    text = decode(read_bytes(file, "a scenario", _LARGEST_FILE), file.name)
    scenario = _parse(unicodedata.normalize("NFC", text), file.name)
    if not path.is_dir() and (scenario.code or scenario.models):
        problem = f"{file.name} needs its code or its models, and one file is uploaded alone"
        raise BadInput("bad_scenario", problem, "Pass the folder that holds them all.")
    code = in_any_case(file.parent, scenario.code) if scenario.code else None
    functions = _run(code) if code else {}
    if found := [*faults(scenario, functions), *misfits(scenario, functions)]:
        raise _invalid(file.name, [f"{place} {cause}" for place, cause in found])
    files = tuple(each.resolve() for each in (file, code) if each)
    return Loaded(scenario, file.parent, functions, code, files)


def _find(path: Path) -> Path:
    if not path.is_dir():
        return path
    named = in_any_case(path, FILE)
    files = [named] if named.exists() else sorted(path.glob("[!.]*.[tT][oO][mM][lL]"))
    if len(files) != 1:
        advice = "Pass a folder that holds one (docs/scenarios.md)."
        raise BadInput("no_scenario", f"{path} has no {FILE}", advice)
    return files[0]


def _parse(text: str, name: str) -> Scenario:
    try:
        table = parse_toml(text, name)
    except ValueError as error:
        place = "".join(re.findall(r" \(at [\w ,]+\)$", str(error)))
        advice = "Correct it there. Curly quotes and no-break spaces are common causes."
        raise BadInput("bad_scenario", f"{name} is not valid TOML{place}", advice) from None
    Format.SCENARIO.refuse_newer(table, name)
    if type(table.get("version")) is not int:
        advice = f"Make its first line: version = {Format.SCENARIO.version}"
        raise BadInput("bad_scenario", f"{name} does not give its format's version", advice)
    try:
        return Scenario.model_validate(table)
    except ValidationError as error:
        problems = error.errors(include_input=False, include_url=False)
        found = [f"{_place(each['loc'])} {_cause(each['type'], each['msg'])}" for each in problems]
        raise _invalid(name, found) from None


def _cause(kind: str, message: str) -> str:
    return _CAUSES.get(kind, f"is wrong: {message.removeprefix('Value error, ')}")


def _place(parts: tuple[int | str, ...]) -> str:
    steps = (f"[{part + 1}]" if isinstance(part, int) else f".{part[:64]}" for part in parts)
    return "".join(steps).removeprefix(".").replace(".[key]", "'s name")


def _invalid(name: str, found: list[str]) -> BadInput:
    more = f"; and {len(found) - _FAULTS_SHOWN} more" if len(found) > _FAULTS_SHOWN else ""
    problem = f"in {name}, {'; '.join(found[:_FAULTS_SHOWN])}{more}"
    return BadInput("bad_scenario", problem, _ADVICE)


def _run(code: Path) -> Functions:
    if not code.is_file():
        advice = "Put it beside the scenario, or remove the key code."
        raise BadInput("bad_scenario", f"the scenario's code {code.name} is missing", advice)
    try:
        names = runpy.run_path(str(code), run_name="scenario_code")
    except (Exception, SystemExit) as error:
        problem = f"the scenario's code cannot be loaded ({_where(error, code)})"
        advice = f"The error's text could quote a secret, so run `python {code.name}` to read it."
        raise BadInput("scenario_code_failed", problem, advice) from None
    return {name: value for name, value in names.items() if callable(value)}


def _where(error: BaseException, code: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(code)]
    if isinstance(error, SyntaxError) and error.filename == str(code):
        lines.append(error.lineno)
    return type(error).__name__ + (f" at {code.name}, line {lines[-1]}" if lines else "")
