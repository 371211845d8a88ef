"""Makes a party's command from the verbs that both parties share."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from orchestrator.cli.group import Main
from orchestrator.cli.options import (
    Option,
    allow_simulated_option,
    ask_passphrase,
    passphrase_file_option,
    path_option,
    together,
)
from orchestrator.cli.output import Output, bad_usage, verb
from orchestrator.cli.party_verbs import VERBS, Call, Step, check, mock, run
from orchestrator.protocol.parties import Role


def _input_options(role: Role) -> Option:
    return together(
        path_option("--workspace", "DIR", f"Your private state. Default: {role}.workspace."),
        path_option("--plan", "FILE", "The agreed plan."),
        path_option("--key", "FILE", "Your private key."),
        path_option(f"--{role.asset}", "PATH", f"Your {role.asset}: a path or syft://EMAIL/NAME."),
        path_option("--code", "PATH", f"Your program: a file, or a folder with {role.entry_file}."),
        path_option("--salt", "FILE", f"Reuse a salt to give your {role.asset} one identity."),
        click.option("--enclave", metavar="HOST:PORT", help="The enclave's address."),
        allow_simulated_option,
        passphrase_file_option,
    )


def _command(role: Role, party_class: Callable[[], Any], step: Step) -> click.Command:
    inputs = ["workspace", "plan", "key", role.asset.value, "code", "salt", "enclave"]

    @functools.wraps(step, updated=())
    def perform(output: Output, passphrase_file: Path | None, **options: Any) -> None:
        from orchestrator.cli.narrator import Narrator

        given = {name: options.pop(name) for name in [*inputs, "allow_simulated"]}
        if path := options.pop("path", None):
            if given[role.asset]:
                raise bad_usage(
                    f"your {role.asset} are named twice", f"Leave out --{role.asset} or PATH."
                )
            # Alone it is only a look, and a later `upload` must not send it for the real one.
            given |= {role.asset: path, "remember": given["plan"] is not None}
        with contextlib.closing(Narrator(output, role)) as narrator:
            party = party_class()(
                **given, passphrase=passphrase_file or ask_passphrase, observer=narrator
            )
            # The first two involve no enclave, and `run` says it once it knows that it can begin.
            if step not in (check, mock, run):
                output.label_simulated(party.plan.attestation.simulated)
            step(Call(party, output, narrator, given["plan"]), **options)

    command = click.command()(_input_options(role)(verb(perform)))
    command.params[:0] = reversed(getattr(step, "__click_params__", []))
    return command


def party_command(role: Role, party_class: Callable[[], Any]) -> click.Group:
    """`party_class` is called only when a verb runs, so that `--help` loads next to nothing."""
    text = (
        f"The {role}'s side of a double-blind evaluation. `run` does all the steps.\n\n"
        "The workspace remembers each option once it has been used, so later verbs need none."
    )
    commands = [_command(role, party_class, step) for step in VERBS]
    elsewhere = "Keys, plans, launches and receipts are handled by `blindeval`."
    return Main(f"blindeval-{role}", commands, text, elsewhere)
