"""Writes a new, commented plan from the options of `plan init` and from the parties' halves."""

import re
import secrets
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tomlkit
from tomlkit.items import AoT, Item, Table

from attestation.policy import Policy
from orchestrator.confined.program import ProgramContext, Setting
from orchestrator.confined.redaction.allow_lists import allow_list
from orchestrator.confined.stock import stock_evaluation, stock_model
from orchestrator.plan.file import parse_plan
from orchestrator.plan.half import Half
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.parties import Arbiter, Role
from orchestrator.protocol.plan import NEITHER, Alerts, Budgets, Interface, Plan
from orchestrator.protocol.release import Release
from orchestrator.protocol.slots import OWN_CODE, AllowList, Kind, Program
from orchestrator.storage.files import parse_toml

_DEFAULT_METRICS = ("accuracy:0:1:0.001", "unanswered:0:1:0.01")
_RELOADS = 2
_INLINE_TABLES = ("settings", "range", "ladder")
_PARAGRAPHS = ("run_id", "host")

# The comments above a key or at the top of a table, and those beside a key.
_ABOVE = {
    "version": "A blindeval plan. Both parties keep a copy, and the enclave accepts this plan "
    "alone. Comments and layout do not change its digest. `blindeval plan show` explains it.",
    "run_id": "A key approves one enclave for each plan, so another attempt needs another id.",
    "benchmark": "The evaluator's ledger counts the owner's attempts under this name.",
    "host": 'Who runs the machine: "owner", "evaluator" or "neither". A host collects last.',
    "accept_host_channels": "A program can signal to its host through load. This must be true if "
    "the host brings its own.",
    "attestation": "What the enclave must prove before either party sends it anything. With "
    "simulated = true it proves only which source it runs, and protects nothing.",
    "interface": "What the model offers the evaluation program.",
    "interface.thinking_tokens": "A thought's own budget, as far as the context has room. With 0 "
    "it shares max_new_tokens.",
    "program.allow": "All that the hidden lines may use.",
    "budgets": "An upload over its budget is refused. A run that goes over one ends. After the "
    "model has failed to load, the owner may upload again `reloads` times.",
    "release": "All that leaves the enclave, besides the outcome.",
    "release.first_tick_ms": "An ending shows only at a tick, and each tick is this much later "
    "than the one before.",
    "release.progress_steps": "Each of these adds to the bits that can leave. 0 turns it off.",
    "release.metrics": 'A metric has a range or a list of labels. Add "owner" to `to` to share it.',
    "alerts.dispute_seconds": "A dispute of a released score lapses after this long, unless it is "
    "upheld.",
    "alerts.transcript_bytes": "Keeps the prompts and replies as evidence, sealed to the arbiter "
    "alone. 0 keeps none.",
}
_BESIDE = {
    "host_name": 'with "neither": the third party whose project it is',
    "interface.calls": '"generate", "loglikelihood" or both',
    "interface.thinking": '"on", "off", or "auto" for whatever the model\'s template does',
    "program.name": "what its party calls the model or the benchmark, for the report",
    "program.shown": 'to the other party: "open", "redacted" or "sealed" (a commitment only)',
    "program.sandbox": '"strict", or "namespaced" for a program that starts a server',
    "program.settings": "public options for the program",
    "release.responses_bytes": "the model's replies, for the evaluator alone",
    "release.thinking_to": '"evaluator" adds thoughts to those, and "arbiter" to the transcript',
}


@dataclass(frozen=True)
class PlanChoices:
    """A party is given by its half, which then decides its side, or by its key and its name."""

    parties: Mapping[Role, Half | tuple[str, str]]
    policy: Policy
    benchmark: str = "default"
    model_name: str = ""
    model_code: str = "stock:transformers"
    model_shown: str | None = None
    model_allow: Sequence[str] = ()
    model_settings: Sequence[str] = ()
    eval_code: str = "stock:prompts"
    eval_shown: str | None = None
    eval_allow: Sequence[str] = ()
    eval_settings: Sequence[str] = ()
    calls: Sequence[str] = ()
    context_tokens: int = 2048
    max_new_tokens: int = 256
    thinking: str = "auto"
    thinking_tokens: int = 1024
    metrics: Sequence[str] = ()
    ladders: Sequence[str] = ()
    # Whether the model program gets the GPU.
    gpu: bool = False
    host: str = NEITHER
    host_name: str = ""
    accept_host_channels: bool = False
    arbiter: Arbiter | None = None
    transcript_mib: int = 0

    @property
    def halves(self) -> dict[Role, Half]:
        return {role: each for role, each in self.parties.items() if isinstance(each, Half)}


