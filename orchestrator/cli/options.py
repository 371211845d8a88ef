"""Options that several verbs take, so that each has one name and one meaning."""

import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.plan import BENCHMARK_NAME
from orchestrator.storage.keys import read_private_key

Option = Callable[[Callable[..., None]], Callable[..., None]]


def together(*options: Option) -> Option:
    """One decorator for several, which `--help` lists in this order."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def path_option(flag: str, metavar: str, text: str, name: str = "", **more: Any) -> Option:
    """`name` is the parameter's, where it is not the flag's."""
    names = [flag, name] if name else [flag]
    return click.option(*names, type=Path, metavar=metavar, help=text, **more)


def repeatable(flag: str, name: str, text: str, **more: Any) -> Option:
    return click.option(flag, name, multiple=True, help=f"{text} Repeatable.", **more)


def typed_flags(names: Iterable[str]) -> list[str]:
    """The flags of those among these parameters that the user gave."""
    context, wanted = click.get_current_context(), set(names)
    return [
        each.opts[0]
        for each in context.command.params
        if each.name in wanted
        and context.get_parameter_source(each.name) is ParameterSource.COMMANDLINE
    ]


def require_benchmark_name(name: str) -> None:
    if not re.fullmatch(BENCHMARK_NAME, name):
        advice = "Use up to 64 lower-case letters, digits, dots, hyphens and underscores."
        raise BadInput("bad_name", f"{name} cannot name a benchmark", advice)


def _private_key(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """Some verbs only look for the ledger beside the key, and would not notice another file."""
    if path and (not path.is_file() or path.suffix in (".pub", ".ledger", ".arbiter")):
        advice = "Pass the .key file that `blindeval keygen` wrote."
        raise BadInput("bad_private_key", f"{path} is not a private key", advice)
    return path


def key_option(required: bool = True) -> Option:
    text = "Your private key. Its ledger is beside it."
    return path_option("--key", "FILE", text, required=required, callback=_private_key)


allow_simulated_option = click.option(
    "--allow-simulated", is_flag=True, help="Accept a simulated enclave, which protects nothing."
)
# A passphrase comes from a file or the terminal, never from a command line.
passphrase_file_option = path_option(
    "--passphrase-file", "FILE", "Read the key's passphrase from FILE."
)


def ask_passphrase(confirm: bool = False) -> str:
    """Empty when there is no terminal."""
    if not sys.stdin.isatty():
        return ""
    return str(click.prompt("Passphrase", hide_input=True, confirmation_prompt=confirm, err=True))


def unlock(key: Path, passphrase_file: Path | None) -> Ed25519PrivateKey:
    return read_private_key(key, passphrase_file or ask_passphrase)
