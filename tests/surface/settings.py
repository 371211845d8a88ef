"""Describes the stock programs, and the settings that a plan can give each."""

import json
import pkgutil

from orchestrator import ProgramContext
from orchestrator.confined.stock import hooks_of
from orchestrator.protocol.plan import STOCK

_SETTINGS = {
    "stock:transformers": "owner_client.programs.hf.settings:Settings",
    "stock:server": "owner_client.programs.server.settings:Settings",
    "stock:prompts": "evaluator_client.programs.scoring.settings:Settings",
    "stock:ailuminate": "evaluator_client.programs.safety.settings:SafetySettings",
    "stock:inspect": "evaluator_client.programs.harnesses.settings:InspectSettings",
    "stock:lm-eval": "evaluator_client.programs.harnesses.settings:LmEvalSettings",
    "stock:worlds": "evaluator_client.programs.multi_agent.settings:Settings",
    "stock:mock": None,
}


def describe():
    surface = {}
    for role, programs in STOCK.items():
        for code in programs:
            name = f"stock {role} {code}"
            surface[name] = "program"
            if _SETTINGS[code]:
                in_force = hooks_of(role, code).settings_in_force or (lambda _: {})
                model = pkgutil.resolve_name(_SETTINGS[code])
                surface |= _settings(name, model, in_force(ProgramContext()))
    return surface


def _settings(program, model, defaults):
    surface = {}
    for setting, schema in model.model_json_schema()["properties"].items():
        choices, name = [], f"{program} ({setting})"
        schema |= {"default": defaults[setting]} if setting in defaults else {}
        default = f"default {json.dumps(schema['default'])}" if "default" in schema else "required"
        surface[name] = f"{default}, {_kind(schema, choices)}"
        surface |= {f"{name} {choice}": "choice" for choice in choices}
    return surface


def _kind(schema, choices):
    choices += schema.get("enum", ())
    if "anyOf" in schema:
        return " or ".join(_kind(each, choices) for each in schema["anyOf"])
    items = f" of {_kind(schema['items'], choices)}" if "items" in schema else ""
    bounds = (f" {key} {schema[key]}" for key in sorted(schema) if key.lower().endswith("imum"))
    return schema["type"] + items + "".join(bounds)