def draft_plan(choices: PlanChoices) -> tuple[str, Plan]:
    """The TOML of a valid plan that keeps to the halves, and that plan."""
    text = _commented(_fields(choices)).as_string()
    plan = parse_plan(text, "the plan that these options describe")
    for half in choices.halves.values():
        for change in half.departures(plan):
            problem = f"the plan would not keep to the {half.role}'s half. {change.sentence[:-1]}"
            advice = "The model must offer each call that the evaluation needs."
            raise BadInput("against_half", problem, advice)
    if choices.gpu and not any(slot.program.gpu for slot in plan.slots):
        advice = "Leave out --gpu, or ask the owner for a half that is published with --gpu."
        raise BadInput("against_half", "the owner's half does not use the GPU", advice)
    return text, plan


def _fields(choices: PlanChoices) -> dict[str, Any]:
    """In the order of the file. Nothing is validated until the whole plan is."""
    benchmark, calls, metrics = _benchmark(choices)
    ticks = ("first_tick_ms", "tick_growth_percent")
    return {
        "version": Format.PLAN.version,
        "run_id": secrets.token_hex(16),
        "benchmark": benchmark,
        "host": choices.host,
        "host_name": choices.host_name,
        "accept_host_channels": choices.accept_host_channels,
        "parties": [_party(role, given) for role, given in choices.parties.items()],
        "attestation": choices.policy.model_dump(mode="json"),
        "interface": _interface(choices) | {"calls": list(dict.fromkeys(choices.calls or calls))},
        "programs": {kind: _program_fields(kind, choices) for kind in Kind},
        "budgets": dict(Budgets(reloads=_RELOADS)),
        "release": {
            **{name: Release.model_fields[name].default for name in ticks},
            "progress_steps": 0,
            "responses_bytes": 0,
            "thinking_to": [],
            "metrics": [each | {"to": each.get("to", [Role.EVALUATOR])} for each in metrics],
        },
        "alerts": dict(Alerts()) | {"transcript_bytes": choices.transcript_mib * MIB},
        **({"arbiter": dict(choices.arbiter)} if choices.arbiter else {}),
    }


def _party(role: Role, given: Half | tuple[str, str]) -> dict[str, str]:
    key, name = (given.party.public_key, given.party.name) if isinstance(given, Half) else given
    return {"role": role, "name": name, "public_key": key}


def _interface(choices: PlanChoices) -> dict[str, Any]:
    if (half := choices.halves.get(Role.OWNER)) and half.interface:
        return dict(half.interface)
    names = ("context_tokens", "max_new_tokens", "thinking", "thinking_tokens")
    return dict(Interface()) | {name: getattr(choices, name) for name in names}


def _program(kind: Kind, choices: PlanChoices) -> Program:
    if half := choices.halves.get(kind.role):
        return half.program
    chosen: dict[str, Any] = {}
    if kind is Kind.MODEL:
        code, shown, allow = choices.model_code, choices.model_shown, choices.model_allow
        settings = typed_settings(choices.model_settings)
        # Defaults that can change a reply are written out, so that the receipt records them.
        if (stock := stock_model(code)) and stock.settings_in_force:
            settings = stock.settings_in_force(ProgramContext(settings, gpu=choices.gpu))
        chosen |= {"name": choices.model_name, "gpu": choices.gpu, "settings": settings}
    else:
        code, shown, allow = choices.eval_code, choices.eval_shown, choices.eval_allow
        chosen["settings"] = typed_settings(choices.eval_settings)
    if code in kind.stock:
        chosen["sandbox"] = kind.stock[code].sandbox
    chosen["shown"] = shown or ("redacted" if allow else "sealed" if code == OWN_CODE else "open")
    return Program.model_construct(code=code, allow=allow_list(allow), **chosen)


def _program_fields(kind: Kind, choices: PlanChoices) -> dict[str, Any]:
    program = _program(kind, choices)
    if choices.host == kind.role and program.runs_party_code and not choices.accept_host_channels:
        problem = f"the {kind.role} hosts, and code of its own could signal to it through load"
        advice = "Use a fully pinned program or, if both accept that, pass --accept-host-channels."
        raise BadInput("bad_plan", problem, advice)
    fields = {"name": program.name} if kind is Kind.MODEL else {}
    fields |= program.model_dump(exclude={"allow"})
    code = tomlkit.string(program.code)
    code.comment(", ".join(f'"{each}"' for each in [OWN_CODE, *kind.stock]))
    if program.allow == AllowList() and program.shown != "redacted":
        return fields | {"code": code}
    functions = tomlkit.array()
    for line in textwrap.wrap(" ".join(program.allow.functions), 75, break_long_words=False):
        functions.add_line(*line.split())
    allow = {"operators": program.allow.operators, "functions": functions}
    return fields | {"code": code, "allow": allow}


