"""Describes each installed command, its verbs and their options."""

import argparse
import contextlib
import pkgutil
import tomllib
from unittest import mock

import click

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def describe():
    surface = {}
    for name, target in PROJECT["scripts"].items():
        main = pkgutil.resolve_name(target)
        describer = _command if isinstance(main, click.Command) else _argparse_command
        surface |= describer(f"command {name}", main)
    return surface


def _command(name, command):
    surface = {name: "command"}
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for parameter in command.params:
        info = parameter.to_info_dict()
        is_argument = parameter in arguments
        spellings = [*info["opts"], *info["secondary_opts"]]
        for spelling in (
            [f"argument {arguments.index(parameter) + 1}"] if is_argument else spellings
        ):
            key = f"{name} ({spelling})"
            surface[key] = _terms(info)
            surface |= {f"{key} {choice}": "choice" for choice in info["type"].get("choices", ())}
    for verb, inner in getattr(command, "commands", {}).items():
        surface |= _command(f"{name} {verb}", inner)
    return surface


def _terms(info):
    kind, default = info["type"], info["default"]
    has_default = default not in (None, ()) and default is not False
    terms = [
        "required" if info["required"] else f"default {default}" if has_default else "optional",
        "flag" if info.get("is_flag") else kind["name"].lower().removesuffix(" range"),
        *(f"{end} {kind[end]}" for end in ("min", "max") if kind.get(end) is not None),
        *["repeatable"] * (info["multiple"] or info["nargs"] == -1),
    ]
    return ", ".join(terms)


def _argparse_command(name, main):
    parse = mock.patch.object(
        argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
    )
    with parse as parse_args, contextlib.suppress(SystemExit):
        main()
    options = [each for each in parse_args.call_args.args[0]._actions if each.dest != "help"]
    return {name: "command"} | {
        f"{name} ({spelling})": "required" if option.required else f"default {option.default}"
        for option in options
        for spelling in option.option_strings
    }
