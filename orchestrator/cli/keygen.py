"""`blindeval keygen`."""

from pathlib import Path

import click

from orchestrator.cli.options import ask_passphrase, passphrase_file_option
from orchestrator.cli.output import Output, verb
from orchestrator.party.keygen import generate_keys
from orchestrator.protocol.errors import BadInput
from orchestrator.storage.keys import passphrase_text


@click.command()
@click.argument("prefix")
@click.option("--name", help="Your name in plans. Default: the prefix.")
@click.option("--passphrase", "protect", is_flag=True, help="Ask for a passphrase.")
@passphrase_file_option
@verb
def keygen(
    output: Output, prefix: str, name: str | None, protect: bool, passphrase_file: Path | None
) -> None:
    """Make a party's key pair: PREFIX.key and PREFIX.pub."""
    asked = ask_passphrase(confirm=True) if protect and not passphrase_file else None
    if asked == "":
        advice = "Use a terminal, or pass --passphrase-file."
        raise BadInput("empty_passphrase", "there is no terminal to ask for a passphrase", advice)
    passphrase = passphrase_text(passphrase_file or asked)
    private, public = generate_keys(prefix, name, passphrase)
    output.say(f"Wrote {private}, which only you can read, and {public} for the other party.")
    output.say(f"Keep {private}.ledger beside the key: it counts what the key approves.")
    output.result({"private_key": private, "public_key": public})