def _benchmark(choices: PlanChoices) -> tuple[str, Sequence[str], list[dict[str, Any]]]:
    """Its name, the calls that its program needs, and its metrics."""
    if (half := choices.halves.get(Role.EVALUATOR)) and (asked := half.benchmark):
        metrics = [each.model_dump(mode="json", exclude_defaults=True) for each in asked.metrics]
        return asked.name, asked.calls, metrics
    stock = stock_evaluation(choices.eval_code)
    if stock and stock.default_metrics and not choices.metrics:
        metrics = stock.default_metrics(typed_settings(choices.eval_settings))
    else:
        metrics = [_typed_metric(spec) for spec in choices.metrics or _DEFAULT_METRICS]
    calls = stock.calls if stock else ["generate"]
    return choices.benchmark, calls, _with_ladders(metrics, choices.ladders)


def _typed_metric(spec: str) -> dict[str, Any]:
    if spec.count(":") != 3:
        advice = "Write it as NAME:MIN:MAX:STEP, such as accuracy:0:1:0.01."
        raise BadInput("bad_metric", f"the metric {spec} does not have four parts", advice)
    name, low, high, step = spec.split(":")
    return {"name": name, "range": {"min": low, "max": high, "step": step}}


def _with_ladders(metrics: list[dict[str, Any]], specs: Sequence[str]) -> list[dict[str, Any]]:
    names = [metric["name"] for metric in metrics]
    for name, *numbers in (spec.split(":") for spec in specs):
        if name not in names or len(numbers) not in (1, 2):
            advice = f"Write METRIC:STEP or METRIC:STEP:BEST, such as {names[0]}:0.02."
            raise BadInput("bad_metric", f"no ladder can be made for {name}", advice)
        ladder = dict(zip(("step", "best"), numbers, strict=False))
        metrics[names.index(name)] |= {"to": list(Role), "ladder": ladder}
    return metrics


def typed_settings(specs: Sequence[str]) -> dict[str, Setting]:
    settings = dict(map(_setting, specs))
    if len(settings) != len(specs):
        advice = "Give each once. Write a list as NAME=[first,second]."
        raise BadInput("bad_setting", "a setting is given twice", advice)
    return settings


def _setting(spec: str) -> tuple[str, Setting]:
    name, equals, text = spec.partition("=")
    if not equals:
        raise BadInput("bad_setting", f"the setting {spec} has no value", "Write NAME=VALUE.")
    if not re.fullmatch(r"true|false|0|-?[1-9][0-9]{0,17}|\[.*\]", text):
        return name, text
    try:
        value: Setting = parse_toml(f"value = {text}", f"the setting {name}")["value"]
    except ValueError:
        value = [word.strip() for word in text[1:-1].split(",")]  # the shell took the quotes
    return name, [str(word) for word in value] if isinstance(value, list) else value


def _commented(fields: Mapping[str, Any], name: str = "") -> Table:
    """`name` is this table's in `_ABOVE` and `_BESIDE`."""
    table = tomlkit.table(is_super_table=name == "programs")
    _add_comment(table, name)
    for key, value in fields.items():
        place = "program" if name == "programs" else f"{name}.{key}".lstrip(".")
        item = _item(key, value, place)
        if place in _PARAGRAPHS:
            table.add(tomlkit.nl())
        if not item.is_table():
            _add_comment(table, place)
        table.add(key, item.comment(_BESIDE[place]) if place in _BESIDE else item)
    return table


def _add_comment(table: Table, place: str) -> None:
    for line in textwrap.wrap(_ABOVE.get(place, ""), 98):
        table.add(tomlkit.comment(line))


def _item(key: str, value: Any, place: str) -> Item:
    if key in _INLINE_TABLES:
        inline = tomlkit.inline_table()
        inline.update(value)
        return inline
    if key in ("parties", "metrics"):
        return AoT([_commented(each, key) for each in value])
    return _commented(value, place) if isinstance(value, dict) else tomlkit.item(value)
