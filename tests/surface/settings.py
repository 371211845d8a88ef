"""Describes the stock programs, and the settings that a plan can give each."""

import json

from orchestrator import ProgramContext
from orchestrator.confined.stock import stock_evaluation, stock_model
from orchestrator.protocol.plan import STOCK


def describe():
    surface = {}
    for role, programs in STOCK.items():
        for code in programs:
            name = f"stock {role} {code}"
            surface[name] = "program"
            program = (stock_model if role == "owner" else stock_evaluation)(code)
            if program.settings:
                in_force = getattr(program, "settings_in_force", None) or (lambda _: {})
                surface |= _settings(name, program.settings, in_force(ProgramContext()))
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
