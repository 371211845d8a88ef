"""Writes a new, commented plan."""

import re
import secrets
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attestation.policy import Policy
from orchestrator.confined.program import ProgramContext, Setting
from orchestrator.confined.redaction.allow_lists import allow_list
from orchestrator.confined.stock import stock_evaluation, stock_model
from orchestrator.ledger.cases.arbiterfile import arbiter_table, read_arbiter
from orchestrator.plan import toml_text
from orchestrator.plan.file import parse_plan
from orchestrator.plan.half import Half
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.formats import Format
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import OWN_CODE, STOCK, Alerts, Budgets, Interface, Program
from orchestrator.protocol.release import Release
from orchestrator.protocol.slots import AllowList
from orchestrator.storage.files import parse_toml

_DEFAULT_METRICS = ("accuracy:0:1:0.001", "unanswered:0:1:0.01")
_RELOADS = 2

_TEMPLATE = """\
# A blindeval plan. Both parties keep a copy, and the enclave accepts this plan alone.
# `blindeval plan show` explains it. Comments and layout do not change its digest.
version = {version}

# A key approves one enclave for each plan, so another attempt needs another id.
run_id = "{run_id}"
# The evaluator's ledger counts the owner's attempts under this name.
benchmark = {benchmark}

# Who runs the machine: "owner", "evaluator" or "neither". A host collects its result last.
host = {host}
host_name = {host_name}  # with "neither": the third party whose project it is
# A program can signal to its host through load. This must be true if the host brings its own.
accept_host_channels = {accept_host_channels}

{parties}
# What the enclave must prove before either party sends it anything.
# With simulated = true it proves only which source it runs, and protects nothing.
{attestation}
# What the model offers the evaluation program.
[interface]
calls = {calls}  # "generate", "loglikelihood" or both
context_tokens = {interface.context_tokens}
max_new_tokens = {interface.max_new_tokens}
max_batch = {interface.max_batch}
thinking = "{interface.thinking}"  # "on", "off", or "auto" for whatever the model's template does
# A thought's own budget, as far as the context has room. With 0 it shares max_new_tokens.
thinking_tokens = {interface.thinking_tokens}

{programs}
# An upload over its budget is refused. A run that goes over one ends. After the model has failed
# to load, the owner may upload again `reloads` times.
[budgets]
{budgets}
# All that leaves the enclave, besides the outcome.
[release]
# An ending shows only at a tick, and each tick is this much later than the one before.
first_tick_ms = {release[first_tick_ms].default}
tick_growth_percent = {release[tick_growth_percent].default}
# Each of these adds to the bits that can leave. 0 turns it off.
progress_steps = 0
responses_bytes = 0  # the model's replies, for the evaluator alone
thinking_to = []  # "evaluator" adds the model's thoughts to those, and "arbiter" to the transcript

# A metric has a range or a list of labels. Add "owner" to `to` to share it.
{metrics}
[alerts]
# A dispute of a released score lapses after this long, unless it is upheld.
dispute_seconds = {dispute_seconds}
# Keeps the prompts and replies as evidence, sealed to the arbiter alone. 0 keeps none.
transcript_bytes = {transcript_bytes}
{arbiter}"""

_PROGRAM = """\
[programs.{table}]
{name}code = {code}  # {choices}
shown = "{program.shown}"  # to the other party: "open", "redacted" or "sealed" (a commitment only)
sandbox = "{program.sandbox}"  # "strict", or "namespaced" for a program that starts a server
gpu = {gpu}
memory_mib = {program.memory_mib}
scratch_mib = {program.scratch_mib}
threads = {program.threads}
settings = {settings}  # public options for the program
{allow}"""

_NAME = "name = {}  # what the {} calls the {}, for the report\n"

_ALLOW = """\
# All that the hidden lines may use.
allow.operators = {operators}
allow.functions = [
{functions}
]
"""


@dataclass(frozen=True)
class PlanChoices:
    """A party is its half, which decides its side, or else its key and its name."""

    owner: Half | tuple[str, str]
    evaluator: Half | tuple[str, str]
    policy: Policy
    model_code: str
    eval_code: str
    model_settings: Sequence[str]
    eval_settings: Sequence[str]
    calls: Sequence[str]
    context_tokens: int
    max_new_tokens: int
    metrics: Sequence[str]
    ladders: Sequence[str]
    benchmark: str
    host: str = "neither"
    accept_host_channels: bool = False
    arbiter: Path | None = None
    transcript_mib: int = 0
    # Whether the model program gets the GPU.
    gpu: bool = False
    thinking: str = "auto"
    thinking_tokens: int = 1024
    model_name: str = ""
    host_name: str = ""
    model_shown: str | None = None
    eval_shown: str | None = None
    model_allow: Sequence[str] = ()
    eval_allow: Sequence[str] = ()

    def half(self, role: Role) -> Half | None:
        given = self.owner if role is Role.OWNER else self.evaluator
        return given if isinstance(given, Half) else None


def _party(role: Role, given: Half | tuple[str, str]) -> str:
    key, name = (given.party.public_key, given.party.name) if isinstance(given, Half) else given
    return "[[parties]]\n" + toml_text.keys({"role": role, "name": name, "public_key": key})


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


def typed_settings(specs: Sequence[str]) -> dict[str, Setting]:
    settings = dict(map(_setting, specs))
    if len(settings) != len(specs):
        advice = "Give each once. Write a list as NAME=[first,second]."
        raise BadInput("bad_setting", "a setting is given twice", advice)
    return settings


def _allow(allow: AllowList) -> str:
    names = " ".join(f"{toml_text.value(name)}," for name in allow.functions)
    lines = textwrap.indent(textwrap.fill(names, 96, break_long_words=False), "    ")
    return _ALLOW.format(operators=toml_text.value(allow.operators), functions=lines)


def _interface(choices: PlanChoices) -> Interface:
    """Like `_program`, it is checked later with the whole plan."""
    if (half := choices.half(Role.OWNER)) and half.interface:
        return half.interface
    names = ("context_tokens", "max_new_tokens", "thinking", "thinking_tokens")
    return Interface().model_copy(update={name: getattr(choices, name) for name in names})


def _program(role: Role, choices: PlanChoices) -> Program:
    if half := choices.half(role):
        return half.program
    if role is Role.OWNER:
        code, shown, allow = choices.model_code, choices.model_shown, choices.model_allow
        given, gpu = typed_settings(choices.model_settings), choices.gpu
    else:
        code, shown, allow = choices.eval_code, choices.eval_shown, choices.eval_allow
        given, gpu = typed_settings(choices.eval_settings), False
    entry = STOCK[role].get(code)
    stock = stock_model(code) if role is Role.OWNER else None
    # Defaults that can change a reply are written out, so that the receipt records them.
    in_force = stock.settings_in_force if stock else None
    chosen = {
        "name": choices.model_name if role is Role.OWNER else "",
        "shown": shown or ("redacted" if allow else "sealed" if code == OWN_CODE else "open"),
        "allow": allow_list(allow),
        "sandbox": entry.sandbox if entry else "strict",
        "gpu": gpu,
        "settings": in_force(ProgramContext(given, gpu=gpu)) if in_force else given,
    }
    return Program(code=code, shown="open").model_copy(update=chosen)


def _program_table(role: Role, program: Program) -> str:
    is_owner, allow = role is Role.OWNER, program.allow
    name = _NAME.format(toml_text.value(program.name), role, "model" if is_owner else "benchmark")
    return _PROGRAM.format(
        table="model" if is_owner else "evaluation",
        program=program,
        name=name if is_owner or program.name else "",
        code=toml_text.value(program.code),
        choices=", ".join(map(toml_text.value, [OWN_CODE, *STOCK[role]])),
        allow=_allow(allow) if allow != AllowList() or program.shown == "redacted" else "",
        gpu=toml_text.value(program.gpu),
        settings=toml_text.value(program.settings),
    )


def _typed_metric(spec: str) -> dict[str, Any]:
    if spec.count(":") != 3:
        advice = "Write it as NAME:MIN:MAX:STEP, such as accuracy:0:1:0.01."
        raise BadInput("bad_metric", f"the metric {spec} does not have four parts", advice)
    name, low, high, step = spec.split(":")
    return {"name": name, "range": {"min": low, "max": high, "step": step}}


def _metric(fields: Mapping[str, Any]) -> str:
    return "[[release.metrics]]\n" + toml_text.keys(
        {**fields, "to": fields.get("to", [Role.EVALUATOR])}
    )


def _metrics(choices: PlanChoices) -> list[dict[str, Any]]:
    stock = stock_evaluation(choices.eval_code)
    if stock and stock.default_metrics and not choices.metrics:
        return list(stock.default_metrics(typed_settings(choices.eval_settings)))
    return [_typed_metric(spec) for spec in choices.metrics or _DEFAULT_METRICS]


def _with_ladders(metrics: list[dict[str, Any]], specs: Sequence[str]) -> list[dict[str, Any]]:
    names = [metric["name"] for metric in metrics]
    for name, *numbers in (spec.split(":") for spec in specs):
        if name not in names or len(numbers) not in (1, 2):
            advice = f"Write METRIC:STEP or METRIC:STEP:BEST, such as {names[0]}:0.02."
            raise BadInput("bad_metric", f"no ladder can be made for {name}", advice)
        ladder = dict(zip(("step", "best"), numbers, strict=False))
        metrics[names.index(name)] |= {"to": list(Role), "ladder": ladder}
    return metrics


def plan_text(choices: PlanChoices) -> str:
    """The TOML of a plan that is known to be valid."""
    evaluator = choices.half(Role.EVALUATOR)
    asked = evaluator.benchmark if evaluator else None
    if asked:
        calls: Sequence[str] = choices.calls or asked.calls
        metrics = [each.model_dump(mode="json", exclude_defaults=True) for each in asked.metrics]
    else:
        stock = stock_evaluation(choices.eval_code)
        calls = choices.calls or (stock.calls if stock else ["generate"])
        metrics = _with_ladders(_metrics(choices), choices.ladders)
    text = _TEMPLATE.format(
        version=Format.PLAN.version,
        run_id=secrets.token_hex(16),
        benchmark=toml_text.value(asked.name if asked else choices.benchmark),
        host=toml_text.value(choices.host),
        host_name=toml_text.value(choices.host_name),
        accept_host_channels=toml_text.value(choices.accept_host_channels),
        parties=f"{_party(Role.OWNER, choices.owner)}\n{_party(Role.EVALUATOR, choices.evaluator)}",
        attestation=toml_text.table("attestation", choices.policy.model_dump(mode="json")),
        calls=toml_text.value(list(dict.fromkeys(calls))),
        interface=_interface(choices),
        programs="\n".join(_program_table(role, _program(role, choices)) for role in Role),
        dispute_seconds=Alerts().dispute_seconds,
        transcript_bytes=choices.transcript_mib * MIB,
        arbiter=f"\n{arbiter_table(read_arbiter(choices.arbiter))}" if choices.arbiter else "",
        budgets=toml_text.keys(Budgets(reloads=_RELOADS).model_dump()),
        release=Release.model_fields,
        metrics="\n".join(map(_metric, metrics)),
    )
    parse_plan(text, "the plan that these options describe")
    return text
